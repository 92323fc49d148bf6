"""Set the priors of a regression from its data (Chipman, George and McCulloch 2010)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from jaxbart.forest.arguments import check_number
from jaxbart.hosts import ALONE, Hosts
from jaxbart.models.regression import LEAST_SIGMA, NoisePrior
from jaxbart.tables.schema import Schema

BLOCK_VALUES = 2**21  # Entries of X that the linear fit copies at a time.
LINEAR_FIT_LIMIT = 5000  # Columns; the fit's cost grows with their cube.
SCORED_CLASSES = 7  # The commonest classes each give an order to the levels of a category.
LEVEL_TEST_SIZE = 1e-3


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
        cls,
        y: np.ndarray,
        weights: np.ndarray,
        offset: float | None,
        sigma: float | None,
        hosts: Hosts = ALONE,
    ) -> "Units":
        """Take the range of `y` for the unit. A constant has none, and gets what scale there is."""
        weight, first = hosts.mean(weights), hosts.first(y[0])
        if offset is None:
            offset = first + hosts.mean(y - first, weights / weight)
        fallback = sigma / weight**0.5 if sigma else LEAST_SIGMA * (abs(first) or 1)
        spread = float(hosts.spread(y) or abs(first - offset) or fallback)
        distance = abs(first - offset) / spread
        check_number("The distance from offset to y, in ranges of y,", distance, 0, 1e6, True)
        return cls(float(offset), spread, weight)

    @property
    def sigma(self) -> float:
        """The unit of the noise standard deviation."""
        return self.spread * self.weight**0.5

    def of_traces(
        self,
        weights: np.ndarray,
        fixed_sigma: float | None,
        hosts: Hosts = ALONE,
        counts: np.ndarray | None = None,
    ) -> dict[str, tuple[float, float]]:
        """Give the shift and scale of each trace, given the sampler's `weights` and `counts`."""
        counts = np.ones(len(weights)) if counts is None else counts
        constant = hosts.sum(counts @ (np.log(weights / counts) / 2 - np.log(self.spread)))
        return {
            "f": (self.offset, self.spread),
            "residuals": (0, self.spread),
            "sigma": (fixed_sigma, 0) if fixed_sigma else (0, self.sigma),
            "log_likelihood": (constant, 1),
        }


def check_noise_settings(df: float, quantile: float) -> None:
    """Check a user's `sigma_df` and `sigma_quantile`."""
    check_number("sigma_df", df, 0, 1e15)
    check_number("sigma_quantile", quantile, 0, 1)


def noise_prior(
    guess: float, df: float, quantile: float, is_fixed: bool, bounds: np.ndarray | None = None
) -> NoisePrior:
    """Make the prior with `df` degrees of freedom under which P(sigma < `guess`) = `quantile`.

    It is then cut off at the `bounds` on sigma, if there are any.
    """
    scale = guess**2 * special.gammainccinv(df / 2, quantile)
    start = guess if bounds is None else np.clip(guess, *bounds)
    variances = None if bounds is None else np.float32(bounds**2)
    return NoisePrior(
        np.float32(df / 2), np.float32(scale), np.float32(start**2), np.bool(is_fixed), variances
    )


def sample_noise_prior(
    generator: np.random.Generator, prior: NoisePrior, shape: tuple[int, ...]
) -> np.ndarray:
    """Draw noise variances from their prior."""
    concentration, scale = np.array([prior.concentration, prior.scale], float)
    if prior.bounds is None:
        return scale / generator.gamma(concentration, size=shape)
    # The bounds may lie so far out that the distribution function underflows, so tabulate it.
    low, high = np.log(prior.bounds, dtype=float)
    logs = np.linspace(low, high, 2**16)
    masses = special.softmax(-logs * concentration - np.exp(-logs) * scale)
    return np.exp(np.interp(generator.random(shape), np.cumsum(masses), logs))


def study_features(
    X: np.ndarray,
    schema: Schema,
    y: np.ndarray,
    weights: np.ndarray,
    count: float | None = None,
    hosts: Hosts = ALONE,
) -> tuple[float, dict[int, np.ndarray]]:
    """Give a guess at sigma from a linear fit, and the level scores of each category.

    `count` is the number of observations, if it is not that of the rows.
    """
    sizes = {j: len(f.levels) for j, f in enumerate(schema.features) if f.kind == "category"}
    numeric = [j for j in range(X.shape[1]) if j not in sizes]
    residuals, guess = linear_fit(X, numeric, y, weights, count, hosts)
    return guess, {
        j: level_scores(X[:, j], n, residuals, weights, count, hosts) for j, n in sizes.items()
    }


def class_level_scores(
    X: np.ndarray,
    schema: Schema,
    y: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    hosts: Hosts,
) -> dict[int, np.ndarray]:
    """Give each category's `(order, level)` scores, from a linear fit of each common class."""
    if all(feature.kind != "category" for feature in schema.features):
        return {}
    labels = np.argsort(-totals, stable=True)[:SCORED_CLASSES] if len(totals) > 2 else [1]
    fits = [
        study_features(X, schema, 1.0 * (y == i), weights, totals.sum(), hosts)[1] for i in labels
    ]
    return {j: np.array([scores[j] for scores in fits]) for j in fits[0]}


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
    groups: np.ndarray, design: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, int]:
    """Regress `y` on a `(term, row)` design in each group; give the residuals and their freedom."""
    columns, freedom = np.vstack([design, y]), len(y)
    for k, term in enumerate(design):
        norms = np.bincount(groups, weights * columns[k] ** 2)
        is_new = norms > 1e-12 * np.bincount(groups, weights * term**2)
        dual, freedom = (
            weights * columns[k] / np.where(is_new, norms, np.inf)[groups],
            freedom - is_new.sum(),
        )
        for later in columns[k + 1 :]:
            later -= np.bincount(groups, dual * later)[groups] * columns[k]
    return columns[-1], freedom


def level_scores(
    levels: np.ndarray,
    num_levels: int,
    residuals: np.ndarray,
    weights: np.ndarray,
    count: float | None = None,
    hosts: Hosts = ALONE,
) -> np.ndarray:
    """Give the shrunken mean residual of each level and then of missing values; 0 if in doubt.

    Trees that cut levels in this order find effects among hundreds of levels. They would fit
    noise as readily, so the levels must differ by an F test, and a level is scored only if more
    than half the variance of its mean is signal. An identifier gets no scores.
    """
    cells = np.nan_to_num(levels, nan=num_levels).astype(int)
    mass = hosts.sum(np.bincount(cells, weights, num_levels + 1))
    means = hosts.sum(np.bincount(cells, weights * residuals, len(mass)))
    means /= np.where(mass > 0, mass, 1)
    between_df = np.count_nonzero(mass) - 1
    within_df = (count or hosts.sum(len(cells))) - np.count_nonzero(mass)
    if min(between_df, within_df) <= 0:
        return np.zeros(len(mass))
    between = mass @ means**2 / between_df
    within = max(hosts.sum(weights @ (residuals - means[cells]) ** 2) / within_df, LEAST_SIGMA**2)
    if special.fdtrc(between_df, within_df, between / within) > LEVEL_TEST_SIZE:
        return np.zeros(len(mass))
    effect_variance = (between - within) * between_df / (mass.sum() - mass @ mass / mass.sum())
    reliability = effect_variance * mass / (effect_variance * mass + within)
    return np.where(reliability > 0.5, reliability * means, 0)
