"""The draws of a regression, and their summaries in the units of `y`."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import stats

from jaxbart.chains.quantiles import central_interval
from jaxbart.estimators.posterior import Posterior, Score, affine, central_quantiles
from jaxbart.forest.bins import Bins
from jaxbart.tables.weights import PRECISIONS, Weighting


class Rows(NamedTuple):
    """New rows, their `(row,)` known terms, and any `(row, ...)` arrays that the model reads."""

    bins: Bins
    offsets: np.ndarray
    extras: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class RegressionPosterior(Posterior):
    """Draws of `offset + spread * forest`, and of the noise `sigma` with shape `(chain, draw)`.

    A richer model overrides `_means` and `_sds`. Both take a block of `(forest, row)` sums and
    its `extras`, and give `(draw, row)` values in the forest's units.
    """

    estimator = "BARTRegressor"
    is_linear = True

    sigma: np.ndarray
    offset: float
    spread: float
    has_row_offset: bool
    weighting: Weighting = field(default=PRECISIONS, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sigma.shape

    @property
    def link(self) -> Partial:
        return Partial(affine, self.offset, self.spread)

    def scores(self) -> dict[Any, Score]:
        return {None: Score("mean of y", self.offset, self.spread)}

    def rows(self, matrix: np.ndarray, offsets: np.ndarray) -> Rows:
        """Read the float64 matrix of new rows."""
        return Rows(self.net.bin(matrix), offsets)

    def _means(self, sums: Array, *extras: np.ndarray) -> Any:
        return sums[: self.sigma.size]

    def _sds(self, sums: Array, scale: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        """Of new observations, whose noise is `scale` times that of a row with weight 1."""
        return np.outer((self.sigma / self.spread).astype(scale.dtype), scale)

    def _to_outcome(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        values *= self.spread
        values += self.offset + rows.offsets
        return values

    def mean(self, rows: Rows) -> np.ndarray:
        """Give the `(row,)` posterior mean."""
        return self._to_outcome(self.predictor.mean(rows.bins), rows)

    def observation_sd(self, rows: Rows) -> np.ndarray:
        """Give the `(row,)` standard deviation of a new observation that is given no weight."""
        scale = np.array([self.weighting.usual_noise])

        def summary(sums: Array, *extras: np.ndarray) -> np.ndarray:
            noise = np.mean(self._sds(sums, scale, *extras) ** 2, axis=0)
            return noise + self._means(sums, *extras).var(axis=0, keepdims=True, dtype=float)

        (variance,) = self.joint_predictor.summarise(rows.bins, 1, summary, *rows.extras)
        return self.spread * np.sqrt(variance)

    def draws(self, rows: Rows) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the mean function."""
        return self._to_outcome(
            self._all_draws(rows.bins, 1, self._means, *rows.extras)[:, :, 0], rows
        )

    def mean_interval(self, rows: Rows, level: float) -> np.ndarray:
        """Give `(row, 2)` intervals for the mean function."""

        def summary(sums: Array, *extras: np.ndarray) -> np.ndarray:
            return central_quantiles(self._means(sums, *extras), level)

        return self._to_outcome(
            self.predictor.summarise(rows.bins, 2, summary, *rows.extras), rows
        ).T

    def interval(self, rows: Rows, level: float, scale: np.ndarray) -> np.ndarray:
        """Give `(row, 2)` intervals for new observations."""

        def summary(sums: Array, scale: np.ndarray, *extras: np.ndarray) -> Any:
            means, sds = self._means(sums, *extras), self._sds(sums, scale, *extras)
            return central_interval(means, sds.astype(np.float32, copy=False), np.float32(tail))

        tail, inputs = (1 - level) / 2, (scale.astype(np.float32), *rows.extras)
        return self._to_outcome(
            self.joint_predictor.summarise(rows.bins, 2, summary, *inputs), rows
        ).T

    def log_densities(self, rows: Rows, y: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Give the `(chain, draw, row)` log density of each `y`."""

        def summary(sums: Array, y: np.ndarray, scale: np.ndarray, *extras: np.ndarray) -> Any:
            means, sds = self._means(sums, *extras), self._sds(sums, scale, *extras)
            return stats.norm.logpdf(y, means, sds) - np.log(self.spread)

        inputs = (y - self.offset - rows.offsets) / self.spread, scale, *rows.extras
        return self._all_draws(rows.bins, 1, summary, *inputs, joint=True)[:, :, 0]

    def observations(self, rows: Rows, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Give `(chain, draw, row)` new observations, with independent noise."""

        def summary(sums: Array, seeds: np.ndarray, scale: np.ndarray, *extras: np.ndarray) -> Any:
            means, sds = self._means(sums, *extras), self._sds(sums, scale, *extras)
            return np.random.default_rng(seeds[0]).normal(means, sds)

        inputs = rng.integers(2**63, size=len(scale)), scale, *rows.extras
        return self._to_outcome(
            self._all_draws(rows.bins, 1, summary, *inputs, joint=True)[:, :, 0], rows
        )
