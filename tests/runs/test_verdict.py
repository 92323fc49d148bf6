"""A fit finds the signal or says that it did not."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from jaxbart import BARTClassifier, BARTCounts, BARTHeteroscedastic, BARTRegressor, load
from jaxbart.chains.snapshots import Snapshot
from jaxbart.families import Normal
from jaxbart.files import store
from jaxbart.model.gibbs import Residuals
from jaxbart.runs import retries, verdict
from jaxbart.runs.misfit import Inspector
from jaxbart.runs.runs import Checkpoint, Run
from tests.estimators.test_scikit_learn import SMALL

RNG = np.random.default_rng(0)
X, NEW = RNG.random((2, 250, 3))


def board(rows, size):
    return (-1.0) ** np.floor(size * rows[:, :2]).sum(axis=1)


def made_up_run(log_sigmas, log_likelihoods=0.0, f_means=0.0, **fields):
    """Give chains that differ by these means. A chain's state is its number."""
    means = np.array(np.broadcast_arrays(log_sigmas, log_likelihoods, f_means))[..., None]
    count, rng = means.shape[1], np.random.default_rng(0)
    sigma, likelihood, f = means + rng.normal(0, 0.01, (3, count, 500))
    traces = {"sigma": np.exp(sigma), "log_likelihood": 1000 * likelihood, "f": f[..., None]}
    states = Snapshot(2500, count, {"number": np.arange(count)}, {})
    return replace(Run({}, [], count, 1500, 2, {}, traces, {}, states, 1000.0), **fields)


@pytest.mark.parametrize("count", [2, 8, 16, 256])
@pytest.mark.parametrize("quantity", ["log_sigmas", "log_likelihoods", "f_means"])
def test_more_chains_do_not_buy_a_verdict(count, quantity):
    one_differs, halves_differ = 0.4 * (np.arange(count) == 0), 0.4 * (np.arange(count) % 2)
    means = {"log_sigmas": 0, quantity: halves_differ if quantity == "f_means" else one_differs}

    [fault] = verdict.find_faults(made_up_run(**means))

    assert "disagree" in fault.cause
    assert "More chains will not help" in fault.remedy
    assert not verdict.find_faults(made_up_run(np.zeros(count)))


def next_attempt(log_sigmas, sweep=2500):
    run = made_up_run(log_sigmas, num_warmup=sweep - 1000)
    run = replace(run, snapshot=replace(run.snapshot, sweep=sweep))
    fresh = replace(run.snapshot, arrays={"number": np.full(len(log_sigmas), -1)})
    again = retries.retry(Checkpoint(None, run), 1500, lambda: fresh)
    return again and (again.run.snapshot.arrays["number"].tolist(), again.run.num_warmup)


def test_laggards_follow_the_leaders_but_not_a_lone_one_while_there_is_time():
    assert next_attempt([0, 0, 0, 0]) is None
    assert next_attempt([1, 0, 1, 0]) == ([1, 1, 3, 3], 4000)
    assert next_attempt([1, 0, 1, 1]) == ([-1, 1, -1, -1], 4000)
    assert next_attempt([1, 0, 1, 1], sweep=5000) == ([1, 1, 1, 1], 6000)
    assert next_attempt([1, 0, 1, 0], sweep=7000) is None


def test_copies_of_one_chain_count_as_one_start():
    run = made_up_run(np.zeros(8), f_means=np.arange(8) // 4)
    assert run.error() < 0.4
    assert replace(run, starts=[0] * 4 + [1] * 4).error() == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("levels", [2, 250], ids=["tied", "distinct"])
def test_independent_residuals_pass_the_checks_and_a_shift_or_a_pattern_does_not(levels):
    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=(4, 400))
    inspector = Inspector(np.arange(400), codes, np.arange(4))

    def measure(misses):
        return inspector.measure(Residuals(misses[None], *np.ones((2, 1, 400))))

    found = [measure(rng.standard_t(3, 400)) for _ in range(200)]
    parity = np.sign(codes[:3] - (levels - 1) / 2).prod(axis=0)

    assert max(x.likeness_z for x in found) < verdict.LIKENESS_Z
    assert np.mean([x.bias_z**2 for x in found]) == pytest.approx(1, abs=0.45)
    assert measure(parity + rng.normal(size=400)).likeness_z > verdict.LIKENESS_Z
    assert measure(0.5 + rng.normal(size=400)).bias == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("seed", range(2))
def test_the_default_finds_a_parity_at_the_first_attempt(seed):
    rng = np.random.default_rng(seed)
    rows, new = rng.random((2, 1000, 10))
    f, truth = (np.sign(x[:, :3] - 0.5).prod(axis=1) for x in (rows, new))

    model = BARTRegressor(num_chains=4, num_warmup=1500, num_draws=100, random_state=seed)
    model.fit(rows, f + 0.3 * rng.normal(size=1000))

    assert np.sqrt(np.mean((model.predict(new) - truth) ** 2)) < 0.3


@pytest.mark.parametrize(
    ("kind", "outcome"),
    [(BARTRegressor, np.array), (BARTClassifier, np.sign), (BARTCounts, lambda f: 3 + 3 * f)],
)
def test_a_pattern_that_all_chains_miss_is_named(kind, outcome, tmp_path):
    rows = np.column_stack([X[:, :2], np.ones(250)])
    settings = SMALL | {"num_draws": 2000, "k": 1e3}  # Its leaves are too small to fit anything.
    with pytest.warns(ConvergenceWarning, match="residuals of neighbouring rows") as said:
        model = kind(**settings).fit(rows, outcome(board(X, 2)))
    model.save(tmp_path / "model")

    report = load(tmp_path / "model").diagnostics(show=False)

    assert said[0].filename == __file__
    assert report.verdict == "unreliable"
    assert "misses a pattern" in str(report)
    assert "num_chains" not in str(report)


def test_a_mean_far_from_the_data_s_is_named():
    y = np.random.default_rng(0).lognormal(0, 1, 250)
    with pytest.warns(ConvergenceWarning, match=r"fitted mean lies [\d.]+ above") as said:
        model = BARTHeteroscedastic(**SMALL | {"k": 1e3, "offset": 5, "num_draws": 500}).fit(X, y)
    gap = float(str(said[0].message).split("lies ")[1].split()[0])
    assert gap == pytest.approx(model.predict(X).mean() - y.mean(), rel=0.1)


def test_only_a_default_warm_up_is_repeated_and_a_checkpoint_resumes_it(tmp_path, monkeypatch):
    monkeypatch.setattr(BARTRegressor, "_usual_warmup", 600)
    settings = SMALL | {"num_chains": 2, "num_warmup": "auto", "num_draws": 300, "k": 1e3}
    y, write, path = board(X, 2), store.write, tmp_path / "run"

    def write_and_die_in_the_second_warm_up(*arguments):
        write(*arguments)
        if arguments[3].run.warm_from and not arguments[3].run.traces:
            monkeypatch.setattr(store, "write", write)
            raise KeyboardInterrupt

    whole = BARTRegressor(**settings).fit(X, y)
    monkeypatch.setattr("jaxbart.runs.stages.STAGE_SECONDS", 0)
    monkeypatch.setattr(store, "write", write_and_die_in_the_second_warm_up)
    with pytest.raises(KeyboardInterrupt):
        BARTRegressor(**settings, checkpoint=path).fit(X, y)
    resumed = BARTRegressor(**settings, checkpoint=path).fit(X, y)

    assert whole.sweeps_[0] == 4 * 600 + 1
    np.testing.assert_equal(resumed.traces_, whole.traces_)
    assert BARTRegressor(**settings | {"num_warmup": 600}).fit(X, y).sweeps_[0] == 601
    whole.set_params(warm_start=True, num_draws=310).fit(X, y)
    np.testing.assert_array_equal(whole.sigma_[:, :300], resumed.sigma_)


def test_rates_over_many_decades_do_not_overshoot():
    def rates(rows):
        return np.where(rows[:, 0] > 0.8, 5, np.where(rows[:, 1] > 0.5, 1e-3, 1e-6))

    exposure = 10 ** np.random.default_rng(0).uniform(0, 6, 250)
    counts = np.random.default_rng(1).poisson(exposure * rates(X))

    model = BARTCounts(num_chains=4, num_warmup=1000, num_draws=100, random_state=0).fit(
        X, counts, exposure=exposure
    )

    assert model.predict(NEW, exposure=1).sum() == pytest.approx(rates(NEW).sum(), rel=0.3)
    assert model._run.snapshot.arrays["terms/mean.trees/log_stretch"].max() < 1e-6


def test_a_chain_that_is_no_longer_finite_stops_the_fit(monkeypatch):
    monkeypatch.setattr(Normal, "start", lambda *_: {"sigma": np.nan})
    with pytest.raises(ValueError, match="1 of 1 chains stopped being finite"):
        BARTRegressor(**SMALL).fit(X, X[:, 0])
