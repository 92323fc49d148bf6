"""What explanations return: NumPy arrays, with the user's names."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxbart.families.mixtures import central, draw_quantiles
from jaxbart.forest.arguments import check_number

MOST_PRINTED = 20


@dataclass(frozen=True)
class Estimate:
    """A posterior `mean`, its `(chain, draw, ...)` draws if they were made, and what it is of."""

    mean: np.ndarray
    draws: np.ndarray | None = field(repr=False)
    quantity: str

    def interval(self, level: float = 0.9) -> np.ndarray:
        """Give central intervals, with a last axis of their two ends."""
        check_number("level", level, 0, 1)
        if self.draws is None:
            raise ValueError("This result has no draws. Where you can, ask for it with draws=True.")
        count = self.draws.shape[0] * self.draws.shape[1]
        ends = draw_quantiles(self.draws.reshape(count, self.mean.size), central(level))
        return ends.T.reshape(*self.mean.shape, 2)


@dataclass(frozen=True)
class Scores(Estimate):
    """One number for each feature, or each pair, in `names`."""

    names: list[Any]

    def to_dict(self, level: float = 0.9) -> dict[str, Any]:
        """Give the columns of a table, with the highest score first."""
        order = np.argsort(-self.mean, stable=True)
        columns = {"name": [self.names[i] for i in order], "mean": self.mean[order]}
        if self.draws is not None:
            columns["low"], columns["high"] = self.interval(level)[order].T
        return columns

    def __str__(self) -> str:
        names, *numbers = (column[:MOST_PRINTED] for column in self.to_dict().values())
        labels = list(map(spell, names))
        lines = [self.quantity + ("" if self.draws is None else ", with 90% intervals")]
        for label, *row in zip(labels, *numbers, strict=True):
            lines.append(label.ljust(max(map(len, labels))) + "".join(f"{x:>12.4g}" for x in row))
        return "\n".join(lines)


@dataclass(frozen=True)
class Selection(Scores):
    """How far each feature moves the prediction, and a p-value that allows for all others."""

    p_values: np.ndarray
    selected: list[str]


@dataclass(frozen=True)
class Curves(Estimate):
    """Values on the `grids` of the features in `names`. Individual curves have rows first."""

    names: list[str]
    grids: list[np.ndarray]


@dataclass(frozen=True)
class Shapley(Estimate):
    """`(row, feature)` values, which add up to each row's prediction less `base`.

    `ranks` places each row's value of each ordered feature from 0 to 1, and is otherwise NaN.
    """

    names: list[str]
    base: float
    ranks: np.ndarray = field(repr=False)


def spell(name: str | tuple[str, ...]) -> str:
    """Write a feature or a pair."""
    return name if isinstance(name, str) else " & ".join(name)
