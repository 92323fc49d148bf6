"""The region that a node covers, as one interval of codes per ancestor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.trees import Forest, Walk, depth_of

Carry = TypeVar("Carry")

UNBOUNDED = 2**31 - 1  # Narrowing to any dtype of codes leaves that dtype's largest value.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Box:
    """The rows of one node in each tree; every array is `(level, tree)`.

    A row is inside if `low <= code[column] <= high` at every level. Each level already
    includes what the levels above say about its column, so the cuts left there are `low` to
    `high - 1`, and a column that is used up has `low == high` at exactly one level. Levels at
    or past the node's depth hold every code from 1 up.
    Only nodes that may split need a box.
    """

    column: Array
    low: Array
    high: Array

    @classmethod
    def root(cls, forest: Forest) -> "Box":
        """Make the box that holds every row."""
        zeros = jnp.zeros((max(forest.max_depth - 1, 1), forest.num_trees), jnp.int32)
        return cls(zeros, zeros + 1, zeros + UNBOUNDED)

    def _levels(self) -> Array:
        return jnp.arange(len(self.column), dtype=jnp.int32)[:, None]

    def ancestor(self, depth: Array) -> "Box":
        """Give the box of the ancestor at `depth`."""
        kept = self._levels() < depth
        return Box(
            jnp.where(kept, self.column, 0),
            jnp.where(kept, self.low, 1),
            jnp.where(kept, self.high, UNBOUNDED),
        )

    def interval(self, column: Array, num_cuts: Array) -> tuple[Array, Array]:
        """Give the lowest and highest code of `column` in the box."""
        same = self.column == column
        ends = jnp.where(same, self.low, 1), jnp.where(same, self.high, UNBOUNDED)
        low, high = lax.reduce(ends, (np.int32(1), np.int32(UNBOUNDED)), _intersect, [0])
        return low, jnp.minimum(high, num_cuts.at[column].get(mode="clip") + 1)

    def enter(self, slot: Array, column: Array, cut: Array, num_cuts: Array) -> "Box":
        """Give the box of `slot` from its parent's rule, starting at or below the parent."""
        level = depth_of(slot) - 1
        parent = self.ancestor(level)
        low, high = parent.interval(column, num_cuts)
        is_right, here = slot % 2 == 1, self._levels() == level
        return Box(
            jnp.where(here, column, parent.column),
            jnp.where(here, jnp.where(is_right, cut + 1, low), parent.low),
            jnp.where(here, jnp.where(is_right, high, cut), parent.high),
        )


def _intersect(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return lax.max(first[0], second[0]), lax.min(first[1], second[1])


def descend(forest: Forest, num_cuts: Array, turns: Array, stop: Array) -> tuple[Array, Box]:
    """Walk down each tree to a leaf or a twig (a split with two leaf children).

    Bit `d` of `turns` says which way to go at depth `d`. The walk ends at a twig where `stop`
    is true, or where the twig's leaves are at the depth limit. Returns the slots and boxes.
    """

    def goes_on(slot: Array) -> Array:
        is_twig = ~forest.splits(2 * slot) & ~forest.splits(2 * slot + 1)
        ends = stop | (depth_of(slot) == forest.max_depth - 1)
        return forest.splits(slot) & ~(is_twig & ends)

    def go_down(carry: tuple[Array, Box, Array]) -> tuple[Array, Box, Array]:
        slot, box, moving = carry
        slot = jnp.where(moving, 2 * slot + ((turns >> depth_of(slot)) & 1), slot)
        return slot, box.enter(slot, *forest.rule(slot // 2), num_cuts), goes_on(slot)

    root = jnp.ones(forest.num_trees, jnp.int32)
    start = root, Box.root(forest), goes_on(root)
    slot, box, _ = lax.while_loop(lambda carry: carry[2].any(), go_down, start)
    return slot, box


def fold_splits(
    forest: Forest,
    num_cuts: Array,
    add: Callable[[Carry, Array, Box], Carry],
    start: Carry,
    rule: Callable[[Array], tuple[Array, Array]] | None = None,
) -> Carry:
    """Call `add(carry, slot, box)` on every split, one split of each tree at a time.

    `slot` is 0 for the trees that have no split left. `rule` replaces `forest.rule`.
    """
    rule = rule or forest.rule

    def visit(state: tuple[Walk, Box, Carry]) -> tuple[Walk, Box, Carry]:
        walk, box, carry = state
        carry = add(carry, walk.slot, box)
        walk = walk.advance(forest)
        return walk, box.enter(walk.slot, *rule(walk.slot // 2), num_cuts), carry

    walk = Walk.start(forest, jnp.ones(forest.num_trees, jnp.int32))
    state = walk, Box.root(forest), start
    return lax.while_loop(lambda state: state[0].slot.any(), visit, state)[2]
