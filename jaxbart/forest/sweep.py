"""The sampler of one chain: `init`, `step`, and the sweep that serves every likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbart.forest.bins import Bins
from jaxbart.forest.corrections import correct_sites
from jaxbart.forest.evaluation import evaluate, evaluate_if
from jaxbart.forest.growth import grow_forest
from jaxbart.forest.likelihoods import Additive, General, Likelihood, Multiplicative
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.proportions import Proportions, sample_proportions, update_proportions
from jaxbart.forest.scales import sample_log_stretch, update_log_stretch
from jaxbart.forest.shifts import shift_inner_cuts
from jaxbart.forest.sites import LEAF, apply_sites, choose_sites
from jaxbart.forest.trees import Forest
from jaxbart.forest.variates import to_uniform
from jaxbart.forest.visits import visit_sites
from jaxbart.programs import compiled

Carry = TypeVar("Carry")

MIN_VISITS = 16  # Few trees are large ones, so a sweep goes round them until it has this many.
SHIFT_PERIOD = 8  # Rounds between shifts of inner cuts.
REFRESH_PERIOD = 50  # Sweeps between recomputing the fit, which stops rounding from adding up.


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
    log_stretch : Array, shape ()
        The log of the factor on the prior's scale; 0 unless the scale is sampled.
    num_sweeps : Array, shape ()
    move_totals : Array, shape (7,)
        The fields of `StepInfo`, summed over all sweeps. They wrap around past int32.
    """

    forest: Forest
    fit: Array
    proportions: Proportions
    log_stretch: Array
    num_sweeps: Array
    move_totals: Array


class StepInfo(NamedTuple):
    """The moves of a sweep.

    `grows` were accepted out of `leaf_visits`, `prunes` and `twig_shifts` out of `twig_visits`,
    and `inner_shifts` out of `inner_visits`. A twig is a split with two leaves.
    """

    grows: Array
    prunes: Array
    twig_shifts: Array
    leaf_visits: Array
    twig_visits: Array
    inner_shifts: Array
    inner_visits: Array


@standard_promotion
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
    bins.check_columns(len(prior.num_cuts), "prior")
    return ForestState(
        forest=Forest.bare(prior.num_trees, prior.max_depth, bins.codes),
        fit=jnp.zeros(bins.num_rows, jnp.float32),
        proportions=Proportions.create(prior.log_proportions, prior.concentration, prior),
        log_stretch=jnp.float32(0),
        num_sweeps=jnp.int32(0),
        move_totals=jnp.zeros(len(StepInfo._fields), jnp.int32),
    )


@standard_promotion
@compiled
def sample_prior(key: Array, prior: ForestPrior, bins: Bins) -> ForestState:
    """Draw a state from the prior, for a prior predictive check or as the start of a chain.

    The arguments are those of `init`. Different keys give independent draws.
    """
    proportions_key, stretch_key, forest_key = jax.random.split(key, 3)
    state = init(key, prior, bins)
    if prior.sparse:
        state = replace(state, proportions=sample_proportions(proportions_key, prior))
    if prior.sample_scale:
        state = replace(state, log_stretch=sample_log_stretch(stretch_key, prior))
    table, leaves = state.proportions.table, prior.leaves(state.log_stretch)
    forest = grow_forest(forest_key, state.forest, prior, table, leaves)
    return replace(state, forest=forest, fit=evaluate(forest, bins))


@standard_promotion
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
        The inverse of the noise variance. A row with precision 0 carries no information, and
        its target may be NaN.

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
    target, precision = _check_rows(bins, target=target, precision=precision)
    target = _fill_unseen(target, precision == 0)
    return sweep(key, state, prior, bins, Additive(bins.pad(target), bins.pad(precision)))


@standard_promotion
def step_counts(
    key: Array,
    state: ForestState,
    prior: ForestPrior,
    bins: Bins,
    counts: ArrayLike,
    log_exposure: ArrayLike,
) -> tuple[ForestState, StepInfo]:
    """Update the forest once, under the likelihood `counts ~ Poisson(exp(log_exposure + fit))`.

    The prior needs `leaves="log-gamma"`. `counts` is `(row,)`, not negative, and need not be
    whole. `log_exposure` is a scalar or `(row,)`, and may be minus infinity; the count may then
    be NaN. The rest is as for `step`.
    """
    counts, log_exposure = _check_rows(bins, counts=counts, log_exposure=log_exposure)
    counts = _fill_unseen(counts, log_exposure == -jnp.inf)
    rows = counts, jnp.exp(log_exposure + state.fit), state.fit
    return sweep(key, state, prior, bins, Multiplicative(*map(bins.pad, rows)))


def _fill_unseen(values: Array, is_unseen: Array) -> Array:
    """Replace what is not finite in rows that say nothing, since 0 times NaN would spoil a sum."""
    return jnp.where(is_unseen & ~jnp.isfinite(values), 0, values)


def _check_rows(bins: Bins, **arrays: ArrayLike) -> tuple[Array, Array]:
    first, second = (jnp.asarray(array, jnp.float32) for array in arrays.values())
    rows, names = (bins.num_rows,), list(arrays)
    if first.shape != rows or second.shape not in ((), rows):
        raise ValueError(
            f"The bins have {bins.num_rows} rows, so {names[0]} needs shape {rows} and "
            f"{names[1]} () or {rows}; got {first.shape} and {second.shape}."
        )
    return first, second


@standard_promotion
@partial(compiled, large=True)
def sweep(
    key: Array, state: ForestState, prior: ForestPrior, bins: Bins, likelihood: Likelihood
) -> tuple[ForestState, StepInfo]:
    """Update every tree, and then the proportions and the scale."""
    is_general, is_counts = isinstance(likelihood, General), isinstance(likelihood, Multiplicative)
    if not is_general and is_counts != (prior.leaf_kind == "log-gamma"):
        raise ValueError(
            'step_counts needs leaves="log-gamma", and step any other kind; the prior has '
            f"{prior.leaf_kind!r}."
        )
    bins.check_columns(state.forest.num_columns, "forest")
    num_rounds = -(-MIN_VISITS // prior.num_trees)
    keys = jax.random.split(key, 2 * num_rounds + 2)
    leaves = prior.leaves(state.log_stretch)
    table = state.proportions.table
    visit: Callable[..., Any] = correct_sites if is_general else visit_sites

    def run_round(turn: Array, carry: tuple[Forest, Any, Array]) -> tuple[Forest, Any, Array]:
        forest, working, totals = carry
        move_key, leaf_key = keys[2 * turn], keys[2 * turn + 1]
        bits = jax.random.bits(move_key, (11, prior.num_trees), jnp.uint32)
        site_bits, choice_bits, shift_bits = bits[:6], bits[6], bits[7:]

        sites = choose_sites(site_bits, forest, prior, table)
        working, new, values = visit(
            to_uniform(choice_bits), leaf_key, sites, working, likelihood, leaves, bins
        )
        forest = apply_sites(forest, sites, new, values)

        forest, working, inner_counts = only_if(
            (state.num_sweeps * num_rounds + turn + 1) % SHIFT_PERIOD == 0,
            lambda now: shift_inner_cuts(shift_bits, *now[:2], likelihood, prior, table, bins),
            (forest, working, jnp.zeros(2, jnp.int32)),
        )
        moved, was_leaf, is_leaf = new != sites.state, sites.state == LEAF, new == LEAF
        accepted = [moved & kind for kind in (was_leaf, is_leaf, ~was_leaf & ~is_leaf)]
        counts = jnp.stack([*accepted, was_leaf, ~was_leaf]).sum(axis=1, dtype=jnp.int32)
        return forest, working, totals + jnp.concatenate([counts, inner_counts])

    start = state.forest, likelihood.to_working(bins.pad(state.fit)), state.move_totals
    forest, working, totals = lax.fori_loop(0, num_rounds, run_round, start)
    info = StepInfo(*(totals - state.move_totals))

    state = replace(state, forest=forest, num_sweeps=state.num_sweeps + 1, move_totals=totals)
    refresh = state.num_sweeps % REFRESH_PERIOD == 0
    fresh = evaluate_if(refresh, forest, bins)
    fit = jnp.where(refresh, fresh, likelihood.to_fit(working)[: bins.num_rows])
    if isinstance(likelihood, General):
        fit = jnp.where(likelihood.is_finite(bins, working), fit, jnp.nan)
    if prior.sparse:
        update = partial(update_proportions, keys[-1], forest=forest, prior=prior)
        if prior.holds_proportions is not None:
            update = partial(only_if, ~prior.holds_proportions, update)
        proportions = update(state.proportions)
        state = replace(state, proportions=proportions)
    if prior.sample_scale:
        log_stretch = update_log_stretch(keys[-2], state.log_stretch, forest, prior)
        state = replace(state, log_stretch=log_stretch)
    return replace(state, fit=fit), info


def only_if(due: Array, update: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """Apply `update` if `due`. Unlike `cond`, a loop is skipped under `vmap` if none is due."""
    return lax.fori_loop(0, due.astype(jnp.int32), lambda _, carry: update(carry), carry)
