"""The features of the training table, and how later tables are matched to them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxbart.hosts import ALONE, Hosts
from jaxbart.messages import list_some, warn
from jaxbart.tables.cells import level_name
from jaxbart.tables.columns import Labels, Numbers, Rows, as_labels
from jaxbart.tables.features import Feature
from jaxbart.tables.footers import warn_of_footer
from jaxbart.tables.levels import warn_of_case
from jaxbart.tables.measures import FEW_LEVELS
from jaxbart.tables.table import Table, match_names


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
        rows: Rows,
        groups: Sequence[int] = (),
        hosts: Hosts = ALONE,
        earlier: "Schema | None" = None,
    ) -> tuple["Schema", np.ndarray]:
        """Learn from the `rows` of a table, and give their float64 matrix too.

        The columns at the positions `groups` are labels, whatever they hold, and may have any
        number of new ones later. Chains that go on need the columns as they first read them, so
        a category of the `earlier` schema stays one, with its levels in the same order.
        """
        names = list(map(str, table.names or range(table.num_columns)))
        headers = hosts.gather([names, table.matrix is None])
        if any(header != headers[0] for header in headers):
            raise ValueError("All processes must pass the same columns, in the same order.")
        if len(set(names)) < len(names):
            raise ValueError("Two columns of X have the same name as text. Rename one.")
        if table.matrix is not None and not groups:
            features, matrix = [Feature(name, "number") for name in names], table.matrix[rows]
        else:
            known = {f.name: f for f in earlier.features if f.kind == "category"} if earlier else {}
            pairs = [
                _learn_column(table, j, rows, j in groups, known.get(name), hosts)
                for j, name in enumerate(names)
            ]
            features, matrix = [pair[0] for pair in pairs], np.array([pair[1] for pair in pairs]).T
        size = hosts.sum(len(matrix))
        if all(f.kind == "category" and len(f.levels) == size > FEW_LEVELS for f in features):
            raise ValueError(
                f"Every row has its own label in the columns {names[:20]}, so there is nothing to "
                "learn from. If X came from a file, check the separator that it was read with."
            )
        described = tuple(
            feature if j in groups else feature.describing(matrix[:, j], hosts)
            for j, feature in enumerate(features)
        )
        warn_of_footer(described, matrix)
        return cls(described, table.names is not None), matrix

    def to_matrix(self, table: Table, owner: str) -> np.ndarray:
        """Give the float64 matrix of new rows, for the estimator class named `owner`."""
        positions = self.locate(table, owner)
        if table.matrix is not None and all(f.kind == "number" for f in self.features):
            self.warn_of_far_values(table.matrix)
            return table.matrix
        matrix, reports = np.empty((len(self.features), table.num_rows)), []
        for values, feature, position in zip(matrix, self.features, positions, strict=True):
            column = table.column(position)
            values[:] = feature.to_floats(column)
            reports.append(feature.report_unseen(column, values))
        if any(reports):
            warn(
                f"X has levels that the fit never saw: {_list_columns(reports)}. They count as "
                "missing values. Check their spelling, or fit on rows that have them."
            )
        self.warn_of_far_values(matrix.T)
        return matrix.T

    @cached_property
    def _near(self) -> np.ndarray:
        extents = (feature.extent for feature in self.features)
        return np.array([x.widened() if x else (-np.inf, np.inf) for x in extents]).T

    def warn_of_far_values(self, matrix: np.ndarray, subject: str = "X") -> None:
        """Name the columns that reach far outside their training range."""
        (low, high), least, most = self._near, np.fmin.reduce(matrix), np.fmax.reduce(matrix)
        suspects = np.flatnonzero((least < low) | (most > high))
        if any(reports := [self.features[j].report_far(matrix[:, j]) for j in suspects]):
            warn(
                f"{subject} lies far outside the training range: {_list_columns(reports)}. Trees "
                "give the same answer there as at the edge of the range, and are as sure of it. "
                "Check the units, or fit on rows that reach as far."
            )

    def without_ranges(self) -> "Schema":
        """Give a schema to which no value is far."""
        return replace(self, features=tuple(replace(f, extent=None) for f in self.features))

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
            given = list(map(str, table.names))
            positions = match_names(names, given)
            if absent := [name for name in names if name not in positions]:
                unused = sorted(set(given) - {given[j] for j in positions.values()})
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
            warn(f"{side} has no column names, so columns are matched by position.")
        return list(range(len(names)))


class Reading(NamedTuple):
    """How a fit read and cut its columns, and ordered its classes. Chains that go on keep that."""

    schema: Schema | None = None
    classes: np.ndarray | None = None
    net: Any = None
    propensity: Any = None


def _learn_column(
    table: Table, position: int, rows: Rows, is_group: bool, known: Feature | None, hosts: Hosts
) -> tuple[Feature, np.ndarray]:
    name = str(table.names[position] if table.names else position)
    with hosts.together():
        column, order = table.column(position).take(rows), known.levels if known else ()
        if is_group and isinstance(column, Numbers) and column.kind != "number":
            raise ValueError(f"Column {name!r} holds groups as {column.kind}s. Convert it to text.")
        if is_group or (known and isinstance(column, Labels)):
            column = as_labels(f"Column {name!r}", column)
            if column.kind == "ordered" and not known:
                order = tuple(dict.fromkeys(map(level_name, column.present()[0])))
            column = replace(column, kind="category")
        feature, column = Feature.learn(name, column)
    feature = Feature.merge(list(map(Feature.from_dict, hosts.gather(asdict(feature)))))
    if set(order) == set(feature.levels):
        feature = replace(feature, levels=order)
    warn_of_case(feature.subject, feature.levels)
    return feature, feature.to_floats(column)


def _list_columns(reports: list[str | None]) -> str:
    return list_some((f"column {report}" for report in reports if report), separator="; ")
