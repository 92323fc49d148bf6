"""Guess the scale of the noise from least squares (Chipman, George and McCulloch 2010)."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from jaxbart.hosts import ALONE, Hosts

LEAST_SIGMA = 1e-6  # As a share of the range of y: float32 resolves the fit little further.
BLOCK_VALUES = 2**21  # Entries of X that the linear fit copies at a time.
LINEAR_FIT_LIMIT = 5000  # Columns; the fit's cost grows with their cube.


def linear_fit(
    X: np.ndarray,
    columns: Sequence[int],
    y: np.ndarray,
    weights: np.ndarray,
    count: float | None = None,
    hosts: Hosts = ALONE,
) -> tuple[np.ndarray, float]:
    """Regress `y` on `columns` of `X`, and give the residuals and their standard deviation.

    Missing and infinite values count as the column's mean. With too many columns for a fit,
    only the mean of `y` is taken out.
    """
    residuals, freedom = y - hosts.mean(y, weights), (count or hosts.sum(len(y))) - 1
    finite = np.isfinite(X)
    low = hosts.min(X.min(0, initial=np.inf, where=finite))
    high = hosts.max(X.max(0, initial=-np.inf, where=finite))
    used = np.array([column for column in columns if high[column] > low[column]], int)
    if 0 < len(used) < freedom and len(used) <= LINEAR_FIT_LIMIT:
        freedom -= _take_out_columns(X, used, low[used], high[used], residuals, weights, hosts)
    variance = hosts.sum(weights @ residuals**2) / max(freedom, 1)
    return residuals, max(float(np.sqrt(variance)), LEAST_SIGMA)


def _take_out_columns(
    X: np.ndarray,
    columns: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    hosts: Hosts,
) -> int:
    """Subtract the weighted least-squares fit from the centred `y`; give the columns' rank."""
    size = max(BLOCK_VALUES // len(columns), 1)
    blocks = [slice(start, start + size) for start in range(0, len(y), size)]

    def design(rows: slice, centre: np.ndarray | float) -> np.ndarray:
        block = (X[rows, columns] / 2 - low / 2) / (high / 2 - low / 2) - centre
        return np.where(np.isfinite(block), block, 0)

    present = hosts.sum(sum(weights[rows] @ np.isfinite(X[rows, columns]) for rows in blocks))
    centre = hosts.sum(sum(weights[rows] @ design(rows, 0) for rows in blocks)) / present
    gram, moments = np.zeros((len(columns), len(columns))), np.zeros(len(columns))
    for rows in blocks:
        root = np.sqrt(weights[rows])
        block = design(rows, centre) * root[:, None]
        gram += block.T @ block
        moments += (root * y[rows]) @ block
    gram, moments = hosts.sum(gram), hosts.sum(moments)

    # A pivoted Cholesky factor stops at the columns that the others already span.
    norms, slopes = np.sqrt(np.diag(gram)), np.zeros(len(columns))
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram / np.outer(norms, norms), tol=1e-10)
    kept = pivots[:rank] - 1
    slopes[kept] = linalg.cho_solve((factor[:rank, :rank], False), (moments / norms)[kept])
    for rows in blocks:
        y[rows] -= design(rows, centre) @ (slopes / norms)
    return rank


def within_groups(
    groups: np.ndarray, design: np.ndarray, y: np.ndarray, weights: np.ndarray, hosts: Hosts = ALONE
) -> tuple[np.ndarray, int]:
    """Regress `y` on a `(term, row)` design in each group.

    Gives the residuals, and the number of coefficients that they cost.
    """
    columns, cost, size = np.vstack([design, y]), 0, hosts.max(groups.max()) + 1

    def sums(values: np.ndarray) -> np.ndarray:
        return hosts.sum(np.bincount(groups, values, size))

    for k, term in enumerate(design):
        norms = sums(weights * columns[k] ** 2)
        is_new = norms > 1e-12 * sums(weights * term**2)
        dual = weights * columns[k] / np.where(is_new, norms, np.inf)[groups]
        cost = cost + is_new.sum()
        for later in columns[k + 1 :]:
            later -= sums(dual * later)[groups] * columns[k]
    return columns[-1], cost
