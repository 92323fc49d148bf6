"""A joint-distribution test (Geweke 2004): drawing data between sweeps must keep the prior."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbart import ForestPrior, SplitNet
from jaxbart.models import regression
from tests import reference as ref
from tests.monte_carlo import assert_mean, forest_statistics, run_chains

NUM_TREES, DEPTH, SCALE = 4, 4, 3.0
NOISE = regression.NoisePrior(concentration=4.0, scale=20.0, start=1.0, is_fixed=False)
ROWS = np.column_stack([np.arange(11) % 2, np.arange(11) % 4, np.arange(11)])


@pytest.mark.parametrize(
    ("weights", "sparse"),
    [(1.0, False), (np.array([0, 0.05, 0.3, 0, 1, 2, 3, 0.5, 4, 0.1, 1]), True)],
    ids=["plain", "weighted-and-sparse"],
)
def test_the_joint_distribution_is_kept(weights, sparse):
    net = SplitNet.from_data(ROWS)
    bins = net.encode(ROWS).with_padding()
    settings = {"sparse": True, "concentration": 1.5} if sparse else {}
    prior = ForestPrior.create(
        net, num_trees=NUM_TREES, scale=SCALE, max_depth=DEPTH, split_decay=1.0, **settings
    )
    padded = net.encode(ROWS).pad(jnp.float32(weights))
    model = regression.Regression(bins, jnp.zeros(bins.width), padded, prior, NOISE)

    def advance(key, carry):
        state, (data_key, step_key) = carry[0], jax.random.split(key)
        sd = jnp.sqrt(state.noise_variance / jnp.maximum(padded, 1e-4))
        target = state.trees.fit + sd * jax.random.normal(data_key, (bins.width,))
        return regression.step(step_key, state, replace(model, target=target)), target

    def statistics(forest, fit, variance, target):
        misfit = jnp.mean(weights * (target - fit) ** 2) / variance
        others = [jnp.mean(fit**2), fit[0] * fit[5], jnp.log(variance), 1 / variance, misfit]
        return jnp.append(forest_statistics(forest, prior.num_cuts), jnp.array(others))

    def measure(carry):
        state, target = carry
        return statistics(
            state.trees.forest, state.trees.fit[:11], state.noise_variance, target[:11]
        )

    start = regression.init(jax.random.key(0), model), model.target
    chains = run_chains(advance, start, measure, num_chains=60, num_warmup=500, num_draws=1000)

    rng, probs = np.random.default_rng(0), ref.polynomial(0.95, 1.0, DEPTH)

    def independent_draw():
        mass = rng.dirichlet([0.5] * 3) if sparse else np.ones(3)
        trees = [ref.draw_tree(rng, ref.root_box(net.num_cuts), probs, mass) for _ in range(4)]
        forest = ref.to_forest(trees, DEPTH, rng.normal(0, SCALE / 2, (2 << DEPTH, NUM_TREES)))
        fit = ref.sum_of_trees(forest, ref.data_codes(bins)[:, :11])
        variance = NOISE.scale / rng.gamma(NOISE.concentration)
        return forest, fit, variance, rng.normal(fit, np.sqrt(variance / np.maximum(weights, 1e-4)))

    draws = jax.tree.map(lambda *x: np.stack(x), *(independent_draw() for _ in range(6000)))
    assert_mean(chains.mean(axis=1), reference=np.asarray(jax.jit(jax.vmap(statistics))(*draws)))
