"""What every fit leaves behind, whether of a family and terms or of a density."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.prediction import Predictor
from jaxbart.files.codec import UNSAVED
from jaxbart.files.integrity import check_forests, check_net, require
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import SplitNet
from jaxbart.limits import check_memory
from jaxbart.runs.runs import Checkpoint, Run
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import read_table
from jaxbart.tables.weights import Weighting


@dataclass(frozen=True, kw_only=True)
class Draws:
    """Drawn forests and arrays, and how to read rows for them.

    Attributes
    ----------
    estimator : str
        The name of the class that made them.
    net : SplitNet
        It may have further features after those of the `schema`, which the estimator works out.
    shape : tuple of int
        The numbers of chains and of draws.
    draws : dict of dict
        By term, its "forest", chain after chain and draw after draw, or its `(chain, draw, ...)`
        arrays. A study may have dropped the forests.
    state : Run or None
        Draws from the prior have none.
    """

    estimator: str
    schema: Schema
    net: SplitNet
    shape: tuple[int, ...]
    draws: dict[str, dict[str, Any]]
    weighting: Weighting
    state: Run | None = None
    device: str | None = field(default=None, metadata=UNSAVED)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is derived."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def count(self) -> int:
        """The number of draws in all chains."""
        return math.prod(self.shape)

    @property
    def main_forests(self) -> list[str]:
        """The terms whose splits are counted and reported."""
        return ["trees"]

    def forest(self, name: str) -> ForestDraws:
        """Give the forests of a term, which must not have been dropped."""
        if name not in self.draws:
            raise ValueError(
                "This fit dropped its forests. Its results are in traces_ and records_; to "
                "predict or count splits, fit with keep_forests=True."
            )
        return self.draws[name]["forest"]

    @cached_property
    def _predictors(self) -> dict[tuple[str, ...], Predictor]:
        return {}

    def predictor(self, *names: str) -> Predictor:
        """Give the forests of some terms end to end, arranged for new rows."""
        if names not in self._predictors:
            forests = list(map(self.forest, names)) or [ForestDraws.zero()]
            self._predictors[names] = Predictor(*forests, device=self.device)
        return self._predictors[names]

    def read(self, X: Any) -> np.ndarray:
        """Give the float64 matrix of an array or a table."""
        return self.schema.to_matrix(read_table(X), self.estimator)

    def bin(self, matrix: Any) -> Bins:
        """Bin a matrix, which may be traced. A further feature of the net that it lacks is 0."""
        size, known = len(self.net.features), len(self.schema.features)
        if size > known and matrix.shape[1:] == (known,):
            matrix = matrix.__array_namespace__().pad(matrix, [(0, 0), (0, size - known)])
        return self.net.bin(matrix)

    def check_room(self, per_draw: int, num_rows: int) -> None:
        """Refuse to make an array of all draws that memory cannot hold."""
        size = self.count * per_draw
        check_memory(
            8 * size * num_rows,
            f"An array of {size:,} draws at {num_rows:,} rows",
            "Pass fewer rows at a time, or use the means and intervals, which stream.",
        )

    def _draw_and_feature(self) -> np.ndarray:
        """Give each stored split's index in a flat `(chain, draw, feature)` array."""
        parts = [np.zeros(0, int)]
        for forests in map(self.forest, self.main_forests):
            draw = forests.forest_of_split // (len(forests) // self.count)
            feature = self.net.feature_of_column[forests.column]
            parts.append(draw * len(self.schema.features) + feature)
        return np.concatenate(parts)

    def split_counts(self) -> np.ndarray:
        """Give the `(chain, draw, feature)` numbers of splits."""
        size = self.count * len(self.schema.features)
        check_memory(8 * size, "split_counts_", "Use inclusion_probabilities_, or fewer draws.")
        return np.bincount(self._draw_and_feature(), minlength=size).reshape(*self.shape, -1)

    def inclusion_probabilities(self) -> np.ndarray:
        """Give the `(feature,)` shares of draws that split on each feature."""
        size = len(self.schema.features)
        return np.bincount(np.unique(self._draw_and_feature()) % size, minlength=size) / self.count

    def check(self) -> None:
        """Check that the parts of draws from a file agree."""
        check_net(self.schema, self.net)
        if self.state:
            require(self.state.shape == self.shape, "state")
            Checkpoint({}, self.state).check()

    def check_forest(self, name: str, per_draw: int) -> None:
        """Check the forests of one term. Only a fit with chains may have dropped them."""
        if name in self.draws or not self.state:
            require(len(self.forest(name)) == self.count * per_draw, name)
            check_forests(self.forest(name), name, self.net.num_cuts)
