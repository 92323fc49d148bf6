"""Read the columns of an array, or of a pandas, Polars or Arrow table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array

from jaxbart.estimators.cells import is_missing
from jaxbart.estimators.limits import check_table_size


@dataclass(frozen=True)
class Numbers:
    """A column whose type says what it is: a "number", or a "date" or "duration" in seconds."""

    kind: str
    values: np.ndarray


@dataclass(frozen=True)
class Labels:
    """A column of Python objects: row `i` holds `distinct[index[i]]`.

    `kind` is "category" or "ordered" if the type says so, and None if the values must tell.
    An ordered column lists all its levels first, in their order.
    """

    kind: str | None
    distinct: list[Any]
    index: np.ndarray

    @classmethod
    def create(
        cls, kind: str | None, values: Iterable[Any], levels: Iterable[Any] = ()
    ) -> "Labels":
        """Number the distinct values. Every form of missing value becomes None."""
        seen = {level: number for number, level in enumerate(levels)}
        index = np.fromiter((seen.setdefault(value, len(seen)) for value in values), np.intp)
        return cls(kind, [None if is_missing(value) else value for value in seen], index)


@dataclass(frozen=True)
class Table:
    """Columns, read on demand. An array has no `names`, and if it holds numbers is a `matrix`."""

    num_rows: int
    num_columns: int
    names: list[Any] | None
    column: Callable[[int], Numbers | Labels]
    matrix: np.ndarray | None = None

    def position(self, setting: str, column: Any) -> int:
        """Find the column that a setting gives."""
        return find_column(setting, column, list(map(str, self.names or [])), self.num_columns)


def find_column(setting: str, column: Any, names: list[str], count: int) -> int:
    """Find a column among `count` by its name, or if there is none, its position."""
    if str(column) in names:
        return names.index(str(column))
    if isinstance(column, Integral) and -count <= int(column) < count:
        return int(column) % count
    held = f"the columns {names[:20]}" if names else f"{count} unnamed columns"
    raise ValueError(f"{setting} must give a column of X, which has {held}; got {column!r:.80}.")


def read_table(X: Any) -> Table:
    """Wrap `X`, which has shape `(row, feature)`."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        check_table_size(*frame.shape)
        names = frame.columns
        return Table(
            len(frame), len(names), names, lambda j: _read_series(frame.get_column(names[j]))
        )
    if nw.from_native(X, pass_through=True) is not X:
        raise TypeError("X is a lazy table. Collect it first.")

    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, object)  # Or the numbers beside the text would become text.
    array = check_array(unmask(X), dtype=None, ensure_all_finite=False)
    check_table_size(*array.shape)
    matrix = array.astype(np.float64, copy=False) if array.dtype.kind in "biuf" else None
    return Table(len(array), array.shape[1], None, lambda j: _read_array(array[:, j]), matrix)


def unmask(values: Any) -> Any:
    """Put None in the masked entries of a masked array, whose mask NumPy would drop."""
    return np.where(values.mask, None, values.data) if np.ma.is_masked(values) else values


def _read_series(series: nw.Series[Any]) -> Numbers | Labels:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        return Numbers("number", series.cast(nw.Float64).to_numpy())
    if dtype in (nw.Datetime, nw.Date):
        return Numbers("date", series.dt.timestamp("us").cast(nw.Float64).to_numpy() / 1e6)
    if dtype not in (nw.Categorical, nw.Enum):
        return _read_objects(series.to_list())
    if not nw.is_ordered_categorical(series):
        return Labels.create("category", series.to_list())
    levels = dtype.categories if isinstance(dtype, nw.Enum) else series.cat.get_categories()
    return Labels.create("ordered", series.to_list(), levels)


def _read_array(values: np.ndarray) -> Numbers | Labels:
    if values.dtype.kind in "biuf":
        return Numbers("number", values.astype(np.float64))
    if values.dtype.kind == "M":
        return Numbers("date", (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if values.dtype.kind == "m":
        return Numbers("duration", values / np.timedelta64(1, "s"))
    return _read_objects(values.tolist())


def _read_objects(values: list[Any]) -> Labels:
    try:
        return Labels.create(None, values)
    except TypeError as error:
        raise TypeError(
            f"Each cell of the X argument must be a string, a number or a date ({error})."
        ) from None
