"""Tell amounts and dates that only the user can decode, such as 1,5 or 12kg, from labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from jaxbart.tables.cells import measure, plain_text
from jaxbart.tables.dates import looks_like_date

# What stands before the digits, the digits with their separators, and what follows.
PARTS = re.compile(r"(\D*?)([.,]?\d(?:[\d\s.,:/'\u2019-]*\d)?)(\D*[23]?)")
UNIT = re.compile(r"[^\W\d]*[°/\u2044]?[^\W\d]*[23]?\.?")
FRACTION = re.compile(r"\d*[.,]\d+")
FOREIGN_DATE = re.compile(r"\d\d?[.\s-]+(de )?[^\W\d]{3,10}[.\s-]+(de )?(19|20)\d\d|\d{4}年.*")
SIGNS = "+-()<>~≤≥%.,'\"\u2019 "
CURRENCIES = {
    *("usd", "eur", "gbp", "jpy", "cny", "rmb", "inr", "chf", "cad", "aud", "nzd", "hkd", "sgd"),
    *("sek", "nok", "dkk", "pln", "czk", "huf", "rub", "brl", "mxn", "zar", "krw", "idr", "aed"),
    *("kr", "rs", "rp", "zł"),
}
LETTER_UNITS = {*"ghklmsKM"}
ORDINALS = {"st", "nd", "rd", "th"}
LONGEST_UNIT = 6
SHARED_ENDING = 0.9  # An ending that this share of a column's values have is their unit.


def share_of_amounts(cells: Sequence[Any]) -> float:
    """Give the share of distinct `cells` that are numbers, amounts or dates in any spelling."""
    texts = [plain_text(cell) for cell in cells if not measure(cell)]
    parts = list(map(PARTS.fullmatch, texts))
    endings = Counter(part[3].strip() for part in parts if part)
    shared = {ending for ending, count in endings.items() if count >= SHARED_ENDING * len(texts)}
    num_labels = sum(
        not (
            (part and _is_currency(part[1], part[2]) and _is_unit(part[3], part[2], shared))
            or FOREIGN_DATE.fullmatch(text)
            or looks_like_date(text)
        )
        for text, part in zip(texts, parts, strict=True)
    )
    return 1 - num_labels / len(cells)


def _is_currency(start: str, digits: str) -> bool:
    """Say whether an amount may begin with `start`. Other words make labels, as in "Store 12"."""
    word = start.strip(SIGNS)
    if not word or word.lower() in CURRENCIES or (len(word) <= 4 and _has_symbol(word)):
        return True
    is_code = len(word) == 3 and word.isupper() and start.endswith(" ")
    return is_code and bool(FRACTION.fullmatch(digits))


def _is_unit(end: str, digits: str, shared: set[str]) -> bool:
    """Say whether an amount may close with `end`. Codes such as "12b" and "1234AB" do not."""
    word = end.strip(SIGNS)
    if not word or word.lower() in CURRENCIES or _has_symbol(word[-1]):
        return True
    if not UNIT.fullmatch(word) or word in ORDINALS:
        return False
    is_short_unit = len(word) <= LONGEST_UNIT and (
        end[0].isspace() or word in LETTER_UNITS or (len(word) > 1 and not word.isupper())
    )
    return is_short_unit or end.strip() in shared or bool(FRACTION.fullmatch(digits))


def _has_symbol(word: str) -> bool:
    return any(unicodedata.category(letter) == "Sc" for letter in word)
