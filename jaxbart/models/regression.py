"""Regression with Gaussian noise: `target ~ Normal(fit, noise_variance / weights)`."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.variates import log_gamma_variates, slice_step
from jaxbart.hosts import ALONE, Hosts
from jaxbart.models.gibbs import Gibbs, Observation, Residuals, Start

LEAST_SIGMA = 1e-6  # As a share of the range of y: float32 resolves the fit little further.
NEGLIGIBLE_SIGMA = 0.03  # Likewise. Smaller residuals are mostly the steps of a smooth slope.
COOLING_SHARE, COOLING_FACTOR = 0.8, 1e-4  # Of the warm-up, and of the variance.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NoisePrior:
    """The noise variance is `scale / Gamma(concentration)`, or stays at `start` if `is_fixed`.

    `bounds`, of shape `(2,)`, cut off the prior of the variance. In warm-up, the trees see a
    variance no less than one that falls from `hot`. Where there is little noise, they would
    otherwise freeze in the shapes of their first few sweeps. `is_easy` says that a linear fit
    leaves little of the variance.
    """

    concentration: ArrayLike
    scale: ArrayLike
    start: ArrayLike
    is_fixed: ArrayLike
    bounds: ArrayLike | None = None
    hot: ArrayLike = 0.0
    is_easy: ArrayLike = False


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regression:
    """The data and priors. `target` is `(row,)`, and `weights` is a scalar or `(row,)`.

    With `counts`, a row stands for that many equal observations, whose weights add up to its own.
    """

    bins: Bins
    target: ByRow
    weights: ByRow
    prior: ForestPrior
    noise_prior: NoisePrior
    warmup_left: Array | float = 0.0
    counts: ByRow = None

    @classmethod
    def padded(
        cls,
        bins: Bins,
        target: np.ndarray,
        weights: np.ndarray,
        prior: ForestPrior,
        noise_prior: NoisePrior,
        hosts: Hosts = ALONE,
        counts: np.ndarray | None = None,
    ) -> "Regression":
        """Pad host arrays, so that similar sizes share compiled code."""
        given = bins.pad_on_host(weights) if hosts.spread(weights) else np.float32(weights[0])
        model = cls(bins.with_padding(), bins.pad_on_host(target), given, prior, noise_prior)
        return model if counts is None else replace(model, counts=bins.pad_on_host(counts))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RegressionState:
    """The state of one chain."""

    trees: sweep.ForestState
    noise_variance: Array


def init(key: Array, model: Regression, start: Start = sweep.init) -> RegressionState:
    """Start a chain."""
    trees = start(key, model.prior, model.bins)
    return RegressionState(trees, jnp.asarray(model.noise_prior.start, jnp.float32))


def step_trees(key: Array, state: RegressionState, model: Regression) -> sweep.ForestState:
    """Update the forest."""
    cooled = (1 - model.warmup_left) / COOLING_SHARE
    least = jnp.where(cooled < 1, model.noise_prior.hot * COOLING_FACTOR**cooled, 0)
    precision = model.weights / jnp.maximum(state.noise_variance, least)
    return sweep.step(key, state.trees, model.prior, model.bins, model.target, precision)[0]


def step(key: Array, state: RegressionState, model: Regression) -> RegressionState:
    """Update the forest, and then the noise."""
    forest_key, noise_key = jax.random.split(key)
    trees = step_trees(forest_key, state, model)
    variance = update_noise(noise_key, state.noise_variance, model.target - trees.fit, model)
    return RegressionState(trees, variance)


def _tally(misses: Array, model: Regression) -> tuple[Array, Array]:
    """Give half the number of observations, and half their weighted sum of squares."""
    bins = model.bins
    weights = jnp.where(bins.is_data, bins.pad(model.weights), 0)
    count = bins.count(weights > 0) if model.counts is None else bins.sum_rows(model.counts)
    return count / 2, bins.sum_rows(weights * bins.pad(misses) ** 2) / 2


def update_noise(key: Array, variance: Array, misses: Array, model: Regression) -> Array:
    """Update the noise variance given the `(row,)` residuals."""
    prior, (half_count, half_squares) = model.noise_prior, _tally(misses, model)
    concentration, scale = half_count + prior.concentration, half_squares + prior.scale
    if prior.bounds is None:
        drawn = scale * jnp.exp(-log_gamma_variates(key, concentration))
        return jnp.where(prior.is_fixed, prior.start, drawn)

    def log_density(rise: Array) -> Array:
        return -concentration * rise - scale / variance * jnp.expm1(-rise)

    low, high = jnp.asarray(prior.bounds, jnp.float32)
    rise = slice_step(key, log_density, jnp.log(low / variance), jnp.log(high / variance))
    return jnp.clip(variance * jnp.exp(rise), low, high)


def observe(state: RegressionState, model: Regression) -> Observation:
    """Show sigma and the log-likelihood, less its terms in the weights alone."""
    variance = state.noise_variance
    half_count, half_squares = _tally(model.target - state.trees.fit, model)
    log_likelihood = -half_count * jnp.log(2 * np.pi * variance) - half_squares / variance
    scalars = {"sigma": jnp.sqrt(variance), "log_likelihood": log_likelihood}
    return Observation(state.trees, scalars, lambda sums: sums)


def residuals(state: RegressionState, model: Regression) -> Residuals:
    """Show how far the fit misses each row."""
    variances = model.weights * (state.noise_variance + model.weights * NEGLIGIBLE_SIGMA**2)
    return Residuals(model.weights * (model.target - state.trees.fit), variances, model.weights)


REGRESSION = Gibbs(init, step, observe, residuals)
