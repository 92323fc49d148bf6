"""Random variates for whole arrays at once."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def to_uniform(bits: Array) -> Array:
    """Turn 32 random bits into a float32 strictly between 0 and 1."""
    return ((bits >> 9).astype(jnp.float32) + 0.5) * 2.0**-23


def log_gamma_variates(key: Array, shape: Array) -> Array:
    """Draw the logs of Gamma(`shape`, 1) variates, by Marsaglia and Tsang's (2000) method.

    `jax.random.loggamma` loops over elements on a CPU and is slow to compile. Here every element
    tries at once, and the few that fail try again.
    """
    boosted = shape < 1
    centre = jnp.where(boosted, shape + 1, shape) - 1 / 3

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, done, result = carry
        bits = jax.random.bits(jax.random.fold_in(key, turn), (3, *shape.shape), jnp.uint32)
        for_normal, for_test, for_boost = to_uniform(bits)
        normal = 2**0.5 * lax.erf_inv(2 * for_normal - 1)
        step = normal * lax.rsqrt(9 * centre)
        log_root = jnp.log1p(step)
        # The log ratio is 3 centre times what follows the cubic in the series of log1p(step).
        series = -(step**4) * (1 / 4 - step * (1 / 5 - step * (1 / 6 - step / 7)))
        direct = log_root - step * (1 - step * (1 / 2 - step / 3))
        log_ratio = 3 * centre * jnp.where(jnp.abs(step) < 0.05, series, direct)
        rejected = (step <= -1) | (jnp.log(for_test) > log_ratio)
        draw = jnp.log(centre) + 3 * log_root + jnp.where(boosted, jnp.log(for_boost) / shape, 0)
        return turn + 1, done | ~rejected, jnp.where(done, result, draw)

    start = jnp.int32(0), jnp.zeros_like(boosted), jnp.zeros_like(centre)
    return lax.while_loop(lambda carry: ~carry[1].all(), attempt, start)[2]
