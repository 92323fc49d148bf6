"""What `step_given` reads off a log density: its form, its terms and its derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.stats import norm, poisson, t

from jaxbart import ForestPrior, SplitNet, init, step, step_counts, step_given
from jaxbart.forest.autodiff import read_likelihood
from jaxbart.forest.forms import NORMAL, POISSON, has_form
from jaxbart.forest.likelihoods import General
from jaxbart.forest.terms import Terms

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).random((83, 2))
NET = SplitNet.from_data(ROWS)
BINS, Y = NET.encode(ROWS), np.float32(3 * (ROWS[:, 0] > 0.5))
SDS, COUNTS = np.float32(np.linspace(0.2, 2, 83)), np.float32(np.arange(83) % 5)
SEEN, REPEATS = np.arange(83) % 4 > 0, np.arange(83) // 3

DENSITIES = {
    "normal": (NORMAL, lambda f: (SEEN * norm.logpdf(Y, 1 - 2 * f, SDS)).sum()),
    "numpyro's normal": (NORMAL, lambda f: dist.Normal(f + 1, SDS).mask(SEEN).log_prob(Y).sum()),
    "normal residuals": (NORMAL, lambda f: dist.Normal().log_prob(Y - f).mean()),
    "repeated rows": (NORMAL, lambda f: norm.logpdf(Y, f[REPEATS]).sum() + SDS @ f),
    "inner product": (NORMAL, lambda f: -(Y - f) @ (Y - f) / 2),
    "poisson": (POISSON, lambda f: poisson.logpmf(COUNTS, SDS * jnp.exp(f)).sum()),
    "numpyro's poisson": (POISSON, lambda f: dist.Poisson(jnp.exp(f + 1)).log_prob(COUNTS).sum()),
    "precision": (POISSON, lambda f: norm.logpdf(Y, 0, jnp.exp(-f / 2)).sum()),
    "numpyro's precision": (
        POISSON,
        lambda f: dist.Normal(0, jnp.exp(f) ** -0.5).log_prob(Y).sum(),
    ),
    "log of an sd": (None, lambda f: norm.logpdf(Y, 0, jnp.exp(f)).sum()),
    "rate by row": (None, lambda f: poisson.logpmf(COUNTS, jnp.exp(SDS * f)).sum()),
    "rate plus one": (None, lambda f: poisson.logpmf(COUNTS, 1 + jnp.exp(f)).sum()),
    "logit": (None, lambda f: dist.Bernoulli(logits=f).log_prob(SEEN).sum()),
    "negative binomial": (None, lambda f: dist.NegativeBinomial2(jnp.exp(f), 2).log_prob(Y).sum()),
    "quantile": (None, lambda f: dist.AsymmetricLaplaceQuantile(f, 1, 0.8).log_prob(Y).sum()),
    "softmax": (None, lambda f: dist.Categorical(logits=f[:, None] * SDS[:3]).log_prob(1).sum()),
    "censored": (
        None,
        lambda f: dist.RightCensoredDistribution(dist.Normal(f), SEEN).log_prob(Y).sum(),
    ),
    "student": (None, lambda f: t.logpdf(Y - f, 30).sum()),
    "huber": (None, lambda f: -jnp.where(f < 9, f**2, 18 * f - 81).sum()),
    "cubic": (None, lambda f: -(f * f * f).sum()),
    "whole numbers": (None, lambda f: -((Y - f.astype(int)) ** 2).sum()),
    "neighbours": (None, lambda f: norm.logpdf(Y, f + 0.1 * jnp.roll(f, 1)).sum()),
    "reversed": (None, lambda f: (f * f[::-1]).sum()),
    "centred": (None, lambda f: norm.logpdf(Y, f - f.mean()).sum()),
    "correlated": (None, lambda f: -f @ (np.eye(83) + 0.1) @ f),
    "outer": (None, lambda f: -((f[:, None] - f) ** 2).sum()),
    "total rate": (None, lambda f: f.sum() - 83 * jnp.log(jnp.exp(f).sum())),
    "loop": (None, lambda f: jax.lax.scan(lambda a, x: (a / 2 + x, -(a**2)), 0.0, f)[1].sum()),
}


@pytest.mark.parametrize("name", DENSITIES)
def test_a_form_is_found_only_where_it_holds_and_the_terms_keep_the_density(name):
    form, log_density = DENSITIES[name]
    fits = np.float32(np.random.default_rng(0).normal(size=(2, 83)))
    traced = jax.make_jaxpr(log_density)(fits[0])

    @jax.jit
    @jax.vmap
    def totals(fit):
        return sum(term.sum() for term in Terms.of(traced)(fit)), log_density(fit)

    assert [has_form(traced, x) for x in (NORMAL, POISSON)] == [form is NORMAL, form is POISSON]
    np.testing.assert_allclose(*np.diff(totals(fits)), rtol=1e-4)


@pytest.mark.parametrize(
    ("leaves", "name", "direct", "arguments"),
    [
        ("gaussian", "normal", step, ((1 - Y) / 2, 4 * SEEN / SDS**2)),
        ("log-gamma", "poisson", step_counts, (COUNTS, np.log(SDS))),
    ],
)
def test_a_log_density_gives_the_step_that_it_stands_for(
    leaves, name, direct, arguments, compilations
):
    prior = ForestPrior.create(NET, leaves=leaves, num_trees=16, max_depth=2)
    state = init(KEY, prior, BINS)

    for key in jax.random.split(KEY, 9):
        compilations.clear()
        expected, _ = direct(key, state, prior, BINS, *arguments)
        state, _ = step_given(key, state, prior, BINS, DENSITIES[name][1])
        np.testing.assert_allclose(state.fit, expected.fit, atol=1e-4)

    assert not compilations


def test_a_curvature_that_rounds_below_zero_counts_as_zero():
    residuals = np.float32(np.logspace(-7, -2, 83))
    prior, fit = ForestPrior.create(NET, leaves="log-gamma"), np.float32(np.linspace(-1, 1, 83))

    def log_density(h):
        return norm.logpdf(residuals, 0, jnp.exp(-h / 2)).sum()

    found = jax.jit(lambda fit: read_likelihood(log_density, fit, prior, BINS))(fit)

    assert np.all(found.expected >= 0)
    np.testing.assert_allclose(found.expected[:83], residuals**2 * np.exp(fit) / 2, atol=1e-6)
    np.testing.assert_allclose(found.counts[:83], 0.5, atol=1e-6)


def test_a_gain_matches_float64_at_a_million_rows():
    rng, size = np.random.default_rng(0), 1_000_003
    fit, y = np.float32([rng.normal(size=size), rng.random(size) < 0.5])
    bins, prior = SplitNet.from_data([[0], [1]]).encode(y[:, None]), ForestPrior.create(NET)
    moved = fit + np.float32(1e-3) * (rng.random(size) < 0.5)

    @jax.jit
    def gain(y, bins, *fits):
        def log_density(f):
            return -1e6 + 0.5 * (y @ f - jax.nn.softplus(f).sum()) - (f @ f) / 8

        likelihood = read_likelihood(log_density, fits[0], prior, bins)
        points = [likelihood.to_working(bins.pad(fit)) for fit in fits]
        return likelihood.gain(bins, *points, None)

    exact = [(y @ f - np.logaddexp(0, f).sum()) / 2 - f @ f / 8 for f in np.float64([fit, moved])]
    assert gain(y, bins, fit, moved) == pytest.approx(exact[1] - exact[0], abs=1e-3)


def test_a_density_traced_again_is_the_same_to_the_compiler_but_has_its_new_data():
    data, prior = {"y": Y}, ForestPrior.create(NET)

    def log_density(fit):
        return -jax.nn.softplus(data["y"] * fit).sum()

    first = read_likelihood(log_density, SDS, prior, BINS)
    data["y"] = -Y
    second = read_likelihood(log_density, SDS, prior, BINS)

    assert isinstance(first, General)
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert second.terms(SDS)[0].sum() == pytest.approx(log_density(SDS))


def test_the_step_is_exported_from_vmap_in_64_bit_mode():
    with jax.enable_x64():
        prior = ForestPrior.create(NET, num_trees=16, max_depth=2)

        def fit(y):
            state = init(KEY, prior, BINS)
            return step_given(KEY, state, prior, BINS, lambda f: t.logpdf(y - f, 3).sum())[0].fit

        exported = jax.export.export(jax.jit(jax.vmap(fit)))(np.zeros((2, 83)))

    assert not exported.unordered_effects
    assert exported.out_avals[0].dtype == np.float32


def test_a_density_that_is_not_summed_is_refused():
    prior = ForestPrior.create(NET)
    with pytest.raises(ValueError, match="sum over the rows"):
        step_given(KEY, init(KEY, prior, BINS), prior, BINS, lambda f: norm.logpdf(Y, f))
