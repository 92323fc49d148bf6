"""Density estimation: observations are a Poisson process with intensity `rate * exp(fit)`.

Under the prior `1 / rate`, the forest has the posterior of the density `exp(fit)` over its
integral. Where the rows are all the cells of the box, that integral is exact.

Otherwise the rows are the observations and random nodes. A sum over the nodes would reward any
spike that they miss. So the likelihood is that of which rows are observations, given where the
rows lie (Baddeley, Coeurjolly, Rubak and Waagepetersen 2014): it is bounded, and it tends to the
same limit as nodes are added.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.evaluation import evaluate
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.variates import log_gamma_variates, to_uniform
from jaxbart.model.gibbs import Gibbs, Observation, Start


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Density:
    """The data and the prior. Every array is `(row,)`.

    Attributes
    ----------
    counts : Array
        The observations in each row.
    log_volumes : Array
        Of each cell; or the log of the volume per node where the row lies.
    points : Array or None
        None if the rows are cells. Otherwise the observations plus the nodes in each row, or a
        scalar 1.
    """

    bins: Bins
    prior: ForestPrior
    counts: ByRow
    log_volumes: ByRow
    points: ByRow

    @property
    def size(self) -> Array:
        """The number of observations."""
        return self.bins.sum_rows(self.bins.pad(self.counts))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DensityState:
    """The state of one chain."""

    trees: sweep.ForestState
    log_rate: Array


def init(key: Array, model: Density, start: Start) -> DensityState:
    """Start a chain."""
    return DensityState(start(key, model.prior, model.bins), jnp.log(model.size))


def step(key: Array, state: DensityState, model: Density) -> DensityState:
    """Update the rate and then the forest, both of which are conjugate given the exposures."""
    point_key, rate_key, forest_key = jax.random.split(key, 3)
    bins, log_exposure, fit = model.bins, model.log_volumes, state.trees.fit
    if model.points is not None:
        log_odds = state.log_rate + log_exposure + fit
        log_gammas = _log_gammas(bins.own_key(point_key), model.points, fit.shape)
        log_exposure += log_gammas - jax.nn.softplus(log_odds)

    log_total = _log_total(log_exposure + fit, bins)
    log_rate = log_gamma_variates(rate_key, model.size) - log_total
    trees, _ = sweep.step_counts(
        forest_key, state.trees, model.prior, bins, model.counts, log_rate + log_exposure
    )
    return DensityState(trees, log_rate)


def _log_total(logs: Array, bins: Bins) -> Array:
    peak = bins.join(logs.max(keepdims=True)).max()
    return peak + jnp.log(bins.sum_rows(bins.pad(jnp.exp(logs - peak))))


def _log_gammas(key: Array, points: Array, shape: tuple[int, ...]) -> Array:
    if points.ndim:
        return log_gamma_variates(key, points)
    return jnp.log(-jnp.log(to_uniform(jax.random.bits(key, shape, jnp.uint32))))


def observe(state: DensityState, model: Density) -> Observation:
    """Show the rate, and relative to the flat density, the log density and log-likelihood."""
    fit, bins = state.trees.fit, model.bins
    is_node = True if model.points is None else model.counts == 0
    log_integral = _log_total(jnp.where(is_node, model.log_volumes + fit, -jnp.inf), bins)
    log_likelihood = bins.sum_rows(bins.pad(model.counts * (fit - log_integral)))
    scalars = {"log_rate": state.log_rate, "log_likelihood": log_likelihood}
    forest = state.trees.forest

    def f_at(bins: Bins, _: Any) -> Array:
        return evaluate(replace(forest, num_columns=None), bins) - log_integral

    return Observation(
        {"trees": {"forest": forest}}, scalars, fit - log_integral, f_at, state.trees
    )


DENSITY = Gibbs(init, step, observe)
