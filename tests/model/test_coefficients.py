import jax.numpy as jnp
import numpy as np
import pytest

from jaxbart.model.coefficients import Root
from jaxbart.model.forms import Logistic, Poisson


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_closed_forms_agree_with_lapack(size):
    rng = np.random.default_rng(0)
    halves, vectors = rng.normal(size=(5, size, 6)), rng.normal(size=(5, size))
    lower = np.linalg.cholesky(halves @ halves.mT)

    root = Root.of(jnp.float32(halves @ halves.mT))

    np.testing.assert_allclose(root.lower, lower, atol=1e-5)
    for transposed, matrix in (False, lower), (True, lower.mT):
        expected = np.linalg.solve(matrix, vectors[..., None])[..., 0]
        np.testing.assert_allclose(root.solve(jnp.float32(vectors), transposed), expected, 1e-4)


def test_gains_hold_for_tiny_steps_and_far_into_the_tails():
    value, change = np.meshgrid([-200.0, -20, 0.25, 12], [-150, -20, -(2.0**-12), 0.5, 40])
    rise = np.logaddexp(0, value + change) - np.logaddexp(0, value)
    poisson = 3 * change - np.exp(value + change) + np.exp(value)

    for form, expected in (Logistic(3, 2, 0), 3 * change - 5 * rise), (Poisson(3, 0), poisson):
        # A gain is a difference of two parts, each of which float32 rounds.
        errors = np.abs(form.gain(*jnp.float32([value, change])) - expected)
        assert np.all(errors < 1e-5 * (np.abs(expected) + np.abs(change)))
