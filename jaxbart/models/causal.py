"""Bayesian causal forests (Hahn, Murray and Carvalho 2020).

The outcome, or the normal variate behind a binary one, has mean `fit + coding * effect`. `coding`
is the treatment less its propensity, so the baseline and the effect compete for little of the
outcome, and shrinking one hardly biases the other. The effect is a constant plus a forest.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest import sweep
from jaxbart.forest.bins import ByRow
from jaxbart.forest.prior import ForestPrior
from jaxbart.models import regression
from jaxbart.models.classification import draw_latent, probit_log_likelihood, probit_residuals
from jaxbart.models.gibbs import Gibbs, Observation, Residuals, Start
from jaxbart.models.regression import Regression, RegressionState

# The share of the warm-up in which the effect's forest stands still. It would otherwise take up
# what the baseline has yet to learn, and keep that for thousands of sweeps.
HEAD_START = 0.2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Causal:
    """The data and priors. The weights of `base` are 1.

    Attributes
    ----------
    coding : Array, shape (row,)
        Never 0.
    constant_sd : Array, shape ()
    probit_offset : Array, shape (), or None
        With one, the target holds signs and the noise variance is fixed at 1.
    """

    base: Regression
    effect_prior: ForestPrior
    coding: ByRow
    constant_sd: Array
    probit_offset: Array | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CausalState:
    """The state of one chain."""

    base: RegressionState
    effect: sweep.ForestState
    constant: Array

    def treated(self, model: Causal) -> Array:
        """Give what the treatment adds to each row's baseline."""
        return model.coding * (self.constant + self.effect.fit)


def init(key: Array, model: Causal, start: Start) -> CausalState:
    """Start a chain."""
    base_key, effect_key = jax.random.split(key)
    effect = start(effect_key, model.effect_prior, model.base.bins)
    return CausalState(regression.init(base_key, model.base, start), effect, jnp.float32(0))


def step(key: Array, state: CausalState, model: Causal) -> CausalState:
    """Update the baseline, the effect's forest and its constant, each on what the others leave."""
    latent_key, base_key, effect_key, constant_key = jax.random.split(key, 4)
    bins, target, treated = model.base.bins, model.base.target, state.treated(model)
    if (offset := model.probit_offset) is not None:
        mean = offset + state.base.trees.fit + treated
        target = draw_latent(bins.own_key(latent_key), target, mean) - offset
    base = regression.step(base_key, state.base, replace(model.base, target=target - treated))

    slopes = (target - base.trees.fit) / model.coding
    precision = jnp.where(bins.is_data, model.coding**2 / base.noise_variance, 0)

    def update(trees: sweep.ForestState) -> sweep.ForestState:
        left = slopes - state.constant
        return sweep.step(effect_key, trees, model.effect_prior, bins, left, precision)[0]

    effect = sweep.only_if(jnp.less(model.base.warmup_left, 1 - HEAD_START), update, state.effect)
    effect = replace(effect, num_sweeps=base.trees.num_sweeps)  # Both recompute their fits at once.
    weight = bins.sum_rows(precision) + model.constant_sd**-2
    noise = jax.random.normal(constant_key, dtype=jnp.float32) * lax.rsqrt(weight)
    return CausalState(
        base, effect, bins.sum_rows(precision * (slopes - effect.fit)) / weight + noise
    )


def observe(state: CausalState, model: Causal) -> Observation:
    """Take the effect for f, with its constant spread over its trees, and show its mean."""
    base, treated, forest = model.base, state.treated(model), state.effect.forest
    if model.probit_offset is None:
        scalars = regression.observe(
            state.base, replace(base, target=base.target - treated)
        ).scalars
    else:
        mean = model.probit_offset + state.base.trees.fit + treated
        scalars = {"log_likelihood": probit_log_likelihood(base.target, mean, base.bins)}
    forest = replace(forest, value=forest.value + state.constant / forest.num_trees)
    effect = replace(state.effect, forest=forest, fit=state.effect.fit + state.constant)
    total = base.bins.sum_rows(jnp.where(base.bins.is_data, effect.fit, 0))
    scalars["mean_f"] = total / base.bins.count(base.bins.is_data)
    return Observation(effect, scalars, lambda sums: sums, {"baseline": state.base.trees})


def residuals(state: CausalState, model: Causal) -> Residuals:
    """Show what the baseline and the effect leave."""
    base, treated = model.base, state.treated(model)
    if model.probit_offset is None:
        return regression.residuals(state.base, replace(base, target=base.target - treated))
    return probit_residuals(base.target, model.probit_offset + state.base.trees.fit + treated)


CAUSAL = Gibbs(init, step, observe, residuals)
