"""Checks of scalar arguments, on the host."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def namespace(*values: Any) -> Any:
    """Give `jax.numpy` if any value is traced, and otherwise NumPy, which compiles nothing."""
    return jnp if any(isinstance(value, jax.core.Tracer) for value in values) else np


def check_count(name: str, value: Any, least: int, most: float = math.inf) -> None:
    """Refuse anything but an integer from `least` to `most`."""
    if (
        not isinstance(value, Integral)
        or isinstance(value, bool)
        or not least <= int(value) <= most
    ):
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be an integer {bounds}; got {value!r}.")


def check_number(name: str, value: Any, low: float, high: float, closed: bool = False) -> None:
    """Refuse anything but a number above `low` (or at it, if `closed`) and below `high`."""
    if namespace(value) is jnp and np.ndim(value) == 0:
        return  # A traced number has no value yet.
    is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
    if not (is_number and (low < value < high or (closed and value == low))):
        bounds = f"{'[' if closed else '('}{low:g}, {high:g})"
        raise ValueError(f"{name} must be a number in {bounds}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    """Refuse anything but one of `choices`."""
    if np.ndim(value) != 0 or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
