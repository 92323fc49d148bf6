"""Read which subgroup each row is in."""

from typing import Any

import numpy as np

from jaxbart.tables.cells import level_name
from jaxbart.tables.columns import as_labels
from jaxbart.tables.levels import sort_levels, warn_of_case
from jaxbart.tables.table import Table


def read_subgroups(table: Table, by: Any) -> tuple[list[Any], np.ndarray]:
    """Give the labels in their order, with None last, and each row's position among them."""
    column = table.column(table.position("by", by)) if np.isscalar(by) else table.argument("by", by)
    labels = as_labels("by", column)
    cells, places = labels.present()
    names = list(map(level_name, cells))  # So 1 and " 1" agree.
    spellings = dict(zip(reversed(names), reversed(cells), strict=True))
    order = list(dict.fromkeys(names)) if labels.kind == "ordered" else sort_levels(spellings)
    warn_of_case("by", order)
    numbers = {name: number for number, name in enumerate(order)}
    index = np.array([*(numbers[name] for name in names), len(order)])[places]
    return [spellings[name] for name in order] + [None] * bool(np.any(places < 0)), index
