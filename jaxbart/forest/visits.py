"""Backfitting: visit one site of each tree in turn, to grow, prune or shift it."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.bins import Bins
from jaxbart.forest.leaves import LeafFamily, Sums
from jaxbart.forest.sites import LEAF, LOWER, UPPER, Sites
from jaxbart.forest.trees import depth_of

ACCELERATOR_UNROLL = 10  # Visits per loop iteration, so that they launch as one graph.


class Group(NamedTuple):
    """Rows with their `sums` at a common `value`, and the log-likelihood `gain` of that value."""

    sums: Sums
    value: Array
    gain: Array | float


def merge(family: LeafFamily, first: Group, second: Group) -> Group:
    """Pool two groups at the value of the heavier, so that no two large terms cancel."""
    value = jnp.where(first.sums.weight >= second.sums.weight, first.value, second.value)
    first_sums, first_gain = family.recentre(first.sums, value - first.value)
    second_sums, second_gain = family.recentre(second.sums, value - second.value)
    sums = Sums(*map(jnp.add, first_sums, second_sums))
    return Group(sums, value, first.gain + second.gain + first_gain + second_gain)


def candidate_leaves(family: LeafFamily, groups: Sequence[Group]) -> list[list[Group]]:
    """List the leaves of each state, given the groups below, between and above the cuts."""
    below, between, above = groups
    left, right = merge(family, below, between), merge(family, between, above)
    return [[merge(family, left, above)], [below, right], [left, above]]


def log_evidence(family: LeafFamily, leaves: Sequence[Group]) -> Array:
    """Give the marginal likelihood of a state, relative to the current likelihood."""
    scores = [leaf.gain + family.log_marginal(leaf.sums, leaf.value) for leaf in leaves]
    return sum(scores[1:], scores[0])


def choose_state(uniform: Array, state: Array, scores: Sequence[Array]) -> Array:
    """Move among three states by a Metropolised Gibbs step (Liu 1996), which favours leaving."""
    best = jnp.maximum(jnp.maximum(scores[0], scores[1]), scores[2])
    weights = [jnp.exp(score - best) for score in scores]
    here, ahead, behind = (_pick(state, weights[turn:] + weights[:turn]) for turn in range(3))
    go_ahead = ahead / (behind + jnp.maximum(ahead, here))
    go_behind = behind / (ahead + jnp.maximum(behind, here))
    turn = jnp.where(uniform < go_ahead, 1, jnp.where(1 - uniform < go_behind, 2, 0))
    return lax.rem(state + turn, jnp.int32(3))


def _pick(state: Array, options: Sequence[Array]) -> Array:
    return jnp.where(state == LEAF, options[0], jnp.where(state == LOWER, options[1], options[2]))


def _draw_values(
    family: LeafFamily, randomness: Array, state: Array, states: list[list[Group]]
) -> list[Array]:
    """Draw the leaves of the chosen state, and give the value of each of the three groups."""

    def draw(side: int) -> Array:
        options = [(*leaves[side].sums, leaves[side].value) for leaves in states]
        weight, total, value = (_pick(state, parts) for parts in zip(*options, strict=True))
        return family.draw(randomness[side], Sums(weight, total), value)

    left = draw(0)
    right = jnp.where(state == LEAF, left, draw(-1))
    return [left, jnp.where(state == UPPER, left, right), right]


def visit_sites(
    uniforms: Array, randomness: Array, sites: Sites, working: Array, family: LeafFamily, bins: Bins
) -> tuple[Array, Array, Array]:
    """Update each site given all other trees.

    `uniforms` is `(tree,)` and `randomness` is `(tree, 2)`. Returns the working rows, the new
    states `(tree,)` and the new values of the groups `(3, tree)`.
    """

    def visit(working: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        box, rule, floats, randomness = inputs
        column, depth, state, lower, upper, floor = rule
        old, log_weights, uniform = floats[:3], floats[3:6], floats[6]

        codes = bins.select(column, box, depth).astype(jnp.int32)
        masks = codes > floor, codes > lower, codes > upper
        sums = bins.sum_groups(masks, family.row_sums(working))

        groups = [Group(sums[i], old[i], 0.0) for i in range(3)]
        states = candidate_leaves(family, groups)
        scores = [log_weights[i] + log_evidence(family, states[i]) for i in range(3)]
        state = choose_state(uniform, state, scores)
        new = _draw_values(family, randomness, state, states)
        result = lax.optimization_barrier(jnp.stack([*new, state.astype(jnp.float32)]))

        change = jnp.zeros_like(working)
        for group, mask in enumerate(masks):
            change = jnp.where(mask, result[group] - old[group], change)
        return family.advance(working, change), result

    # A floor that the compiler knew to be 0 would be tested on bytes, and widened at a cost.
    floor = jnp.minimum(sites.slot, 0)
    boxes = jnp.stack([sites.box.column, sites.box.low, sites.box.high]).transpose(2, 0, 1)
    rules = jnp.stack([sites.column, depth_of(sites.slot), sites.state, *sites.cuts, floor], 1)
    floats = jnp.stack([*sites.values, *sites.log_weights, uniforms], 1)
    unroll = ACCELERATOR_UNROLL if bins.accelerated else 1
    working, results = lax.scan(visit, working, (boxes, rules, floats, randomness), unroll=unroll)
    return working, results[:, 3].astype(jnp.int32), results[:, :3].T
