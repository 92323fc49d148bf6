from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbart import ForestPrior, SplitNet, StepInfo, evaluate, init, step
from tests import reference as ref

ROWS = np.random.default_rng(0).integers(8, size=(61, 3))
NET = SplitNet.from_data(ROWS)
TARGET = np.sin(ROWS[:, 0]) + (ROWS[:, 1] > 3) * (ROWS[:, 2] > 3)


def run(key, prior, bins, target, precision, num_sweeps):
    def sweep(state, key):
        return step(key, state, prior, bins, target, precision)

    return lax.scan(sweep, init(key, prior, bins), jax.random.split(key, num_sweeps))


def test_the_fit_does_not_drift_in_100000_sweeps_at_a_signal_to_noise_ratio_of_10000():
    bins, prior = NET.encode(ROWS), ForestPrior.create(NET, num_trees=16, scale=1e4, max_depth=4)
    target = 1e4 * TARGET + np.random.default_rng(1).normal(size=len(ROWS))

    # The count stops one sweep short of a refresh, where the drift is largest.
    state, _ = jax.jit(run, static_argnums=5)(jax.random.key(0), prior, bins, target, 1.0, 100_049)

    assert np.std(state.fit - target) < 3
    assert np.abs(state.fit - ref.sum_of_trees(state.forest, ref.data_codes(bins))).max() < 0.1


@pytest.mark.parametrize("x64", [False, True])
def test_chains_run_under_vmap_and_keep_their_books(x64):
    with jax.enable_x64(x64):
        bins, keys = NET.encode(ROWS), jax.random.split(jax.random.key(0), 3)
        prior = ForestPrior.create(NET, num_trees=8, max_depth=12, sparse=True, split_decay=1.0)
        targets = np.outer([1, -1, 2], TARGET)

        chains = jax.vmap(lambda key, target: run(key, prior, bins, target, 100.0, 150))
        states, infos = jax.jit(chains)(keys, targets)
        fits = jax.jit(jax.vmap(evaluate, (0, None)))(states.forest, bins)

    assert states.fit.dtype == jnp.float32
    np.testing.assert_allclose(states.fit, fits, atol=1e-4)
    assert np.all(np.std(states.fit - targets, axis=1) < 0.25)
    num_splits = np.sum(np.asarray(states.forest.cut) > 0, axis=(1, 2))
    np.testing.assert_array_equal(num_splits, np.sum(infos.grows - infos.prunes, axis=1))
    np.testing.assert_array_equal(infos.leaf_visits + infos.twig_visits, 16)
    np.testing.assert_array_equal(states.move_totals, np.sum(infos, axis=2).T)
    assert infos.twig_shifts.sum() > 0
    assert infos.inner_shifts.sum() > 0


@pytest.mark.parametrize("precision", [30.0, np.linspace(1, 60, len(ROWS))], ids=["one", "by row"])
def test_an_accelerator_makes_the_moves_that_a_cpu_makes(precision):
    # 19 trees leave a block part empty, and deep ones have more leaves than one pass adds.
    prior = ForestPrior.create(NET, num_trees=19, max_depth=6, split_decay=0.2)
    rng, program = np.random.default_rng(0), jax.jit(step)
    forest = ref.random_forest(rng, NET.num_cuts, 19, 6, np.uint8)
    shapes = [ref.shaped(NET.encode(ROWS), accelerated) for accelerated in (False, True)]
    state = init(jax.random.key(0), prior, shapes[0])
    state = replace(state, forest=forest, fit=jax.jit(evaluate)(forest, shapes[0]))

    for key in jax.random.split(jax.random.key(0), 120):
        state, other = (program(key, state, prior, bins, TARGET, precision)[0] for bins in shapes)
        np.testing.assert_array_equal(other.forest.cut, state.forest.cut)
        np.testing.assert_allclose(other.forest.value, state.forest.value, atol=1e-4)
        np.testing.assert_allclose(other.fit, state.fit, atol=1e-4)

    assert StepInfo(*state.move_totals).inner_shifts > 10
    assert np.sum(state.forest.cut > 0, axis=0).max() > 12


def test_rows_with_no_cutpoints_fit_their_mean():
    net = SplitNet.from_data(np.ones((50, 2)))
    bins, prior = net.encode(np.ones((50, 2))), ForestPrior.create(net, num_trees=16, sparse=True)

    state, _ = jax.jit(run, static_argnums=5)(jax.random.key(0), prior, bins, np.ones(50), 1e4, 50)

    assert not state.forest.cut.any()
    assert np.isfinite(state.proportions.log_proportions).all()
    np.testing.assert_allclose(state.fit, 1, atol=0.01)


def test_mismatched_shapes_are_refused():
    key, bins, prior = jax.random.key(0), NET.encode(ROWS), ForestPrior.create(NET)
    with pytest.raises(ValueError, match=r"61 rows.*\(60,\)"):
        step(key, init(key, prior, bins), prior, bins, TARGET[1:], 1.0)
    with pytest.raises(ValueError, match="same SplitNet"):
        init(key, prior, SplitNet.from_data(ROWS[:, :2]).encode(ROWS[:, :2]))


def test_steps_outside_jit_compile_once(compilations):
    key, bins, prior = jax.random.key(0), NET.encode(ROWS), ForestPrior.create(NET, num_trees=16)
    state, _ = step(key, init(key, prior, bins), prior, bins, TARGET, 1.0)
    compilations.clear()

    assert int(step(key, state, prior, bins, 2 * TARGET, 3.0)[0].num_sweeps) == 2
    assert not compilations


def test_a_row_with_no_precision_may_hold_nan():
    key, bins, prior = jax.random.key(0), NET.encode(ROWS), ForestPrior.create(NET, num_trees=16)
    state, is_seen = init(key, prior, bins), np.arange(len(ROWS)) % 3 > 0

    def fit(filler, precision):
        return step(key, state, prior, bins, np.where(is_seen, TARGET, filler), precision)[0].fit

    np.testing.assert_allclose(fit(np.nan, is_seen), fit(7, is_seen), atol=1e-5, equal_nan=False)
    assert np.isnan(fit(np.nan, np.ones(len(ROWS)))).any()


@pytest.mark.parametrize("columns", [[0, 1], [0, 1, 2, 2]], ids=["fewer", "more"])
def test_bins_of_a_net_of_another_shape_are_refused(columns):
    key, prior = jax.random.key(0), ForestPrior.create(NET, num_trees=16)
    state = init(key, prior, NET.encode(ROWS))
    other = SplitNet.from_data(ROWS[:, columns]).encode(ROWS[:, columns])
    message = f"bins have {len(columns)} columns and the forest has 3"

    for call in evaluate, jax.jit(evaluate):
        with pytest.raises(ValueError, match=message):
            call(state.forest, other)
    with pytest.raises(ValueError, match=message):
        step(key, state, prior, other, TARGET, 1.0)
