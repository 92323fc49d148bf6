import jax
import numpy as np
import pytest
from scipy import stats

from jaxbart import SplitNet
from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.prediction import Predictor
from jaxbart.families.mixtures import normal_quantiles
from jaxbart.forest.packing import pack
from jaxbart.forest.steps import pool_steps
from tests import reference as ref


def record(forests, capacity):
    stacked = jax.tree.map(lambda *heaps: np.stack(heaps), *forests)
    return jax.jit(jax.vmap(lambda forest: pack(forest, capacity)))(stacked)


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize(("num_trees", "num_rows"), [(1, 1), (70, 2053)])
def test_stored_draws_predict_as_the_heaps_do(num_trees, num_rows, accelerated, monkeypatch):
    monkeypatch.setattr("jaxbart.forest.bins.is_accelerator", lambda device=None: accelerated)
    rng = np.random.default_rng(0)
    net = SplitNet.from_data(np.zeros((1, 3)), [np.arange(count) for count in (2, 5, 400)])
    bins = net.bin(rng.uniform(-1, [3, 6, 400], (num_rows, 3)))
    forests = [ref.random_forest(rng, net.num_cuts, num_trees, 7, np.uint16) for _ in range(12)]
    forests.append(ref.to_forest([{}] * num_trees, 7, np.ones((256, num_trees)), np.uint16))
    predictor = Predictor(ForestDraws.from_packed(record(forests, 4096)))

    draws, mean = predictor.summarise(bins, (13,), lambda draws, _: draws), predictor.mean(bins)

    expected = np.array([ref.sum_of_trees(forest, ref.data_codes(bins)) for forest in forests])
    np.testing.assert_allclose(draws, expected, atol=1e-4)
    np.testing.assert_allclose(mean, expected.mean(axis=0), atol=1e-4)


def test_heaps_survive_a_trip_through_stored_draws():
    rng = np.random.default_rng(0)
    forests = [ref.random_forest(rng, [9, 300, 2], 7, 4, np.uint16) for _ in range(5)]
    stack = jax.tree.map(lambda *heaps: np.stack(heaps), *forests)
    order, codes = np.array([3, 0, 0, 4, 1]), rng.integers(1, [[11], [302], [4]], (3, 500))

    draws = ForestDraws.from_heaps(stack)
    back = draws.take(order).to_heaps(stack)

    jax.tree.map(
        np.testing.assert_array_equal,
        vars(draws),
        vars(ForestDraws.from_packed(record(forests, 224))),
    )
    for place, index in enumerate(order):
        forest = jax.tree.map(lambda heap, place=place: heap[place], back)
        assert ref.to_trees(forest) == ref.to_trees(forests[index])
        assert np.array_equal(
            ref.sum_of_trees(forest, codes), ref.sum_of_trees(forests[index], codes)
        )
    trees = [tree for forest in forests for tree in ref.to_trees(forest)]
    leaves, depths = draws.tree_sizes()
    assert leaves.tolist() == [len(tree) + 1 for tree in trees]
    assert depths.tolist() == [max(tree, default=0).bit_length() for tree in trees]


def test_packing_says_when_the_nodes_do_not_fit():
    forest = ref.random_forest(np.random.default_rng(0), [9, 9], 30, 5)
    size = 30 + 2 * int(np.count_nonzero(forest.cut))
    assert record([forest], size).fits
    assert not record([forest], size - 1).fits


def test_repeated_trees_are_pooled_for_the_mean():
    tree = {1: (0, 3), 3: (1, 2)}
    draws = ForestDraws.from_packed(record([ref.to_forest([tree, tree, {1: (0, 3)}], 2)] * 5, 16))
    assert len(pool_steps(draws.to_steps()[1])[0].height) == 2


@pytest.mark.parametrize("sigma", [1e-3, 0.3, 50.0])
@pytest.mark.parametrize("tail", [0.25, 0.05, 1e-4])
def test_interval_ends_leave_the_right_mass_in_each_tail(sigma, tail):
    rng = np.random.default_rng(0)
    means = np.float32(rng.lognormal(size=(333, 20)) + 10 * (rng.random((333, 20)) < 0.1))
    sigmas, scale = np.float32(sigma * rng.uniform(0.5, 2, 333)), np.float32(rng.uniform(1, 3, 20))

    low, high = np.asarray(
        normal_quantiles(means, np.outer(sigmas, scale), *np.float32([[tail, tail], [1, -1]])),
        float,
    )

    mixture = stats.norm(means, np.outer(sigmas, scale))
    margin = 2e-4 * np.sqrt(means.var(axis=0) + mixture.var().mean(axis=0))
    for mass, end, side in (mixture.cdf, low, 1), (mixture.sf, high, -1):
        assert np.all(mass(end - side * margin).mean(axis=0) <= tail)
        assert np.all(mass(end + side * margin).mean(axis=0) >= tail)
