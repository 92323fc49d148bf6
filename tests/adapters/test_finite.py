"""Each adapter stops a chain that turns to NaN after a sound start."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer import HMC

from jaxbart.adapters.blackjax import GibbsState, forest_nuts
from jaxbart.adapters.finite import require_finite
from jaxbart.adapters.numpyro import BART, ForestGibbs
from jaxbart.adapters.optax import ForestLearner
from jaxbart.forest.sweep import init
from tests.adapters.problems import BINS, DOSE, KEYS, PRIOR

ERRORS = ValueError, jax.errors.JaxRuntimeError


def assert_stops(step, state, name):
    """`step(state, y)` must go on with sound data, and stop when one value is lost."""
    step = jax.jit(step)
    state = jax.block_until_ready(step(state, DOSE))
    with pytest.raises(ERRORS, match=f"stopped being finite in {name}"):
        jax.block_until_ready(step(state, np.append(np.float32(np.nan), DOSE[1:])))


def log_density(y):
    return lambda slope, fit: -jnp.sum((y - slope * DOSE - fit) ** 2)


def test_numpyro_names_the_site():
    def model(y):
        f = numpyro.sample("f", BART(PRIOR, BINS))
        noise = dist.Normal(f, numpyro.sample("sigma", dist.HalfNormal(1)), validate_args=False)
        numpyro.sample("y", noise, obs=y)

    kernel = ForestGibbs(HMC(model, num_steps=1, trajectory_length=None), "f")
    state = jax.jit(lambda key: kernel.init(key, 0, None, (DOSE,), {}))(KEYS[0])
    assert_stops(lambda state, y: kernel.sample(state, (y,), {}), state, "the site 'f'")


def test_blackjax():
    def step(state, y):
        return forest_nuts(log_density(y), PRIOR, BINS).step(KEYS[0], state)[0]

    tuning = {"step_size": jnp.float32(0.01), "inverse_mass_matrix": jnp.ones(1)}
    state = GibbsState(jnp.float32(0), init(KEYS[0], PRIOR, BINS), tuning)
    assert_stops(step, state, "the forest")


def test_optax_stops_when_the_parameters_overflow():
    learner = ForestLearner(log_density(DOSE), optax.sgd(1e39), PRIOR, BINS)
    with np.errstate(over="ignore"), pytest.raises(ValueError, match="finite in the parameters"):
        learner.step(KEYS[0], learner.init(KEYS[0], 0.0))


def test_one_chain_among_several_is_enough():
    @jax.jit
    @jax.vmap
    def check(value):
        require_finite("x", {"x": value})
        return value

    np.testing.assert_array_equal(check(jnp.ones(3)), 1)
    with pytest.raises(ERRORS, match="finite in x"):
        check(jnp.array([1, jnp.inf, 1])).block_until_ready()
