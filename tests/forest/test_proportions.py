import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxbart import ForestPrior, SplitNet, init, step
from jaxbart.forest.boxes import Box
from jaxbart.forest.columns import ColumnTable, Room
from jaxbart.forest.proportions import update_proportions
from jaxbart.forest.variates import log_gamma_variates
from tests import reference as ref
from tests.monte_carlo import assert_mean, run_chains


def binary_prior(num_features, trees, **settings):
    net = SplitNet.from_data(np.outer([0, 1], np.ones(num_features)))
    prior = ForestPrior.create(net, num_trees=len(trees), max_depth=3, sparse=True, **settings)
    forest, bins = ref.to_forest(trees, 3), net.encode(np.zeros((1, num_features)))
    start = init(jax.random.key(0), prior, bins).proportions
    return lambda key, now: update_proportions(key, now, forest, prior), start


def test_splits_that_had_no_other_choice_do_not_count():
    # Below a split on binary feature 0, only feature 1 is left: the posterior is Beta(5.5, 0.5).
    advance, start = binary_prior(2, [{1: (0, 1), 2: (1, 1), 3: (1, 1)}] * 5, concentration=1.0)

    logs = run_chains(advance, start, lambda now: now.log_proportions, 100, 200, 1000)

    assert_mean(logs.mean(axis=1), special.digamma([5.5, 0.5]) - special.digamma(6))


def test_the_concentration_matches_quadrature_with_5000_features():
    counts = np.array([70, 20, 5, 1])
    advance, start = binary_prior(5000, [{1: (j, 1)} for j in np.repeat(np.arange(4), counts)])

    def measure(now):
        finite = jnp.isfinite(now.log_proportions).all()
        return jnp.stack([jnp.log(now.concentration), jnp.exp(now.log_proportions[0]), finite])

    draws = run_chains(advance, start, measure, 30, 100, 100)

    total = np.exp(np.linspace(-12, 8, 4000))
    log_density = np.log(total) / 2 - 1.5 * np.log(total + 5000)
    log_density += special.gammaln(total) - special.gammaln(total + counts.sum())
    log_density += sum(
        special.gammaln(total / 5000 + c) - special.gammaln(total / 5000) for c in counts
    )
    first = (total / 5000 + counts[0]) / (total + counts.sum())
    expected = np.array([np.log(total), first, total**0]) @ special.softmax(log_density)
    assert_mean(draws.mean(axis=1), expected)


def test_columns_are_drawn_in_proportion_beside_a_used_up_one_with_all_the_mass():
    mass, size = np.array([1, 0, 3, 4, 2.0]), 50_000
    table = ColumnTable.create(jnp.log(mass).at[3].set(1000), 3)
    ones = jnp.ones((1, size), jnp.int32)
    room = Room.of(Box(3 * ones, ones, ones), table)

    column = table.draw(jax.random.bits(jax.random.key(0), (size,), jnp.uint32), room.tier)

    assert_mean(np.asarray(column)[:, None] == np.arange(5), np.array([1, 0, 3, 0, 2]) / 6)


def test_a_tiny_concentration_leaves_the_chain_finite():
    rows = np.random.default_rng(0).integers(2, size=(30, 6))
    net = SplitNet.from_data(rows)
    bins = net.encode(rows)
    prior = ForestPrior.create(net, num_trees=20, sparse=True, concentration=1e-6)

    fits, logs = run_chains(
        lambda key, state: step(key, state, prior, bins, rows[:, 0] * 1.0, 400.0)[0],
        init(jax.random.key(0), prior, bins),
        lambda state: (state.fit, state.proportions.log_proportions),
        num_chains=2,
        num_warmup=200,
        num_draws=200,
    )

    assert np.isfinite(logs).all()
    np.testing.assert_allclose(fits.mean(axis=(0, 1)), rows[:, 0], atol=0.05)


@pytest.mark.parametrize("shape", [1e-6, 0.3, 1.0, 4.5, 60.0, 5e5])
def test_gamma_variates_have_the_right_distribution(shape):
    logs = jax.jit(log_gamma_variates)(jax.random.key(0), jnp.full(100_000, shape, jnp.float32))

    assert stats.kstest(np.asarray(logs, float), stats.loggamma(shape).cdf).pvalue > 1e-4


def test_a_feature_that_dropped_out_returns():
    rows = np.random.default_rng(0).random((400, 500))
    net, noise = SplitNet.from_data(rows), np.random.default_rng(1).normal(size=400)
    bins, prior = net.encode(rows), ForestPrior.create(net, num_trees=50, scale=4.0, sparse=True)
    first, second = 8 * (rows[:, :2].T - 0.5)

    def advance(key, state):
        target = first + noise + second * (state.num_sweeps >= 500)
        return step(key, state, prior, bins, target, 1.0)[0]

    def follows_second(state):
        return state.fit @ second / (second @ second)

    shares = run_chains(advance, init(jax.random.key(0), prior, bins), follows_second, 8, 499, 1000)

    assert shares[:, 0].max() < 0.3
    assert np.mean(shares[:, -1] > 0.8) >= 0.75
