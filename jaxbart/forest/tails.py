"""Tails of the normal distribution, accurate in float32 at any distance from its mean."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp, ndtri

FAR = 8.0  # Standard deviations past which a continued fraction takes over from erfc.
ENDLESS = 20.0  # Standard deviations past which a tail holds nothing that float32 can see.


def _far_log_mills(bound: Array) -> Array:
    return -jnp.log(bound + 1 / (bound + 2 / (bound + 3 / bound)))


def log_mills(bound: Array) -> Array:
    """Give the log of the mass above `bound` over the density there, for `bound >= 0`."""
    near = jnp.log(lax.erfc(bound / 2**0.5)) + bound**2 / 2 + math.log(math.pi / 2) / 2
    return jnp.where(bound < FAR, near, _far_log_mills(bound))


@jax.custom_jvp
def log_below(bound: Array) -> Array:
    """Give the log of the mass below `bound`."""
    log_tail = log_mills(jnp.abs(bound)) - bound**2 / 2 - math.log(2 * math.pi) / 2
    return jnp.where(bound < 0, log_tail, jnp.log1p(-jnp.exp(log_tail)))


@log_below.defjvp
def _slope_of_log_below(points: tuple[Array], rises: tuple[Array]) -> tuple[Array, Array]:
    """The branch that `where` leaves out would make the automatic derivative NaN."""
    (bound,), value = points, log_below(*points)
    return value, rises[0] * jnp.exp(-(bound**2) / 2 - math.log(2 * math.pi) / 2 - value)


def normal_excess(bound: Array, share: Array) -> Array:
    """Give the distance past `bound` that leaves `share` of the mass above `bound` ahead.

    With a uniform `share`, this is a truncated normal variate less its bound.
    """
    near = -ndtri(share * lax.erfc(bound / 2**0.5) / 2) - bound
    far = jnp.zeros_like(near)
    for _ in range(3):  # Each turn gains a factor of `bound**2` in accuracy.
        drop = _far_log_mills(bound + far) - _far_log_mills(bound) - jnp.log(share)
        far = 2 * drop / (bound + jnp.sqrt(bound**2 + 2 * drop))
    return jnp.maximum(jnp.where(bound < FAR, near, far), 0)


def integrate_pieces(
    uniforms: Array, level: Array, slope: Array, precision: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """Integrate `exp(level + slope * x - precision * x**2 / 2)` from `low` to `high`, and draw.

    The arguments broadcast to `(piece, ...)`, and `uniforms` is `(2, ...)`. Returns the log of
    the sum over the pieces, and a draw of `x`. Each piece is taken as two tails that fall away
    from its highest point, so nothing cancels however far outside its mode lies.
    """
    root, peak = jnp.sqrt(precision), jnp.clip(slope / precision, low, high)
    height, pull = level + peak * (slope - precision * peak / 2), slope / root - peak * root
    start = jnp.maximum(jnp.concatenate([pull, -pull]), 0)
    length = jnp.minimum(jnp.concatenate([peak - low, high - peak]) * root, ENDLESS)
    beyond = log_mills(start + length) - log_mills(start) - length * (start + length / 2)
    beyond = jnp.minimum(jnp.exp(beyond), 1)
    log_masses = jnp.concatenate([height, height]) + log_mills(start) + jnp.log1p(-beyond)
    log_total = logsumexp(log_masses, axis=0)

    excess = jnp.minimum(normal_excess(start, beyond + uniforms[0] * (1 - beyond)), length) / root
    draws = [*(peak - excess[: len(peak)]), *(peak + excess[len(peak) :])]
    chosen, passed = draws[0], jnp.zeros_like(log_total)
    for log_mass, draw in zip(log_masses[:-1], draws[1:], strict=True):
        passed += jnp.exp(log_mass - log_total)
        chosen = jnp.where(uniforms[1] > passed, draw, chosen)
    return log_total - jnp.log(root), chosen
