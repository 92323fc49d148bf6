"""Read one column, from a list, an array, or pandas, Polars or Arrow."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow

from jaxbart.tables.cells import is_blank, is_missing

Rows = np.ndarray | slice
ALL = slice(None)


@dataclass(frozen=True)
class Labels:
    """A column of Python objects: row `i` holds `distinct[index[i]]`.

    `kind` is "category" or "ordered" if the type says so, and None if the values must tell.
    An ordered column lists all its levels first, in their order. `dtype` is that of a NumPy
    array that held the labels.
    """

    kind: str | None
    distinct: list[Any]
    index: np.ndarray
    dtype: np.dtype | None = None

    @classmethod
    def create(
        cls, kind: str | None, values: Iterable[Any], levels: Iterable[Any] = ()
    ) -> "Labels":
        """Number the distinct values. Every form of missing value becomes None."""
        seen = {level: number for number, level in enumerate(levels)}
        index = np.fromiter((seen.setdefault(value, len(seen)) for value in values), np.intp)
        return cls(kind, [None if is_missing(value) else value for value in seen], index)

    def __len__(self) -> int:
        return len(self.index)

    def labels(self) -> "Labels":
        """Give the column itself, as `Numbers.labels` would."""
        return self

    def take(self, rows: Rows) -> "Labels":
        """Keep some rows, and all levels."""
        return replace(self, index=self.index[rows])

    def present(self) -> tuple[list[Any], np.ndarray]:
        """Give the values that occur, in order, and each row's place among them; -1 if blank."""
        is_kept = np.bincount(self.index, minlength=len(self.distinct)) > 0
        is_kept &= ~np.fromiter(map(is_blank, self.distinct), bool)
        places = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        return [self.distinct[number] for number in np.flatnonzero(is_kept)], places[self.index]


@dataclass(frozen=True)
class Numbers:
    """A column whose type says what it is: a "number", or a "date" or "duration" in seconds.

    `values` are float64. `labels` reads the column again, as the objects that it holds.
    """

    kind: str
    values: np.ndarray
    labels: Callable[[], Labels]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> "Numbers":
        """Keep some rows."""
        return Numbers(self.kind, self.values[rows], lambda: self.labels().take(rows))


Column = Numbers | Labels


def as_series(values: Any) -> nw.Series[Any] | None:
    """Wrap a series or a table of one column, or an array or index of pandas or Arrow."""
    pandas, arrow = get_pandas(), get_pyarrow()
    if pandas and isinstance(values, pandas.Index | pandas.api.extensions.ExtensionArray):
        values = pandas.Series(values)
    elif arrow and isinstance(values, arrow.Array):
        values = arrow.chunked_array([values])
    found = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(found, nw.DataFrame) and found.shape[1] == 1:
        return found.get_column(found.columns[0])
    return found if isinstance(found, nw.Series) else None


def as_array(values: Any) -> np.ndarray:
    """Convert to NumPy, and lose neither a mask nor the types of the cells of a list."""
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    array = np.asarray(values)
    is_coerced = array.dtype.kind == "U" and isinstance(values, list | tuple)
    return np.array(values, object) if is_coerced else array


def read_vector(subject: str, values: Any) -> Column:
    """Read a vector or a single column of any library, which messages call `subject`."""
    series = as_series(values)
    if series is None:
        return read_array(subject, as_array(values).ravel())
    return read_series(subject, series)


def read_series(subject: str, series: nw.Series[Any]) -> Column:
    """Read a series, which messages call `subject`."""
    native, pandas = series.to_native(), get_pandas()
    if series.implementation.is_pandas() and isinstance(native.dtype, pandas.ArrowDtype):
        # Only Arrow itself tells the levels of such a column, and their order.
        series = nw.from_native(native.array.__arrow_array__(), series_only=True)
    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        if not nw.is_ordered_categorical(series):
            return Labels.create("category", series.to_list())
        return Labels.create("ordered", series.to_list(), _declared_levels(series))

    def labels() -> Labels:
        return _read_objects(subject, series.to_list())

    if dtype in (nw.Datetime, nw.Date):
        return Numbers("date", series.dt.timestamp("us").to_numpy().astype(float) / 1e6, labels)
    if not (dtype.is_numeric() or dtype == nw.Boolean):
        return labels()
    # NumPy converts what it can, since Arrow refuses to round an integer past 2**53.
    is_foreign = dtype in (nw.Decimal, nw.Int128, nw.UInt128)
    if not (is_foreign or series.null_count()):
        return read_array(subject, series.to_numpy())
    values = (series.cast(nw.Float64) if is_foreign or dtype == nw.Boolean else series).to_numpy()
    return Numbers("number", values.astype(float, copy=False), labels)


def _declared_levels(series: nw.Series[Any]) -> Iterable[Any]:
    if isinstance(series.dtype, nw.Enum):
        return series.dtype.categories
    return series.cat.get_categories().to_list()


def read_array(subject: str, values: np.ndarray) -> Column:
    """Read a vector, which messages call `subject`."""

    def labels() -> Labels:
        distinct, index = np.unique(values, return_inverse=True)
        if values.dtype in ("M8[ns]", "m8[ns]"):
            distinct = distinct.astype(values.dtype.char + "8[us]")  # Or they would be integers.
        cells = [None if is_missing(cell) else cell for cell in distinct.tolist()]
        return Labels(None, cells, index, values.dtype)

    if values.dtype.kind in "biuf":
        return Numbers("number", values.astype(np.float64), labels)
    if values.dtype.kind == "M":
        return Numbers("date", (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), labels)
    if values.dtype.kind == "m":
        return Numbers("duration", values / np.timedelta64(1, "s"), labels)
    dtype = values.dtype if values.dtype.kind == "U" else None
    return replace(_read_objects(subject, values.tolist()), dtype=dtype)


def _read_objects(subject: str, values: list[Any]) -> Labels:
    try:
        return Labels.create(None, values)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{subject} cannot be read ({error}). Each cell of the argument must be a string, a "
            "number or a date."
        ) from None


def as_labels(subject: str, column: Column) -> Labels:
    """Take a column for labels, whatever it holds."""
    labels = column.labels()
    if any(isinstance(cell, float) and 2**53 <= abs(cell) < np.inf for cell in labels.distinct):
        raise ValueError(
            f"{subject} serves as labels, but holds floats too long to tell apart. Read it as "
            "text or as integers."
        )
    return replace(labels, kind=labels.kind or "category")
