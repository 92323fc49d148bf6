"""The draws of a model for counts, and their summaries."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import stats

from jaxbart.estimators.posterior import Posterior, Score, central_quantiles
from jaxbart.forest.bins import Bins
from jaxbart.programs import compiled

MIXED_DRAWS = 250  # At most this many evenly spaced draws make up a predictive distribution.


@compiled
def _rates(offset: Array, signs: Array, sums: Array) -> Array:
    by_draw = sums.reshape(-1, len(signs), sums.shape[-1])
    return jnp.exp(offset + jnp.sum(signs[:, None] * by_draw, axis=1))


@dataclass(frozen=True)
class CountPosterior(Posterior):
    """The log rate is `offset` plus the forests of a draw times `signs`.

    `dispersion` is `(chain, draw)`, and infinite for the Poisson, which has one forest.
    """

    estimator = "BARTCounts"

    offset: float
    signs: np.ndarray
    dispersion: np.ndarray
    has_exposure: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dispersion.shape

    @property
    def forests_per_draw(self) -> int:
        return len(self.signs)

    @property
    def link(self) -> Partial:
        return Partial(_rates, self.offset, self.signs)

    def scores(self) -> dict[Any, Score]:
        return {None: Score("log rate", self.offset, signs=self.signs)}

    def _means(self, sums: Array, exposure: np.ndarray) -> np.ndarray:
        """Give `(draw, row)` means. The offset is added in float64, whatever the units."""
        return np.asarray(_rates(0.0, self.signs, sums)) * (np.exp(self.offset) * exposure)

    def _distribution(self, means: np.ndarray, draws: slice = slice(None)) -> Any:
        if len(self.signs) == 1:
            return stats.poisson(means[draws])
        dispersion = self.dispersion.reshape(-1, 1)[draws]
        return stats.nbinom(dispersion, dispersion / (dispersion + means[draws]))

    def mean(self, bins: Bins, exposure: np.ndarray) -> np.ndarray:
        """Give the `(row,)` posterior mean."""
        means = self.predictor.summarise(
            bins, 1, lambda x: _rates(0.0, self.signs, x).mean(0)[None]
        )
        return means[0] * np.exp(self.offset) * exposure

    def draws(self, bins: Bins, exposure: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the mean."""
        return self._all_draws(bins, 1, self._means, exposure)[:, :, 0]

    def mean_interval(self, bins: Bins, exposure: np.ndarray, level: float) -> np.ndarray:
        """Give `(row, 2)` intervals for the mean."""

        def summary(sums: Array, exposure: np.ndarray) -> np.ndarray:
            return central_quantiles(self._means(sums, exposure), level)

        return self.predictor.summarise(bins, 2, summary, exposure).T

    def interval(self, bins: Bins, exposure: np.ndarray, level: float) -> np.ndarray:
        """Give the `(row, 2)` quantiles of a new count, by bisection."""
        shares = np.array([[1 - level], [1 + level]]) / 2
        some = slice(None, None, -(-self.dispersion.size // MIXED_DRAWS))

        def summary(sums: Array, exposure: np.ndarray) -> np.ndarray:
            means = self._means(sums, exposure)
            distribution = self._distribution(means, some)
            # By Markov's inequality, neither quantile lies beyond this.
            high = np.tile(np.ceil(means[some].mean(axis=0) / shares[0]), (2, 1)).clip(max=2.0**52)
            low = np.full_like(high, -1)
            while np.any((middle := (low + high) // 2) > low):
                is_past = distribution.cdf(middle[:, None]).mean(axis=1) >= shares
                low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
            return high

        return self.predictor.summarise(bins, 2, summary, exposure).T

    def log_probabilities(self, bins: Bins, exposure: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Give the `(chain, draw, row)` log probability of each count."""

        def summary(sums: Array, exposure: np.ndarray, y: np.ndarray) -> np.ndarray:
            return self._distribution(self._means(sums, exposure)).logpmf(y)

        return self._all_draws(bins, 1, summary, exposure, y)[:, :, 0]

    def observations(
        self, bins: Bins, exposure: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Give `(chain, draw, row)` new counts."""

        def summary(sums: Array, exposure: np.ndarray, seeds: np.ndarray) -> np.ndarray:
            distribution = self._distribution(self._means(sums, exposure))
            return distribution.rvs(random_state=np.random.default_rng(seeds[0]))

        seeds = rng.integers(2**63, size=len(exposure))
        return self._all_draws(bins, 1, summary, exposure, seeds)[:, :, 0]
