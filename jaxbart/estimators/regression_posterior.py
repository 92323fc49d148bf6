"""The draws of a regression, and their summaries in the units of `y`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jaxbart.chains.quantiles import central_interval
from jaxbart.estimators.posterior import Posterior, central_quantiles
from jaxbart.forest.bins import Bins


@dataclass(frozen=True)
class RegressionPosterior(Posterior):
    """Draws of `offset + spread * forest`, and of the noise `sigma` with shape `(chain, draw)`."""

    estimator = "BARTRegressor"

    sigma: np.ndarray
    offset: float
    spread: float
    has_row_offset: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sigma.shape

    def _to_outcome(self, values: np.ndarray, row_offset: np.ndarray) -> np.ndarray:
        values *= self.spread
        values += self.offset + row_offset
        return values

    def mean(self, bins: Bins, row_offset: np.ndarray) -> np.ndarray:
        """Give the `(row,)` posterior mean."""
        return self._to_outcome(self.predictor.mean(bins), row_offset)

    def observation_sd(self, bins: Bins) -> np.ndarray:
        """Give the `(row,)` standard deviation of a new observation with weight 1."""
        (variance,) = self.predictor.summarise(
            bins, 1, lambda draws: np.asarray(draws).var(axis=0, keepdims=True, dtype=np.float64)
        )
        return self.spread * np.sqrt(variance + np.mean((self.sigma / self.spread) ** 2))

    def draws(self, bins: Bins, row_offset: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the mean function."""
        return self._to_outcome(self._all_draws(bins, 1, lambda draws: draws)[:, :, 0], row_offset)

    def interval(
        self, bins: Bins, row_offset: np.ndarray, level: float, noise_scale: np.ndarray | None
    ) -> np.ndarray:
        """Give `(row, 2)` intervals: for the mean, or with noise `sigma * noise_scale[row]`."""
        tail, sigma = (1 - level) / 2, (self.sigma.ravel() / self.spread).astype(np.float32)

        def summary(draws: Array, scale: np.ndarray | None = None) -> Any:
            if scale is None:
                return central_quantiles(draws, level)
            return central_interval(draws, sigma, scale.astype(np.float32), np.float32(tail))

        scales = () if noise_scale is None else (noise_scale,)
        return self._to_outcome(self.predictor.summarise(bins, 2, summary, *scales), row_offset).T
