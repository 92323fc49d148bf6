"""Read a column of text or objects as numbers, dates or durations, where it holds those."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbart.tables.amounts import share_of_amounts
from jaxbart.tables.cells import measure, plain_text
from jaxbart.tables.dates import ORDERS, looks_like_date, read_date

FEW_LEVELS = 10  # Up to this many numeric labels beside a word, as in 1, 2, "3+", are a category.
JUDGED_CELLS = 300  # This many evenly spaced values show whether a column holds amounts.


class UnreadableError(ValueError):
    """The cells are not all of one kind. The message is a clause that names one."""


class Measures(NamedTuple):
    """Sizes of one kind. Dates such as 25/03/2021 also show one of the `dates.ORDERS`."""

    kind: str
    sizes: np.ndarray
    date_order: str | None = None


def measure_all(
    cells: Sequence[Any], kind: str | None = None, date_order: str | None = None
) -> Measures:
    """Read cells that are all of `kind`, which by default is that of the first.

    All dates have their day and month in one order. Where either would do, it is `date_order`.
    """
    readings = np.empty((len(cells), len(ORDERS)))
    for place, cell in enumerate(cells):
        found: Any = measure(cell)
        if not found and (seconds := read_date(plain_text(cell))):
            found = "date", seconds
        if not found or found[0] != (kind := kind or found[0]):
            raise UnreadableError(_explain(cell, kind))
        readings[place] = found[1]
    if kind != "date" or np.array_equal(*readings.T):
        return Measures(kind or "empty", readings[:, 0])

    is_impossible = np.isnan(readings)
    orders = [order for order, bad in zip(ORDERS, is_impossible.T, strict=True) if not bad.any()]
    if not orders:
        month_first, day_first = (cells[place] for place in is_impossible.argmax(axis=0))
        raise UnreadableError(f"{day_first!r} has the day first and {month_first!r} the month")
    if len(orders) > 1 and date_order is None:
        cell = cells[int(np.argmax(readings[:, 0] != readings[:, 1]))]
        raise UnreadableError(f"{cell!r} may have the day or the month first")
    order = date_order if date_order in orders else orders[0]
    return Measures(kind, readings[:, ORDERS.index(order)], order)


def _explain(cell: Any, kind: str | None) -> str:
    text = plain_text(cell)
    if kind in (None, "date") and {*text} & {*"/-"} and looks_like_date(text):
        return f"{cell!r} is no date with a year of four digits and an unambiguous time zone"
    return f"{cell!r:.80} cannot be read as a {kind or 'number or date'}"


def measure_unless_labels(name: str, cells: Sequence[Any]) -> Measures | None:
    """Read the distinct values of a column; give None if they are labels."""
    texts = (plain_text(cell) for cell in cells if isinstance(cell, str))
    if any(len(text) > 1 and text[0] == "0" and text.isdigit() for text in texts):
        return None  # Codes, such as 02134.
    try:
        return measure_all(cells)
    except UnreadableError as error:
        share = share_of_amounts(cells[:: -(-len(cells) // JUDGED_CELLS)])
        if round(share * len(cells)) > max(FEW_LEVELS, len(cells) / 2):
            raise ValueError(
                f"Column {name!r} looks like numbers or dates, but {error}. Convert the column "
                "(see the decimal, thousands and na_values options of pandas.read_csv, or the "
                "format of pandas.to_datetime), or give it a categorical type if these are labels."
            ) from None
    return None
