"""Find and sum the rows of a node that lie above each of several cuts.

A CPU does so for one tree at a time, and follows the node's depth. An accelerator is held back by
the number of kernels, so it finds the rows of several trees at once, as bit sets.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest import bitsets
from jaxbart.forest.bins import Bins, sum_axis
from jaxbart.forest.boxes import Box
from jaxbart.forest.likelihoods import Sums
from jaxbart.forest.trees import depth_of, entry

CHUNK_ROWS = 2**13  # All trees read this many rows before the next, which keeps them in the cache.
FUSED_LEVELS = 2  # On a CPU, the levels of a box tested in the first pass. Most boxes end there.


class Groups(NamedTuple):
    """`masks` are `(padded row,)`, by tree and then by cut. `sets` are `(tree, word)`, by cut."""

    masks: list[list[Array]]
    sets: list[Array] | None


def find_groups(
    bins: Bins, columns: Array, box: Box, slots: Array, cuts: Array, first: Array, count: int = 1
) -> Groups:
    """Find the rows of `slots` above each of the `(cut, tree)` cuts, in `count` trees from `first`.

    Only an accelerator takes a count above 1. Trees past the last have no rows.
    """
    if bins.planes is None:
        codes = _codes_in_box(bins, columns, box, depth_of(slots), first).astype(jnp.int32)
        return Groups([[codes > entry(cuts, i, first) for i in range(len(cuts))]], None)
    num_trees = len(slots)
    trees = first + jnp.arange(count, dtype=jnp.int32)
    columns, box, slots, cuts = jax.tree.map(
        lambda array: array.at[..., trees].get(mode="clip"), (columns, box, slots, cuts)
    )
    climbs = depth_of(slots) - 1 - jnp.arange(len(box.column), dtype=jnp.int32)[:, None]
    bounds = jnp.where(slots >> climbs & 1 == 1, box.low - 1, box.high)
    rows = bitsets.along(bins.planes, slots, box.column, bounds, climbs >= 0)
    rows = jnp.where(trees[:, None] < num_trees, rows, 0)
    sets = lax.optimization_barrier([rows & bitsets.above(bins.planes, columns, c) for c in cuts])
    return Groups([[bitsets.to_mask(rows[i]) for rows in sets] for i in range(count)], sets)


def _codes_in_box(bins: Bins, columns: Array, box: Box, depths: Array, tree: Array) -> Array:
    """Give the codes of one tree's column for the rows in its box, and 0 for the others."""

    def narrow(level: int | Array, codes: Array) -> Array:
        low, high = (entry(end, level, tree).astype(codes.dtype) for end in (box.low, box.high))
        tested = entry(bins.codes, entry(box.column, level, tree))
        # Unsigned codes below `low` wrap around, so one comparison tests both ends.
        return jnp.where(tested - low <= high - low, codes, 0)

    codes = entry(bins.codes, entry(columns, tree))
    for level in range(min(len(box.column), FUSED_LEVELS)):
        codes = narrow(level, codes)
    if len(box.column) <= FUSED_LEVELS:
        return codes
    return lax.while_loop(
        lambda carry: carry[0] > FUSED_LEVELS,
        lambda carry: (carry[0] - 1, narrow(carry[0] - 1, carry[1])),
        (entry(depths, tree), codes),
    )[1]


def sum_groups(bins: Bins, masks: Sequence[Array], rows: Sums) -> list[Sums]:
    """Sum the rows' statistics over each of the nested `masks`, less the mask after it."""
    if rows.weight.ndim:
        # Weights may span many decades, so no sum is taken as a difference.
        masks = [*map(jnp.logical_xor, masks[:-1], masks[1:]), masks[-1]]
        sums = bins.sum_together([jnp.where(m, term, 0) for m in masks for term in rows])
        return [Sums(*sums[i : i + 2]) for i in range(0, len(sums), 2)]
    # With equal weights, counting and sharing the masks saves a third of the work.
    terms = [t for m in masks for t in (m.astype(jnp.int32), jnp.where(m, rows.total, 0))]
    sums = bins.sum_together(terms)
    return _unnest(rows.weight, sums[::2], sums[1::2])


def _unnest(precision: Array, counts: Sequence[Array], totals: Sequence[Array]) -> list[Sums]:
    counts, totals = ([*map(jnp.subtract, x[:-1], x[1:]), x[-1]] for x in (counts, totals))
    return [Sums(precision * count, total) for count, total in zip(counts, totals, strict=True)]


@dataclass(frozen=True)
class Tally:
    """The sums of nested groups in several trees, where all rows have one `precision`.

    When one tree's leaves change, the others' totals follow from the numbers of rows that they
    share with it. So one pass over the rows serves all the trees, exactly.

    Attributes
    ----------
    precision : Array, shape ()
    totals : list by cut of Array, shape (tree,)
        As they were before any of the trees changed.
    shared : list by cut and cut of Array, shape (pair,)
        For each tree, the rows shared with each earlier tree and then with itself.
    pulls : tuple by changed tree and cut of Array, shape ()
        What a shared row has taken from a total.
    """

    precision: Array
    totals: Sequence[Array]
    shared: list[list[Array]]
    pulls: tuple[list[Array], ...] = ()

    @classmethod
    def of(cls, bins: Bins, groups: Groups, rows: Sums) -> "Tally | None":
        """Sum `rows` over the `groups`; or give None if each tree needs a pass of its own."""
        if (sets := groups.sets) is None or rows.weight.ndim:
            return None
        width = len(rows.total)
        size = math.gcd(width, CHUNK_ROWS) if width > 2 * CHUNK_ROWS else width
        chunks = (x.reshape(len(x), -1, size // bitsets.WORD).swapaxes(0, 1) for x in sets)
        terms = [jnp.where(bitsets.to_mask(x), rows.total.reshape(-1, 1, size), 0) for x in chunks]
        later, earlier = np.tril_indices(len(sets[0]))
        pairs = [lax.population_count(a[later] & b[earlier]) for a in sets for b in sets]
        sums = iter(bins.sum_shards([*sum_axis(sum_axis(terms, 2), 0), *sum_axis(pairs, 1)]))
        totals = [next(sums) for _ in sets]
        return cls(rows.weight, totals, [[next(sums) for _ in sets] for _ in sets])

    def next_sums(self) -> list[Sums]:
        """Give what `sum_groups` would for the first tree that has not yet changed."""
        tree = len(self.pulls)
        start = tree * (tree + 1) // 2

        def taken(shared: list[Array]) -> Array | int:
            earlier = enumerate(self.pulls, start)
            return sum(n[i] * x for i, pulls in earlier for n, x in zip(shared, pulls, strict=True))

        counts = [shared[cut][start + tree] for cut, shared in enumerate(self.shared)]
        totals = [x[tree] - taken(n) for x, n in zip(self.totals, self.shared, strict=True)]
        return _unnest(self.precision, counts, totals)

    def after(self, changes: Sequence[Array]) -> "Tally":
        """Let the fit rise by `changes` between the cuts of that tree."""
        pulls = [self.precision * x for x in (changes[0], *map(jnp.subtract, changes[1:], changes))]
        return replace(self, pulls=(*self.pulls, pulls))
