"""Statistics of convergence, as JAX functions of `(chain, draw, ...)` arrays.

Each gives one value per trailing element. They follow Vehtari, Gelman, Simpson, Carpenter and
Bürkner (2021). A quantity that is not finite in some draw gets NaN.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import joblib
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from scipy import fft, special

from jaxbart.programs import compiled

LEAST_DRAWS = 4
BLOCK_VALUES = 2**21  # Values worked on at a time, which bounds the memory.
SORTED_VALUES = 2**17  # Values that one thread ranks at a time, within its cache.
TAIL = 0.05


class Summary(NamedTuple):
    """The results of `rhat`, `ess_bulk`, `ess_tail` and `error_share`."""

    rhat: Array
    ess_bulk: Array
    ess_tail: Array
    error_share: Array


def summarize(draws: ArrayLike) -> Summary:
    """Give four statistics at once, for less than they cost one by one."""
    return Summary(*_by_element(Summary._fields, _centre(draws, LEAST_DRAWS)))


def rhat(draws: ArrayLike) -> Array:
    """Give the rank-normalised split R-hat: 1 if the chains agree, and NaN for a constant.

    >>> draws = np.random.default_rng(0).normal(size=(4, 500, 2))
    >>> draws[0, :, 1] += 2
    >>> (rhat(draws) < 1.01).tolist()
    [True, False]
    """
    return _by_element(("rhat",), _centre(draws, LEAST_DRAWS))[0]


def ess_bulk(draws: ArrayLike) -> Array:
    """Give the effective sample size of the rank-normalised draws."""
    return _by_element(("ess_bulk",), _centre(draws, LEAST_DRAWS))[0]


def ess_tail(draws: ArrayLike) -> Array:
    """Give the lower of the effective sample sizes of the 5% and 95% quantiles.

    ArviZ gives the same with `prob=(0.05, 0.95)`. From version 1, its default is another pair.
    """
    return _by_element(("ess_tail",), _centre(draws, LEAST_DRAWS))[0]


def error_share(draws: ArrayLike) -> Array:
    """Give the Monte Carlo standard error of the mean, as a share of the posterior sd."""
    return _by_element(("error_share",), _centre(draws, LEAST_DRAWS))[0]


def nested_rhat(draws: ArrayLike, num_groups: int) -> Array:
    """Compare groups of chains, each of which started from one state (Margossian et al. 2024).

    The chains of a group are adjacent, and one draw per chain is enough. With `m` chains in each
    of `g` groups, converged chains of one draw give about `sqrt(1 + 1 / m)` on average, and longer
    ones less. For a normal quantity, 95% of results are under `sqrt(1 + q / m)`, where `q` is
    `scipy.stats.f.ppf(0.95, g - 1, g * (m - 1))`. That is 1.063 for 8 groups of 16.
    """
    draws = _centre(draws, 1)
    if num_groups < 2 or len(draws) % num_groups or draws.shape[0] * draws.shape[1] == num_groups:
        raise ValueError(
            "Nested R-hat needs two or more groups of equally many chains, with two or more draws "
            f"in each; got {len(draws)} chains of {draws.shape[1]} draws in {num_groups} groups."
        )
    return _nested_rhat(num_groups, draws)


@partial(compiled, num_static=1)
def _nested_rhat(num_groups: int, draws: Array) -> Array:
    groups = draws.reshape(num_groups, -1, *draws.shape[1:])
    means = groups.mean(axis=2)
    within = _variance(means, 1) + _variance(groups, 2).mean(axis=1)
    return jnp.sqrt(1 + _variance(means.mean(axis=1), 0) / within.mean(axis=0))


def effective_draws(draws: Any) -> Any:
    """Give chains times the posterior variance over the variance of the chains' means.

    Both variances are averaged over the trailing axes, so the result is one number. It needs
    chains that are independent from their start. A NumPy array is worked on by NumPy.
    """
    if len(draws) < 2:
        raise ValueError("Effective draws need two chains or more.")
    draws = draws - draws[0, 0]
    between = draws.mean(axis=1).var(axis=0, ddof=1).mean()
    return len(draws) * draws.var(axis=(0, 1)).mean() / between


def _centre(draws: Any, least_draws: int) -> Array:
    """Bring host numbers of any size and offset within reach of float32."""
    draws = draws if isinstance(draws, Array) else np.asarray(draws, float)
    if draws.ndim < 2 or not draws.size or draws.shape[1] < least_draws:
        raise ValueError(
            f"draws needs shape (chain, draw, ...) with {least_draws} or more draws; got "
            f"{draws.shape}."
        )
    if isinstance(draws, Array):
        return draws.astype(jnp.float32)
    low, high = draws.min(axis=(0, 1)), draws.max(axis=(0, 1))
    with np.errstate(invalid="ignore"):
        moved, exponent = draws - np.clip(0, low, high), np.frexp(high - low)[1]
    return jax.device_put(np.multiply(moved, 2.0**-exponent, out=np.empty(draws.shape, np.float32)))


@partial(compiled, num_static=1)
def _by_element(names: tuple[str, ...], draws: Array) -> list[Array]:
    num_chains, num_draws, *shape = draws.shape
    size = math.prod(shape)

    def statistics(chains: Array) -> list[Array]:
        summary, is_finite = _summary(chains), jnp.isfinite(chains).all()
        return [jnp.where(is_finite, getattr(summary, name), jnp.nan) for name in names]

    # Whole blocks only, since a remainder would compile everything a second time.
    block = math.ceil(size / math.ceil(draws.size / BLOCK_VALUES))
    by_element = jnp.moveaxis(draws.reshape(num_chains, num_draws, size), 2, 0)
    padded = jnp.pad(by_element, [(0, -size % block), (0, 0), (0, 0)])
    return [x[:size].reshape(shape) for x in lax.map(statistics, padded, batch_size=block)]


def _summary(chains: Array) -> Summary:
    """Summarise one quantity, from `(chain, draw)`."""
    half = chains.shape[1] // 2
    halves = jnp.concatenate([chains[:, :half], chains[:, -half:]])
    count = halves.size
    ordered, scores = _rank(halves)
    folded_scores = _rank(jnp.abs(halves - (ordered[count // 2 - 1] + ordered[count // 2]) / 2))[1]
    if count < chains.size:  # An odd chain's middle draw is in no half, but counts in a quantile.
        ordered = _rank(chains)[0]
    tails = [halves <= ordered[int(share * (chains.size - 1))] for share in (TAIL, 1 - TAIL)]
    ess = jax.vmap(_ess)(jnp.stack(tails, dtype=jnp.float32))
    rhat = jnp.fmax(_plain_rhat(scores), _plain_rhat(folded_scores))
    return Summary(rhat, _ess(scores), ess.min(), lax.rsqrt(_ess(halves)))


def _rank(values: Array) -> tuple[Array, Array]:
    """Give the values in order, and the normal score of each one's rank."""
    keys = _flip(jnp.where(values == 0, 0, values.view(jnp.int32))).ravel()
    ordered, doubled_ranks = lax.platform_dependent(keys, cpu=_rank_on_cpu, default=_rank_by_search)
    ranks = np.arange(2 * len(keys) - 1) / 2 + 1
    scores = jnp.asarray(special.ndtri((ranks - 3 / 8) / (len(keys) + 1 / 4)), jnp.float32)
    scores = scores.at[doubled_ranks].get(mode="clip").reshape(values.shape)
    return _flip(ordered).view(jnp.float32), scores


def _flip(bits: Array) -> Array:
    """Turn the bits of floats into integers in the same order, or back."""
    return jnp.where(bits < 0, bits ^ (2**31 - 1), bits)


def _rank_by_search(values: Array) -> tuple[Array, Array]:
    """Give the values in order, and the sum of each one's first and last place among them."""
    ordered = jnp.sort(values)
    first, beyond = (jnp.searchsorted(ordered, values, side) for side in ("left", "right"))
    return ordered, first + beyond - 1


def _rank_on_cpu(values: Array) -> tuple[Array, Array]:
    """XLA sorts ten times slower on a CPU than NumPy, which reads the same memory."""
    shape = jax.ShapeDtypeStruct(values.shape, np.int32)
    return jax.pure_callback(_rank_rows, (shape, shape), values, vmap_method="expand_dims")


def _rank_rows(values: Array) -> tuple[np.ndarray, np.ndarray]:
    rows = np.asarray(values).reshape(-1, values.shape[-1])
    ordered, ranks, count = np.empty_like(rows), np.empty_like(rows), rows.shape[1]
    size = min(max(SORTED_VALUES // count, 1), len(rows))
    places, untied = (
        np.arange(size * count),
        np.tile(np.arange(0, 2 * count, 2, dtype=np.int32), size),
    )

    def rank_block(start: int) -> None:
        block = slice(start, start + size)
        pairs = np.left_shift(rows[block], 32, dtype=np.int64)
        pairs |= places[: pairs.size].reshape(pairs.shape)
        pairs.sort()  # Three times as fast as `argsort`.
        keys = np.right_shift(pairs, 32, out=ordered[block], casting="unsafe").ravel()
        tied = np.flatnonzero(keys[1:] == keys[:-1])
        tied = tied[tied % count != count - 1]
        firsts, lasts = tied[np.diff(tied, prepend=-2) > 1], tied[np.diff(tied, append=-2) != 1] + 1
        doubled = untied[: pairs.size].copy()
        doubled[tied] = doubled[tied + 1] = np.repeat(
            firsts % count + lasts % count, lasts - firsts
        )
        pairs &= 2**32 - 1
        ranks[block].ravel()[pairs.ravel()] = doubled

    with ThreadPoolExecutor(joblib.cpu_count()) as pool:
        list(pool.map(rank_block, range(0, len(rows), size)))
    return ordered.reshape(values.shape), ranks.reshape(values.shape)


def _variance(values: Array, axis: int) -> Array:
    return values.var(axis=axis, ddof=int(values.shape[axis] > 1))


def _plain_rhat(chains: Array) -> Array:
    between, within = _variance(chains.mean(axis=1), 0), _variance(chains, 1).mean()
    return jnp.sqrt(between / within + 1 - 1 / chains.shape[1])


def _ess(chains: Array) -> Array:
    """Sum pairs of autocorrelations while they stay positive, and let none rise (Geyer 1992)."""
    length, is_constant = chains.shape[1], jnp.ptp(chains) == 0
    chains = chains - chains[0, 0]
    means, size = chains.mean(axis=1), fft.next_fast_len(2 * length, real=True)
    spectra = jnp.fft.rfft(chains - means[:, None], size)
    covariances = jnp.fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=0), size) / length
    within, total = covariances[0] * length / (length - 1), covariances[0] + _variance(means, 0)
    correlations = (
        (1 - (within - covariances[: 2 * max((length - 1) // 2, 1)]) / total).at[0].set(1)
    )

    pairs = correlations[::2] + correlations[1::2]
    last = jnp.argmax((pairs <= 0).at[-1].set(True))
    time = 2 * jnp.where(jnp.arange(len(pairs)) < last, lax.cummin(pairs), 0).sum() - 1
    time += jnp.where(pairs[last] >= 0, correlations[2 * last], correlations[2 * last].clip(0))
    return chains.size / jnp.where(is_constant, 1, jnp.maximum(time, 1 / math.log10(chains.size)))
