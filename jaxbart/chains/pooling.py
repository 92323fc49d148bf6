"""Find the rows that a model cannot tell apart, so that likelihoods which only count pool them."""

import numpy as np

from jaxbart.forest.bins import Bins


def distinct_rows(bins: Bins, *columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give one row of each kind, and each row's kind. `columns` are `(row,)` float64 arrays.

    The kinds have an order that does not depend on that of the rows.
    """
    parts = np.asarray(bins.codes)[:, : bins.num_rows].T, *(x[:, None] for x in columns)
    rows = np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts])
    keys = rows.view(f"V{rows[0].nbytes}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
