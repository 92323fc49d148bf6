"""Classification: probit for two classes, and logit for any number."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState
from jaxbart.forest.tails import log_below, normal_excess
from jaxbart.forest.variates import log_gamma_variates, to_uniform
from jaxbart.models.gibbs import Gibbs, Observation, Residuals, Start, init_forest


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Probit:
    """Row `i` has `signs[i] = 1` with probability `Phi(offset + fit[i])`, and otherwise -1."""

    bins: Bins
    prior: ForestPrior
    signs: ByRow
    offset: Any


def draw_latent(key: Array, signs: Array, mean: Array) -> Array:
    """Draw the normal variate behind each sign (Albert and Chib 1993)."""
    shares = to_uniform(jax.random.bits(key, signs.shape, jnp.uint32))
    return signs * normal_excess(-signs * mean, shares)


def probit_log_likelihood(signs: Array, mean: Array, bins: Bins) -> Array:
    """Give the log probability of the signs that are not 0."""
    return bins.sum_rows(bins.pad(jnp.abs(signs) * log_below(signs * mean)))


def probit_residuals(signs: Array, mean: Array) -> Residuals:
    """Give how far each sign's chance is from being sure."""
    chance = lax.erfc(-mean / 2**0.5) / 2
    return Residuals((signs > 0) - chance, chance * (1 - chance))


def step_probit(key: Array, state: ForestState, model: Probit) -> ForestState:
    """Regress on the latent variates."""
    latent_key, forest_key = jax.random.split(key)
    latent = draw_latent(model.bins.own_key(latent_key), model.signs, model.offset + state.fit)
    return sweep.step(forest_key, state, model.prior, model.bins, latent - model.offset, 1.0)[0]


def observe_probit(state: ForestState, model: Probit) -> Observation:
    """Show the log-likelihood, and the probability of the second class."""
    mean = model.offset + state.fit
    scalars = {"log_likelihood": probit_log_likelihood(model.signs, mean, model.bins)}
    return Observation(state, scalars, lambda sums: lax.erfc(-(model.offset + sums) / 2**0.5) / 2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Logit:
    """Each class has a forest, and `softmax(offsets + fits)` gives the probabilities.

    `counts` is `(class, row)` and need not be whole, and `offsets` is `(class,)`.
    """

    bins: Bins
    prior: ForestPrior
    counts: ByRow
    offsets: Array


def start_classes(
    key: Array, prior: ForestPrior, bins: Bins, start: Start, count: int
) -> ForestState:
    """Start a state with a leading axis of `count` classes."""
    return jax.vmap(start, (0, None, None))(jax.random.split(key, count), prior, bins)


def step_classes(
    key: Array, states: ForestState, prior: ForestPrior, bins: Bins, counts: Array, offsets: Array
) -> ForestState:
    """Draw a gamma exposure per row, given which the classes are Poisson (Murray 2021).

    `counts` is `(class, row)`, and `offsets` is that or `(class, 1)`.
    """
    keys, totals = jax.random.split(key, len(counts) + 1), counts.sum(axis=0)
    log_exposure = log_gamma_variates(bins.own_key(keys[-1]), jnp.where(totals > 0, totals, 1))
    log_exposure -= logsumexp(states.fit + offsets, axis=0)

    def step_class(of_class: tuple[Array, ForestState, Array, Array]) -> ForestState:
        key, state, counts, offset = of_class
        exposure = jnp.where(totals > 0, log_exposure + offset, -jnp.inf)
        return sweep.step_counts(key, state, prior, bins, counts, exposure)[0]

    classes = keys[:-1], states, counts, offsets
    return jax.vmap(step_class)(classes) if bins.accelerated else lax.map(step_class, classes)


def init_logit(key: Array, model: Logit, start: Start) -> ForestState:
    """Start a chain."""
    return start_classes(key, model.prior, model.bins, start, len(model.counts))


def step_logit(key: Array, states: ForestState, model: Logit) -> ForestState:
    """Update the forest of each class."""
    return step_classes(key, states, model.prior, model.bins, model.counts, model.offsets[:, None])


def observe_logit(states: ForestState, model: Logit) -> Observation:
    """Show the log-likelihood, and the probabilities; of two classes, only the second's."""

    def link(sums: Array) -> Array:
        probabilities = jax.nn.softmax(sums.T + model.offsets)
        return probabilities[:, 1] if len(sums) == 2 else probabilities

    terms = model.counts * jax.nn.log_softmax(states.fit + model.offsets[:, None], axis=0)
    scalars = {"log_likelihood": model.bins.sum_rows(model.bins.pad(terms.sum(axis=0)))}
    return Observation(states, scalars, link)


def logit_residuals(states: ForestState, model: Logit) -> Residuals:
    """Show each class's count less its mean."""
    chances, totals = jax.nn.softmax(states.fit + model.offsets[:, None], 0), model.counts.sum(0)
    return Residuals(model.counts - totals * chances, totals * chances * (1 - chances), totals)


PROBIT = Gibbs(
    init_forest,
    step_probit,
    observe_probit,
    lambda state, model: probit_residuals(model.signs, model.offset + state.fit),
)
LOGIT = Gibbs(init_logit, step_logit, observe_logit, logit_residuals)
