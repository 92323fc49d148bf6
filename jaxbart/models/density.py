"""Density estimation: observations have the density `exp(fit)` over its integral."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.trees import Forest
from jaxbart.forest.variates import log_gamma_variates


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Density:
    """Each row has a number of observations, and the log of its weight in the integral."""

    bins: Bins
    prior: ForestPrior
    counts: Array
    log_volumes: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DensityState:
    """The state of one chain, with the log of the integral of `exp(fit)` over the rows."""

    trees: sweep.ForestState
    log_integral: Array


def init(key: Array, model: Density) -> DensityState:
    """Start a chain."""
    return _with_integral(sweep.init(key, model.prior, model.bins), model)


def step(key: Array, state: DensityState, model: Density) -> DensityState:
    """Draw a gamma intensity, given which the observations are a Poisson process."""
    intensity_key, forest_key = jax.random.split(key)
    log_intensity = log_gamma_variates(intensity_key, model.counts.sum()) - state.log_integral
    log_exposure = log_intensity + model.log_volumes
    trees, _ = sweep.step_counts(
        forest_key, state.trees, model.prior, model.bins, model.counts, log_exposure
    )
    return _with_integral(trees, model)


def _with_integral(trees: sweep.ForestState, model: Density) -> DensityState:
    log_masses = model.log_volumes + trees.fit
    masses = model.bins.pad(jnp.exp(log_masses - log_masses.max()))
    return DensityState(trees, log_masses.max() + jnp.log(model.bins.sum_rows(masses)))


def record(state: DensityState) -> tuple[Forest, Array]:
    """Keep the forest and the log of the integral."""
    return state.trees.forest, state.log_integral
