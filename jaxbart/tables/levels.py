"""The order of a column's levels, and which level a later label means. All go by `level_name`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxbart.messages import list_some, warn
from jaxbart.tables.cells import is_blank, level_name, level_number

UNSEEN, MISSING = -1, -2


def sort_levels(names: Iterable[str]) -> list[str]:
    """Sort levels that have no declared order: by size if all are numbers, and else as text."""
    ordered = sorted(names)
    if all(level_number(name) is not None for name in ordered):
        ordered.sort(key=lambda name: level_number(name) or 0)
    return ordered


def warn_of_case(subject: str, names: Sequence[str]) -> None:
    """Name the levels that differ only by letter case, which is often a slip in typing."""
    twins = [places for places in group_names(names, str.casefold).values() if len(places) > 1]
    if twins:
        listed = list_some(" and ".join(repr(names[i]) for i in places) for places in twins)
        warn(
            f"{subject} has labels that differ only by letter case, and they are kept apart: "
            f"{listed}. If they mean the same, spell them alike, as with str.lower."
        )


def match_levels(subject: str, names: Sequence[str], cells: Sequence[Any]) -> np.ndarray:
    """Give each cell's place among the levels with these `names`, or `UNSEEN` or `MISSING`.

    Text matches its own spelling, or else the one level that it equals in another letter case or
    as a number. A number may be what a file reader made of 02134 or TRUE, so it goes by its size.
    """
    exact = {name: place for place, name in enumerate(names)}
    loose: dict[Any, list[int]] = {}
    places = np.full(len(cells), MISSING)
    for number, cell in enumerate(cells):
        if is_blank(cell):
            continue
        name, is_text = level_name(cell), isinstance(cell, str)
        if is_text and name in exact:
            places[number] = exact[name]
            continue
        loose = loose or group_names(names, _loose_key)
        found = loose.get(_loose_key(name), [])
        if len(found) > 1 and not is_text:
            raise ValueError(
                f"{subject} held the labels {[names[place] for place in found]} in training, and "
                f"now holds the number {cell!r}, which may be either. Pass the labels as text."
            )
        places[number] = found[0] if len(found) == 1 else UNSEEN
    return places


def _loose_key(name: str) -> Any:
    number = level_number(name)
    return name.casefold() if number is None else number


def group_names(names: Sequence[str], key: Callable[[str], Any]) -> dict[Any, list[int]]:
    """List the places of the names with each `key`."""
    places = defaultdict(list)
    for place, name in enumerate(names):
        places[key(name)].append(place)
    return places
