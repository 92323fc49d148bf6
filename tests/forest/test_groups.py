import jax
import numpy as np
import pytest

from jaxbart import ForestPrior, SplitNet, init
from jaxbart.forest.groups import Tally, find_groups
from jaxbart.forest.likelihoods import Sums
from jaxbart.forest.sites import choose_sites
from tests import reference as ref

NUM_TREES = 4


@pytest.mark.parametrize(("num_rows", "num_values"), [(301, 9), (40_009, 300)])
def test_one_pass_gives_each_tree_the_sums_after_the_earlier_trees(num_rows, num_values):
    rng = np.random.default_rng(0)
    rows = rng.integers(num_values, size=(num_rows, 2))
    net = SplitNet.from_data(rows, "observed")
    cpu, accelerated = (ref.shaped(net.encode(rows), shape) for shape in (False, True))
    prior = ForestPrior.create(net, num_trees=NUM_TREES, max_depth=3)
    forest = ref.random_forest(rng, net.num_cuts, NUM_TREES, 3, cpu.codes.dtype)
    residuals, changes = np.float32(rng.normal(size=cpu.width)), rng.normal(size=(NUM_TREES, 3))

    @jax.jit
    def both_ways(key, forest, residuals):
        table = init(key, prior, cpu).proportions.table
        sites = choose_sites(jax.random.bits(key, (6, NUM_TREES)), forest, prior, table)
        where = sites.column, sites.box, sites.slot, jax.numpy.pad(sites.cuts, [(1, 0), (0, 0)])
        tally = Tally.of(
            cpu, find_groups(accelerated, *where, 0, NUM_TREES), Sums(np.float32(2), 2 * residuals)
        )
        sums = []
        for change in changes:
            sums.append(tally.next_sums())
            tally = tally.after(change)
        return sums, [find_groups(cpu, *where, tree).masks[0] for tree in range(NUM_TREES)]

    sums, masks = jax.device_get(both_ways(jax.random.key(0), forest, residuals))

    for of_tree, nested, change in zip(sums, masks, changes, strict=True):
        members = np.sum(nested, axis=0) == np.arange(1, 4)[:, None]
        expected = 2 * np.column_stack([members.sum(axis=1), members @ residuals.astype(float)])
        np.testing.assert_allclose(of_tree, expected, atol=1e-6 * num_rows)
        residuals = residuals - change @ members
    assert np.count_nonzero(sums) > 12
