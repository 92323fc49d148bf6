"""Choose what each tree may change in a round. No row is read here.

A site is a node, a column and two nearby cuts. It has three states: a leaf, a split at the
lower cut, and a split at the upper cut. So one pass over the rows weighs two ways to grow a
leaf, or both a prune and a shift of a twig. The site is an auxiliary variable: each state is
weighted by its prior times the chance that a tree in that state would have chosen this site.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest.boxes import Box, descend
from jaxbart.forest.columns import ColumnTable, Room
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.trees import Forest, depth_of, read, write
from jaxbart.forest.variates import to_uniform

LEAF, LOWER, UPPER = 0, 1, 2
# The chance that a descent ends on a twig and not on one of its leaves, by whether the prior is
# sparse. Pruning limits the turnover of splits, but only growing finds a feature among thousands.
TWIG_STOP = {False: 0.75, True: 0.5}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sites:
    """One site in each tree; the last axis of every array runs over the trees.

    The two cuts part the node's rows into three groups: below, between and above.

    Attributes
    ----------
    slot, column, state : Array, shape (tree,)
    box : Box
    cuts : Array, shape (2, tree)
    values : Array, shape (3, tree)
        The current leaf value of each group.
    log_weights : Array, shape (3, tree)
        The weight of each state before the data; minus infinity if it cannot be reached.
    """

    slot: Array
    column: Array
    state: Array
    box: Box
    cuts: Array
    values: Array
    log_weights: Array


def nearby_cut(bits: Array, cut: Array, num_left: Array) -> Array:
    """Step symmetrically from `cut`, by a log-uniform share of the `num_left` cuts in range."""
    reach = 2 + num_left.astype(jnp.float32) / 4
    stride = jnp.exp(to_uniform(bits) * jnp.log(reach)).astype(jnp.int32)
    return jnp.where(bits & 1 == 1, cut + stride, cut - stride)


def choose_sites(bits: Array, forest: Forest, prior: ForestPrior, table: ColumnTable) -> Sites:
    """Choose a site in each tree from `bits`, which are uint32 of shape `(6, tree)`."""
    turns, stop_bits, column_bits, cut_bits, stride_bits, shot_bits = bits
    twig_stop = TWIG_STOP[prior.sparse]
    stop = to_uniform(stop_bits) < twig_stop
    slot, box = descend(forest, prior.num_cuts, turns.astype(jnp.int32), stop)
    depth, room = depth_of(slot), Room.of(box, table)

    column, cut = forest.rule(slot)
    is_twig = cut > 0
    if prior.sparse:
        column = jnp.where(
            is_twig, column, table.propose(column_bits, to_uniform(shot_bits), room.tier)
        )
        log_proposal = table.log_proposal(column, room.tier)
    else:
        column = jnp.where(is_twig, column, table.draw(column_bits, room.tier))
        log_proposal = table.log_share(column, room.tier)
    low, high = box.interval(column, prior.num_cuts)
    can_split = (room.num_open > 0) & (high > low) & (log_proposal > -jnp.inf)
    num_left = jnp.maximum(high - low, 1)
    fresh = low + (cut_bits % num_left.astype(jnp.uint32)).astype(jnp.int32)
    first = jnp.where(is_twig, cut, fresh)
    second = nearby_cut(stride_bits, first, num_left)
    has_second = (low <= second) & (second < high)
    second = jnp.where(has_second, second, first)
    cuts = jnp.stack([jnp.minimum(first, second), jnp.maximum(first, second)])

    # A leaf finds the pair from either of its cuts, and may have had to pass a twig.
    below_twig = (slot > 1) & ~forest.splits(slot ^ 1)
    from_leaf = jnp.where(below_twig, 1 - twig_stop, 1) * jnp.where(has_second, 2, 1)
    as_leaf = jnp.log((1 - prior.split_prob(depth)) * from_leaf / num_left) + log_proposal
    from_twig = jnp.where(depth == forest.max_depth - 1, 1, twig_stop)
    as_split = prior.log_split(table, room, depth, column, cuts, (low, high), (True, True))
    as_split += jnp.log(from_twig)
    log_weights = [
        jnp.where(can_split, as_leaf, 0),
        jnp.where(can_split, as_split[0], -jnp.inf),
        jnp.where(can_split & has_second, as_split[1], -jnp.inf),
    ]

    state = jnp.where(is_twig, jnp.where(first <= second, LOWER, UPPER), LEAF).astype(jnp.int32)
    is_right = jnp.arange(3, dtype=jnp.int32)[:, None] >= state
    values = read(forest.value, jnp.where(is_twig, 2 * slot + is_right, slot))
    return Sites(slot, column, state, box, cuts, values, jnp.stack(log_weights, dtype=jnp.float32))


def apply_sites(forest: Forest, sites: Sites, state: Array, values: Array) -> Forest:
    """Put each site in `state`, with the `(3, tree)` leaf `values` of its groups."""
    cut = jnp.where(state == LEAF, 0, jnp.where(state == LOWER, sites.cuts[0], sites.cuts[1]))
    left = jnp.where(state == LEAF, sites.slot, 2 * sites.slot)
    return replace(
        forest,
        column=write(forest.column, sites.slot, sites.column),
        cut=write(forest.cut, sites.slot, cut),
        value=write(forest.value, jnp.stack([left, 2 * sites.slot + 1]), values[::2]),
    )
