import numpy as np
import pytest

from jaxbart import datasets
from jaxbart.datasets import Piecewise


def test_the_named_functions_have_their_values():
    assert datasets.friedman([[1, 0.5, 0, 0.1, 0.2, 9]]) == pytest.approx([10 + 5 + 1 + 1])
    assert datasets.doppler([[0], [0.79], [1]]) == pytest.approx([0, (0.79 * 0.21) ** 0.5, 0])
    rows = np.array([[0.1, 0.2], [0.1, 0.7], [0.4, 0.9], [0.6, 0.7]])
    for jump, steps in ("axis", [-1, 1, 1, -1]), ("oblique", [-1, -1, 1, 1]):
        assert datasets.ripple(rows, jump) - datasets.ripple(rows) == pytest.approx(steps)


def test_the_noise_has_its_size_and_the_seed_repeats():
    X, y = datasets.make_regression(datasets.friedman, 20_000, 6, noise=0.3, random_state=0)
    assert np.std(y - datasets.friedman(X)) == pytest.approx(0.3, rel=0.03)
    np.testing.assert_array_equal(
        datasets.make_regression(datasets.friedman, 20_000, 6, 0.3, 0)[1], y
    )


@pytest.mark.parametrize("exponents", [[0.5], [0.4, 0.8], [0.7, 0.5, 0.6]])
def test_a_piece_is_as_rough_along_each_side_as_it_says(exponents):
    function = Piecewise.random(exponents, random_state=0)
    X, steps = np.random.default_rng(0).random((4000, len(exponents))) * 0.9, [1e-3, 1e-2]
    for direction, exponent in zip(np.eye(len(exponents)), function.smoothness[0], strict=True):
        changes = [np.std(function(X + step * direction) - function(X)) for step in steps]
        assert np.polyfit(np.log(steps), np.log(changes), 1)[0] == pytest.approx(exponent, abs=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_the_pieces_fill_the_cube_and_ignore_other_features(seed):
    function = Piecewise.random([1, 0.5], features=[3, 1], num_pieces=5, jump=50, random_state=seed)
    X = np.random.default_rng(seed).random((2000, 4))

    values = function(X)

    assert np.diff(function.boxes, axis=1).prod(axis=2).sum() == pytest.approx(1)
    assert np.unique(np.round(values / 50)).tolist() == [-2, -1, 0, 1, 2]
    np.testing.assert_array_equal(function(X * [0, 1, 0, 1]), values)
    total = datasets.additive(function, datasets.doppler)(X)
    np.testing.assert_allclose(total, values + datasets.doppler(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: datasets.friedman(np.ones((3, 4))), "5 features or more"),
        (lambda: Piecewise.random([1.5]), "smoothness must"),
        (lambda: Piecewise.random([]), "smoothness must"),
        (lambda: Piecewise.random([1, 1], features=[2, 2]), "features must"),
        (lambda: Piecewise.random([1], features=[-1]), "features must"),
        (lambda: Piecewise.random([1])([[1.5]]), "unit cube"),
        (lambda: datasets.doppler([[-0.5]]), "unit cube"),
    ],
)
def test_a_fault_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
