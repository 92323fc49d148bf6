"""All that a fit leaves behind, and its summaries at binned rows in the units of `y`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.prediction import Predictor
from jaxbart.chains.quantiles import central_interval
from jaxbart.estimators.limits import check_memory
from jaxbart.estimators.schema import Schema
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import SplitNet


@dataclass(frozen=True)
class Posterior:
    """Draws of `offset + spread * forest`, and of the noise `sigma` with shape `(chain, draw)`."""

    schema: Schema
    net: SplitNet
    predictor: Predictor
    sigma: np.ndarray
    offset: float
    spread: float
    has_row_offset: bool

    @property
    def forests(self) -> ForestDraws:
        """The drawn forests, chain after chain."""
        return self.predictor.forests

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
        check_memory(
            8 * self.sigma.size * bins.num_rows,
            f"An array of {self.sigma.size:,} draws at {bins.num_rows:,} rows",
            "Pass fewer rows at a time, or use predict and predict_interval, which stream.",
        )
        draws = self.predictor.summarise(bins, self.sigma.size, lambda draws: draws)
        return self._to_outcome(draws, row_offset).reshape(*self.sigma.shape, -1)

    def interval(
        self, bins: Bins, row_offset: np.ndarray, level: float, noise_scale: np.ndarray | None
    ) -> np.ndarray:
        """Give `(row, 2)` intervals: for the mean, or with noise `sigma * noise_scale[row]`."""
        tail, sigma = (1 - level) / 2, (self.sigma.ravel() / self.spread).astype(np.float32)

        def summary(draws: Array, scale: np.ndarray | None = None) -> Any:
            if scale is None:
                return np.quantile(np.sort(np.asarray(draws).T), [tail, 1 - tail], axis=1)
            return central_interval(draws, sigma, scale.astype(np.float32), np.float32(tail))

        scales = () if noise_scale is None else (noise_scale,)
        return self._to_outcome(self.predictor.summarise(bins, 2, summary, *scales), row_offset).T

    def _draw_and_feature(self) -> np.ndarray:
        """Give each stored split's index in a flat `(chain, draw, feature)` array."""
        feature = self.net.feature_of_column[self.forests.column]
        return self.forests.forest_of_split * len(self.net.features) + feature

    def split_counts(self) -> np.ndarray:
        """Give the `(chain, draw, feature)` numbers of splits."""
        size = self.sigma.size * len(self.net.features)
        check_memory(8 * size, "split_counts_", "Use inclusion_probabilities_, or fewer draws.")
        return np.bincount(self._draw_and_feature(), minlength=size).reshape(*self.sigma.shape, -1)

    def inclusion_probabilities(self) -> np.ndarray:
        """Give the `(feature,)` shares of draws that split on each feature."""
        used = np.unique(self._draw_and_feature()) % len(self.net.features)
        return np.bincount(used, minlength=len(self.net.features)) / self.sigma.size
