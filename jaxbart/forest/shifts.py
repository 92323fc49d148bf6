"""Shift the cut of a split that has other splits below it.

Such a shift sends rows to many leaves, so it holds the leaf values fixed and is accepted on
the likelihood of the rows that move. The split is chosen by the tree's shape alone, which a
shift keeps, so the proposal is symmetric.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.bins import Bins
from jaxbart.forest.boxes import Box, descend, fold_splits
from jaxbart.forest.columns import ColumnTable, Room
from jaxbart.forest.evaluation import cross_split
from jaxbart.forest.groups import find_groups
from jaxbart.forest.likelihoods import Likelihood
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sites import nearby_cut
from jaxbart.forest.trees import Forest, depth_of, write
from jaxbart.forest.variates import to_uniform


def log_prior_with_cut(
    forest: Forest, prior: ForestPrior, table: ColumnTable, site: Array, site_cut: Array
) -> Array:
    """Give the log prior of each tree with splits, if its cut at `site` were `site_cut`."""

    def rule(slot: Array) -> tuple[Array, Array]:
        column, cut = forest.rule(slot)
        return column, jnp.where(slot == site, site_cut, cut)

    def add_split(total: Array, slot: Array, box: Box) -> Array:
        column, cut = rule(slot)
        low, high = box.interval(column, prior.num_cuts)
        is_leaf = ~forest.splits(2 * slot), ~forest.splits(2 * slot + 1)
        room = Room.of(box, table)
        term = prior.log_split(table, room, depth_of(slot), column, cut, (low, high), is_leaf)
        term = jnp.where((low <= cut) & (cut < high) & (total > -jnp.inf), term, -jnp.inf)
        return jnp.where(slot > 0, total + term, total)

    start = jnp.zeros(forest.num_trees, jnp.float32)
    return fold_splits(forest, prior.num_cuts, add_split, start, rule)


def shift_inner_cuts(
    bits: Array,
    forest: Forest,
    working: Any,
    likelihood: Likelihood,
    prior: ForestPrior,
    table: ColumnTable,
    bins: Bins,
) -> tuple[Forest, Any, Array]:
    """Try one shift in each tree with an inner split; `bits` is uint32 of shape `(4, tree)`.

    Returns the forest, the working rows and the numbers of shifts accepted and proposed.
    """
    turns, level_bits, stride_bits, accept_bits = bits
    end, box = descend(forest, prior.num_cuts, turns.astype(jnp.int32), jnp.bool(True))
    climb = 1 + (to_uniform(level_bits) * depth_of(end)).astype(jnp.int32)
    slot = end >> climb  # 0 for a tree with no inner split.
    depth = depth_of(slot)
    box = box.ancestor(depth)
    column, cut = forest.rule(slot)
    low, high = box.interval(column, prior.num_cuts)
    new_cut = nearby_cut(stride_bits, cut, high - low)
    both_cuts = jnp.stack([cut, new_cut])

    before, after = lax.map(
        lambda site_cut: log_prior_with_cut(forest, prior, table, slot, site_cut),
        both_cuts,
    )
    threshold = jnp.log(to_uniform(accept_bits)) + before - after
    possible = (slot > 0) & (after > -jnp.inf)
    queue = jnp.nonzero(possible, size=forest.num_trees)[0].astype(jnp.int32)

    def try_shift(turn: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        working, accepted = carry
        tree = queue[turn]
        [(was_right, is_right)] = find_groups(bins, column, box, slot, both_cuts, tree).masks
        moved, rightward = was_right ^ is_right, jnp.where(new_cut[tree] < cut[tree], 1, -1)
        change = cross_split(forest, tree, slot[tree], bins, moved, rightward)
        shifted = likelihood.advance(working, likelihood.increment(change))
        accept = likelihood.gain(bins, working, shifted, change) > threshold[tree]
        working = jax.tree.map(lambda new, old: jnp.where(accept, new, old), shifted, working)
        return working, lax.dynamic_update_index_in_dim(accepted, accept, tree, 0)

    start = working, jnp.zeros_like(possible)
    working, accepted = lax.fori_loop(0, possible.sum(dtype=jnp.int32), try_shift, start)
    cuts = write(forest.cut, slot, jnp.where(accepted, new_cut, cut))
    counts = jnp.stack([accepted, slot > 0]).sum(axis=1, dtype=jnp.int32)
    return replace(forest, cut=cuts), working, counts
