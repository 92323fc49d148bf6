"""Evaluate heap trees on binned rows."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.bins import Bins
from jaxbart.forest.trees import Forest, Walk, entry, read


def evaluate(forest: Forest, bins: Bins) -> Array:
    """Sum the trees at each row.

    Parameters
    ----------
    forest : Forest
        The trees of one chain, such as `state.forest`.
    bins : Bins
        Rows encoded by the split-net that the forest was sampled on.

    Returns
    -------
    Array, shape (row,)
    """
    return sum_trees(forest, bins, forest.num_trees)


def sum_trees(forest: Forest, bins: Bins, count: int | Array) -> Array:
    """Sum the first `count` trees at each row."""

    def add_tree(tree: Array, fit: Array) -> Array:
        return add_subtree(fit, forest, tree.astype(jnp.int32), jnp.int32(1), bins, bins.is_data)

    fit = lax.fori_loop(0, count, add_tree, jnp.zeros(bins.width, jnp.float32))
    return fit[: bins.num_rows]


def add_subtree(
    fit: Array,
    forest: Forest,
    tree: Array,
    root: Array,
    bins: Bins,
    chosen: Array,
    sign: Array | float = 1.0,
) -> Array:
    """Add to the `chosen` rows `sign` times the leaf that they reach from `root` in one tree."""

    def leaf_value(slot: Array) -> Array:
        return jnp.where(forest.splits(slot, tree), 0, sign * read(forest.value, slot, tree))

    if bins.accelerated:
        # Each row looks up its own path: one kernel, but of gathers, which a CPU is slow at.
        slots = jnp.full(bins.width, root)
        for _ in range(forest.max_depth):
            column, cut = forest.rule(slots, tree)
            code = jnp.take_along_axis(bins.codes, column[None], axis=0, mode="clip")[0]
            slots = jnp.where(forest.splits(slots, tree), 2 * slots + (code > cut), slots)
        return fit + jnp.where(chosen, leaf_value(slots), 0)

    def route(state: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
        """Move the rows at one split to its children, in a vectorised pass over all rows."""
        walk, slots, fit = state
        column, cut = forest.rule(walk.slot, tree)
        here = slots == walk.slot.astype(slots.dtype)
        goes_right = entry(bins.codes, column) > cut.astype(bins.codes.dtype)
        value = jnp.where(goes_right, leaf_value(2 * walk.slot + 1), leaf_value(2 * walk.slot))
        slots = jnp.where(here, 2 * slots + goes_right, slots)
        return walk.advance(forest, tree), slots, fit + jnp.where(here, value, 0)

    slots = jnp.where(chosen, root.astype(jnp.uint16), 0)
    start = Walk.start(forest, root, tree), slots, fit + jnp.where(chosen, leaf_value(root), 0)
    return lax.while_loop(lambda state: state[0].slot > 0, route, start)[2]
