"""Run independent chains, and compare their means with a truth by their own spread."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

LIMIT = 4.5  # Standard errors. One statistic in about 100,000 passes this by chance.


def run_chains(advance, state, measure, num_chains, num_warmup, num_draws):
    """Give `measure(state)` with shape `(chain, draw, ...)`; `advance` takes a key and a state."""

    def sweep(state, key):
        state = advance(key, state)
        return state, measure(state)

    def chain(key):
        measured = lax.scan(sweep, state, jax.random.split(key, num_warmup + num_draws))[1]
        return jax.tree.map(lambda x: x[num_warmup:], measured)

    keys = jax.random.split(jax.random.key(0), num_chains)
    if jax.default_backend() == "cpu":  # In turn is the faster way there.
        return jax.device_get(jax.jit(lambda keys: lax.map(chain, keys))(keys))
    return jax.device_get(jax.jit(jax.vmap(chain))(keys))


def assert_mean(samples, expected=None, reference=None):
    """Check independent `(sample, ...)` against a mean, or against other independent samples."""
    samples = np.asarray(samples, float)
    variance = samples.var(axis=0, ddof=1) / len(samples)
    if reference is not None:
        expected = np.mean(reference, axis=0)
        variance = variance + np.var(reference, axis=0, ddof=1) / len(reference)
    errors = (samples.mean(axis=0) - expected) / np.sqrt(variance + 1e-14)
    assert np.all(np.abs(errors) < LIMIT), f"errors in standard errors: {errors.round(1)}"


def forest_statistics(forest, num_cuts):
    """Means over the trees of their size, shape, rules and leaves."""
    is_split = forest.cut > 0
    depth = np.log2(np.maximum(np.arange(len(forest.cut)), 1)).astype(int)[:, None]
    is_live = jnp.repeat(is_split, 2, axis=0).at[1].set(True)
    is_leaf = is_live & ~jnp.pad(is_split, [(0, len(is_split)), (0, 0)])
    place = (forest.cut - 0.5) / num_cuts[forest.column] - 0.5
    terms = [is_split & (depth == level) for level in range(min(forest.max_depth, 4))]
    terms += [is_split & (forest.column == column) for column in range(len(num_cuts))]
    terms += [jnp.where(is_split, place**power, 0) for power in (1, 2)]
    terms += [jnp.where(is_leaf, forest.value**power, 0) for power in (1, 2)]
    terms += [jnp.where(is_split[1], place[1] ** 2 * is_split.sum(axis=0), 0)]
    return jnp.stack([term.sum() for term in terms]) / forest.num_trees
