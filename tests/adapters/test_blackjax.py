from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

from jaxbart.adapters.blackjax import forest_nuts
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
