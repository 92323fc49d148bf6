"""Set the priors of a regression from its data (Chipman, George and McCulloch 2010)."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from jaxbart.models.regression import NoisePrior

BLOCK_VALUES = 2**21  # Entries of X that the linear fit copies at a time.
LEAST_SIGMA = 1e-6  # As a share of the range of y: float32 resolves the fit little further.


@dataclass(frozen=True)
class Units:
    """The sampler sees `(y - offset) / spread`, and weights divided by `weight`.

    Both conversions are made in float64, so that float32 never meets the user's magnitudes.
    """

    offset: float
    spread: float
    weight: float

    @classmethod
    def create(
        cls, y: np.ndarray, weights: np.ndarray, offset: float | None, sigma: float | None
    ) -> "Units":
        """Take the range of `y` for the unit. A constant has none, and gets what scale there is."""
        weight = float(weights.mean())
        if offset is None:
            offset = y[0] + np.average(y - y[0], weights=weights / weight)
        fallback = sigma / weight**0.5 if sigma else LEAST_SIGMA * (abs(y[0]) or 1)
        return cls(float(offset), float(np.ptp(y) or abs(y[0] - offset) or fallback), weight)

    @property
    def sigma(self) -> float:
        """The unit of the noise standard deviation."""
        return self.spread * self.weight**0.5


def noise_prior(guess: float, df: float, quantile: float, is_fixed: bool) -> NoisePrior:
    """Make the prior with `df` degrees of freedom under which P(sigma < `guess`) = `quantile`."""
    scale = guess**2 * special.gammainccinv(df / 2, quantile)
    return NoisePrior(*np.array([df / 2, scale, guess**2], np.float32), np.bool(is_fixed))


def guess_sigma(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Give the residual sd of a weighted linear fit, or the sd of `y` where there is none."""
    y = y - np.average(y, weights=weights)
    squares, freedom = weights @ y**2, len(y) - 1
    low, high = np.fmin.reduce(X), np.fmax.reduce(X)
    (varying,) = np.nonzero(high > low)
    if 0 < len(varying) < freedom:
        explained, rank = _linear_fit(X, varying, low[varying], high[varying], y, weights)
        squares, freedom = max(squares - explained, 0), freedom - rank
    return max(float(np.sqrt(squares / max(freedom, 1))), LEAST_SIGMA)


def _linear_fit(
    X: np.ndarray,
    columns: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, int]:
    """Give the sum of squares that `columns` explain, and their rank. Missing is the mean."""
    size = max(BLOCK_VALUES // len(columns), 1)
    blocks = [slice(start, start + size) for start in range(0, len(y), size)]

    def scaled(rows: slice) -> np.ndarray:
        return (X[rows, columns] / 2 - low / 2) / (high / 2 - low / 2)

    totals = np.zeros((2, len(columns)))
    for rows in blocks:
        block = scaled(rows)
        totals += [weights[rows] @ np.nan_to_num(block), weights[rows] @ ~np.isnan(block)]
    gram, moments = np.zeros((len(columns), len(columns))), np.zeros(len(columns))
    for rows in blocks:
        root = np.sqrt(weights[rows])
        block = np.nan_to_num(scaled(rows) - totals[0] / totals[1]) * root[:, None]
        gram += block.T @ block
        moments += (root * y[rows]) @ block

    # A pivoted Cholesky factor stops at the columns that the others already span.
    norms = np.sqrt(np.diag(gram))
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram / np.outer(norms, norms), tol=1e-10)
    kept = (moments / norms)[pivots[:rank] - 1]
    return float(np.sum(linalg.solve_triangular(factor[:rank, :rank], kept, "T") ** 2)), rank
