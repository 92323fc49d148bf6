"""Grow independent forests from the prior."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.boxes import Box
from jaxbart.forest.columns import ColumnTable, Room
from jaxbart.forest.leaves import Leaves
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.trees import Forest, depth_of, trailing_zeros, write
from jaxbart.forest.variates import to_uniform

Growth = tuple[Array, Array, Box, Forest]


def grow_forest(
    key: Array, bare: Forest, prior: ForestPrior, table: ColumnTable, leaves: Leaves
) -> Forest:
    """Grow `bare` depth first, one node of every tree at a time."""

    def grow_node(carry: Growth) -> Growth:
        turn, slot, box, forest = carry
        bits_key, column_key, value_key = jax.random.split(jax.random.fold_in(key, turn), 3)
        split_bits, cut_bits = jax.random.bits(bits_key, (2, *slot.shape), jnp.uint32)
        room = Room.of(box, table)
        splits = (slot > 0) & (room.num_open > 0)
        splits &= to_uniform(split_bits) < prior.split_prob(depth_of(slot))
        column = _open_column(column_key, splits, box, room, prior, table)
        low, high = box.interval(column, prior.num_cuts)
        cut = low + (cut_bits % jnp.maximum(high - low, 1).astype(jnp.uint32)).astype(jnp.int32)
        forest = replace(
            forest,
            column=write(forest.column, slot, jnp.where(splits, column, 0)),
            cut=write(forest.cut, slot, jnp.where(splits, cut, 0)),
            value=write(forest.value, slot, leaves.sample(value_key, slot.shape)),
        )
        # After a leaf comes the right sibling of the nearest left child on its path.
        following = (slot + 1) >> trailing_zeros(slot + 1)
        slot = jnp.where(splits, 2 * slot, jnp.where(following > 1, following, 0))
        return turn + 1, slot, box.enter(slot, *forest.rule(slot // 2), prior.num_cuts), forest

    start = jnp.int32(0), jnp.ones(bare.num_trees, jnp.int32), Box.root(bare), bare
    return lax.while_loop(lambda carry: carry[1].any(), grow_node, start)[3]


def _open_column(
    key: Array, wanted: Array, box: Box, room: Room, prior: ForestPrior, table: ColumnTable
) -> Array:
    """Draw columns until each tree in `wanted` has one with a cut left in its box."""

    def redraw(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turn, waiting, column = carry
        bits = jax.random.bits(jax.random.fold_in(key, turn), column.shape, jnp.uint32)
        column = jnp.where(waiting, table.draw(bits, room.tier), column)
        low, high = box.interval(column, prior.num_cuts)
        is_open = (high > low) & (table.log_share(column, room.tier) > -jnp.inf)
        return turn + 1, waiting & ~is_open, column

    start = jnp.int32(0), wanted, jnp.zeros_like(room.tier)
    return lax.while_loop(lambda carry: carry[1].any(), redraw, start)[2]
