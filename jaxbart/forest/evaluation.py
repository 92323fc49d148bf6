"""Evaluate forests on binned rows."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest import bitsets
from jaxbart.forest.bins import Bins
from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.recorded import RecordedForests
from jaxbart.forest.trees import Forest, Walk, depth_of, entry, read
from jaxbart.programs import compiled

# On an accelerator, the trees and the leaves that one pass over the rows adds.
BLOCK_TREES, BLOCK_LEAVES = 5, 16
SUBTREE_LEAVES = 8


@standard_promotion
@compiled
def evaluate(forest: Forest | RecordedForests, bins: Bins) -> Array:
    """Sum the trees at each row.

    Parameters
    ----------
    forest : Forest or RecordedForests
        Such as `state.forest`, forests that `scan` or `vmap` stacked, or those of `run_chains`.
    bins : Bins
        Rows encoded by the split-net that the forest was sampled on. Those of a net with another
        number of columns are refused.

    Returns
    -------
    Array, shape (..., row)
        The leading axes are those of the forests.
    """
    bins.check_columns(forest.num_columns, "forest")
    if isinstance(forest, RecordedForests):
        return forest.at(bins)
    if forest.cut.ndim == 2:
        return evaluate_if(True, forest, bins)
    batch_size = len(forest.cut) if bins.accelerated else None
    return lax.map(lambda one: evaluate(one, bins), forest, batch_size=batch_size)


def evaluate_if(wanted: bool | Array, forest: Forest, bins: Bins) -> Array:
    """Sum the trees at each row if `wanted`, and otherwise give zeros at no cost."""
    size = min(BLOCK_TREES, forest.num_trees) if bins.accelerated else 1

    def add_block(block: Array, fit: Array) -> Array:
        first = block.astype(jnp.int32) * size
        if bins.planes is None:
            return _add_subtree(fit, forest, first, jnp.int32(1), bins, bins.is_data)
        trees = first + jnp.arange(size, dtype=jnp.int32)
        some = jax.tree.map(lambda heap: heap.at[:, trees].get(mode="fill", fill_value=0), forest)
        return fit + _sum_leaves(some, some.value, 0, bins.planes, BLOCK_LEAVES)

    num_blocks = wanted * -(-forest.num_trees // size)
    fit = lax.fori_loop(0, num_blocks, add_block, jnp.zeros(bins.width, jnp.float32))
    return fit[: bins.num_rows]


def cross_split(
    forest: Forest, tree: Array, slot: Array, bins: Bins, chosen: Array, sign: Array
) -> Array:
    """Give the rise in one tree at `chosen` rows that cross a split: rightward if `sign` is 1."""
    if bins.planes is None:
        rise = jnp.zeros(bins.width, jnp.float32)
        rise = _add_subtree(rise, forest, tree, 2 * slot, bins, chosen, -sign)
        return _add_subtree(rise, forest, tree, 2 * slot + 1, bins, chosen, sign)
    one = jax.tree.map(lambda heap: lax.dynamic_index_in_dim(heap, tree, 1), forest)
    slots, depth = jnp.arange(len(one.value), dtype=jnp.int32)[:, None], depth_of(slot) + 1
    side = (slots >> jnp.maximum(depth_of(slots) - depth, 0)) - 2 * slot
    values = jnp.where(side == 1, sign * one.value, jnp.where(side == 0, -sign * one.value, 0))
    return jnp.where(chosen, _sum_leaves(one, values, depth, bins.planes, SUBTREE_LEAVES), 0)


def _sum_leaves(forest: Forest, values: Array, top: int | Array, planes: Array, size: int) -> Array:
    """Add the `values` of the leaves, `size` at a time, heeding only rules from depth `top`."""
    slots = jnp.arange(len(values), dtype=jnp.int32)[:, None]
    is_leaf = ((slots == 1) | forest.splits(slots // 2)) & ~forest.splits(slots)
    ends = jnp.cumsum((is_leaf & (values != 0)).ravel(), dtype=jnp.int32)
    levels = jnp.arange(forest.max_depth, dtype=jnp.int32)[:, None]

    def add_some(turn: int | Array, total: Array | float) -> Array:
        ranks = turn * size + jnp.arange(size, dtype=jnp.int32)
        places = jnp.sum(ends <= ranks[:, None], axis=1, dtype=jnp.int32)
        slot, tree = jnp.divmod(places, forest.num_trees)
        climbs = depth_of(slot) - levels
        column, cut = forest.rule(slot >> climbs, tree)
        rows = bitsets.along(planes, slot, column, cut, (levels >= top) & (climbs > 0))
        heights = values.ravel().at[places].get(mode="fill", fill_value=0)
        rows, heights = lax.optimization_barrier((rows, heights))
        terms = (jnp.where(bitsets.to_mask(rows[i]), heights[i], 0) for i in range(size))
        return total + reduce(jnp.add, terms)

    return lax.fori_loop(1, (ends[-1] + size - 1) // size, add_some, add_some(0, 0.0))


def _add_subtree(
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
