"""The functional API, as a user's own JAX code calls it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbart
from jaxbart import ForestPrior, SplitNet, evaluate, init, run_chains, step
from tests import reference as ref

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).random((83, 2))
NET = SplitNet.from_data(ROWS)
BINS, TARGET = NET.encode(ROWS), np.float32(3 * (ROWS[:, 0] > 0.5))
SHAPE = {"num_trees": 16, "max_depth": 2}


def start_two(key, data):
    forests = [init(key, data["prior"], bins) for bins in data["bins"]]
    return {"forests": forests, "key": key, "count": 0}


def step_two(key, state, data):
    forests = [
        step(jax.random.fold_in(key, i), trees, data["prior"], bins, target, 25.0)[0]
        for i, (trees, bins, target) in enumerate(
            zip(state["forests"], data["bins"], data["targets"], strict=True)
        )
    ]
    return state | {"forests": forests, "count": state["count"] + 1}


def record_two(state, data):
    return [(trees.forest, trees.fit) for trees in state["forests"]], state["count"]


def test_two_forests_on_rows_of_their_own_run_in_64_bit_mode():
    with jax.enable_x64():
        bins, prior = [BINS, NET.encode(ROWS[:7])], ForestPrior.create(NET, scale=3.0, **SHAPE)
        data = {"prior": prior, "bins": bins, "targets": [TARGET, -TARGET[:7]]}
        lengths = {"num_chains": 3, "num_warmup": 100, "num_draws": 20, "thin": 3}

        pairs, counts = run_chains(KEY, start_two, step_two, data, record=record_two, **lengths)

        for (forests, fits), rows, target in zip(pairs, bins, data["targets"], strict=True):
            assert np.abs(fits.mean(axis=(0, 1)) - target).mean() < 0.15
            np.testing.assert_allclose(jax.jit(evaluate)(forests, rows), fits, atol=1e-4)
        np.testing.assert_allclose(evaluate(forests.mean(), rows), fits.mean((0, 1)), atol=1e-4)
    np.testing.assert_array_equal(counts, [103 + 3 * np.arange(20)] * 3)


def test_a_state_is_kept_without_its_rows_by_default():
    def start(key, prior):
        return jax.vmap(init, (0, None, None))(jax.random.split(key), prior, BINS), 1

    prior = ForestPrior.create(NET, **SHAPE)
    forests, halves = run_chains(
        KEY, start, lambda key, x, _: (x[0], x[1] / 2), prior, num_warmup=0, num_draws=2, thin=1
    )

    assert isinstance(forests, jaxbart.RecordedForests)
    assert forests.shape == (8, 2, 2)
    np.testing.assert_array_equal(halves, [[0.5, 0.25]] * 8)
    narrow = SplitNet.from_data(ROWS[:, :1]).encode(ROWS[:, :1])
    for recorded in forests, forests.mean():
        with pytest.raises(ValueError, match="same SplitNet"):
            jax.jit(evaluate)(recorded, narrow)


def test_vmap_runs_over_hyperparameters_and_data_sets():
    def chain(scale, split_prob, rows):
        bins = NET.encode(rows)
        prior = ForestPrior.create(NET, scale=scale, split_prob=split_prob, **SHAPE)

        def sweep(state, key):
            state, _ = step(key, state, prior, bins, 3.0 * (rows[:, 0] > 0.5), 4.0)
            return state, state.forest

        forests = lax.scan(sweep, init(KEY, prior, bins), jax.random.split(KEY, 99))[1]
        return evaluate(forests, BINS)[50:].mean(axis=0), jnp.sum(forests.cut[-1] > 0)

    settings = np.array([2, 1e-3, 2]), np.array([0.9, 0.9, 1e-20]), np.stack([1 - ROWS] * 3)
    fits, num_splits = jax.jit(jax.vmap(chain))(*settings)

    assert np.abs(fits[0] - TARGET).mean() < 0.3
    assert np.abs(fits[1]).max() < 0.01
    assert num_splits[2] < 4 < num_splits[0]


@pytest.mark.parametrize("x64", [False, True])
def test_traced_rows_get_the_codes_of_host_rows(x64):
    rng, dtype = np.random.default_rng(0), np.float64 if x64 else np.float32
    rows = np.column_stack([rng.normal(size=400), rng.integers(4, size=400), np.ones(400)])
    rows[::9, 0], rows[:2, 2] = np.nan, [-1e300, 1e300]
    net = SplitNet.from_data(rows, categories={1: np.arange(5)})
    on_cuts = np.resize(net.cutpoints[0], 400).astype(dtype)
    new = np.column_stack([on_cuts, rows[:, 1], np.resize([0, np.inf, -np.inf, np.nan], 400)])
    new = new.astype(dtype)
    new[::7, :2] = np.nan

    with jax.enable_x64(x64):
        traced = jax.jit(net.encode)(new)
        planes = jax.jit(lambda codes: jaxbart.Bins.create(codes, 400, True))(traced.codes).planes

    np.testing.assert_array_equal(traced.codes, net.encode(new).codes, strict=True)
    np.testing.assert_array_equal(planes, ref.shaped(traced, True).planes)
