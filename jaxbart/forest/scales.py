"""The hyperprior on the scale of the leaves, and its update."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.leaves import Leaves
from jaxbart.forest.prior import STRETCH_SD, ForestPrior
from jaxbart.forest.trees import Forest, Walk, read
from jaxbart.forest.variates import slice_step


def sample_log_stretch(key: Array, prior: ForestPrior) -> Array:
    """Draw the log of the factor on the scale from its prior."""
    low, high = (bound / STRETCH_SD for bound in prior.stretch_bounds)
    return STRETCH_SD * jax.random.truncated_normal(key, low, high, (), jnp.float32)


def tally_leaves(forest: Forest, leaves: Leaves) -> Array:
    """Give the number of leaves and their total energy, which is all that they say of the scale."""

    def tally(slots: Array, is_live: Array) -> Array:
        is_leaf = is_live & ~forest.splits(slots)
        energy = leaves.energy(read(forest.value, slots))
        return jnp.where(is_leaf, jnp.stack([is_leaf, energy]), 0)

    def add_children(carry: tuple[Walk, Array]) -> tuple[Walk, Array]:
        walk, totals = carry
        left, right = (tally(2 * walk.slot + side, walk.slot > 0) for side in (0, 1))
        return walk.advance(forest), totals + left + right

    roots = jnp.ones(forest.num_trees, jnp.int32)
    start = Walk.start(forest, roots), tally(roots, roots > 0)
    return lax.while_loop(lambda c: c[0].slot.any(), add_children, start)[1].sum(axis=1)


def update_log_stretch(key: Array, log_stretch: Array, forest: Forest, prior: ForestPrior) -> Array:
    """Update the log of the factor on the scale, given the leaves."""
    low, high = prior.stretch_bounds
    log_stretch = jnp.clip(log_stretch, low, high)  # A warm-up may have moved the bounds.
    count, total = tally_leaves(forest, prior.leaves(log_stretch))

    def log_density(change: Array) -> Array:
        moved = log_stretch + change
        return (
            count * prior.leaves(moved).log_density(total / count) - (moved / STRETCH_SD) ** 2 / 2
        )

    return log_stretch + slice_step(key, log_density, low - log_stretch, high - log_stretch)
