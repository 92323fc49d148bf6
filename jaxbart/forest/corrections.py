"""Visit the sites under a general likelihood, each corrected by a Metropolis-Hastings test.

Each row's slope and curvature make a normal stand-in for the likelihood, and the usual visit under
that stand-in is the proposal. The way back is weighed under the stand-in at the proposed fit, as
in Linero (2022). The stand-ins only steer: whatever they are, the test keeps the exact posterior.

The likelihood costs several times as much as a visit. With many rows the leaves move little and
the stand-in of a curved likelihood stays good, so a few visits share one evaluation and one test.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.bins import Bins
from jaxbart.forest.caution import Caution
from jaxbart.forest.groups import find_groups, sum_groups
from jaxbart.forest.leaves import WIDTH, GaussianLeaves, Leaves, LogGammaLeaves
from jaxbart.forest.likelihoods import General, Point, Sums
from jaxbart.forest.sites import LEAF, Sites
from jaxbart.forest.trees import entry
from jaxbart.forest.variates import to_uniform
from jaxbart.forest.visits import (
    choose_move,
    group_bounds,
    group_increments,
    log_weight_over_chance,
    score_states,
    weigh_candidates,
)

ROWS_PER_VISIT, MOST_VISITS = 500, 4  # One more visit shares a test for each so many rows.


class Path(NamedTuple):
    """Some visits under one stand-in.

    Attributes
    ----------
    ends : Array, shape (tree, 4)
        The values of the groups and the state that each site was proposed to take.
    slope, rise : Array, shape (padded row,)
        The stand-in's slope after the visits, and how far they moved the fit.
    log_ratio : Array, shape ()
        The log of the prior of where the sites went, over the chance of going there.
    """

    ends: Array
    slope: Array
    rise: Array
    log_ratio: Array


def correct_sites(
    uniforms: Array,
    leaf_key: Array,
    sites: Sites,
    point: Point,
    likelihood: General,
    leaves: Leaves,
    bins: Bins,
    most_visits: int = MOST_VISITS,
) -> tuple[Point, Array, Array]:
    """Do as `visit_sites`, for a likelihood that two sums per leaf do not describe."""
    num_trees, bounds = len(sites.slot), group_bounds(sites)
    is_curved = likelihood.is_curved(bins)
    most = min(max(bins.width * bins.num_shards // ROWS_PER_VISIT, 1), most_visits)
    size = jnp.where(is_curved, jnp.int32(most), 1) if most > 1 else jnp.int32(1)
    leaf_key, test_key = jax.random.split(leaf_key)
    test_uniforms = to_uniform(jax.random.bits(test_key, (5, num_trees), jnp.uint32))
    thresholds, for_order = jnp.log(test_uniforms[0]), test_uniforms[1]
    cautions = Caution.create(test_uniforms[2:], is_curved)
    # Log-gamma leaves are not conjugate to a normal stand-in, so normal ones propose for them.
    proposer = GaussianLeaves(leaves.precision) if isinstance(leaves, LogGammaLeaves) else leaves
    # No leaf is marked as current, since the test assumes draws that do not overshoot.
    randomness = proposer.randomness(leaf_key, jnp.zeros((num_trees, WIDTH), bool))
    starts = jnp.column_stack([*sites.values, sites.state.astype(jnp.float32)])

    def visit(tree: Array, path: Path, curvature: Array, caution: Caution, is_back: bool) -> Path:
        """Propose an end for one site; or if `is_back`, weigh the move that would undo it."""
        start = entry(path.ends if is_back else starts, tree)
        state, values = start[3].astype(jnp.int32), list(start[:3])
        [masks] = find_groups(bins, sites.column, sites.box, sites.slot, bounds, tree).masks
        rows = Sums(curvature, path.slope)
        sums = [caution.temper(x, leaves.precision) for x in sum_groups(bins, masks, rows)]
        candidates = weigh_candidates(likelihood, proposer, entry(randomness, tree), sums, values)
        scores = score_states(sites, tree, candidates)
        if is_back:
            end, ends = entry(starts, tree), path.ends
            changes = end - start
        else:
            end, changes = choose_move(entry(uniforms, tree), state, values, candidates, scores)
            ends = lax.dynamic_update_index_in_dim(path.ends, end, tree, 0)

        # A conjugate draw has the density prior * stand-in / evidence, so its prior cancels.
        new_state = end[3].astype(jnp.int32)
        log_ratio = log_weight_over_chance(state, new_state, scores)
        log_ratio -= sum(likelihood.recentre(sums[i], changes[i])[1] for i in range(3))
        if isinstance(leaves, LogGammaLeaves):
            left, _, right, _ = leaves.log_ratio_to_normal(end)
            log_ratio += left + jnp.where(new_state == LEAF, 0, right)
        change = group_increments(likelihood, masks, list(changes[:3]))
        slope = likelihood.recentre(rows, change)[0].total
        return Path(ends, slope, path.rise + change, path.log_ratio + log_ratio)

    def test(number: Array, carry: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
        point, ends, accepted = carry
        caution = Caution(*(entry(setting, number) for setting in cautions))
        first, count = number * size, jnp.minimum(size, num_trees - number * size)

        def walk(origin: Point, ends: Array, is_back: bool) -> Path:
            # The way back takes the trees in reverse, so both orders must be equally likely.
            is_reversed = (entry(for_order, number) < 0.5) != is_back
            curvature, slope = origin.stand_in
            go = partial(visit, curvature=curvature, caution=caution, is_back=is_back)

            def turn(index: Array, path: Path) -> Path:
                return go(first + jnp.where(is_reversed, count - 1 - index, index), path)

            start = Path(ends, slope, jnp.zeros_like(slope), jnp.float32(0))
            return lax.fori_loop(0, count, turn, start)

        there = walk(point, ends, is_back=False)
        proposed = likelihood.advance(point, there.rise)
        back = walk(proposed, there.ends, is_back=True)
        gain = likelihood.gain(bins, point, proposed, there.rise)
        accept = gain + (there.log_ratio - back.log_ratio) > entry(thresholds, number)
        point = jax.tree.map(lambda new, old: jnp.where(accept, new, old), proposed, point)
        return point, there.ends, lax.dynamic_update_index_in_dim(accepted, accept, number, 0)

    carry = point, starts, jnp.zeros(num_trees, bool)
    point, ends, accepted = lax.fori_loop(0, -(-num_trees // size), test, carry)
    results = jnp.where(accepted[jnp.arange(num_trees) // size, None], ends, starts)
    return point, results[:, 3].astype(jnp.int32), results[:, :3].T
