"""Turn a user's outcomes, offsets and seeds into NumPy's forms, or say what is wrong."""

from typing import Any

import numpy as np

from jaxbart.forest.arguments import check_count
from jaxbart.messages import refuse_rows
from jaxbart.tables.columns import Column, Numbers
from jaxbart.tables.measures import UnreadableError, measure_all
from jaxbart.tables.table import Table, read_table

ROUTING = "A scikit-learn search passes it on after set_config(enable_metadata_routing=True)."


def read_outcome(y: Any, table: Table) -> Column:
    """Read `y`, which may be neither absent nor a single value."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if np.isscalar(y) or getattr(y, "shape", None) == ():
        raise ValueError(f"y must hold one value per row; got {y!r}.")
    return table.argument("y", y)


def check_outcome(y: Any, table: Table) -> np.ndarray:
    """Give `y` as one finite float64 per row."""
    return to_numbers("y", read_outcome(y, table))


def check_columns(name: str, values: Any, table: Table) -> np.ndarray:
    """Give a table or a matrix of finite numbers as `(column, row)`."""
    if np.ndim(values) != 2:
        raise ValueError(f"{name} must have shape (row, column); got {np.shape(values)}.")
    own = read_table(values)
    if own.num_rows != table.num_rows:
        raise ValueError(f"X has {table.num_rows} rows, but {name} has {own.num_rows}.")
    if own.indexes:
        table.check_index(name, own.indexes["X"])
    return np.array([to_numbers(name, own.column(j)) for j in range(own.num_columns)])


def check_vector(name: str, values: Any, table: Table) -> np.ndarray:
    """Give one finite float64 per row, from a vector, a single column or a scalar."""
    return to_numbers(name, table.argument(name, values))


def to_numbers(name: str, column: Column) -> np.ndarray:
    """Give the finite float64 values of the argument `name`."""
    if isinstance(column, Numbers):
        if column.kind != "number":
            raise ValueError(f"{name} must hold one number per row, but holds {column.kind}s.")
        values = column.values
    else:
        cells, places = column.present()
        try:
            values = np.append(measure_all(cells, "number").sizes, np.nan)[places]
        except UnreadableError as error:
            raise ValueError(
                f"{name} must hold one number per row, but {error}. Convert it."
            ) from None
    refuse_rows(f"{name} is NaN or infinity", ~np.isfinite(values))
    return values


def check_seed(random_state: Any) -> np.random.Generator:
    """Give a generator from None, an integer or a NumPy generator of either kind."""
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        check_count("random_state", random_state, 0)
    return np.random.default_rng(random_state)
