import jax
import numpy as np
import pytest

from jaxbart import SplitNet, evaluate
from jaxbart.forest.bins import padded_size
from jaxbart.forest.groups import sum_groups
from jaxbart.forest.likelihoods import Sums
from tests import reference as ref

both_shapes = pytest.mark.parametrize("accelerated", [False, True])


@both_shapes
@pytest.mark.parametrize("num_rows", [3, 1009, 70_001])
def test_a_light_group_keeps_its_sums_beside_heavy_ones(num_rows, accelerated):
    rng = np.random.default_rng(0)
    group = np.arange(num_rows) % 3
    weight = np.float32(rng.uniform(1, 2, num_rows) * np.array([1e-15, 1e12, 1e-3])[group])
    total = np.float32(weight * rng.uniform(1, 2, num_rows))
    bins = ref.shaped(SplitNet.from_data(group[:, None]).encode(group[:, None]), accelerated)

    masks = [bins.codes[0] > cut for cut in range(3)]
    sums = jax.jit(sum_groups)(bins, masks, Sums(bins.pad(weight), bins.pad(total)))

    expected = [np.bincount(group, weight), np.bincount(group, total)]
    np.testing.assert_allclose(np.array(sums).T, expected, rtol=2e-5)


@both_shapes
@pytest.mark.parametrize(
    ("num_values", "dtype"), [(255, np.uint8), (256, np.uint16), (70_000, np.uint32)]
)
def test_evaluation_matches_a_naive_descent(num_values, dtype, accelerated):
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.arange(num_values), rng.integers(3, size=num_values)])
    net = SplitNet.from_data(rows, "observed")
    bins = ref.shaped(net.encode(rows), accelerated)
    forest = ref.random_forest(rng, net.num_cuts, 9, 6, dtype)

    fit = jax.jit(evaluate)(forest, bins)

    assert bins.codes.dtype == dtype
    np.testing.assert_allclose(fit, ref.sum_of_trees(forest, ref.data_codes(bins)), atol=1e-5)


def test_padding_is_small_and_takes_few_sizes():
    rows = np.arange(1024, 20_000)
    sizes = np.array([padded_size(int(count)) for count in rows])
    assert np.all((rows <= sizes) & (sizes <= 1.0625 * rows))
    assert len(set(sizes)) < 80
