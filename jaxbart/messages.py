"""Errors and warnings about a user's data."""

import inspect
import warnings
from collections.abc import Iterable
from itertools import islice

import numpy as np


def refuse_rows(fault: str, is_bad: np.ndarray) -> None:
    """Raise an error that lists the rows with a `fault`, if there are any."""
    (rows,) = np.nonzero(is_bad)
    if len(rows):
        raise ValueError(
            f"{fault} in {len(rows)} of {len(is_bad)} rows (counting from 0: "
            f"{list_some(map(str, rows), 10)}). Correct or drop them."
        )


def list_some(items: Iterable[str], most: int = 5, separator: str = ", ") -> str:
    """Join the first few items, and show whether there are more."""
    shown = list(islice(items, most + 1))
    return separator.join(shown[:most] + ["..."] * (len(shown) > most))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into this package, however deep the reading is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("jaxbart."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
