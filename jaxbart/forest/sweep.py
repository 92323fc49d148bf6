"""The sampler of one chain: `init`, `step`, and the sweep that serves every leaf family."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbart.forest.bins import Bins
from jaxbart.forest.evaluation import sum_trees
from jaxbart.forest.leaves import GaussianLeaves, LeafFamily
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.proportions import Proportions, update_proportions
from jaxbart.forest.shifts import shift_inner_cuts
from jaxbart.forest.sites import LEAF, apply_sites, choose_sites
from jaxbart.forest.trees import Forest
from jaxbart.forest.variates import to_uniform
from jaxbart.forest.visits import visit_sites

Carry = TypeVar("Carry")

MIN_VISITS = 16  # Few trees are large ones, so a sweep goes round them until it has this many.
SHIFT_PERIOD = 8  # Rounds between shifts of inner cuts.
REFRESH_PERIOD = 256  # Sweeps between recomputing the fit, which stops rounding from adding up.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ForestState:
    """The state of one chain.

    Attributes
    ----------
    forest : Forest
    fit : Array, shape (row,)
        The sum of the trees at the rows of the bins.
    proportions : Proportions
    num_sweeps : Array, shape ()
    """

    forest: Forest
    fit: Array
    proportions: Proportions
    num_sweeps: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepInfo:
    """The numbers of `grows`, `prunes`, `twig_shifts` and `inner_shifts` accepted in a sweep."""

    grows: Array
    prunes: Array
    twig_shifts: Array
    inner_shifts: Array


def init(key: Array, prior: ForestPrior, bins: Bins) -> ForestState:
    """Start a chain from single leaves with value 0.

    Parameters
    ----------
    key : Array
        A random key. This start is the same for every key.
    prior : ForestPrior
    bins : Bins
        The training rows, from the split-net of `prior`.

    Returns
    -------
    ForestState
    """
    del key
    if len(bins.codes) != len(prior.num_cuts):
        raise ValueError(
            f"The bins have {len(bins.codes)} columns and the prior has {len(prior.num_cuts)}. "
            "Make both from the same SplitNet."
        )
    return ForestState(
        forest=Forest.bare(prior.num_trees, prior.max_depth, bins.codes.dtype),
        fit=jnp.zeros(bins.num_rows, jnp.float32),
        proportions=Proportions.create(prior.log_proportions, prior.concentration, prior),
        num_sweeps=jnp.int32(0),
    )


def step(
    key: Array,
    state: ForestState,
    prior: ForestPrior,
    bins: Bins,
    target: ArrayLike,
    precision: ArrayLike,
) -> tuple[ForestState, StepInfo]:
    """Update the forest once, under the likelihood `target ~ Normal(fit, 1 / precision)`.

    Parameters
    ----------
    key : Array
        A fresh random key.
    state : ForestState
    prior : ForestPrior
    bins : Bins
    target : array_like, shape (row,)
        Finite values. They may change between steps; the prior does not follow them.
    precision : array_like, shape () or (row,)
        The inverse of the noise variance. A row with precision 0 carries no information.

    Returns
    -------
    ForestState
    StepInfo

    Examples
    --------
    >>> import jax, numpy as np
    >>> from jaxbart import ForestPrior, SplitNet, init, step
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> net = SplitNet.from_data(X)
    >>> bins, prior = net.encode(X), ForestPrior.create(net, num_trees=20, scale=1.0)
    >>> state = init(jax.random.key(0), prior, bins)
    >>> state, info = jax.jit(step)(jax.random.key(1), state, prior, bins, X[:, 0], 100.0)
    >>> state.fit.shape
    (50,)
    """
    target, precision = jnp.asarray(target, jnp.float32), jnp.asarray(precision, jnp.float32)
    rows = (bins.num_rows,)
    if target.shape != rows or precision.shape not in ((), rows):
        raise ValueError(
            f"The bins have {bins.num_rows} rows, so target needs shape {rows} and precision "
            f"() or {rows}; got {target.shape} and {precision.shape}."
        )
    leaf_precision = prior.num_trees / prior.scale**2
    family = GaussianLeaves(bins.pad(target), bins.pad(precision), leaf_precision)
    return sweep(key, state, prior, bins, family)


def sweep(
    key: Array, state: ForestState, prior: ForestPrior, bins: Bins, family: LeafFamily
) -> tuple[ForestState, StepInfo]:
    """Update every tree and then the proportions. The rows of `family` include the padding."""
    num_rounds = -(-MIN_VISITS // prior.num_trees)
    keys = jax.random.split(key, 2 * num_rounds + 1)
    table = state.proportions.table

    def run_round(
        turn: Array, carry: tuple[Forest, Array, StepInfo]
    ) -> tuple[Forest, Array, StepInfo]:
        forest, working, info = carry
        move_key, leaf_key = keys[2 * turn], keys[2 * turn + 1]
        bits = jax.random.bits(move_key, (10, prior.num_trees), jnp.uint32)
        site_bits, choice_bits, shift_bits = bits[:5], bits[5], bits[6:]

        sites = choose_sites(site_bits, forest, prior, table)
        randomness = family.randomness(leaf_key, (prior.num_trees, 2))
        working, new, values = visit_sites(
            to_uniform(choice_bits), randomness, sites, working, family, bins
        )
        forest = apply_sites(forest, sites, new, values)

        forest, working, inner_shifts = _only_if(
            (state.num_sweeps * num_rounds + turn + 1) % SHIFT_PERIOD == 0,
            lambda now: shift_inner_cuts(shift_bits, *now[:2], family, prior, table, bins),
            (forest, working, jnp.int32(0)),
        )
        moved, was_leaf, is_leaf = new != sites.state, sites.state == LEAF, new == LEAF
        kinds = jnp.stack([was_leaf, is_leaf, ~was_leaf & ~is_leaf])
        grows, prunes, twig_shifts = jnp.sum(moved & kinds, axis=1, dtype=jnp.int32)
        accepted = StepInfo(grows, prunes, twig_shifts, inner_shifts)
        return forest, working, jax.tree.map(jnp.add, info, accepted)

    start = state.forest, family.to_working(bins.pad(state.fit)), StepInfo(*[jnp.int32(0)] * 4)
    forest, working, info = lax.fori_loop(0, num_rounds, run_round, start)

    state = replace(state, forest=forest, num_sweeps=state.num_sweeps + 1)
    refresh = state.num_sweeps % REFRESH_PERIOD == 0
    fresh = sum_trees(forest, bins, jnp.where(refresh, forest.num_trees, 0))
    fit = jnp.where(refresh, fresh, family.to_fit(working)[: bins.num_rows])
    proportions = state.proportions
    if prior.sparse:
        proportions = update_proportions(keys[-1], proportions, forest, prior)
    return replace(state, fit=fit, proportions=proportions), info


def _only_if(due: Array, update: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """Apply `update` if `due`. Unlike `cond`, a loop is skipped under `vmap` if none is due."""
    return lax.fori_loop(0, due.astype(jnp.int32), lambda _, carry: update(carry), carry)
