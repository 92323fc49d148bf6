"""Drawing fresh data between sweeps must keep each model's prior (Geweke 2004).

Every statistic has a mean in closed form. Those of the residuals tie the parameters to the data.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxbart import ForestPrior, SplitNet, init
from jaxbart.models import causal, counts, heteroscedastic, mixed
from jaxbart.models.regression import NoisePrior, Regression
from tests.monte_carlo import assert_mean, run_chains

ROWS = np.column_stack([np.arange(11) % 2, np.arange(11) % 4])
NET, WEIGHTS = SplitNet.from_data(ROWS), np.linspace(0.3, 2, 11)
BINS, NOISE = NET.encode(ROWS), NoisePrior(4.0, 20.0, 1.0, False)


def make_prior(scale, leaves="gaussian"):
    return ForestPrior.create(NET, num_trees=16, scale=scale, max_depth=2, leaves=leaves)


def regression(weights, scale=3.0, noise=NOISE):
    return Regression.padded(BINS, np.zeros(11), weights, make_prior(scale), noise)


def of_forest(trees, prior):
    """Give statistics of a forest, less their prior means."""
    mean, variance = 0, float(prior.scale) ** 2
    if prior.leaf_kind == "log-gamma":
        precision = 16 / variance
        mean = 16 * (special.digamma(precision + 1) - np.log(precision + 0.5))
        variance = 16 * special.polygamma(1, precision + 1)
    centred, has_split = trees.fit[..., :11] - mean, trees.forest.cut[..., 1, :] > 0
    return [centred.mean(), (centred**2).mean() - variance, has_split.mean() - 0.95]


def of_noise(variance, scores):
    log_mean = np.log(NOISE.scale) - special.digamma(NOISE.concentration)
    return [jnp.log(variance) - log_mean, 1 / variance - 0.2, jnp.mean(scores[:11] ** 2) - 1]


def assert_prior_is_kept(gibbs, model, simulate, statistics, num_draws=1500):
    """`simulate(key, state)` gives the model with new data. `statistics` should have mean 0."""

    def advance(key, carry):
        data_key, step_key = jax.random.split(key)
        fresh = simulate(data_key, carry[0])
        state = gibbs.step(step_key, carry[0], fresh)
        return state, jnp.array(statistics(state, fresh), jnp.float32)

    state = jax.jit(gibbs.init, static_argnums=2)(jax.random.key(0), model, init)
    start = state, np.zeros(len(jax.eval_shape(statistics, state, model)), np.float32)
    chains = run_chains(advance, start, lambda carry: carry[1], 40, 500, num_draws)
    assert_mean(chains.mean(axis=1), 0)


def with_target(model, target):
    return replace(model, base=replace(model.base, target=target))


def normals(key):
    return jax.random.normal(key, (BINS.width,))


def test_effects_by_group():
    groups = np.array([2, 0, 0, 1, 3, 0, 1, 0, 1, 0, 3])  # One row cannot tell two effects apart.
    design = np.stack([np.ones(11), np.linspace(-1, 2, 11)])
    model = mixed.Mixed.create(regression(WEIGHTS), groups, design, 0.6)

    def mean_and_sd(state):
        terms = BINS.pad(jnp.sum(design * state.effects[:, groups], axis=0))
        return state.base.trees.fit + terms, jnp.sqrt(
            state.base.noise_variance / BINS.pad_on_host(WEIGHTS, 1)
        )

    def simulate(key, state):
        mean, sd = mean_and_sd(state)
        return with_target(model, mean + sd * normals(key))

    def statistics(state, fresh):
        (mean, sd), seen = mean_and_sd(state), mixed.observe(state, fresh).scalars
        sds, factor = seen["group_sd"], seen["factor"]
        correlation = factor[0] @ factor[1] / sds.prod()
        cholesky = jnp.linalg.cholesky(factor @ factor.T)
        scores = jnp.linalg.solve(cholesky, state.effects - state.mean[:, None])
        return [
            *of_forest(state.base.trees, model.base.prior),
            *of_noise(state.base.noise_variance, (fresh.base.target - mean) / sd),
            *(
                x
                for share in (0.25, 0.75)
                for x in (sds < 0.6 * stats.t.ppf((1 + share) / 2, 2)) - share
            ),
            *(correlation, correlation**2 - 1 / 3, *state.mean, *(state.mean**2 - 0.36)),
            *(scores**2 - 1).ravel(),
        ]

    assert_prior_is_kept(mixed.MIXED, model, simulate, statistics, num_draws=4000)


def test_noise_that_depends_on_the_features():
    model = heteroscedastic.Heteroscedastic(regression(WEIGHTS), make_prior(0.8, "log-gamma"))

    def sd(state):
        precision = BINS.pad_on_host(WEIGHTS, 1) * jnp.exp(state.precision.fit)
        return jnp.sqrt(state.base.noise_variance / precision)

    def statistics(state, fresh):
        return [
            *of_forest(state.base.trees, model.base.prior),
            *of_forest(state.precision, model.precision_prior),
            *of_noise(
                state.base.noise_variance, (fresh.base.target - state.base.trees.fit) / sd(state)
            ),
        ]

    def simulate(key, state):
        return with_target(model, state.base.trees.fit + sd(state) * normals(key))

    assert_prior_is_kept(heteroscedastic.HETEROSCEDASTIC, model, simulate, statistics)


@pytest.mark.parametrize("is_poisson", [True, False], ids=["poisson", "negative-binomial"])
def test_counts(is_poisson):
    log_exposure, prior = (
        BINS.pad_on_host(np.log(2 * WEIGHTS), -np.inf),
        make_prior(0.6, "log-gamma"),
    )
    model = counts.Counts(
        BINS.with_padding(),
        prior,
        np.zeros(BINS.width, np.float32),
        log_exposure,
        np.float32([0.5, 0.8]),
    )

    def mean(state):
        fit = state.fit if is_poisson else state.trees.fit[1] - state.trees.fit[0]
        return 2 * WEIGHTS * jnp.exp(fit[:11])

    def simulate(key, state):
        keys, rates = jax.random.split(key), mean(state)
        if not is_poisson:
            dispersion = jnp.exp(state.log_dispersion)
            rates *= jax.random.gamma(keys[0], dispersion, (11,)) / dispersion
        return replace(model, counts=BINS.pad(jax.random.poisson(keys[1], rates).astype(float)))

    def statistics(state, fresh):
        excess = 0 if is_poisson else jnp.exp(-state.log_dispersion)
        scores = (fresh.counts[:11] - mean(state)) / jnp.sqrt(
            mean(state) * (1 + excess * mean(state))
        )
        shared = [scores.mean(), (scores**2).mean() - 1]
        if is_poisson:
            return shared + of_forest(state, prior)
        centred = state.log_dispersion - 0.5
        return [*shared, *of_forest(state.trees, prior), centred, centred**2 - 0.64]

    gibbs = counts.POISSON if is_poisson else counts.NEGATIVE_BINOMIAL
    assert_prior_is_kept(gibbs, model, simulate, statistics)


@pytest.mark.parametrize("offset", [None, np.float32(-0.8)], ids=["continuous", "binary"])
def test_causal_forests(offset):
    base = regression(np.ones(11))
    if offset is not None:
        base = regression(np.ones(11), 0.8, replace(NOISE, is_fixed=True))
    coding = BINS.pad_on_host(np.arange(11) % 3 % 2 - np.linspace(0.1, 0.8, 11), 1)
    model = causal.Causal(base, make_prior(1.3), coding, np.float32(0.7), offset)

    def mean(state):
        return state.base.trees.fit + coding * (state.constant + state.effect.fit)

    def simulate(key, state):
        y = mean(state) + jnp.sqrt(state.base.noise_variance) * normals(key)
        return with_target(model, y if offset is None else jnp.sign(y + offset) * BINS.is_data)

    def statistics(state, fresh):
        y, variance = fresh.base.target, state.base.noise_variance
        if offset is None:
            of_data = of_noise(variance, (y - mean(state)) / jnp.sqrt(variance))
        else:
            misses = (y - jax.lax.erf((offset + mean(state)) / 2**0.5))[:11]
            of_data = [misses.mean(), misses @ mean(state)[:11], misses @ state.effect.fit[:11]]
        forests = of_forest(state.base.trees, base.prior) + of_forest(
            state.effect, model.effect_prior
        )
        return [*forests, *of_data, state.constant, state.constant**2 - 0.49]

    assert_prior_is_kept(causal.CAUSAL, model, simulate, statistics)
