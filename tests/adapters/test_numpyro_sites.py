"""A NumPyro site of several forests, whose scale is another site, under a softmax likelihood."""

from dataclasses import replace
from functools import partial

import arviz
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, SA, BarkerMH
from scipy import special

from jaxbart import ForestPrior, SplitNet, evaluate
from jaxbart.adapters.numpyro import BART, ForestGibbs
from tests.adapters.problems import stops
from tests.monte_carlo import assert_mean

KEY = jax.random.key(0)
ROWS, CLASSES = np.repeat([[0.0], [1.0]], 8, axis=0), np.array([0] * 8 + [1] * 7 + [0])
NET = SplitNet.from_data(ROWS)
BINS = NET.encode(ROWS)
make_prior = partial(ForestPrior.create, NET, num_trees=16, max_depth=1)


def model(y):
    prior = make_prior(scale=numpyro.sample("scale", dist.LogNormal(-0.3, 0.5)), split_prob=0.5)
    f = numpyro.sample("f", BART(prior, BINS, shape=(2,)))
    numpyro.sample("y", dist.Categorical(logits=f.T), obs=y)


@pytest.fixture(scope="module")
def mcmc():
    lengths = {"num_warmup": 300, "num_samples": 500, "num_chains": 40, "progress_bar": False}
    in_turn = partial(partial, jax.lax.map)  # On a CPU this is quicker than `vmap`.
    mcmc = MCMC(ForestGibbs(NUTS(model), "f"), **lengths, chain_method=in_turn)
    mcmc.run(KEY, CLASSES, extra_fields=["num_steps"])
    return mcmc


def test_the_scale_and_the_forests_match_weighted_prior_draws(mcmc):
    rng, shape = np.random.default_rng(0), (40, 10_000)
    scale, splits = rng.lognormal(-0.3, 0.5, shape), rng.binomial(16, 0.5, (*shape, 2, 1)) / 16
    f = rng.normal(0, np.sqrt(1 - splits)) + rng.normal(0, np.sqrt(splits), (*shape, 2, 2))
    f *= scale[..., None, None]
    weights = np.exp(np.sum(special.log_softmax(f, axis=2) * [[8, 1], [0, 7]], axis=(2, 3)))

    def measure(scale, f):
        return np.dstack([np.log(scale), np.log(scale) ** 2, f.reshape(*scale.shape, 4)])

    draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
    expected = np.einsum("cd,cds->cs", weights / weights.sum(axis=1)[:, None], measure(scale, f))
    assert_mean(measure(draws["scale"], draws["f"][..., ::8]).mean(axis=1), reference=expected)
    assert expected[:, 0].mean() > 0  # The data move the scale far from its prior.


def test_the_recorded_forests_give_the_draws(mcmc):
    forests, draws = mcmc.sampler.forests(mcmc, "f"), mcmc.get_samples(group_by_chain=True)
    np.testing.assert_allclose(evaluate(forests, BINS), draws["f"], atol=1e-4)


def test_arviz_and_the_summary_show_the_users_sites_and_the_divergences(mcmc, capsys):
    found = arviz.from_numpyro(mcmc, log_likelihood=True)
    mcmc.print_summary()

    assert set(found.posterior.data_vars) == {"f", "scale"}
    assert found.log_likelihood["y"].shape == (40, 500, 16)
    assert found.sample_stats["diverging"].shape == found.sample_stats["n_steps"].shape == (40, 500)
    assert "Number of divergences" in capsys.readouterr().out


@pytest.mark.parametrize("diverged", [False, True])
def test_a_divergence_shows_through_a_nested_kernel(mcmc, diverged):
    state = jax.tree.map(lambda leaf: leaf[0], mcmc.last_state)
    forests, nuts = state.block_states
    nested = numpyro.infer.gibbs.GibbsState({}, (nuts._replace(diverging=diverged),), KEY)
    assert state._replace(block_states=(forests, nested)).diverging == diverged


def test_a_nan_stops_the_chain_and_names_the_site(mcmc, monkeypatch):
    def lose_the_fit(key, state, *_):
        return replace(state, fit=state.fit * np.nan), None

    monkeypatch.setattr("jaxbart.adapters.stacks.step_given", lose_the_fit)
    state = jax.tree.map(lambda leaf: leaf[0], mcmc.last_state)
    with stops("the site 'f'"):
        mcmc.sampler.sample(state, (CLASSES,), {})


@pytest.mark.parametrize(
    ("name", "forests"),
    [
        ("split_probs", lambda x: BART(make_prior(split_prob=x), BINS)),
        ("leaf_bound", lambda x: BART(make_prior(scale=x, leaves="truncated"), BINS)),
        ("bins", lambda x: BART(make_prior(), NET.encode(x * ROWS))),
    ],
)
def test_other_settings_may_not_depend_on_a_site(name, forests):
    def model():
        numpyro.sample("f", forests(numpyro.sample("x", dist.Uniform())))

    with pytest.raises(ValueError, match=f"site 'f', {name} depends on another site"):
        jax.eval_shape(lambda key: ForestGibbs(NUTS(model), "f").init(key, 1, None, (), {}), KEY)


@pytest.mark.parametrize("kind", [BarkerMH, SA])
def test_a_kernel_that_cannot_follow_the_forest_is_refused(kind):
    with pytest.raises(ValueError, match=f"{kind.__name__} cannot take turns"):
        ForestGibbs(kind(model), "f")
