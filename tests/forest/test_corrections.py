"""The corrected sweep against posteriors that can be integrated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbart import ForestPrior, SplitNet, init, step_given
from jaxbart.forest import corrections
from jaxbart.forest.caution import Caution
from jaxbart.forest.likelihoods import General
from jaxbart.forest.sites import choose_sites
from tests import reference as ref
from tests.forest.test_enumeration import (
    NET,
    SCALE,
    X,
    Y,
    assert_matches_quadrature,
    make_prior,
    tree_keys,
)
from tests.monte_carlo import assert_mean

BINS = NET.encode(X)
LOSSES = {
    "logit": lambda xp, f: -xp.logaddexp(0, -np.sign(Y - 0.3) * 2 * f),
    "cauchy": lambda xp, f: -xp.log1p(((Y - f) / 0.7) ** 2),
    "check": lambda xp, f: -xp.maximum(1.6 * (Y - f), -0.4 * (Y - f)),
}


def compile_chains(prior, log_density, measure, num_warmup, num_draws):
    """Give a function of a setting of `log_density`, so that several cases share one program."""

    def chain(key, setting):
        def sweep(state, key):
            state, _ = step_given(key, state, prior, BINS, lambda fit: log_density(setting, fit))
            return state, measure(state)

        keys = jax.random.split(key, num_warmup + num_draws)
        return jax.tree.map(
            lambda x: x[num_warmup:], lax.scan(sweep, init(key, prior, BINS), keys)[1]
        )

    keys = jax.random.split(jax.random.key(0), 100)
    program = jax.jit(lambda setting: lax.map(lambda key: chain(key, setting), keys))
    return lambda setting: jax.device_get(program(setting))


@pytest.fixture(scope="module")
def one_tree():
    def log_density(chosen, fit):
        return sum(
            x * loss(jnp, fit).sum() for x, loss in zip(chosen, LOSSES.values(), strict=True)
        )

    def measure(state):
        return tree_keys(state.forest), state.fit, state.log_stretch

    # The rarest trees that are checked then come up 50 times, which their standard errors need.
    return compile_chains(make_prior(NET, 1), log_density, measure, 30, 250)


@pytest.mark.parametrize("loss", LOSSES)
def test_one_tree_matches_quadrature(one_tree, loss):
    draws = one_tree(np.float32([name == loss for name in LOSSES]))

    assert_matches_quadrature(draws, "gaussian", False, lambda x: LOSSES[loss](np, x))


def coupled(xp, f):
    """A choice among the rows, and a Cauchy in the differences of neighbours."""
    choice = 2 * f[..., 6] + f[..., 2] - 3 * xp.log(xp.exp(f).sum(axis=-1))
    return choice - xp.log1p((f[..., 1:] - f[..., :-1] - np.diff(Y)) ** 2).sum(axis=-1) / 2


def test_trees_that_share_tests_match_weighted_prior_draws_where_rows_are_coupled(monkeypatch):
    # Log-gamma leaves are the kind that needs a further correction.
    # Three visits share a test, which leaves one of four trees to a test of its own.
    monkeypatch.setattr(corrections, "ROWS_PER_VISIT", BINS.width // 3)
    rng, box, probs = np.random.default_rng(0), ref.root_box(NET.num_cuts), [0.8, 0.8 / 2**0.7, 0]
    trees = list(ref.all_trees(box, 2))
    chances = [ref.tree_prior(tree, box, probs, np.ones(2)) for tree in trees]
    slots = np.array([ref.leaf_of_rows(tree, ref.data_codes(BINS)) for tree in trees])
    drawn = rng.choice(len(trees), (100, 3000, 4), p=chances)
    precision = 4 / SCALE**2
    values = np.log(rng.gamma(precision + 1, 1 / (precision + 0.5), (*drawn.shape, 8)))
    fits = np.take_along_axis(values, slots[drawn], axis=-1).sum(axis=2)
    sizes = np.array([len(tree) for tree in trees])[drawn]
    weights = np.exp(coupled(np, fits))[..., None]
    expected = (np.dstack([fits, fits**2, sizes]) * weights).sum(axis=1) / weights.sum(axis=1)

    def measure(state):
        return jnp.concatenate([state.fit, state.fit**2, (state.forest.cut > 0).sum(axis=0)])

    prior = make_prior(NET, 4, max_depth=2, leaves="log-gamma")
    draws = compile_chains(prior, lambda _, fit: coupled(jnp, fit), measure, 30, 300)(None)

    assert_mean(draws.mean(axis=1), reference=expected)


def test_a_chain_far_from_the_mode_finds_it_and_a_nan_is_not_hidden():
    rng = np.random.default_rng(0)
    rows = rng.random((2000, 1))
    net, truth = SplitNet.from_data(rows), 6 + 2 * (rows[:, 0] > 0.5)
    bins, prior = net.encode(rows), ForestPrior.create(net, num_trees=16, scale=4.0, max_depth=2)

    @jax.jit
    def fit(y, is_counts):
        def log_density(f):
            return jnp.where(is_counts, y * f - jnp.exp(f), -10 * jnp.abs(y - f)).sum()

        def sweep(state, key):
            return step_given(key, state, prior, bins, log_density)[0], None

        keys = jax.random.split(jax.random.key(0), 300)
        return lax.scan(sweep, init(keys[0], prior, bins), keys)[0].fit

    counts, noisy = np.float32([rng.poisson(np.exp(truth)), rng.laplace(truth, 0.1)])
    assert np.abs(fit(counts, True) - truth).mean() < 0.05
    assert np.abs(fit(noisy, False) - truth).mean() < 0.05
    assert np.isnan(fit(np.append(np.float32(np.nan), noisy[1:]), False)).all()


def test_shared_tests_accept_every_visit_where_the_stand_in_is_exact(monkeypatch):
    monkeypatch.setattr(corrections, "ROWS_PER_VISIT", 1)
    monkeypatch.setattr(Caution, "temper", lambda self, sums, precision: sums)
    prior, key = make_prior(NET, 50), jax.random.key(0)
    likelihood = General(lambda fit: -3 * (Y - fit) ** 2, len(Y))
    forest = ref.random_forest(np.random.default_rng(0), NET.num_cuts, 50, prior.max_depth)
    fit = np.pad(ref.sum_of_trees(forest, ref.data_codes(BINS)), (0, BINS.width - len(Y)))

    @jax.jit
    def old_and_new_values(forest, fit):
        table, uniforms = init(key, prior, BINS).proportions.table, jnp.linspace(0.01, 0.99, 50)
        sites = choose_sites(jax.random.bits(key, (6, 50)), forest, prior, table)
        given = likelihood.to_working(fit), likelihood, prior.leaves(0.0), BINS
        return sites.values, corrections.correct_sites(uniforms, key, sites, *given)[2]

    assert np.not_equal(*old_and_new_values(forest, fit)).all()
