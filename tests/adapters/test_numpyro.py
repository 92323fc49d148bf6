import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Predictive

from jaxbart import SplitNet, evaluate
from jaxbart.adapters.numpyro import BART, ForestGibbs
from tests.adapters import problems
from tests.adapters.problems import BINS, DOSE, NEW_BINS, NUM_SETS, PRIOR, assert_calibrated


def model(y=None):
    slope = numpyro.sample("slope", dist.Normal(0, problems.SLOPE_SD))
    sigma = numpyro.sample("sigma", dist.LogNormal(*problems.LOG_SIGMA))
    f = numpyro.sample("f", BART(PRIOR, BINS))
    numpyro.sample("y", dist.Normal(f + slope * DOSE, sigma), obs=y)


def test_intervals_are_calibrated_for_parameters_and_new_rows():
    outcomes, truth = problems.simulate()

    def fit(key_and_y):
        kernel = ForestGibbs(NUTS(model), "f")
        lengths = {"num_warmup": 300, "num_samples": 200, "thinning": 2, "num_chains": 2}
        mcmc = MCMC(kernel, **lengths, chain_method=jax.vmap, progress_bar=False)
        mcmc.run(*key_and_y)
        return mcmc.get_samples(group_by_chain=True), mcmc.get_extra_fields(group_by_chain=True)

    samples, fields = jax.lax.map(fit, (problems.KEYS, outcomes))

    class Runs:
        def get_extra_fields(self, group_by_chain):
            return fields

    forests = ForestGibbs(NUTS(model), "f").forests(Runs(), "f")
    np.testing.assert_allclose(evaluate(forests, BINS), samples["f"], atol=1e-4)
    with pytest.raises(ValueError, match="same SplitNet"):
        evaluate(forests, SplitNet.from_data([[0], [1]]).encode([[0]]))
    draws = np.dstack(
        [
            samples["slope"].reshape(NUM_SETS, -1),
            np.log(samples["sigma"]).reshape(NUM_SETS, -1),
            evaluate(forests, NEW_BINS).reshape(NUM_SETS, -1, 3),
        ]
    )
    assert_calibrated(draws.mean(axis=1), draws.std(axis=1), truth, [0.3, 0.1])
    assert not np.array_equal(samples["slope"][:, 0], samples["slope"][:, 1])


def test_the_prior_predicts():
    f = Predictive(model, num_samples=400)(jax.random.key(0))["f"]
    assert f.std() == pytest.approx(1.5, rel=0.1)


def test_nuts_alone_refuses_a_forest():
    with pytest.raises(RuntimeError, match="BART distribution at site f"):
        MCMC(NUTS(model), num_warmup=1, num_samples=1).run(jax.random.key(0), jnp.zeros(100))
