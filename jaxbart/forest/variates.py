"""Random variates for whole arrays at once, and a slice step for one bounded number."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def to_uniform(bits: Array) -> Array:
    """Turn 32 random bits into a float32 strictly between 0 and 1."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def to_normal(uniform: Array) -> Array:
    """Turn a uniform variate into a standard normal one."""
    return 2**0.5 * lax.erf_inv(2 * uniform - 1)


def try_log_gamma(
    normal: Array, log_uniform: Array, shape: Array, rate: Array | float
) -> tuple[Array, Array]:
    """Make one try at the log of a gamma variate with `shape >= 1` (Marsaglia and Tsang 2000).

    Returns it, and whether it was accepted: 95% of the time at worst, whatever the rate.
    """
    centre = shape - 1 / 3
    step = normal * lax.rsqrt(9 * centre)
    log_root = jnp.log1p(step)
    # The log ratio is 3 centre times what follows the cubic in the series of log1p(step).
    series = -(step**4) * (1 / 4 - step * (1 / 5 - step * (1 / 6 - step / 7)))
    direct = log_root - step * (1 - step * (1 / 2 - step / 3))
    log_ratio = 3 * centre * jnp.where(jnp.abs(step) < 0.05, series, direct)
    rejected = (step <= -1) | (log_uniform > log_ratio)
    return jnp.log(centre / rate) + 3 * log_root, ~rejected


def log_gamma_variates(key: Array, shape: Array) -> Array:
    """Draw the logs of Gamma(`shape`, 1) variates.

    `jax.random.loggamma` loops over elements on a CPU and is slow to compile. Here every element
    tries at once, and the few that fail try again.
    """
    boosted = shape < 1

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, done, result = carry
        bits = jax.random.bits(jax.random.fold_in(key, turn), (3, *shape.shape), jnp.uint32)
        for_normal, for_test, for_boost = to_uniform(bits)
        draw, accepted = try_log_gamma(
            to_normal(for_normal), jnp.log(for_test), jnp.where(boosted, shape + 1, shape), 1.0
        )
        draw += jnp.where(boosted, jnp.log(for_boost) / shape, 0)
        return turn + 1, done | accepted, jnp.where(done, result, draw)

    start = jnp.int32(0), jnp.zeros_like(boosted), jnp.zeros(shape.shape, jnp.float32)
    return lax.while_loop(lambda carry: ~carry[1].all(), attempt, start)[2]


def slice_step(key: Array, log_density: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Move from 0 to a point between `low` and `high`, keeping the density (Neal 2003).

    The interval starts whole and shrinks towards 0, so no step size needs tuning.
    """
    level_key, point_key = jax.random.split(key)
    here = jnp.float32(0)
    level = log_density(here) - jax.random.exponential(level_key, dtype=jnp.float32)

    def shrink(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        turn, low, high, _ = carry
        point = jax.random.uniform(jax.random.fold_in(point_key, turn), (), jnp.float32, low, high)
        low, high = jnp.where(point < 0, point, low), jnp.where(point < 0, high, point)
        return turn + 1, low, high, point

    def is_outside(carry: tuple[Array, Array, Array, Array]) -> Array:
        turn, _, _, point = carry
        return (turn == 0) | ((log_density(point) < level) & (point != 0))

    return lax.while_loop(is_outside, shrink, (jnp.int32(0), low, high, here))[3]
