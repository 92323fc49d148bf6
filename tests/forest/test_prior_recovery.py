"""With no information in the data, the chain must sample the prior, as direct draws do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbart import ForestPrior, SplitNet, init, sample_prior, step
from tests import reference as ref
from tests.monte_carlo import assert_mean, forest_statistics, run_chains

NUM_TREES, SCALE = 40, 3.0
CUTPOINTS = [np.arange(count) for count in (1, 3, 300, 5)]


@pytest.mark.parametrize(
    ("num_rows", "settings", "split_probs"),
    [
        (0, {"max_depth": 5, "split_decay": 0.8}, ref.polynomial(0.95, 0.8, 5)),
        (7, {"max_depth": 1}, [0.95, 0]),
        (
            7,
            {"depth_prior": "exponential", "split_prob": 0.49, "proportions": [50, 2, 1, 0]},
            [0.49 ** (depth + 1) for depth in range(8)] + [0],
        ),
    ],
    ids=["no-rows", "stumps", "exponential-with-given-proportions"],
)
def test_the_chain_and_direct_draws_match_an_independent_prior_sampler(
    num_rows, settings, split_probs
):
    rng = np.random.default_rng(0)
    rows = rng.uniform(0, 5, (num_rows, 4))
    net = SplitNet.from_data(rows, CUTPOINTS)
    bins = net.encode(rows)
    prior = ForestPrior.create(net, num_trees=NUM_TREES, scale=SCALE, **settings)

    chains = run_chains(
        lambda key, state: step(key, state, prior, bins, np.full(num_rows, 9.0), 0.0)[0],
        init(jax.random.key(0), prior, bins),
        lambda state: forest_statistics(state.forest, prior.num_cuts),
        num_chains=40,
        num_warmup=1000,
        num_draws=500,
    )

    draws = run_chains(
        lambda key, _: forest_statistics(sample_prior(key, prior, bins).forest, prior.num_cuts),
        chains[0, 0],
        lambda statistics: statistics,
        num_chains=40,
        num_warmup=0,
        num_draws=20,
    )

    def independent_statistics():
        box, mass = ref.root_box(net.num_cuts), np.array(settings.get("proportions", [1.0] * 4))
        trees = [ref.draw_tree(rng, box, split_probs, mass) for _ in range(500)]
        values = rng.normal(0, SCALE / NUM_TREES**0.5, (2 << prior.max_depth, 500))
        forest = ref.to_forest(trees, prior.max_depth, values, np.uint16)
        return jax.jit(forest_statistics)(forest, prior.num_cuts)

    reference = [independent_statistics() for _ in range(60)]
    assert_mean(chains.mean(axis=1), reference=reference)
    assert_mean(draws.mean(axis=1), reference=reference)


def test_direct_draws_of_proportions_and_scales_have_their_moments():
    net = SplitNet.from_data(np.zeros((1, 4)), CUTPOINTS)
    bins, settings = net.encode(np.zeros((1, 4))), {"num_trees": 3, "sample_scale": True}
    # The paper's Dirichlet(8 / 4**2) has parameters of 1/2.
    prior = ForestPrior.create(net, sparse=True, concentration=8, concentration_decay=2, **settings)

    def measure(key):
        state = sample_prior(key, prior, bins)
        first, forest = jnp.exp(state.proportions.log_proportions[0]), state.forest
        uses_first = (forest.cut[1, 0] > 0) & (forest.column[1, 0] == 0)
        standard = state.fit[0] * jnp.exp(-state.log_stretch)
        return jnp.stack([first**2, first * uses_first, state.log_stretch**2, standard**2])

    draws = jax.jit(jax.vmap(measure))(jax.random.split(jax.random.key(0), 20_000))

    assert_mean(draws, [1 / 8, 0.95 / 8, stats.truncnorm(-2, 2, scale=1.3).var(), 1])
