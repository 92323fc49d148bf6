"""Quantiles of the predictive distribution, found without random draws."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxbart.programs import compiled

Search = tuple[Array, Array, Array, Array, Array]

MAX_ITERATIONS = 60
TOLERANCE = 1e-4  # On the last step, relative to the distribution's standard deviation.


@compiled
def central_interval(means: Array, sds: Array, tail: Array) -> Array:
    """Give the `(2, row)` ends that leave `tail` on each side of a mixture of normals.

    The components have `means` of shape `(draw, row)`, and `sds` that broadcast to them.
    """
    centre = means.mean(axis=0)

    def end(side: Array) -> Array:
        return centre + side * _lower_quantile(side * (means - centre), sds, tail)

    return lax.map(end, jnp.array([1, -1], means.dtype))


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
