"""Stored forests as weighted sums of boxes, which is the fast form to predict from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

GROUP = 32  # Steps tested and added in one pass over the rows.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Steps:
    """One step per split: `height` is added to the rows that reach the split and go right.

    With the right heights, a tree is its leftmost leaf plus its steps. Every array is `(step,)`.
    `parent` is twice the step of the split above, plus 1 if this is its right child; for a
    root it is -1. The arrays end with at least `GROUP` unused entries.
    """

    column: ArrayLike
    cut: ArrayLike
    parent: ArrayLike
    height: ArrayLike


def sum_steps(steps: Steps, start: Array, stop: Array, codes: Array) -> Array:
    """Sum steps `start` to `stop` at the rows of `codes`, which is `(column, row)`."""
    column, cut, parent, height = map(jnp.asarray, jax.tree.leaves(steps))

    def goes_right(step: Array) -> Array:
        return codes.at[column[step]].get(mode="clip") > cut[step][:, None]

    def climb(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        link, inside = carry
        step, is_done = jnp.maximum(link, 0) // 2, link < 0
        agrees = goes_right(step) == (link % 2 == 1)[:, None]
        return jnp.where(is_done, link, parent[step]), jnp.where(
            agrees | is_done[:, None], inside, 0
        )

    def add_group(group: Array, total: Array) -> Array:
        step = start + group * GROUP + jnp.arange(GROUP, dtype=jnp.int32)
        heights = jnp.where(step < stop, height[step], 0)
        first = jnp.where(step < stop, parent[step], -1), goes_right(step).astype(jnp.uint8)
        inside = lax.while_loop(lambda carry: carry[0].max() >= 0, climb, first)[1]
        return total + reduce(jnp.add, (inside[i] * heights[i] for i in range(GROUP)))

    num_groups = (stop - start + GROUP - 1) // GROUP
    return lax.fori_loop(0, num_groups, add_group, jnp.zeros(codes.shape[1], jnp.float32))


def pool_steps(steps: Steps) -> tuple[Steps, np.ndarray]:
    """Add up on the host the steps that share a path from the root; say where each went too."""
    column, cut, parent, height = map(np.asarray, vars(steps).values())
    num_codes = int(cut.max(initial=0)) + 1
    rule = column.astype(np.int64) * num_codes + cut
    num_rules = int(rule.max(initial=0)) + 1
    pooled, keys, size = np.zeros(len(parent), np.int64), [np.zeros(0, np.int64)], 0
    for level in levels(parent):
        above = parent[level]
        link = np.where(above < 0, -1, 2 * pooled[above // 2] + above % 2)
        distinct, index = np.unique(link * num_rules + rule[level], return_inverse=True)
        pooled[level] = size + index
        keys.append(distinct)
        size += len(distinct)
    links, rules = np.divmod(np.concatenate(keys), num_rules)
    merged = Steps(
        column=(rules // num_codes).astype(np.int32),
        cut=(rules % num_codes).astype(cut.dtype),
        parent=links.astype(np.int32),
        height=np.bincount(pooled, height, size),
    )
    return merged, pooled


def levels(parent: np.ndarray) -> Iterator[np.ndarray]:
    """List the steps at each depth, from the roots down."""
    reached = parent < 0
    level, waiting = np.flatnonzero(reached), np.flatnonzero(~reached)
    while len(level):
        yield level
        reached[level] = True
        is_next = reached[parent[waiting] // 2]
        level, waiting = waiting[is_next], waiting[~is_next]
