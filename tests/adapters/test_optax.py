from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.stats import norm

from jaxbart.adapters.optax import ForestLearner
from tests.adapters import problems
from tests.adapters.problems import BINS, DOSE, PRIOR, assert_calibrated


def log_likelihood(y, params, fit):
    return norm.logpdf(y, fit + params["slope"] * DOSE, jnp.exp(params["log_sigma"])).sum()


def learn(key, learner, params, num_steps):
    def advance(state, key):
        return learner.step(key, state)

    return jax.lax.scan(advance, learner.init(key, params), jax.random.split(key, num_steps))[0]


def test_estimates_and_standard_errors_are_calibrated():
    outcomes, truth = problems.simulate()
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 2000))

    def fit(key_and_y):
        keys = jax.random.split(key_and_y[0])
        learner = ForestLearner(partial(log_likelihood, key_and_y[1]), optimizer, PRIOR, BINS)
        state = learn(keys[0], learner, {"slope": 0, "log_sigma": 0}, 2000)
        results = state.params, learner.standard_errors(keys[1], state)
        return [jnp.stack([x["slope"], x["log_sigma"]]) for x in results]

    assert_calibrated(*jax.lax.map(fit, (problems.KEYS, outcomes)), truth[:, :2], [0.3, 0.1])


def test_a_network_learns_the_noise_scale():
    rng, level = np.random.default_rng(0), np.linspace(-1, 1, len(DOSE))[:, None]
    sds = np.where(level[:, 0] > 0, 3.0, 0.3)
    y = rng.normal(2.0 * (problems.ROWS[: len(DOSE), 1] > 0.5), sds)

    def noise(layers):
        return jnp.exp(jnp.tanh(level @ layers[0]) @ layers[1])

    def log_likelihood(layers, fit):
        return norm.logpdf(y, fit, noise(layers)).sum()

    learner = ForestLearner(log_likelihood, optax.sgd(0.02, momentum=0.9), PRIOR, BINS)
    state = learn(jax.random.key(0), learner, [rng.normal(size=(1, 4)), np.zeros(4)], 2000)

    assert np.median(np.abs(np.log(noise(state.params) / sds))) < 0.25


def test_parameters_that_overflow_are_an_error(monkeypatch):
    monkeypatch.setattr(ForestLearner, "sample", lambda self, key, state: state)
    learner = ForestLearner(partial(log_likelihood, 1e4 * DOSE), optax.sgd(1e37), PRIOR, BINS, (2,))
    state = learner.init(problems.KEYS[0], {"slope": 0, "log_sigma": 0})

    assert state.trees.fit.shape == (2, len(DOSE))
    with problems.stops("the parameters"):
        learner.step(problems.KEYS[0], state)
