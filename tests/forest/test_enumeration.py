"""The sampler against posteriors that are small enough to list."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxbart import ForestPrior, SplitNet, init, step, step_counts
from jaxbart.chains.padding import pad_columns
from jaxbart.chains.placement import Placement
from tests import reference as ref
from tests.monte_carlo import assert_mean, run_chains

DEPTH, SCALE = 3, 1.7
X = np.array([[0, 0], [0, 1], [0, 2], [0, 3], [1, 0], [1, 1], [1, 3], [1, 3], [0, 0]], float)
Y = np.array([-1.2, -0.3, 1.1, 0.9, 0.4, 0.2, 2.5, 1.9, -1.6])
X_MISSING = np.array(
    [[0, 0], [0, 1], [0, np.nan], [1, np.nan], [1, 0], [1, 1], [0, 0], [1, 1], [0, 1]]
)
WEIGHTS = np.array([0.3, 4.0, 1.0, 0.0, 2.0, 0.01, 6.0, 1.5, 0.5])


def make_prior(net, num_trees=2, **settings):
    shape = {"max_depth": DEPTH, "split_prob": 0.8, "split_decay": 0.7}
    return ForestPrior.create(net, num_trees=num_trees, scale=SCALE, **shape | settings)


def tree_keys(forest):
    """One integer per tree, from which its rules could be read back."""
    rules = jnp.where(forest.cut > 0, 4 * forest.column + forest.cut, 0)[1:]
    return (rules * 16 ** jnp.arange(len(rules))[:, None]).sum(axis=0)


def proportion_grid(prior):
    """Give the first feature's proportions, and the prior mass on each `(proportion, share)`.

    The share is concentration / (concentration + 2), whose square root is uniform.
    """
    if not prior.sparse:
        return np.array([0.5]), np.array([0.5]), np.ones((1, 1))
    concentration = np.array([float(prior.concentration)])
    if prior.sample_concentration:
        share = ((np.arange(400) + 0.5) / 400) ** 2
        concentration = 2 * share / (1 - share)
    edges = np.linspace(-12, 0, 121)
    below = special.betainc(concentration / 2, concentration / 2, special.expit(edges)[:, None])
    mass, centres = np.diff(below, axis=0, prepend=0), special.expit(edges - 0.05)
    share = concentration / (concentration + 2)
    return np.concatenate([centres, 1 - centres]), share, np.vstack([mass, mass])


def enumerate_pairs(net, codes, prior, precision):
    """Give all trees, the posterior of each pair, and posterior means of continuous quantities."""
    box = ref.root_box(net.num_cuts)
    trees, probs = (
        list(ref.all_trees(box, prior.max_depth)),
        ref.polynomial(0.8, 0.7, prior.max_depth),
    )
    first, share, grid_mass = proportion_grid(prior)
    features = net.feature_of_column
    mass = (np.stack([first, 1 - first]) / np.bincount(features)[:, None])[features]
    given_grid = np.array([ref.tree_prior(tree, box, probs, mass) for tree in trees])
    np.testing.assert_allclose(given_grid.sum(axis=0), 1)

    # Trees that part the rows alike have one likelihood.
    leaves = np.array([ref.leaf_of_rows(tree, codes) for tree in trees])
    kernels, kind = np.unique(leaves[:, :, None] == leaves[:, None], axis=0, return_inverse=True)
    covariance = SCALE**2 / 2 * (kernels[:, None] * 1.0 + kernels)
    root = np.sqrt(precision * np.ones(len(Y)))
    system = np.eye(len(Y)) + root[:, None] * covariance * root
    inverse = root[:, None] * np.linalg.inv(system) * root
    likelihood = np.exp(-(np.linalg.slogdet(system)[1] + inverse @ Y @ Y) / 2)
    mean = np.einsum("abij,abj->abi", covariance, inverse @ Y)
    square = mean**2 + np.einsum("abii->abi", covariance - covariance @ inverse @ covariance)

    pairs = np.ix_(kind.ravel(), kind.ravel())
    joint = (given_grid * grid_mass.sum(axis=1)) @ given_grid.T * likelihood[pairs]
    on_grid = ((likelihood[pairs] @ given_grid) * given_grid).sum(axis=0)[:, None] * grid_mass
    joint, on_grid = joint / joint.sum(), on_grid / on_grid.sum()
    means = [np.einsum("ab,abi->i", joint, moment[pairs]) for moment in (mean, square)]
    return trees, joint, [*means, first @ on_grid.sum(axis=1), on_grid.sum(axis=0) @ share]


def index_of(keys, trees):
    listed = np.asarray(tree_keys(ref.to_forest(trees, DEPTH)))
    index = np.argsort(listed)[np.searchsorted(np.sort(listed), keys).clip(max=len(trees) - 1)]
    assert np.array_equal(listed[index], keys), "the chain made a tree that the prior forbids"
    return index


def assert_tree_frequencies(index, trees, posterior):
    """Check each likely tree, and each rule at each slot, which pools the unlikely trees."""
    shares = np.array([np.bincount(i.ravel(), minlength=len(trees)) / i.size for i in index])
    rules = sorted({rule for tree in trees for rule in tree.items()})
    has_rule = np.array([[rule in tree.items() for rule in rules] for tree in trees])
    events = np.hstack([np.eye(len(trees)), has_rule])
    events = events[:, posterior @ events > 0.002]
    assert_mean(shares @ events, posterior @ events)


@pytest.mark.parametrize(
    ("rows", "precision", "settings"),
    [
        pytest.param(X, 2.5, {}, id="plain"),
        pytest.param(X, 2.5, {"sparse": True, "concentration": 0.7}, id="fixed"),
        pytest.param(X, 2.5, {"sparse": True}, id="sampled"),
        pytest.param(X_MISSING, WEIGHTS / 4, {"sparse": True}, id="weights-and-missing"),
        pytest.param(X_MISSING, 2.5, {"sparse": True, "max_depth": 2}, id="category"),
    ],
)
def test_two_trees_match_the_enumerated_posterior(rows, precision, settings):
    # Four times the weights would need 5,000 sweeps of warm-up before the proportions settle.
    # A category has a column for each order of its levels, so its trees are listed less deep.
    net = SplitNet.from_data(rows, categories={1: np.zeros(3)} if "max_depth" in settings else None)
    bins, prior = net.encode(rows), make_prior(net, **settings)
    trees, joint, means = enumerate_pairs(net, ref.data_codes(bins), prior, precision)
    if "max_depth" in settings:  # Spare columns and features must change nothing.
        bins, prior = Placement.create().put(pad_columns((net.bin(rows), prior)))

    def measure(state):
        first = jnp.exp(state.proportions.log_proportions[0])
        share = state.proportions.concentration / (state.proportions.concentration + 2)
        return tree_keys(state.forest), [state.fit, state.fit**2, first, share]

    keys, measured = run_chains(
        lambda key, state: step(key, state, prior, bins, Y, precision)[0],
        init(jax.random.key(0), prior, bins),
        measure,
        num_chains=100,
        num_warmup=100,
        num_draws=400,
    )

    index = index_of(keys, trees)
    assert_tree_frequencies(index, trees, joint.sum(axis=0))
    sizes = np.array([len(tree) for tree in trees])
    assert_mean(sizes[index].prod(axis=-1).mean(axis=1), sizes @ joint @ sizes)
    for draws, mean in zip(measured, means, strict=True):
        assert_mean(draws.mean(axis=1), mean)


def test_a_single_cut_has_the_closed_form_chance_of_a_split():
    rows = np.array([[1.0], [1], [1], [2], [2], [2]])
    net = SplitNet.from_data(rows)
    bins, prior = net.encode(rows), ForestPrior.create(net, num_trees=1, split_prob=0.9)

    is_split = run_chains(
        lambda key, state: step(key, state, prior, bins, np.zeros(6), 1.0)[0],
        init(jax.random.key(0), prior, bins),
        lambda state: state.forest.cut[1, 0] > 0,
        num_chains=50,
        num_warmup=5,
        num_draws=400,
    )

    assert_mean(is_split.mean(axis=1), 0.8562)


COUNTS, BOUND = np.array([0, 1, 3.5, 0, 1, 0, 6, 4, 0]), 1.2
PRECISION = WEIGHTS / 2  # With more, one tree takes thousands of sweeps to forget its first split.
LEAF_DENSITIES = {
    "gaussian": lambda x, sd: stats.norm.pdf(x, scale=sd),
    "laplace": lambda x, sd: stats.laplace.pdf(x, scale=sd / 2**0.5),
    "truncated": lambda x, sd: stats.truncnorm.pdf(x, -BOUND / sd, BOUND / sd, scale=sd),
    "log-gamma": lambda x, sd: stats.loggamma.pdf(
        x.clip(max=50) + np.log(sd**-2 + 0.5), sd**-2 + 1
    ),
}


def integrate_one_tree(trees, codes, kind, log_stretches, log_likelihood):
    """Give `(tree, stretch)` evidences, and `(tree, stretch, 2, row)` moments of the fit."""
    x = np.sinh(np.linspace(-6, 6, 6001))
    x = BOUND * np.linspace(-1, 1, 2001) * (1 - 1e-12) if kind == "truncated" else x
    by_row = log_likelihood(x[:, None]).T
    prior = LEAF_DENSITIES[kind](x, SCALE * np.exp(log_stretches)[:, None]) * np.gradient(x)
    prior[:, [0, -1]] /= 2

    evidence = np.ones((len(trees), len(prior)))
    moments = np.zeros((*evidence.shape, 2, len(Y)))
    for i, tree in enumerate(trees):
        slots = ref.leaf_of_rows(tree, codes)
        for rows in slots == np.unique(slots)[:, None]:
            sums = prior @ (np.exp(rows @ by_row) * x ** np.arange(3)[:, None]).T
            evidence[i] *= sums[:, 0]
            moments[i] += (sums[:, 1:] / sums[:, :1])[..., None] * rows
    return evidence, moments


NET = SplitNet.from_data(X)


def run_one_tree(kind, sample_scale, advance):
    """Give the trees, fits and stretches of chains that go on by `advance`, a kind of `step`."""
    bins, bound = NET.encode(X), BOUND if kind == "truncated" else None
    prior = make_prior(NET, 1, leaves=kind, leaf_bound=bound, sample_scale=sample_scale)
    return run_chains(
        lambda key, state: advance(key, state, prior, bins)[0],
        init(jax.random.key(0), prior, bins),
        lambda state: (tree_keys(state.forest), state.fit, state.log_stretch),
        num_chains=100,
        num_warmup=400,
        num_draws=150,
    )


def assert_matches_quadrature(draws, kind, sample_scale, log_likelihood):
    """`log_likelihood` takes a `(point, 1)` leaf value, and gives `(point, row)` terms."""
    codes, box = ref.data_codes(NET.encode(X)), ref.root_box(NET.num_cuts)
    trees, probs = list(ref.all_trees(box, DEPTH)), ref.polynomial(0.8, 0.7, DEPTH)
    stretches = 2.6 * (np.arange(-29, 30, 2) / 30 if sample_scale else np.zeros(1))
    joint, moments = integrate_one_tree(trees, codes, kind, stretches, log_likelihood)
    joint *= np.array([[ref.tree_prior(tree, box, probs, np.ones(2))] for tree in trees])
    joint *= stats.norm.pdf(stretches, scale=1.3)
    joint /= joint.sum()

    keys, fits, log_stretches = draws
    assert_tree_frequencies(index_of(keys, trees), trees, joint.sum(axis=1))
    for power in 1, 2:
        expected = np.einsum("ts,tsr->r", joint, moments[:, :, power - 1])
        assert_mean((fits**power).mean(axis=1), expected)
        assert_mean((log_stretches**power).mean(axis=1), joint.sum(axis=0) @ stretches**power)


@pytest.mark.parametrize(
    ("kind", "sample_scale"), [*((kind, True) for kind in LEAF_DENSITIES), ("log-gamma", False)]
)
def test_each_kind_of_leaf_matches_quadrature(kind, sample_scale):
    def advance(*forest):
        if kind == "log-gamma":
            return step_counts(*forest, COUNTS, jnp.log(WEIGHTS))
        return step(*forest, Y, PRECISION)

    def log_likelihood(x):
        if kind == "log-gamma":
            return COUNTS * x - WEIGHTS * np.exp(x.clip(max=50))
        return -PRECISION * (Y - x) ** 2 / 2

    draws = run_one_tree(kind, sample_scale, advance)

    assert_matches_quadrature(draws, kind, sample_scale, log_likelihood)
