"""Read the columns of an array or a table, and the arguments that go with its rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pyarrow, is_pandas_dataframe, is_pandas_series
from sklearn.utils.validation import check_array, column_or_1d

from jaxbart.limits import check_table_size
from jaxbart.tables.cells import measure, plain_text
from jaxbart.tables.columns import (
    Column,
    as_array,
    as_series,
    read_array,
    read_series,
    read_vector,
)
from jaxbart.tables.levels import group_names


@dataclass(frozen=True)
class Table:
    """Columns, read on demand. An array has no `names`, and if it holds numbers is a `matrix`.

    `indexes` holds the pandas index of the table, and of each argument that was read beside it.
    """

    num_rows: int
    num_columns: int
    names: list[Any] | None
    column: Callable[[int], Column]
    matrix: np.ndarray | None = None
    indexes: dict[str, Any] = field(default_factory=dict)

    def position(self, setting: str, column: Any) -> int:
        """Find the column that a setting gives."""
        return find_column(setting, column, list(map(str, self.names or [])), self.num_columns)

    def argument(self, name: str, values: Any) -> Column:
        """Read one value for each row, from a vector, a single column or a scalar."""
        series = as_series(values)
        if series is None:
            values = as_array(values)
            if not values.ndim and (values.dtype != object or measure(values.item())):
                values = np.broadcast_to(values, self.num_rows)
        elif is_pandas_series(values) or is_pandas_dataframe(values):
            self.check_index(name, values.index)
        shape = getattr(values, "shape", (len(values),))
        if shape not in ((self.num_rows,), (self.num_rows, 1)):
            raise ValueError(f"X has {self.num_rows} rows, but {name} has shape {shape}.")
        if len(shape) == 2 and name == "y":
            column_or_1d(np.zeros((1, 1)), warn=True)  # scikit-learn's own warning.
        return read_vector(name, values)

    def check_index(self, name: str, index: Any) -> None:
        """Refuse the pandas index of the argument `name` if it is another's in a new order."""
        for other, known in self.indexes.items():
            if _is_reordered(index, known):
                raise ValueError(
                    f"{name} has the same index as {other}, but in another order, so it is not "
                    f"clear which rows belong together. Pass {name}.loc[{other}.index] to pair "
                    f"them by label, or {name}.to_numpy() to pair them by position."
                )
        self.indexes[name] = index

    def take(self, rows: np.ndarray) -> "Table":
        """Give the numbered `rows`, with no index."""
        matrix = None if self.matrix is None else self.matrix[rows]
        return Table(
            len(rows), self.num_columns, self.names, lambda j: self.column(j).take(rows), matrix
        )


def _is_reordered(index: Any, other: Any) -> bool:
    if (len(index), index.nlevels) != (len(other), other.nlevels) or index.equals(other):
        return False
    # Equal labels may differ in type, as plain and nullable integers do.
    return index.isin(other).all() and other.isin(index).all() and list(index) != list(other)


def match_names(wanted: list[str], given: list[str]) -> dict[str, int]:
    """Give the positions of the `wanted` names that are among the `given` ones.

    A name may differ in letter case and surrounding spaces, if no other on either side is like it.
    """
    exact = {name: position for position, name in enumerate(given)}
    found = {name: exact[name] for name in wanted if name in exact}
    if len(found) < len(wanted):
        ours, theirs = (
            group_names(names, lambda name: plain_text(name).casefold())
            for names in (wanted, given)
        )
        for key in ours.keys() & theirs.keys():
            if len(ours[key]) == len(theirs[key]) == 1:
                found[wanted[ours[key][0]]] = theirs[key][0]
    return found


def find_column(setting: str, column: Any, names: list[str], count: int) -> int:
    """Find a column among `count` by its name, or if there is none, its position."""
    if column is not None and (found := match_names([str(column)], names)):
        return found[str(column)]
    if isinstance(column, Integral) and -count <= int(column) < count:
        return int(column) % count
    held = f"the columns {names[:20]}" if names else f"{count} unnamed columns"
    raise ValueError(f"{setting} must give a column of X, which has {held}; got {column!r:.80}.")


def read_table(X: Any) -> Table:
    """Wrap `X`, which has shape `(row, feature)`. A `Table` stays as it is."""
    if isinstance(X, Table):
        return X
    if (arrow := get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.Table.from_batches([X])
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        check_table_size(*frame.shape)
        names, index = frame.columns, nw.maybe_get_index(frame)

        def column(j: int) -> Column:
            return read_series(f"Column {names[j]!r}", frame.get_column(names[j]))

        indexes = {} if index is None else {"X": index}
        return Table(len(frame), len(names), names, column, indexes=indexes)
    if nw.from_native(X, pass_through=True) is not X:
        raise TypeError("X is a lazy table. Collect it first.")

    if isinstance(X, list | tuple | np.ma.MaskedArray):
        X = as_array(X)
    array = check_array(X, dtype=None, ensure_all_finite=False)
    check_table_size(*array.shape)
    matrix = array.astype(np.float64, copy=False) if array.dtype.kind in "biuf" else None
    size, count = array.shape
    return Table(size, count, None, lambda j: read_array(f"Column '{j}'", array[:, j]), matrix)
