"""What one column of the training table is, and how it is read in later tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxbart.hosts import Hosts
from jaxbart.limits import LEVEL_LIMIT
from jaxbart.messages import list_some
from jaxbart.tables.cells import is_blank, level_name, level_number
from jaxbart.tables.columns import Column, Labels, Numbers, as_labels
from jaxbart.tables.levels import UNSEEN, match_levels, sort_levels
from jaxbart.tables.measures import UnreadableError, measure_all, measure_unless_labels
from jaxbart.tables.novelty import Extent, are_too_many_unseen, share_of_lone_rows


@dataclass(frozen=True)
class Feature:
    """A "number", "date" or "duration"; a "category" or "ordered" with `levels`; or "empty".

    Attributes
    ----------
    date_order : str or None
        Whether dates such as 01/02/2021 had the "day first" or the "month first", if that showed.
    extent : Extent or None
        Without it, no value is reported as far from the training values.
    lone_share : float
        The share of new levels to expect. At 1, none is reported.
    """

    name: str
    kind: str
    levels: tuple[str, ...] = ()
    date_order: str | None = None
    extent: Extent | None = None
    lone_share: float = 1.0

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Feature":
        """Undo `dataclasses.asdict`. Fields with a default may be absent."""
        extent = fields.get("extent")
        return cls(
            fields["name"],
            fields["kind"],
            tuple(fields["levels"]),
            fields.get("date_order"),
            extent and Extent(**extent),
            fields.get("lone_share", 1.0),
        )

    @classmethod
    def learn(cls, name: str, column: Column) -> tuple["Feature", Column]:
        """Find the kind and the levels of a column. Give it back with any text measured."""
        if isinstance(column, Numbers):
            return cls(name, "empty" if np.isnan(column.values).all() else column.kind), column
        cells, places = column.present()
        if column.kind == "ordered":
            cells = [cell for cell in column.distinct if not is_blank(cell)]
        if not cells:
            return cls(name, "empty"), column
        if column.kind is None and (found := measure_unless_labels(name, cells)):
            numbers = Numbers(found.kind, _by_row(found.sizes, places), column.labels)
            return cls(name, found.kind, date_order=found.date_order), numbers
        levels = tuple(dict.fromkeys(map(level_name, cells)))
        return cls(name, column.kind or "category")._with_levels(levels), column

    @classmethod
    def merge(cls, parts: Sequence["Feature"]) -> "Feature":
        """Join what several hosts learned of one column."""
        seen = list(dict.fromkeys(part for part in parts if part.kind != "empty")) or parts[:1]
        if len(seen) > 1 and {part.kind for part in seen} == {"date"}:
            seen = [part for part in seen if part.date_order]
        if len(seen) == 1:
            return seen[0]
        if {part.kind for part in seen} != {"category"}:
            raise ValueError(
                f"The processes read column {seen[0].name!r} in different ways, as {seen[0]!r:.99} "
                f"and {seen[1]!r:.99}. Give it one type in all of them."
            )
        return seen[0]._with_levels(tuple({level for part in seen for level in part.levels}))

    def _with_levels(self, levels: tuple[str, ...]) -> "Feature":
        if len(levels) > LEVEL_LIMIT:
            raise ValueError(
                f"{self.subject} has {len(levels):,} levels, and the limit is {LEVEL_LIMIT:,}. "
                "Drop it if it is an identifier, or pool its rare levels."
            )
        is_declared = self.kind == "ordered"
        return replace(self, levels=levels if is_declared else tuple(sort_levels(levels)))

    @property
    def subject(self) -> str:
        """What messages call the column."""
        return f"Column {self.name!r}"

    def describing(self, values: np.ndarray, hosts: Hosts) -> "Feature":
        """Note what is usual among the training `values`, as `to_floats` gives them."""
        if self.levels:
            return replace(self, lone_share=share_of_lone_rows(values, len(self.levels), hosts))
        return replace(self, extent=Extent.learn(values, hosts))

    def to_floats(self, column: Column) -> np.ndarray:
        """Give sizes or level numbers, with NaN for a missing value or a new level."""
        if self.kind == "empty":  # No tree uses it, so anything may stand there later.
            return np.full(len(column), np.nan)
        if isinstance(column, Numbers):
            if column.kind == self.kind or np.isnan(column.values).all():
                return column.values
            if column.kind != "number" or all(level_number(x) is None for x in self.levels):
                held = f"labels such as {self.levels[0]!r}" if self.levels else f"a {self.kind}"
                raise ValueError(
                    f"{self.subject} held {held} in training, but now holds a {column.kind}. "
                    "Convert it."
                )
        if self.levels:
            labels = as_labels(self.subject, column)
            cells, places = labels.present()
            numbers = match_levels(self.subject, self.levels, cells)
            return _by_row(np.where(numbers == UNSEEN, np.nan, numbers), places)
        cells, places = column.labels().present()
        try:
            return _by_row(measure_all(cells, self.kind, self.date_order).sizes, places)
        except UnreadableError as error:
            raise ValueError(
                f"{self.subject} held a {self.kind} in training, but now {error}. Convert it, or "
                "mark it as missing."
            ) from None

    def from_floats(self, values: np.ndarray) -> np.ndarray:
        """Undo `to_floats`, giving objects, with None for a missing value."""
        present, cells = ~np.isnan(values), np.full(len(values), None)
        if self.levels:
            numbers = np.ceil(values[present] - 0.5).astype(int)
            cells[present] = np.array(self.levels, object)[numbers]
        elif self.kind in ("date", "duration"):
            dtype = "M8[us]" if self.kind == "date" else "m8[us]"
            cells[present] = (values[present] * 1e6).astype(np.int64).astype(dtype).tolist()
        else:
            cells[present] = values[present]
        return cells

    def unseen(self, column: Column, values: np.ndarray) -> Labels:
        """Give the rows of a column that `to_floats` made NaN `values` of, though not blank."""
        lost = column.take(np.isnan(values)).labels()
        return lost.take(lost.present()[1] >= 0)

    def report_unseen(self, column: Column, values: np.ndarray) -> str | None:
        """Describe the new levels of a column, if there are many."""
        num_lost = np.count_nonzero(np.isnan(values)) if self.levels else 0
        if not are_too_many_unseen(int(num_lost), len(values), self.lone_share):
            return None
        unseen = self.unseen(column, values)
        if not are_too_many_unseen(len(unseen), len(values), self.lone_share):
            return None
        return (
            f"{self.name!r} in {len(unseen):,} of {len(values):,} rows "
            f"({list_some(map(repr, unseen.present()[0]), 3)}, where training had "
            f"{list_some(map(repr, self.levels), 3)})"
        )

    def report_far(self, values: np.ndarray) -> str | None:
        """Describe the values that lie far outside the training range, if there are any."""
        if not self.extent or not (count := self.extent.count_far(values)):
            return None
        finite = values[np.isfinite(values)]
        ends = np.array([finite.min(), finite.max(), self.extent.low, self.extent.high])
        shown = [f"{x:g}" if self.kind == "number" else x for x in self.from_floats(ends)]
        return (
            f"{self.name!r} in {count:,} of {len(values):,} rows (it runs from {shown[0]} to "
            f"{shown[1]}, and in training from {shown[2]} to {shown[3]})"
        )


def _by_row(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Spread the values of `Labels.present` over the rows, with NaN for a blank."""
    return np.append(values, np.nan)[places]
