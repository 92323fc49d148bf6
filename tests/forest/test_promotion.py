"""The core where promotion of ranks or dtypes is an error. Tracing and lowering would raise it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbart import (
    ForestPrior,
    SplitNet,
    evaluate,
    init,
    sample_prior,
    step,
    step_counts,
    step_given,
)
from jaxbart.chains.draws import ForestDraws, to_recorded
from tests import reference as ref

ROWS = np.float32(np.random.default_rng(0).integers(5, size=(20, 2)))
COUNTS = np.arange(20) % 3


@pytest.fixture(autouse=True)
def _strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize("leaves", ["gaussian", "laplace", "truncated", "log-gamma"])
def test_every_kind_of_prior_lowers(leaves):
    net, is_rich = SplitNet.from_data(ROWS), leaves == "gaussian"

    def chain(key, scale, rows):
        settings = {"leaves": leaves, "sparse": is_rich, "sample_scale": True, "max_depth": 3}
        prior = ForestPrior.create(net, num_trees=16, scale=scale, split_prob=scale / 2, **settings)
        bins = net.encode(rows)
        state = (sample_prior if is_rich else init)(key, prior, bins)
        state, _ = (step_counts if leaves == "log-gamma" else step)(
            key, state, prior, bins, COUNTS, 1
        )
        if is_rich:
            state, _ = step_given(key, state, prior, bins, lambda fit: -jnp.sum(jnp.abs(fit)))
        return evaluate(state.forest, bins)

    keys = jax.random.split(jax.random.key(0), 3)
    lowered = jax.jit(jax.vmap(chain, (0, 0, None))).lower(keys, np.float32([1, 1, 1]), ROWS)

    assert (lowered.out_info.shape, lowered.out_info.dtype) == ((3, 20), jnp.float32)


def test_recorded_forests_are_evaluated():
    net = SplitNet.from_data(ROWS)
    bins, forest = net.encode(ROWS), ref.random_forest(np.random.default_rng(0), net.num_cuts, 4, 3)

    found = evaluate(to_recorded(ForestDraws.from_heaps(jax.device_get(forest))), bins)

    np.testing.assert_allclose(found[0], ref.sum_of_trees(forest, ref.data_codes(bins)), atol=1e-5)
