"""Read which subgroup each row is in."""

from typing import Any

import numpy as np

from jaxbart.estimators.cells import is_blank, level_name
from jaxbart.estimators.schema import as_labels
from jaxbart.estimators.tables import Labels, read_table, unmask


def read_subgroups(X: Any, by: Any) -> tuple[list[Any], np.ndarray]:
    """Give the labels in the order of their first rows, and each row's position among them."""
    table = read_table(X)
    if np.isscalar(by):
        column = as_labels(str(by), table.column(table.position("by", by)))
    elif np.shape(by) == (table.num_rows,):
        column = Labels.create(None, np.asarray(unmask(by), object).tolist())
    else:
        raise ValueError(
            f"by must be a column of X, or a label for each of its {table.num_rows} rows; got "
            f"shape {np.shape(by)}."
        )
    cells = [None if is_blank(cell) else cell for cell in column.distinct]
    names = [None if cell is None else level_name(cell) for cell in cells]  # So 1 and " 1" agree.
    merged = Labels.create(None, (names[number] for number in column.index))
    spellings = dict(zip(reversed(names), reversed(cells), strict=True))
    return [spellings[name] for name in merged.distinct], merged.index
