"""Move only those parts of the trees that depend on some of the columns and no others."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest.bins import Bins
from jaxbart.forest.corrections import correct_sites
from jaxbart.forest.likelihoods import General, Likelihood
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sites import apply_sites, choose_sites
from jaxbart.forest.sweep import ForestState
from jaxbart.forest.trees import Forest, depth_of
from jaxbart.forest.variates import to_uniform
from jaxbart.forest.visits import visit_sites


def sweep_columns(
    key: Array,
    state: ForestState,
    prior: ForestPrior,
    bins: Bins,
    likelihood: Likelihood,
    is_allowed: Array,
) -> tuple[Forest, Array]:
    """Visit a site in each tree, unless it or its path uses a column that is not allowed.

    `likelihood` is that of the change in the fit at `bins`, which must be shaped for a CPU. Gives
    the forest and that change. Whether a site is allowed does not depend on which of its states
    it is in, so skipping the others keeps the posterior.
    """
    move_key, leaf_key = jax.random.split(key)
    bits = jax.random.bits(move_key, (7, prior.num_trees), jnp.uint32)
    sites = choose_sites(bits[:6], state.forest, prior, state.proportions.table)
    box, levels = sites.box, jnp.arange(len(sites.box.column))[:, None]
    own, on_path = (
        is_allowed.at[x].get(mode="fill", fill_value=False) for x in (sites.column, box.column)
    )
    is_visited = own & jnp.all(on_path | (levels >= depth_of(sites.slot)), axis=0)

    # A skipped site gets a box that holds no row, and its result is thrown away.
    low, high = (jnp.where(is_visited | (levels > 0), end, 0) for end in (box.low, box.high))
    emptied = replace(sites, box=replace(box, low=low, high=high))
    start = likelihood.to_working(jnp.zeros(bins.width, jnp.float32))
    leaves = prior.leaves(state.log_stretch)
    arguments: Any = to_uniform(bits[6]), leaf_key, emptied, start, likelihood, leaves, bins
    # A skipped site must not share a test with another.
    visit: Any = (
        partial(correct_sites, most_visits=1) if isinstance(likelihood, General) else visit_sites
    )
    working, new, values = visit(*arguments)
    new = jnp.where(is_visited, new, sites.state)
    values = jnp.where(is_visited, values, sites.values)
    return apply_sites(state.forest, sites, new, values), likelihood.to_fit(working)
