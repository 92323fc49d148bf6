"""Regression in which a second forest adds to the log of each row's precision.

As a function of that forest, a normal density is a Poisson one with a count of 1/2 (Pratola,
Chipman, George and McCulloch 2020; Murray 2021).
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest import sweep
from jaxbart.forest.prior import ForestPrior
from jaxbart.models import regression
from jaxbart.models.gibbs import Gibbs, Observation, Residuals, Start
from jaxbart.models.regression import LEAST_SIGMA, Regression, RegressionState


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Heteroscedastic:
    """The data and priors. The second prior has log-gamma leaves."""

    base: Regression
    precision_prior: ForestPrior

    def given(self, precision: sweep.ForestState) -> Regression:
        """Give the weighted regression that is left."""
        return replace(self.base, weights=self.base.weights * jnp.exp(precision.fit))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HeteroscedasticState:
    """The state of one chain."""

    base: RegressionState
    precision: sweep.ForestState


def init(key: Array, model: Heteroscedastic, start: Start) -> HeteroscedasticState:
    """Start a chain."""
    mean_key, precision_key = jax.random.split(key)
    precision = start(precision_key, model.precision_prior, model.base.bins)
    return HeteroscedasticState(regression.init(mean_key, model.base, start), precision)


def step(key: Array, state: HeteroscedasticState, model: Heteroscedastic) -> HeteroscedasticState:
    """Update the mean, the precision's forest, and its level."""
    mean_key, precision_key, noise_key = jax.random.split(key, 3)
    base, variance = model.given(state.precision), state.base.noise_variance
    trees = regression.step_trees(mean_key, state.base, base)
    # Where all outcomes are equal, nothing else would stop the precision short of overflow.
    misses = jnp.sqrt((base.target - trees.fit) ** 2 + LEAST_SIGMA**2)
    halves = jnp.full_like(misses, 0.5) if base.counts is None else base.counts / 2
    log_exposure = jnp.log(model.base.weights * misses**2 / (2 * variance))
    precision, _ = sweep.step_counts(
        precision_key, state.precision, model.precision_prior, base.bins, halves, log_exposure
    )
    variance = regression.update_noise(noise_key, variance, misses, model.given(precision))
    return HeteroscedasticState(RegressionState(trees, variance), precision)


def observe(state: HeteroscedasticState, model: Heteroscedastic) -> Observation:
    """Show what a regression does, and the geometric mean of the rows' noise."""
    seen, bins = regression.observe(state.base, model.given(state.precision)), model.base.bins
    counts = jnp.float32(bins.is_data) if model.base.counts is None else model.base.counts
    half_sum = bins.sum_rows(jnp.where(bins.is_data, counts * state.precision.fit, 0)) / 2
    scalars = seen.scalars | {
        "log_likelihood": seen.scalars["log_likelihood"] + half_sum,
        "typical_sigma": seen.scalars["sigma"] * jnp.exp(-half_sum / bins.sum_rows(counts)),
    }
    return seen._replace(scalars=scalars, others={"precision": state.precision})


def residuals(state: HeteroscedasticState, model: Heteroscedastic) -> Residuals:
    """Weigh the rows as the user did. The fitted precisions would hide a bias of the mean."""
    variance = state.base.noise_variance * jnp.exp(-state.precision.fit)
    return regression.residuals(replace(state.base, noise_variance=variance), model.base)


HETEROSCEDASTIC = Gibbs(init, step, observe, residuals)
