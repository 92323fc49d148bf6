"""What a single cell of text, or any other Python object, means."""

import math
import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta
from numbers import Number
from typing import Any

import numpy as np

NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?|nan", re.I)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
# Numbers or dates in a local spelling or with a unit, which only the user can decode.
UNIT = r"(?<=\s)[a-zA-Zμ°/]{1,6}[23]?"  # After a space, since "12b" is likelier a code.
NUMERIC_LOOKING = re.compile(rf"[-+($€£¥\s]*[.,]?\d[\d\s.,:/'\u2019-]*([%)$€£¥\s]*|{UNIT})")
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
    """Give the kind and size of a number, date or duration. Times are in seconds, as of UTC."""
    if isinstance(cell, str):
        return _measure_text(plain_text(cell))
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
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        return "date", (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return None


def _measure_text(text: str) -> tuple[str, float] | None:
    if NUMBER.fullmatch(text):
        return "number", float(text)
    if text.lower() in TRUTH_VALUES:
        return "number", TRUTH_VALUES[text.lower()]
    try:
        return measure(datetime.fromisoformat(text)) if ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None


def looks_numeric(cell: Any) -> bool:
    """Say whether the cell is a number or a date, in any spelling."""
    return bool(measure(cell) or NUMERIC_LOOKING.fullmatch(plain_text(cell)))


def level_name(cell: Any) -> str:
    """Name a level so that 1, 1.0 and " 1" agree, as they must when a reader guesses types."""
    text = plain_text(cell)
    if isinstance(cell, float | np.floating) and math.isfinite(cell) and cell == int(cell):
        return str(int(cell))
    return text.lower() if text.lower() in TRUTH_VALUES else text
