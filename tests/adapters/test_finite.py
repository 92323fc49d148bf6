"""The error for a chain that is not finite. Each adapter's tests check that it is raised."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbart.adapters.finite import require_finite
from tests.adapters.problems import stops


def test_one_chain_among_several_is_enough():
    @jax.jit
    @jax.vmap
    def check(value):
        require_finite("x", {"x": value})
        return value

    np.testing.assert_array_equal(check(jnp.ones(3)), 1)
    with stops("x"):
        check(jnp.array([1, jnp.inf, 1])).block_until_ready()


def test_outside_jit_the_error_is_plain():
    with pytest.raises(ValueError, match="stopped being finite in x"):
        require_finite("x", [1.0, np.nan])
