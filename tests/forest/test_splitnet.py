import numpy as np
import pytest

from jaxbart import SplitNet
from tests.reference import data_codes


def codes_of(net, values):
    return data_codes(net.encode(np.array(values, float)[:, None])).tolist()


def test_a_value_on_a_cutpoint_goes_left():
    net = SplitNet.from_data([[0.0]], [[2.0, 1.0, 1.0]])
    assert codes_of(net, [-np.inf, 1, np.nextafter(1, 2), 2, np.inf]) == [[1, 1, 2, 2, 3]]


def test_missing_values_can_go_either_way_or_be_cut_off_alone():
    net = SplitNet.from_data([[1.0], [2.0], [np.nan]])
    assert codes_of(net, [1, 2, np.nan]) == [[2, 3, 1], [1, 2, 3]]
    assert net.feature_of_column.tolist() == [0, 0]


def test_a_missing_value_in_a_column_that_was_complete_counts_as_its_median():
    net = SplitNet.from_data([[1.0], [2.0], [50.0]])
    assert codes_of(net, [np.nan]) == codes_of(net, [2])


def test_neighbouring_floats_are_told_apart():
    values = 1e9 + np.spacing(1e9) * np.arange(4)
    assert codes_of(SplitNet.from_data(values[:, None]), values) == [[1, 2, 3, 4]]


@pytest.mark.parametrize("method", ["auto", "quantile", "grid", "observed"])
@pytest.mark.parametrize("seed", range(3))
def test_codes_keep_the_order_and_ignore_the_units(method, seed):
    values = np.sort(np.random.default_rng(seed).lognormal(size=2000).round(3) * np.pi**0.5)
    net, moved = (SplitNet.from_data(x[:, None], method) for x in (values, 64 * values))

    (codes,) = codes_of(net, values)

    assert np.all(np.diff(codes) >= 0)
    assert [codes] == codes_of(moved, 64 * values)
    assert len(net.cutpoints[0]) <= 254 or method == "observed"


def test_the_default_resolves_both_the_bulk_and_the_tail_of_a_skewed_column():
    values = np.sort(np.random.default_rng(0).lognormal(0, 2, 100_000))

    (codes,) = codes_of(SplitNet.from_data(values[:, None]), values)

    assert len(set(codes[:50_000])) >= 100
    assert len(set(codes[-100:])) >= 10


@pytest.mark.parametrize("cutpoints", ["even", [[1.0]], [1.0, 2.0], [[1.0], [np.nan]], 5])
def test_bad_cutpoints_are_refused(cutpoints):
    with pytest.raises(ValueError, match="cutpoints"):
        SplitNet.from_data(np.eye(2), cutpoints)


@pytest.mark.parametrize("num_levels", [2, 3, 7])
def test_one_cut_can_set_any_level_of_a_small_category_apart(num_levels):
    values = np.arange(num_levels)
    net = SplitNet.from_data(values[:, None], categories={0: np.zeros(num_levels + 1)})
    codes = np.array(codes_of(net, values))
    assert np.all(np.sort(codes) == values + 1)
    assert np.all(((codes == 1) | (codes == num_levels)).any(axis=0))


def test_a_large_category_has_unrelated_shuffles_and_the_order_of_its_scores():
    values, scores = np.arange(500), np.append(np.repeat([2.0, -1, 0, 0, 5], 100), 0)
    codes = np.array(codes_of(SplitNet.from_data(values[:, None], categories={0: scores}), values))
    assert np.abs(np.corrcoef([*codes[:-1], values]) - np.eye(8)).max() < 0.2
    assert codes[-1, ::100].tolist() == [3, 1, 2, 2, 4]
