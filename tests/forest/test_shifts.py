import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbart import ForestPrior, SplitNet, evaluate
from jaxbart.forest.columns import ColumnTable
from jaxbart.forest.likelihoods import Additive, General
from jaxbart.forest.shifts import log_prior_with_cut, shift_inner_cuts
from tests import reference as ref
from tests.monte_carlo import assert_mean, run_chains


@pytest.mark.parametrize(
    "log_mass", [[0, 0, 0, 0], [0, -30, -60, -61], [-2, 0, -np.inf, -300]], ids=str
)
def test_the_prior_of_a_shifted_tree_matches_the_naive_one(log_mass):
    rng, num_cuts, mass = np.random.default_rng(0), [1, 2, 6, 3], np.exp(log_mass)
    net = SplitNet.from_data(np.zeros((1, 4)), [np.arange(count) for count in num_cuts])
    prior = ForestPrior.create(net, max_depth=6, split_decay=0.2)
    box, probs = ref.root_box(num_cuts), ref.polynomial(0.95, 0.2, 6)
    trees = [tree for _ in range(300) if (tree := ref.draw_tree(rng, box, probs, mass))]
    sites = [int(rng.choice(list(tree))) for tree in trees]
    rules = [tree[site] for tree, site in zip(trees, sites, strict=True)]
    cuts = [cut + rng.integers(-1, 2) for _, cut in rules]

    table = ColumnTable.create(jnp.float32(np.array(log_mass)), 6)
    forest = ref.to_forest(trees, 6)
    found = jax.jit(log_prior_with_cut)(forest, prior, table, jnp.array(sites), jnp.array(cuts))

    expected = [
        ref.tree_prior(tree | {site: (column, cut)}, box, probs, mass)
        for tree, site, (column, _), cut in zip(trees, sites, rules, cuts, strict=True)
    ]
    assert 0.2 < np.mean(np.equal(expected, 0)) < 0.8
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(found, np.log(expected), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("power", [2, 1], ids=["normal", "general"])
def test_inner_shifts_alone_sample_the_cuts_given_the_leaves(power):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(7, size=41), rng.integers(2, size=41)])
    target, weights = rng.normal(size=41), rng.exponential(0.3, 41)
    net = SplitNet.from_data(rows)
    bins, prior = net.encode(rows), ForestPrior.create(net, max_depth=4, split_decay=0.3)
    values, mass = rng.normal(0, 0.7, (32, 1)), np.array([0.3, 0.7])
    table = ColumnTable.create(jnp.log(mass), 4)
    likelihood = Additive(bins.pad(jnp.float32(target)), bins.pad(jnp.float32(weights)))
    if power == 1:
        likelihood = General(lambda fit: -weights * jnp.abs(target - fit), len(rows))

    def tree(root_cut, inner_cut):
        return {1: (0, root_cut), 2: (1, 1), 3: (0, inner_cut), 6: (1, 1), 7: (1, 1)}

    def advance(key, state):
        bits = jax.random.bits(key, (4, 1), jnp.uint32)
        return shift_inner_cuts(bits, *state, likelihood, prior, table, bins)[:2]

    forest = ref.to_forest([tree(2, 4)], 4, values)
    start = forest, likelihood.to_working(bins.pad(evaluate(forest, bins)))
    cuts = run_chains(advance, start, lambda state: state[0].cut[1:4:2, 0], 100, 300, 2000)

    posterior = np.zeros((7, 7))
    for pair in np.ndindex(7, 7):
        residual = target - values[ref.leaf_of_rows(tree(*pair), ref.data_codes(bins)), 0]
        chance = ref.tree_prior(
            tree(*pair), ref.root_box([6, 1]), ref.polynomial(0.95, 0.3, 4), mass
        )
        posterior[pair] = chance * np.exp(-weights @ np.abs(residual) ** power / power)
    shares = np.array([np.bincount(c @ [7, 1], minlength=49) / len(c) for c in cuts])
    assert_mean(shares, posterior.ravel() / posterior.sum())
