"""Dates that are written as text."""

from contextlib import suppress
from datetime import UTC, date, datetime, time
from itertools import groupby

from dateutil import parser

ORDERS = "day first", "month first"
# With another year, text is likelier a code than a date, unless it has a day and a month's name.
LIKELY_YEARS = {*range(1600, 2300), 9999}
NAMES = parser.parserinfo()

Readings = tuple[float, float]  # Seconds under each of the `ORDERS`; NaN if there is no such day.


def to_seconds(day: date) -> float:
    """Count from 1970 in UTC, which is also the zone of a time that names none."""
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def read_date(text: str) -> Readings | None:
    """Read a date with a month and a year of four digits. No day means the month's first.

    dateutil fills in whatever is absent, and swaps the day and month as it likes. So its result
    is only taken where the text bears it out.
    """
    if text[4:5] == "-" or text[8:9] == "T":
        with suppress(ValueError):
            return (to_seconds(datetime.fromisoformat(text)),) * 2
    digits, has_month_name = _scan(text)
    if all(len(run) != 4 for run in digits):
        return None
    try:
        # dateutil takes "UTC+2" for two hours behind UTC, as POSIX does and people do not.
        for sign in "+-":
            text = text.replace(f"UTC{sign}", sign).replace(f"GMT{sign}", sign)
        moment = parser.parse(text, default=datetime(1, 1, 1), tzinfos=_zone)
        seconds = to_seconds(moment)
    except (ValueError, ArithmeticError):
        return None
    if (year := f"{moment.year:04}") not in digits or moment.year == 1:
        return None
    place, numbers = digits.index(year), list(map(int, digits))
    if moment.year not in LIKELY_YEARS and not (has_month_name and len(digits) > 1):
        return None
    if has_month_name:
        return seconds, seconds
    if len(digits) == 2:
        is_month = len(text) == 7 and numbers[1 - place] == moment.month and {*text} & {*"-/"}
        return (seconds, seconds) if is_month else None
    if place == 0:
        return (seconds, seconds) if numbers[1:3] == [moment.month, moment.day] else None
    pair = numbers[max(place - 2, 0) : place]
    if sorted(pair) != sorted([moment.day, moment.month]):
        return None
    return _on_day(moment, *pair), _on_day(moment, *pair[::-1])


def looks_like_date(text: str) -> bool:
    """Say whether the text is a date or a time, perhaps with no year or in an unknown zone."""
    digits, has_month_name = _scan(text)
    if len(digits) + has_month_name < 2:
        return False
    try:
        parser.parse(text, ignoretz=True)
    except (ValueError, ArithmeticError):
        return False
    return True


def _scan(text: str) -> tuple[list[str], bool]:
    """Give the runs of digits, and whether a word names a month."""
    digits, words = (
        ["".join(run) for is_wanted, run in groupby(text, test) if is_wanted]
        for test in (str.isdecimal, str.isalpha)
    )
    return digits, any(map(NAMES.month, words))


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} stands for different zones in different countries.")
    return offset


def _on_day(moment: datetime, day: int, month: int) -> float:
    return to_seconds(moment.replace(month=month, day=day)) if month <= 12 else float("nan")
