"""Quantiles of a predictive distribution, which mixes those of the draws. None is random."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxbart.programs import compiled

Search = tuple[Array, Array, Array, Array, Array]

MAX_ITERATIONS = 60
TOLERANCE = 1e-4  # On the last step, relative to the distribution's standard deviation.
MIXED_DRAWS = 250  # At most this many evenly spaced draws make up a mixture that is searched.
MASS_TOLERANCE = 1e-3  # A search ends when its bracket holds this share of the nearer tail.
FARTHEST = 2.0**52


def draw_quantiles(draws: Any, shares: Any) -> np.ndarray:
    """Give the `(share, ..., row)` quantiles of `(..., draw, row)` values."""
    xp = draws.__array_namespace__()
    return np.asarray(xp.quantile(xp.sort(draws.mT), xp.asarray(shares), axis=-1))


def central(level: float) -> np.ndarray:
    """Give the shares at the ends of a central interval."""
    return np.array([1 - level, 1 + level]) / 2


def search_quantiles(family: Any, shares: np.ndarray, at: dict[str, Any]) -> np.ndarray:
    """Give `(share, row)` quantiles by bisection of the `family`'s distribution function."""
    count, size = np.broadcast_shapes(*(np.shape(x)[-2:] for x in at.values()))
    some = np.s_[..., :: -(-count // MIXED_DRAWS), :]
    at = {k: np.asarray(x, float)[some if np.ndim(x) > 1 else ...] for k, x in at.items()}
    wanted = shares[:, None]

    def mass(points: np.ndarray) -> np.ndarray:
        return family.cdf(points[:, None], at).mean(axis=1)

    centre = np.broadcast_to(np.median(np.atleast_2d(family.mean(at)), axis=0), (len(shares), size))
    centre = np.ceil(centre) if family.is_discrete else centre
    reach = np.ceil(np.sqrt(centre + 1)) if family.is_discrete else np.full(size, 0.1)
    far, far_mass = near, near_mass = centre, mass(centre)
    is_up = near_mass < wanted
    while (is_short := ((far_mass < wanted) == is_up) & (reach < FARTHEST)).any():
        near, near_mass = np.where(is_short, [far, far_mass], [near, near_mass])
        far = np.where(is_short, centre + np.where(is_up, reach, -reach), far)
        far_mass, reach = mass(far), 4 * reach

    low, below, high, above = np.where(
        is_up, [near, near_mass, far, far_mass], [far, far_mass, near, near_mass]
    )
    if family.is_positive and not family.is_discrete:  # There may be a mass at exactly 0.
        at_zero = mass(0 * low)
        high, above = high * (at_zero < wanted), np.where(at_zero < wanted, above, at_zero)
        low, below = np.maximum(low * (high > 0), 0), np.where(high > 0, below, above)
        below = np.maximum(below, at_zero)
    for _ in range(MAX_ITERATIONS):
        middle = (low + high) // 2 if family.is_discrete else (low + high) / 2
        is_wide = above - below > MASS_TOLERANCE * np.minimum(wanted, 1 - wanted)
        if not (is_open := (middle > low) & (is_wide | family.is_discrete)).any():
            break
        found = mass(middle)
        is_high, is_low = is_open & (found >= wanted), is_open & (found < wanted)
        low, below = np.where(is_low, middle, low), np.where(is_low, found, below)
        high, above = np.where(is_high, middle, high), np.where(is_high, found, above)
    return high


@compiled
def normal_quantiles(means: Array, sds: Array, tails: Array, sides: Array) -> Array:
    """Give `(end, row)` points that leave `tails` below them where `sides` is 1, or else above.

    The normals that are mixed have `means` of shape `(draw, row)`, and `sds` that broadcast.
    """
    centre = means.mean(axis=0)

    def end(pair: tuple[Array, Array]) -> Array:
        tail, side = pair
        return centre + side * _lower_quantile(side * (means - centre), sds, tail)

    return lax.map(end, (tails, sides))


def _lower_quantile(means: Array, sds: Array, tail: Array) -> Array:
    """Use Newton's method from the normal approximation, and bisect where it strays."""
    spread = jnp.sqrt(jnp.mean(means**2 + sds**2, axis=0))
    bracket = means + ndtri(tail) * sds

    def refine(carry: Search) -> Search:
        turn, done, guess, low, high = carry
        distance = (means - guess) / (sds * 2**0.5)
        excess = jnp.mean(lax.erfc(distance), axis=0) / 2 - tail
        density = jnp.mean(jnp.exp(-(distance**2)) / sds, axis=0) / (2 * jnp.pi) ** 0.5
        low, high = jnp.where(excess < 0, guess, low), jnp.where(excess < 0, high, guess)
        newton = guess - excess / density
        better = jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        close = jnp.abs(better - guess) <= TOLERANCE * spread
        return turn + 1, done | close, jnp.where(done, guess, better), low, high

    low, high = bracket.min(axis=0), bracket.max(axis=0)
    start = jnp.int32(0), low == high, jnp.clip(ndtri(tail) * spread, low, high), low, high
    return lax.while_loop(lambda c: (c[0] < MAX_ITERATIONS) & ~c[1].all(), refine, start)[2]
