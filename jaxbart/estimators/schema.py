"""What each column of the training table is, and how later tables are read the same way."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxbart.estimators.cells import is_blank, level_name, looks_numeric, measure, plain_text
from jaxbart.estimators.limits import LEVEL_LIMIT
from jaxbart.estimators.tables import Labels, Numbers, Table
from jaxbart.hosts import ALONE, Hosts

FEW_LEVELS = 10  # Up to this many numeric labels beside a word, as in 1, 2, "3+", are a category.


@dataclass(frozen=True)
class Feature:
    """A "number", "date" or "duration"; a "category" or "ordered" with `levels`; or "empty"."""

    name: str
    kind: str
    levels: tuple[str, ...] = ()

    @classmethod
    def learn(cls, name: str, column: Numbers | Labels, rows: np.ndarray | slice) -> "Feature":
        """Find the kind and the levels from the `rows` of a column."""
        if isinstance(column, Numbers):
            return cls(name, "empty" if np.isnan(column.values[rows]).all() else column.kind)
        cells = column.distinct
        if column.kind != "ordered":
            cells = [cells[number] for number in np.unique(column.index[rows])]
        cells = [cell for cell in cells if not is_blank(cell)]
        kind = (column.kind or _infer_kind(name, cells)) if cells else "empty"
        if kind not in ("category", "ordered"):
            return cls(name, kind)
        levels = tuple(dict.fromkeys(map(level_name, cells)))
        return cls._with_levels(name, kind, levels)

    @classmethod
    def merge(cls, parts: Sequence["Feature"]) -> "Feature":
        """Join what several hosts learned of one column."""
        seen = list(dict.fromkeys(part for part in parts if part.kind != "empty")) or parts[:1]
        if len(seen) > 1 and {part.kind for part in seen} != {"category"}:
            raise ValueError(
                f"The processes read column {seen[0].name!r} in different ways, as {seen[0]!r:.99} "
                f"and {seen[1]!r:.99}. Give it one type in all of them."
            )
        levels = tuple(dict.fromkeys(level for part in seen for level in part.levels))
        return cls._with_levels(seen[0].name, seen[0].kind, levels)

    @classmethod
    def _with_levels(cls, name: str, kind: str, levels: tuple[str, ...]) -> "Feature":
        if len(levels) > LEVEL_LIMIT:
            raise ValueError(
                f"Column {name!r} has {len(levels):,} levels, and the limit is {LEVEL_LIMIT:,}. "
                "Drop it if it is an identifier, or pool its rare levels."
            )
        return cls(name, kind, levels if kind == "ordered" else tuple(sorted(levels)))

    def to_floats(self, column: Numbers | Labels, rows: np.ndarray | slice) -> np.ndarray:
        """Give sizes or level numbers, with NaN for a missing value or a new level."""
        if self.kind == "empty":  # No tree uses it, so anything may stand there later.
            cells_by_row = column.values if isinstance(column, Numbers) else column.index
            return np.full(len(cells_by_row[rows]), np.nan)
        if isinstance(column, Numbers):
            values = column.values[rows]
            if column.kind == self.kind or np.isnan(values).all():
                return values
            if column.kind != "number" or not self.levels:
                raise ValueError(
                    f"Column {self.name!r} held a {self.kind} in training, but now holds a "
                    f"{column.kind}. Convert it."
                )
            cells, index = self._numbers_as_levels(values)
        else:
            used, index = np.unique(column.index[rows], return_inverse=True)
            cells = [column.distinct[number] for number in used]
        if self.kind in ("category", "ordered"):
            numbers = {level: number for number, level in enumerate(self.levels)}
            floats = [np.nan if c is None else numbers.get(level_name(c), np.nan) for c in cells]
        else:
            floats = [np.nan if is_blank(cell) else self._size(cell) for cell in cells]
        return np.array(floats, float)[index]

    def _numbers_as_levels(self, values: np.ndarray) -> tuple[list[Any], np.ndarray]:
        """Find the levels that a file reader took for numbers, as it does with 02134 or TRUE."""
        spellings: dict[float, list[str]] = {}
        for level in self.levels:
            found = measure(int(level) if level.isdecimal() else level)
            if found and found[0] == "number":
                spellings.setdefault(found[1], []).append(level)
        distinct, index = np.unique(values, return_inverse=True)
        matches = [spellings.get(value, []) for value in distinct]
        if not spellings or any(len(match) > 1 for match in matches):
            raise ValueError(
                f"Column {self.name!r} held labels such as {self.levels[0]!r} in training, but now "
                "holds numbers that do not name them. Pass the labels as text."
            )
        return [match[0] if match else None for match in matches], index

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

    def _size(self, cell: Any) -> float:
        found = measure(cell)
        if not found or found[0] != self.kind:
            raise ValueError(
                f"Column {self.name!r} held a {self.kind} in training, but now holds {cell!r}. "
                "Convert it, or mark it as missing."
            )
        return found[1]


def as_labels(name: str, column: Numbers | Labels) -> Labels:
    """Take a column for a category."""
    if isinstance(column, Labels):
        return replace(column, kind="category")
    if column.kind != "number" or np.any(np.abs(column.values) >= 2**53):
        raise ValueError(
            f"Column {name!r} serves as labels, but holds dates, durations or numbers too long "
            "to tell apart. Convert it to text."
        )
    distinct, index = np.unique(column.values, return_inverse=True)
    cells = [None if np.isnan(x) else int(x) if x.is_integer() else x for x in distinct.tolist()]
    return Labels("category", cells, index)


def _infer_kind(name: str, cells: list[Any]) -> str:
    """Tell the kind of a column of text or objects from its distinct values."""
    kinds = [found and found[0] for found in map(measure, cells)]
    if kinds[0] and len(set(kinds)) == 1:
        return kinds[0]
    unread = [cell for cell, kind in zip(cells, kinds, strict=True) if not kind]
    has_codes = any(plain_text(cell).isdigit() for cell in unread)  # Such as 02134.
    if not has_codes and sum(map(looks_numeric, cells)) > max(FEW_LEVELS, len(cells) / 2):
        odd = unread[0] if unread else cells[-1]
        raise ValueError(
            f"Column {name!r} looks like numbers or dates, but {odd!r} cannot be read as one of "
            "them. Convert the column (see the decimal, thousands, na_values and parse_dates "
            "options of pandas.read_csv), or give it a categorical type if these are labels."
        )
    return "category"


@dataclass(frozen=True)
class Schema:
    """The features of a fitted model; `is_named` if it was fitted on a table with a header."""

    features: tuple[Feature, ...]
    is_named: bool

    @property
    def names(self) -> list[str]:
        """The features' names, which for an array are their positions."""
        return [feature.name for feature in self.features]

    @classmethod
    def learn(
        cls,
        table: Table,
        rows: np.ndarray | slice,
        labels: Sequence[int] = (),
        hosts: Hosts = ALONE,
    ) -> tuple["Schema", np.ndarray]:
        """Learn from the `rows` of a table, and give their float64 matrix too.

        The columns at the positions `labels` are categories, whatever they hold.
        """
        names = list(map(str, table.names or range(table.num_columns)))
        headers = hosts.gather((names, table.matrix is None))
        if any(header != headers[0] for header in headers):
            raise ValueError("All processes must pass the same columns, in the same order.")
        if table.matrix is not None and not labels:
            return cls(tuple(Feature(name, "number") for name in names), False), table.matrix[rows]
        if len(set(names)) < len(names):
            raise ValueError("Two columns of X have the same name as text. Rename one.")
        features, columns = [], []
        for position, name in enumerate(names):
            with hosts.together():
                column = table.column(position)
                column = as_labels(name, column) if position in labels else column
                feature = Feature.learn(name, column, rows)
            features.append(Feature.merge(hosts.gather(feature)))
            columns.append(features[-1].to_floats(column, rows))
        size = hosts.sum(len(columns[0]))
        if all(f.kind == "category" and len(f.levels) == size > FEW_LEVELS for f in features):
            raise ValueError(
                f"Every row has its own label in the columns {names[:20]}, so there is nothing to "
                "learn from. If X came from a file, check the separator that it was read with."
            )
        return cls(tuple(features), table.names is not None), np.array(columns).T

    def to_matrix(self, table: Table, owner: str) -> np.ndarray:
        """Give the float64 matrix of new rows, for the estimator class named `owner`."""
        positions = self.locate(table, owner)
        if table.matrix is not None and all(f.kind == "number" for f in self.features):
            return table.matrix
        matrix = np.empty((len(self.features), table.num_rows))
        for values, feature, position in zip(matrix, self.features, positions, strict=True):
            values[:] = feature.to_floats(table.column(position), slice(None))
        return matrix.T

    def from_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Undo `to_matrix`, giving objects unless all features are numbers."""
        if all(feature.kind == "number" for feature in self.features):
            return matrix
        return np.column_stack(list(map(Feature.from_floats, self.features, matrix.T)))

    def in_order(self, setting: str, values: Any, complete: bool = False) -> Any:
        """List by feature a setting that is a mapping by column name; leave any other as it is."""
        if not hasattr(values, "keys"):
            return values
        by_name = {str(name): value for name, value in values.items()}
        names = self.names
        if unknown := sorted(by_name.keys() - set(names)):
            raise ValueError(f"{setting} names {unknown[:20]}, but the columns are {names[:20]}.")
        if complete and (absent := [name for name in names if name not in by_name]):
            raise ValueError(f"{setting} lacks {absent[:20]}. Give every column a value.")
        return [by_name.get(name) for name in names]

    def locate(self, table: Table, owner: str) -> list[int]:
        """Match columns by name; only where one side has no names does position count."""
        names = self.names
        if self.is_named and table.names is not None:
            positions = {str(name): position for position, name in enumerate(table.names)}
            if absent := [name for name in names if name not in positions]:
                unused = sorted(positions.keys() - set(names))
                raise ValueError(
                    f"X lacks the columns {absent[:20]}, which the model was fitted on. "
                    f"Its other columns are {unused[:20]}."
                )
            return [positions[name] for name in names]
        if table.num_columns != len(names):
            raise ValueError(
                f"X has {table.num_columns} features, but {owner} is expecting {len(names)} "
                "features as input."
            )
        if list(map(str, table.names or range(len(names)))) != names:
            side = "X" if self.is_named else "The training data"
            message = f"{side} has no column names, so columns are matched by position."
            warnings.warn(message, UserWarning, stacklevel=5)
        return list(range(len(names)))
