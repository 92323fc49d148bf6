"""A term has three parts: what the user asks for, what it learns of the data, and its sampler.

They are a `Spec`, a `Term`, and a `Block` of `model/loop.py`. A file holds the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxbart.families.calibration import Predictor
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import SplitNet
from jaxbart.hosts import Hosts
from jaxbart.model.loop import Place
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table

Arrays = dict[str, Any]


class Context(NamedTuple):
    """What a term may know. `free` lists the features that no term of its predictor names."""

    table: Table
    schema: Schema
    X: np.ndarray
    hosts: Hosts
    predictor: Predictor
    free: list[int]
    tree_settings: dict[str, Any]


class Spec:
    """A term as the user gives it. `kind` is the stem of its name."""

    kind: str

    def named(self, table: Table) -> list[int]:
        """List the positions of the columns that it names."""
        raise NotImplementedError

    def learn(self, place: Place, context: Context) -> "Term":
        """Fix its units and its prior."""
        raise NotImplementedError


class Product(NamedTuple):
    """A part of a term, as explanations need it: `table[..., code(matrix)] * factor(matrix)`.

    `code` reads only the first of `features`, and `factor` the second. Either may be None.
    """

    features: tuple[int | None, int | None]
    table: np.ndarray
    code: Callable[[np.ndarray], np.ndarray]
    factor: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Term:
    """A term of a fitted model. Its values are in the sampler's units."""

    place: Place

    @property
    def reads(self) -> Sequence[int]:
        """The features that it reads as numbers, and not through the split-net."""
        return ()

    @property
    def forest_shape(self) -> tuple[int, ...] | None:
        """The axes of the forests of one draw; None if it has none."""
        return None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array that is kept of a draw, less the axes of its place."""
        return {}

    def check(self, schema: Schema) -> None:
        """Check a term that comes from a file."""

    def check_rows(self, schema: Schema, matrix: np.ndarray) -> None:
        """Refuse rows at which it has no value."""

    def inputs(self, matrix: Any) -> Arrays:
        """Give the `(..., row)` arrays that it needs of a matrix, which may be traced."""
        return {}

    def value(self, draws: Arrays, inputs: Arrays) -> Any:
        """Give its `(..., row)` value. For a forest, `draws` holds the "sums" of the trees."""
        raise NotImplementedError

    def block(self, matrix: np.ndarray, bins: Bins, net: SplitNet) -> Any:
        """Give its sampler on these rows."""
        raise NotImplementedError

    def among_groups(self, matrix: np.ndarray, bins: Bins, net: SplitNet, known: np.ndarray) -> Any:
        """Give a sampler of the part that reads only the `known` features; None if it has none."""
        return None

    def sample_prior(self, job: Any, net: SplitNet) -> Arrays:
        """Make independent draws from its prior."""
        raise NotImplementedError

    def products(self, draws: Arrays) -> list[Product]:
        """Take apart whatever it adds besides forests."""
        return []


def positions(table: Table, setting: str, columns: Any) -> list[int]:
    """Find the columns that a setting gives, by name or position. One may stand for a list."""
    names = [columns] if np.isscalar(columns) or columns is None else list(columns)
    found = [table.position(setting, name) for name in names]
    if len(set(found)) < len(found):
        raise ValueError(f"{setting}={columns!r:.200} repeat a column.")
    return found
