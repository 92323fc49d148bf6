"""What a single cell of text, or any other Python object, means."""

import math
import re
import unicodedata
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np

from jaxbart.tables.dates import to_seconds

NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,4})?|[+-]?inf(inity)?|nan", re.I)
TRUTH_VALUES = {"true": 1.0, "false": 0.0}


def is_missing(cell: Any) -> bool:
    """Say whether the cell is None, NaN, NaT or pandas' NA."""
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # NA has no truth value.
        return True


def plain_text(cell: Any) -> str:
    """Give the cell as text, in one Unicode spelling and without surrounding spaces."""
    return unicodedata.normalize("NFKC", str(cell)).replace("\u2212", "-").strip()


def is_blank(cell: Any) -> bool:
    """Say whether the cell is missing, or text with nothing in it."""
    return cell is None or (isinstance(cell, str) and not cell.strip())


def measure(cell: Any) -> tuple[str, float] | None:
    """Give the kind and size of a number, or of a date or duration object, in seconds."""
    if isinstance(cell, str):
        text = plain_text(cell)
        size = float(text) if NUMBER.fullmatch(text) else TRUTH_VALUES.get(text.lower())
        return None if size is None else ("number", size)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(cell.dtype.char + "8[us]").item()
    if isinstance(cell, Number | np.bool) and not isinstance(cell, complex):
        return "number", float(cell)  # type: ignore[arg-type]
    if isinstance(cell, timedelta):
        return "duration", cell.total_seconds()
    if isinstance(cell, time):
        return (
            "duration",
            cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6,
        )
    return ("date", to_seconds(cell)) if isinstance(cell, date) else None


def level_name(cell: Any) -> str:
    """Name a level so that 1, 1.0 and " 1" agree, as they must when a reader guesses types."""
    text = plain_text(cell)
    if isinstance(cell, float | np.floating) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    return text.lower() if text.lower() in TRUTH_VALUES else text


def level_number(name: str) -> Decimal | None:
    """Give the number that a level's name spells, exactly, since codes may have many digits."""
    if name in TRUTH_VALUES:
        return Decimal(TRUTH_VALUES[name])
    return Decimal(name) if NUMBER.fullmatch(name) and name.lower() != "nan" else None
