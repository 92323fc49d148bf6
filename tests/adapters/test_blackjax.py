from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from jaxbart import init
from jaxbart.adapters.blackjax import GibbsState, forest_nuts
from jaxbart.adapters.stacks import start_stack
from tests.adapters import problems
from tests.adapters.problems import BINS, DOSE, PRIOR, assert_calibrated


def log_density(y, position, fit):
    slope, log_sigma = position["slope"], position["log_sigma"]
    log_prior = norm.logpdf(slope, 0, problems.SLOPE_SD) + norm.logpdf(
        log_sigma, *problems.LOG_SIGMA
    )
    return log_prior + norm.logpdf(y, fit + slope * DOSE, jnp.exp(log_sigma)).sum()


def test_intervals_are_calibrated():
    outcomes, truth = problems.simulate()

    def chain(key_and_y):
        start_key, key = jax.random.split(key_and_y[0])
        algorithm = forest_nuts(partial(log_density, key_and_y[1]), PRIOR, BINS, num_warmup=300)

        def advance(state, key):
            state, info = algorithm.step(key, state)
            kept = jnp.stack([state.position["slope"], state.position["log_sigma"]])
            return state, (kept, info.nuts.acceptance_rate)

        start = algorithm.init({"slope": 0, "log_sigma": 0}, start_key)
        return jax.lax.scan(advance, start, jax.random.split(key, 1500))[1]

    draws, acceptance = jax.lax.map(chain, (problems.KEYS, outcomes))

    assert_calibrated(draws.mean(axis=1), draws.std(axis=1), truth[:, :2], [0.3, 0.1])
    assert 0.7 < acceptance.mean() < 0.98


def test_two_forests_learn_a_mean_and_its_noise_and_a_nan_stops_them():
    sides = problems.ROWS[: len(DOSE)].T > 0.5
    truth = np.array([4.0 * sides[0] - 2, 2.5 * sides[1] - 2])
    y = np.float32(np.random.default_rng(0).normal(truth[0], np.exp(truth[1])))

    @jax.jit
    def mean_fit(y):
        def log_density(slope, fit):
            return norm.logpdf(y, fit[0] + slope * DOSE / 10, jnp.exp(fit[1])).sum() - slope**2

        def advance(state, key):
            state, _ = forest_nuts(log_density, PRIOR, BINS, shape=(2,)).step(key, state)
            return state, state.trees.fit

        trees = start_stack(init, problems.KEYS[0], PRIOR, BINS, (2,))
        start = GibbsState(0.0, trees, {"step_size": 0.1, "inverse_mass_matrix": jnp.ones(1)})
        keys = jax.random.split(problems.KEYS[0], 600)
        return jax.lax.scan(advance, start, keys)[1][300:].mean(axis=0)

    # With no signal found, the two errors would be 2 and 1.25.
    assert np.all(np.abs(mean_fit(y) - truth).mean(axis=1) < 0.6)
    with problems.stops("the forest"):
        mean_fit(np.append(np.float32(np.nan), y[1:])).block_until_ready()
