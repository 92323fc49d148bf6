import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbart import SplitNet
from jaxbart.forest.groups import sum_groups
from jaxbart.forest.leaves import WIDTH, GaussianLeaves
from jaxbart.forest.likelihoods import Additive
from jaxbart.forest.visits import choose_state, log_evidence, weigh_candidates
from tests.monte_carlo import assert_mean


@pytest.mark.parametrize(
    ("sizes", "values"),
    [
        ((600_000, 3, 399_997), (1000, 1000.002, 1000.002)),
        ((600_000, 0, 400_000), (-1000, 1000, 1000)),
        ((0, 1, 999_999), (-1000, -1000, 1000)),
        ((0, 0, 1_000_000), (-1000, 1000, 1000)),
        ((500_000, 1000, 499_000), (1000, 1000, 1000)),
    ],
)
def test_log_ratios_match_float64_at_a_million_rows_and_leaves_of_1000_sigma(sizes, values):
    group = np.repeat(np.arange(3), sizes)
    values = np.float32(values)
    residual = np.random.default_rng(0).normal(size=len(group)).astype(np.float32)
    bins = SplitNet.from_data([[0], [1], [2]]).encode(group[:, None])
    likelihood, leaves = Additive(jnp.zeros(()), jnp.float32(1)), GaussianLeaves(jnp.float32(1e-6))

    @jax.jit
    def scores(bins, residual):
        masks = [bins.codes[0] > cut for cut in range(3)]
        sums = sum_groups(bins, masks, likelihood.row_sums(bins.pad(residual)))
        candidates = weigh_candidates(likelihood, leaves, jnp.zeros(WIDTH), sums, values)
        return jnp.stack(log_evidence(candidates))

    def naive_leaf(y):
        mode = y.sum() / (len(y) + 1e-6)
        return -(np.sum((y - mode) ** 2) + 1e-6 * mode**2 + np.log1p(len(y) * 1e6)) / 2

    y = residual.astype(float) + values[group]
    expected = [naive_leaf(y[group <= cut]) + naive_leaf(y[group > cut]) for cut in (2, 0, 1)]
    found, best = np.asarray(scores(bins, residual), float), np.argmax(expected)
    np.testing.assert_allclose(found - found[best], expected - expected[best], rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("weights", [(0.2, 0.5, 0.3), (0.9, 0.1, 0.0), (1.0, 0.0, 0.0)])
def test_the_choice_among_three_states_keeps_their_distribution(weights):
    rng = np.random.default_rng(0)
    states = rng.choice(3, 200_000, p=weights).astype(np.int32)

    new = choose_state(rng.random(len(states)), states, list(jnp.log(jnp.array(weights))))

    assert_mean(np.asarray(new)[:, None] == np.arange(3), weights)
    assert (np.mean(new != states) > 0.15) == (max(weights) < 1)
