"""Counts with an exposure: Poisson, and negative binomial.

A negative binomial row is a logit of `count` successes against `dispersion` failures, so its log
mean is one forest less another. The first mixes well where counts are below the dispersion and the
second where they are above it; one forest alone would all but freeze on large counts.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.leaves import log_quotient, stirling_remainder
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState
from jaxbart.models.classification import start_classes, step_classes
from jaxbart.models.gibbs import Gibbs, Observation, Residuals, Start, init_forest
from jaxbart.models.regression import COOLING_FACTOR, COOLING_SHARE

HOT_COUNT = 0.3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Counts:
    """`counts` and `log_exposure` are `(row,)`; the latter is minus infinity on the padding.

    `dispersion_prior` holds the mean and standard deviation of the log of the dispersion.
    """

    bins: Bins
    prior: ForestPrior
    counts: ByRow
    log_exposure: ByRow
    dispersion_prior: Any
    warmup_left: Array | float = 0.0


def step_poisson(key: Array, state: ForestState, model: Counts) -> ForestState:
    """Update the forest, which is conjugate.

    In warm-up, no row weighs more than a count that rises from `HOT_COUNT`. Large counts would
    otherwise freeze the trees in the shapes of their first few sweeps.
    """
    cooled = (1 - model.warmup_left) / COOLING_SHARE
    most = jnp.where(cooled < 1, HOT_COUNT / COOLING_FACTOR**cooled, jnp.inf)
    weights = jnp.minimum(most / model.counts, 1)
    rows = weights * model.counts, model.log_exposure + jnp.log(weights)
    return sweep.step_counts(key, state, model.prior, model.bins, *rows)[0]


def observe_poisson(state: ForestState, model: Counts) -> Observation:
    """Show the log rate, and the log-likelihood less that of a Poisson mean at each count."""
    log_mean = model.log_exposure + state.fit
    miss = log_mean - jnp.log(model.counts)
    terms = jnp.where(model.counts > 0, model.counts * (miss - jnp.expm1(miss)), -jnp.exp(log_mean))
    return Observation(state, {"log_likelihood": model.bins.sum_rows(terms)}, lambda sums: sums)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OverdispersedState:
    """`trees` stacks two forests. The variance is `mean + mean**2 / dispersion`."""

    trees: ForestState
    log_dispersion: Array


def init_overdispersed(key: Array, model: Counts, start: Start) -> OverdispersedState:
    """Start a chain."""
    trees = start_classes(key, model.prior, model.bins, start, 2)
    return OverdispersedState(trees, model.dispersion_prior[0])


def step_overdispersed(key: Array, state: OverdispersedState, model: Counts) -> OverdispersedState:
    """Update the forests, and then the dispersion by a Metropolis step of random size."""
    forest_key, size_key, move_key, accept_key = jax.random.split(key, 4)
    bins, old = model.bins, state.log_dispersion
    counts = jnp.stack([jnp.where(bins.is_data, jnp.exp(old), 0), model.counts])
    offsets = jnp.stack([jnp.full_like(model.counts, old), model.log_exposure])
    trees = step_classes(forest_key, state.trees, model.prior, bins, counts, offsets)

    size = 3 * (bins.num_shards * bins.width) ** (
        -jax.random.uniform(size_key, dtype=jnp.float32) / 2
    )
    new = old + size * jax.random.normal(move_key, dtype=jnp.float32)
    centre, sd = model.dispersion_prior
    gain = bins.sum_rows(_log_terms(trees, new, model) - _log_terms(trees, old, model))
    gain += ((old - centre) ** 2 - (new - centre) ** 2) / (2 * sd**2)
    accepted = gain > -jax.random.exponential(accept_key, dtype=jnp.float32)
    return OverdispersedState(trees, jnp.where(accepted, new, old))


def _log_terms(trees: ForestState, log_dispersion: Array, model: Counts) -> Array:
    """Give each row's log-likelihood, less that of a Poisson mean at its count.

    In this saddle-point form (Loader 2000), the large terms have cancelled on paper.
    """
    counts, failures = model.counts, jnp.exp(log_dispersion)
    mean, trials = jnp.exp(model.log_exposure + trees.fit[1] - trees.fit[0]), counts + failures
    of_failures = log_quotient(mean + failures, trials, mean - counts)
    of_counts = log_quotient((mean + failures) * counts, trials * mean, failures * (counts - mean))
    deviance = failures * of_failures + jnp.where(counts > 0, counts * of_counts, 0)
    return _remainder(trials) - _remainder(failures) - jnp.log1p(counts / failures) / 2 - deviance


def _remainder(x: Array) -> Array:
    from_above = stirling_remainder(1 / (x + 1)) + (x + 0.5) * jnp.log1p(1 / x) - 1
    return jnp.where(x < 1, from_above, stirling_remainder(1 / x))


def observe_overdispersed(state: OverdispersedState, model: Counts) -> Observation:
    """Show what the Poisson does, and the dispersion."""
    log_likelihood = model.bins.sum_rows(_log_terms(state.trees, state.log_dispersion, model))
    scalars = {"log_likelihood": log_likelihood, "dispersion": jnp.exp(state.log_dispersion)}
    return Observation(state.trees, scalars, lambda sums: sums[1] - sums[0])


def poisson_residuals(state: ForestState, model: Counts) -> Residuals:
    """Show each count less its mean."""
    mean = jnp.exp(model.log_exposure + state.fit)
    return Residuals(model.counts - mean, mean)


def overdispersed_residuals(state: OverdispersedState, model: Counts) -> Residuals:
    """Show each count less its mean."""
    mean = jnp.exp(model.log_exposure + state.trees.fit[1] - state.trees.fit[0])
    return Residuals(model.counts - mean, mean + mean**2 * jnp.exp(-state.log_dispersion))


POISSON = Gibbs(init_forest, step_poisson, observe_poisson, poisson_residuals)
NEGATIVE_BINOMIAL = Gibbs(
    init_overdispersed, step_overdispersed, observe_overdispersed, overdispersed_residuals
)
