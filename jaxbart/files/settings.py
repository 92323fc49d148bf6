"""An estimator's settings in JSON's types, as files hold them and runs compare them."""

from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from jaxbart.files.codec import TAG, make, saved_fields
from jaxbart.tables.cells import measure

# A file from elsewhere must not choose what a later fit runs, where it runs or where it writes.
LOCAL = {"record", "checkpoint", "device", "shards"}
COMPOSED = {"family", "terms"}  # The settings that may hold families and terms.


def plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Put an estimator's settings into JSON's types, less those that a file cannot hold."""
    settings = settings.copy()
    if isinstance(settings.get("random_state"), np.random.Generator | np.random.RandomState):
        settings["random_state"] = None  # It has moved on, and would not repeat the fit.
    if is_dataclass(settings.get("start")):
        settings["start"] = "fork"
    return _plain({k: x for k, x in settings.items() if k not in LOCAL})


def _plain(value: Any) -> Any:
    """Put any setting into JSON's types. Dates become ISO text, and durations seconds."""
    if is_dataclass(value):
        return {TAG: type(value).__name__} | _plain(saved_fields(value))
    if hasattr(value, "keys"):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.datetime64 | date):
        return str(value)
    if isinstance(value, np.timedelta64 | timedelta | time | Decimal) and (size := measure(value)):
        return size[1]
    if isinstance(value, str | int | float | None):
        return value
    return list(map(_plain, value)) if np.iterable(value) else np.asarray(value).item()


def revive(settings: dict[str, Any]) -> dict[str, Any]:
    """Turn the families and terms among plain settings into objects again."""

    def of(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(of, value))
        if not isinstance(value, dict):
            return value
        parts = {name: of(part) for name, part in value.items() if name != TAG}
        return make(value[TAG], **parts) if TAG in value else parts

    return {name: of(value) if name in COMPOSED else value for name, value in settings.items()}
