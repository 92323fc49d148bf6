"""What every fit leaves behind. Each model adds its own fields, and all fields are saved."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.prediction import Predictor
from jaxbart.estimators.limits import check_memory
from jaxbart.estimators.runs import Run
from jaxbart.estimators.schema import Schema
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import SplitNet


@dataclass(frozen=True)
class Posterior(ABC):
    """Drawn forests, chain after chain and draw after draw, and how to read rows for them.

    Draws from the prior have no `state`, and a study may have kept no forests.
    """

    estimator: ClassVar[str]

    schema: Schema
    net: SplitNet
    forests: ForestDraws
    state: Run | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws."""

    @property
    def forests_per_draw(self) -> int:
        """The number of forests that make up one draw."""
        return 1

    @property
    def _kept_forests(self) -> ForestDraws:
        if not len(self.forests):
            raise ValueError(
                "This fit dropped its forests. Its results are in traces_ and records_; to "
                "predict or count splits, fit with keep_forests=True."
            )
        return self.forests

    @cached_property
    def predictor(self) -> Predictor:
        """The forests, arranged for new rows."""
        return Predictor(self._kept_forests)

    def _all_draws(
        self, bins: Bins, per_draw: int, transform: Callable[..., Any], *rows: np.ndarray
    ) -> np.ndarray:
        """Give `(chain, draw, per_draw, row)` results of `transform` on `(forest, row)` sums."""
        size = math.prod(self.shape) * per_draw
        check_memory(
            8 * size * bins.num_rows,
            f"An array of {size:,} draws at {bins.num_rows:,} rows",
            "Pass fewer rows at a time, or use the means and intervals, which stream.",
        )
        draws = self.predictor.summarise(bins, size, transform, *rows)
        return draws.reshape(*self.shape, per_draw, -1)

    def _draw_and_feature(self) -> np.ndarray:
        """Give each stored split's index in a flat `(chain, draw, feature)` array."""
        draw = self._kept_forests.forest_of_split // self.forests_per_draw
        return draw * len(self.net.features) + self.net.feature_of_column[self.forests.column]

    def split_counts(self) -> np.ndarray:
        """Give the `(chain, draw, feature)` numbers of splits."""
        size = math.prod(self.shape) * len(self.net.features)
        check_memory(8 * size, "split_counts_", "Use inclusion_probabilities_, or fewer draws.")
        return np.bincount(self._draw_and_feature(), minlength=size).reshape(*self.shape, -1)

    def inclusion_probabilities(self) -> np.ndarray:
        """Give the `(feature,)` shares of draws that split on each feature."""
        used = np.unique(self._draw_and_feature()) % len(self.net.features)
        return np.bincount(used, minlength=len(self.net.features)) / math.prod(self.shape)


def central_quantiles(draws: Any, level: float) -> np.ndarray:
    """Give the `(2, column)` ends of the central interval of `(draw, column)` values."""
    return np.quantile(np.sort(np.asarray(draws).T), [(1 - level) / 2, (1 + level) / 2], axis=1)
