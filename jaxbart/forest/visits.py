"""Backfitting: visit one site of each tree in turn, to grow, prune or shift it.

A site's cuts part its rows into three groups, and its three states are built from five
candidate leaves, which are scored side by side: the whole node, then the left and right of the
lower cut, then the left and right of the upper cut.
"""

from collections.abc import Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.bins import Bins
from jaxbart.forest.groups import Tally, find_groups, sum_groups
from jaxbart.forest.leaves import WIDTH, Leaves
from jaxbart.forest.likelihoods import Likelihood, Sums
from jaxbart.forest.sites import LEAF, LOWER, Sites
from jaxbart.forest.trees import entry

BLOCK = 8  # Trees that share a pass over the rows on an accelerator.
CANDIDATE = np.array([[0, 0, 0], [1, 2, 2], [3, 3, 4]])  # The leaf of a group, by state and group.
STATE_OF_CANDIDATE = np.array([0, 1, 1, 2, 2, -1, -1, -1], np.int32)


def weigh_candidates(
    likelihood: Likelihood,
    leaves: Leaves,
    randomness: Array,
    groups: Sequence[Sums],
    values: Sequence[Array],
) -> Array:
    """Give each candidate leaf's log evidence and a draw of its value, as a `(2, WIDTH)` array.

    The groups of a leaf are pooled at the current value of the stiffest, so that no two large
    terms cancel. The evidence is relative to the current likelihood.
    """
    members = [np.isin(np.arange(WIDTH), of_group) for of_group in CANDIDATE.T]
    weights = [
        jnp.where(member, likelihood.stiffness(group, value), -1)
        for member, group, value in zip(members, groups, values, strict=True)
    ]
    centre = jnp.where(weights[0] >= weights[1], values[0], values[1])
    centre = jnp.where(weights[2] > jnp.maximum(weights[0], weights[1]), values[2], centre)

    parts = []
    for member, group, value in zip(members, groups, values, strict=True):
        sums, gain = likelihood.recentre(group, centre - value)
        parts.append([jnp.where(member, term, 0) for term in (*sums, gain)])
    weight, total, gain = (reduce(jnp.add, terms) for terms in zip(*parts, strict=True))
    evidence, draw = leaves.weigh(randomness, Sums(weight, total), centre)
    return jnp.concatenate([gain + evidence, draw]).reshape(2, -1)


def log_evidence(candidates: Array) -> list[Array]:
    """Give the log evidence of each state."""
    return [reduce(jnp.add, (candidates[0, i] for i in np.unique(leaves))) for leaves in CANDIDATE]


def score_states(sites: Sites, tree: Array, candidates: Array) -> list[Array]:
    """Give the log posterior weight of each state of one tree's site."""
    evidence = enumerate(log_evidence(candidates))
    return [entry(sites.log_weights, state, tree) + term for state, term in evidence]


def choose_state(uniform: Array, state: Array, scores: Sequence[Array]) -> Array:
    """Move among three states by a Metropolised Gibbs step (Liu 1996), which favours leaving.

    A score of NaN holds the state.
    """
    go_ahead, go_behind = _chances_to_leave(state, scores)
    turn = jnp.where(uniform < go_ahead, 1, jnp.where(1 - uniform < go_behind, 2, 0))
    return lax.rem(state + turn, jnp.int32(3))


def _chances_to_leave(state: Array, scores: Sequence[Array]) -> tuple[Array, Array]:
    here, ahead, behind = (_pick(state, [*scores[turn:], *scores[:turn]]) for turn in range(3))
    go_ahead = 1 / (jnp.exp(behind - ahead) + jnp.exp(jnp.maximum(here - ahead, 0)))
    go_behind = 1 / (jnp.exp(ahead - behind) + jnp.exp(jnp.maximum(here - behind, 0)))
    return go_ahead, go_behind


def log_weight_over_chance(state: Array, new: Array, scores: Sequence[Array]) -> Array:
    """Give the score of `new`, less the log of the chance that `choose_state` goes to it."""
    here, there, other = (_pick(index, scores) for index in (state, new, 3 - state - new))
    # A state that cannot be reached has the chance NaN or 0.
    leave = reduce(jnp.add, (jnp.where(x > 0, x, 0) for x in _chances_to_leave(state, scores)))
    stay = here - jnp.log1p(-jnp.minimum(leave, 1))
    return jnp.where(state == new, stay, jnp.logaddexp(other, jnp.maximum(here, there)))


def choose_move(
    uniform: Array, state: Array, old: Sequence[Array], candidates: Array, scores: Sequence[Array]
) -> tuple[Array, Array]:
    """Give the groups' new values and then the new state, and how much each value rose."""
    state = choose_state(uniform, state, scores)
    new = [_pick(state, [candidates[1, i] for i in of_group]) for of_group in CANDIDATE.T]
    place = lax.iota(jnp.int32, 4)  # On a GPU, XLA repeats the decision for each entry of a stack.
    result = jnp.where(place == 3, state.astype(jnp.float32), _pick(place, new))
    return lax.optimization_barrier((result, result - _pick(place, old)))


def group_bounds(sites: Sites) -> Array:
    """Give the `(3, tree)` codes above which each group starts."""
    # A floor that the compiler knew to be 0 would be tested on bytes, and widened at a cost.
    return jnp.stack([jnp.minimum(sites.slot, 0), *sites.cuts])


def group_increments(
    likelihood: Likelihood, masks: Sequence[Array], changes: Sequence[Array]
) -> Array:
    """Give each row's increment when the fit rises by `changes` between the nested `masks`."""
    increment = likelihood.increment(jnp.zeros(masks[0].shape, jnp.float32))
    for mask, change in zip(masks, changes, strict=True):
        increment = jnp.where(mask, likelihood.increment(change), increment)
    return increment


def _pick(state: Array, options: Sequence[Array]) -> Array:
    return jnp.where(state == LEAF, options[0], jnp.where(state == LOWER, options[1], options[2]))


def visit_sites(
    uniforms: Array,
    leaf_key: Array,
    sites: Sites,
    working: Array,
    likelihood: Likelihood,
    leaves: Leaves,
    bins: Bins,
) -> tuple[Array, Array, Array]:
    """Update each site given all other trees.

    `uniforms` is `(tree,)`. Returns the working rows, the new states `(tree,)` and the new
    values of the groups `(3, tree)`.
    """
    randomness = leaves.randomness(leaf_key, sites.state[:, None] == STATE_OF_CANDIDATE)
    num_trees, bounds = len(sites.slot), group_bounds(sites)
    size = min(BLOCK, num_trees) if bins.accelerated else 1

    def decide(tree: Array, groups: Sequence[Sums]) -> tuple[Array, list[Array]]:
        old = [entry(sites.values, group, tree) for group in range(3)]
        candidates = weigh_candidates(likelihood, leaves, entry(randomness, tree), groups, old)
        state, scores = entry(sites.state, tree), score_states(sites, tree, candidates)
        result, changes = choose_move(entry(uniforms, tree), state, old, candidates, scores)
        return result, list(changes[:3])

    def visit_block(block: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (working, results), first, decided = carry, block * size, []
        groups = find_groups(bins, sites.column, sites.box, sites.slot, bounds, first, size)
        tally = Tally.of(bins, groups, likelihood.row_sums(working))
        for i, masks in enumerate(groups.masks):
            rows = likelihood.row_sums(working)
            sums = tally.next_sums() if tally else sum_groups(bins, masks, rows)
            result, changes = decide(first + i, sums)
            working = likelihood.advance(working, group_increments(likelihood, masks, changes))
            tally = tally and tally.after(changes)
            decided.append(result)
        return working, lax.dynamic_update_slice_in_dim(
            results, jnp.stack(decided), first, 0, allow_negative_indices=False
        )

    num_blocks = -(-num_trees // size)
    start = working, jnp.zeros((num_blocks * size, 4), jnp.float32)
    working, results = lax.fori_loop(0, num_blocks, visit_block, start)
    return working, results[:num_trees, 3].astype(jnp.int32), results[:num_trees, :3].T
