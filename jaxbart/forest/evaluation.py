"""Evaluate heap trees on binned rows."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.bins import Bins
from jaxbart.forest.trees import Forest, Walk, read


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

    def add_tree(tree: Array, fit: Array) -> Array:
        return fit + evaluate_subtree(forest, tree.astype(jnp.int32), jnp.int32(1), bins)

    fit = lax.fori_loop(0, forest.num_trees, add_tree, jnp.zeros(bins.width, jnp.float32))
    return jnp.where(bins.codes[0] > 0, fit, 0)[: bins.num_rows]


def evaluate_subtree(forest: Forest, tree: Array, root: Array, bins: Bins) -> Array:
    """Give the leaf value that each padded row would reach from slot `root` of one tree."""
    route = _route_by_row if bins.accelerated else _route_by_split
    return route(forest, tree, root, bins)


def _route_by_row(forest: Forest, tree: Array, root: Array, bins: Bins) -> Array:
    """Let each row look up its own path: one kernel, but of gathers, which a CPU is slow at."""
    slot = jnp.full(bins.width, root)
    for _ in range(forest.max_depth):
        column, cut = forest.rule(slot, tree)
        code = jnp.take_along_axis(bins.codes, column[None], axis=0, mode="clip")[0]
        slot = jnp.where(forest.splits(slot, tree), 2 * slot + (code > cut), slot)
    return read(forest.value, slot, tree)


def _route_by_split(forest: Forest, tree: Array, root: Array, bins: Bins) -> Array:
    """Make one vectorised pass over all rows for each split."""

    def route(state: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
        walk, slots, values = state
        column, cut = forest.rule(walk.slot, tree)
        here = slots == walk.slot.astype(slots.dtype)
        goes_right = bins.column(column) > cut.astype(bins.codes.dtype)
        left, right = (read(forest.value, 2 * walk.slot + side, tree) for side in (0, 1))
        return (
            walk.advance(forest, tree),
            jnp.where(here, 2 * slots + goes_right, slots),
            jnp.where(here, jnp.where(goes_right, right, left), values),
        )

    slots = jnp.full(bins.width, root.astype(jnp.uint16))
    values = jnp.full(bins.width, read(forest.value, root, tree))
    start = Walk.start(forest, root, tree), slots, values
    return lax.while_loop(lambda state: state[0].slot > 0, route, start)[2]
