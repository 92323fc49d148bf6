"""Pool the rows that no tree can tell apart, for likelihoods that only count."""

import numpy as np

from jaxbart.forest.bins import Bins


def pool_rows(bins: Bins, *amounts: np.ndarray) -> tuple[Bins, np.ndarray]:
    """Give the distinct rows, and the `(amount, distinct row)` sums of the `(row,)` amounts.

    The result depends neither on the order of the rows nor on how a count is spread over them.
    """
    rows = np.ascontiguousarray(np.asarray(bins.codes)[:, : bins.num_rows].T)
    keys = rows.view(f"V{rows[0].nbytes}").ravel()
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    return bins.take(first), np.array([np.bincount(index, amount) for amount in amounts])
