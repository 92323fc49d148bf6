import arviz
import jax
import numpy as np
import pytest
from scipy.signal import lfilter

from jaxbart import convergence


def awkward_draws(num_chains, num_draws):
    """Sticky, antithetic, shifted, spread, heavy-tailed, tied, offset and tiny quantities."""
    noise = np.random.default_rng(num_draws).normal(size=(8, num_chains, num_draws))
    chain = np.arange(num_chains)[:, None]
    columns = [
        lfilter([1], [1, -0.95], noise[0]),
        lfilter([1], [1, 0.5], noise[1]),
        noise[2] + chain,
        noise[3] * (1 + chain),
        np.exp(8 * noise[4]),
        np.round(1.3 * noise[5]),
        1e12 + noise[6],
        -1e-40 * noise[7],
    ]
    return np.stack(columns, axis=2)


@pytest.mark.parametrize("shape", [(4, 1000), (64, 70), (3, 401), (4, 25)], ids=str)
def test_the_statistics_match_arviz(shape, monkeypatch):
    monkeypatch.setattr(convergence, "BLOCK_VALUES", 10_000)
    draws = awkward_draws(*shape)
    rescaled = (draws - draws.min(axis=(0, 1))) / np.ptp(draws, axis=(0, 1))
    data = arviz.convert_to_dataset(np.concatenate([draws[..., :6], rescaled[..., 6:]], axis=2))
    expected = [
        arviz.rhat(data),
        arviz.ess(data, method="bulk"),
        arviz.ess(data, method="tail", prob=(0.05, 0.95)),
        arviz.mcse(data) / data.std(("chain", "draw"), ddof=1),
    ]

    for ours, theirs in zip(convergence.summarize(draws), expected, strict=True):
        np.testing.assert_allclose(ours, theirs["x"], rtol=1e-3)


def test_each_statistic_works_inside_jit_and_vmap_and_marks_what_it_cannot_judge():
    draws = np.float32(np.random.default_rng(0).normal(size=(2, 3, 41, 2, 2)))
    draws[..., 0, 0], draws[:, 1, 7, 0, 1] = 5, np.nan

    def one_by_one(draws):
        return [getattr(convergence, name)(draws) for name in convergence.Summary._fields]

    found = np.array(jax.jit(jax.vmap(one_by_one))(draws))

    np.testing.assert_allclose(found[:, 1], convergence.summarize(draws[1]), rtol=1e-4)
    np.testing.assert_allclose(found[:, 0, 0, 0], [np.nan, 120, 120, 120**-0.5], rtol=1e-6)
    assert np.isnan(found[:, :, 0, 1]).all()
    assert np.isfinite(found[:, :, 1]).all()


def test_an_accelerator_ranks_alike_and_never_calls_the_host():
    values = np.random.default_rng(0).integers(-20, 20, (5, 61), np.int32)
    values[1] = values[0].max()
    by_search, on_cpu = map(jax.vmap, (convergence._rank_by_search, convergence._rank_on_cpu))
    np.testing.assert_array_equal(jax.jit(by_search)(values), on_cpu(values))

    exported = jax.export.export(jax.jit(convergence.summarize), platforms=["cuda"])
    assert "callback" not in exported(np.zeros((4, 10, 3), np.float32)).mlir_module()


@pytest.mark.parametrize("num_draws", [1, 5])
def test_nested_rhat_has_its_closed_form(num_draws):
    rng = np.random.default_rng(0)
    groups, chains = rng.normal(size=(8, 1, 1, 4000)), rng.normal(size=(8, 16, 1, 4000))
    draws = 0.5 * groups + chains + 2 * rng.normal(size=(8, 16, num_draws, 4000))
    of_chain_mean = 1 + 4 / num_draws
    between, within = 0.25 + of_chain_mean / 16, of_chain_mean + 4 * (num_draws > 1)

    found = convergence.nested_rhat(draws.reshape(128, num_draws, -1), 8)

    assert np.mean(found**2 - 1) == pytest.approx(between / within, rel=0.05)


def test_converged_chains_pass_the_stated_bound_on_nested_rhat_one_time_in_twenty():
    found = convergence.nested_rhat(np.random.default_rng(0).normal(size=(128, 1, 4000)), 8)
    assert np.mean(found > 1.063) == pytest.approx(0.05, abs=4 * (0.05 * 0.95 / 4000) ** 0.5)


def test_effective_draws_count_independent_draws_and_frozen_chains():
    draws = np.random.default_rng(0).normal(size=(4, 50, 5000))
    assert convergence.effective_draws(1e9 + draws) == pytest.approx(200, rel=0.05)
    assert convergence.effective_draws(draws[:, :1].repeat(9, axis=1)) == pytest.approx(3)


def test_wrong_shapes_are_refused():
    for shape in (100,), (4, 3), (0, 10):
        with pytest.raises(ValueError, match=r"\(chain, draw, ...\)"):
            convergence.rhat(np.zeros(shape))
    for shape, num_groups in ((6, 5), 4), ((6, 5), 1), ((6, 1), 6):
        with pytest.raises(ValueError, match="groups"):
            convergence.nested_rhat(np.zeros(shape), num_groups)
