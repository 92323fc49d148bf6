"""Starting, going on, stopping and recording."""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from jaxbart import BARTClassifier, BARTDensity, BARTRegressor, convergence, load
from jaxbart.files import store
from jaxbart.runs import stages
from tests.estimators.test_scikit_learn import SMALL

SMALL = SMALL | {"num_chains": 3}
RNG = np.random.default_rng(0)
X = RNG.random((101, 3))
Y = 100 + 10 * np.sin(4 * X[:, 0]) + RNG.normal(0, 2, 101)
MODELS = {
    "regressor": (BARTRegressor(**SMALL), Y),
    "probit": (BARTClassifier(**SMALL), Y > 105),
    "logit": (BARTClassifier(**SMALL), np.digitize(Y, [100, 107])),
    "density": (BARTDensity(num_nodes=2000, **SMALL), None),
}
each_model = pytest.mark.parametrize(("model", "y"), MODELS.values(), ids=MODELS)
pytestmark = pytest.mark.filterwarnings("ignore:The 2,000 nodes missed")


def regressor(**settings):
    return BARTRegressor(**SMALL | settings)


def assert_same_draws(model, expected):
    np.testing.assert_array_equal(model.sweeps_, expected.sweeps_)
    np.testing.assert_equal(model.traces_, expected.traces_)
    np.testing.assert_array_equal(model.predict_draws(X), expected.predict_draws(X))


@pytest.mark.parametrize(
    ("model", "y"), [*MODELS.values(), (regressor(sparse=True, k=None), Y)], ids=[*MODELS, "sparse"]
)
def test_a_saved_fit_goes_on_with_the_draws_of_one_run(model, y, tmp_path):
    model = clone(model).set_params(num_warmup=61, thin=3, num_draws=60)
    clone(model).set_params(num_draws=17).fit(X, y).save(tmp_path / "model")

    continued = load(tmp_path / "model").set_params(warm_start=True)
    continued.set_params(num_draws=30).fit(X, y).set_params(num_draws=60).fit(X, y)

    assert_same_draws(continued, model.fit(X, y))


def test_an_unseeded_fit_goes_on_thinner_and_keeps_its_draws():
    model = regressor(random_state=None, warm_start=True).fit(X, Y)
    before = model.predict_draws(X)

    model.set_params(thin=3).fit(np.asfortranarray(X), Y.tolist())

    np.testing.assert_array_equal(model.sweeps_, 50 + 3 * np.arange(1, 21))
    np.testing.assert_array_equal(model.predict_draws(X)[:, :6], before[:, 2::3])


@pytest.mark.parametrize(
    ("settings", "y", "cause"),
    [
        ({}, Y + (np.arange(101) == 7), "other data"),
        ({"k": 3.0}, Y, "k=2"),
        ({"num_chains": 4}, Y, "num_chains=3"),
        ({"num_draws": 5}, Y, "20 draws"),
        ({"thin": 3}, Y, "multiple of 2"),
        ({"record": lambda draw: {"s": draw.sigma}}, Y, "same function"),
    ],
)
def test_a_changed_run_is_refused_and_loses_nothing(settings, y, cause, tmp_path):
    path = tmp_path / "checkpoint"
    model = regressor(thin=2, checkpoint=path).fit(X, Y)
    written, sigma = path.read_bytes(), model.sigma_

    with pytest.raises(ValueError, match=cause):
        model.set_params(**settings).fit(X, y)
    with pytest.raises(ValueError, match=cause):
        model.set_params(checkpoint=None, warm_start=True).fit(X, y)

    assert path.read_bytes() == written
    assert model.sigma_ is sigma


def test_a_checkpoint_and_a_model_are_not_taken_for_each_other(tmp_path):
    model = regressor(checkpoint=tmp_path / "checkpoint").fit(X, Y)
    model.save(tmp_path / "model")
    (tmp_path / "notes").write_text("mine")

    assert load(tmp_path / "model").checkpoint is None
    with pytest.raises(ValueError, match="is a checkpoint"):
        load(tmp_path / "checkpoint")
    for name, cause in ("model", "a path of its own"), ("notes", "not a saved jaxbart"):
        with pytest.raises(ValueError, match=cause):
            regressor(checkpoint=tmp_path / name).fit(X, Y)
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_killed_run_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    path, settings = tmp_path / "checkpoint", SMALL | {"num_draws": 50, "thin": 400}
    np.savez(tmp_path / "data", X=X, y=Y)
    script = (
        "import sys, numpy, jaxbart; "
        f"jaxbart.BARTRegressor(**{settings | {'num_draws': 10**4}}, checkpoint=sys.argv[1])"
        ".fit(**numpy.load(sys.argv[2]))"
    )
    with subprocess.Popen([sys.executable, "-c", script, path, tmp_path / "data.npz"]) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    ends, write = [], store.write
    monkeypatch.setattr(
        store, "write", lambda *a: [ends.append(a[3].run.snapshot.sweep), write(*a)]
    )

    resumed = BARTRegressor(**settings, checkpoint=path).fit(X, Y)

    assert process.returncode < 0
    assert ends[0] > 50
    assert_same_draws(resumed, BARTRegressor(**settings).fit(X, Y))


def test_a_target_thins_until_it_is_met_and_matches_a_plain_run():
    model = regressor(num_draws=100, target_error=0.08).fit(X, Y)
    thin = int(np.diff(model.sweeps_)[0])

    assert (
        model._run.error() <= 0.08 < regressor(num_draws=100, thin=thin // 2).fit(X, Y)._run.error()
    )
    assert_same_draws(model, regressor(num_draws=100, thin=thin).fit(X, Y))


def test_a_target_out_of_reach_ends_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="misses target_error"):
        model = regressor(target_error=1e-4).fit(X, Y)
    assert model.sweeps_[-1] == 50 + 20 * stages.MOST_THINNING


@pytest.mark.filterwarnings("ignore:max_seconds cut")
@pytest.mark.parametrize(
    "settings", [{"num_warmup": 10**8}, {"num_draws": 10**4}, {"target_error": 0}], ids=str
)
def test_a_time_limit_ends_a_run_as_a_plain_one_would_have_ended(settings, monkeypatch):
    clock, run = [0.0], stages.Chains.run

    def run_for_a_second_a_sweep(chains, schedule, end, bar, start, num_kept):
        clock[0] += end - (start.sweep if start else 0)
        return run(chains, schedule, end, bar, start, num_kept)

    monkeypatch.setattr(stages.Chains, "run", run_for_a_second_a_sweep)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    model = regressor(max_seconds=1000, **{"num_draws": 300, "thin": 2} | settings).fit(X, Y)

    assert 900 < clock[0] <= 1000
    sweeps, thin = model.sweeps_, np.diff(model.sweeps_)[0]
    plain = regressor(num_warmup=sweeps[0] - thin, num_draws=len(sweeps), thin=thin).fit(X, Y)
    if "num_warmup" in settings:  # Its first stage cooled more slowly, but the cooling has ended.
        assert sweeps[0] - thin == 500
        assert model.sigma_[:, 0].mean() == pytest.approx(plain.sigma_.mean(), rel=0.15)
    else:
        assert_same_draws(model, plain)


def test_a_warm_up_that_was_cut_short_is_finished_by_going_on(tmp_path):
    model = regressor(num_warmup=400, checkpoint=tmp_path / "checkpoint")
    model.checkpoint.touch()
    with pytest.warns(ConvergenceWarning, match="warm-up to 50 sweeps"):
        clone(model).set_params(max_seconds=1e-9).fit(X, Y)

    assert_same_draws(model.fit(X, Y), regressor(num_warmup=400).fit(X, Y))


def test_the_same_numbers_as_a_category_are_other_data():
    table = pd.DataFrame({"a": X[:, 0], "b": np.arange(101) % 3})
    model = regressor(warm_start=True).fit(table, Y)
    with pytest.raises(ValueError, match="other data"):
        model.fit(table.astype({"b": "category"}), Y)


@pytest.mark.parametrize("name", ["regressor", "logit"])
def test_chains_can_start_from_the_prior(name):
    model, y = MODELS[name]
    model = clone(model).set_params(num_warmup=0, num_chains=8)
    from_roots, from_prior = (
        clone(model).set_params(start=x).fit(X, y) for x in ("roots", "prior")
    )

    # One sweep adds at most one split to a tree, and a tree of the prior has 1.4.
    num_trees = 48 if name == "logit" else 32
    first, second = (x.split_counts_[:, 0].sum(axis=1) for x in (from_roots, from_prior))
    assert first.max() <= num_trees < second.mean()
    assert len(np.unique(from_prior.traces_["log_likelihood"][:, 0])) == 8


def test_forked_chains_begin_together_and_nested_rhat_sees_them_part(tmp_path):
    parent = regressor(num_chains=4, num_draws=50).fit(X, Y)
    parent.save(tmp_path / "parent")
    early = load(tmp_path / "parent").fork(8, num_warmup=0, num_draws=4).fit(X, Y)
    late = parent.fork(8, num_warmup=2000, num_draws=4).fit(X, Y)

    origins = parent.split_counts_[:, -1].repeat(8, axis=0)
    assert np.abs(early.split_counts_[:, 0] - origins).sum(axis=1).max() <= 32
    assert len(np.unique(early.sigma_[:, 0])) == 32
    before, after = (np.median(convergence.nested_rhat(x.traces_["f"], 4)) for x in (early, late))
    assert before > 1.05 > after
    assert "nested" in str(early.diagnostics(show=False))

    late.save(tmp_path / "late")
    continued = load(tmp_path / "late").set_params(warm_start=True, num_draws=9).fit(X, Y)
    assert_same_draws(continued, late.set_params(num_draws=9).fit(X, Y))
    for fork, cause in [
        (parent.fork(k=1.0), "parent had k"),
        (parent.fork(num_chains=6), "multiple of 4"),
        (load(tmp_path / "late"), "can only go on"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fork.fit(X, Y)


def test_a_study_records_any_function_and_drops_the_forests(tmp_path):
    table = pd.DataFrame(X, columns=[*"abc"])

    def record(draw):
        return {
            "at/new rows": draw.f(table[:5][[*"cab"]]),
            "splits": (draw.state.forest.cut > 0).sum(),
            "pair": [draw.sigma, draw.log_likelihood],
        }

    full = regressor(num_draws=40).fit(table, Y)
    regressor(record=record, keep_forests=False).fit(table, Y).save(tmp_path / "study")
    study = load(tmp_path / "study").set_params(record=record, warm_start=True, num_draws=40)
    records = study.fit(table, Y).records_

    np.testing.assert_allclose(records["at/new rows"], full.predict_draws(table[:5]), rtol=1e-6)
    np.testing.assert_array_equal(records["splits"], full.split_counts_.sum(axis=2))
    expected = np.stack([full.sigma_, full.traces_["log_likelihood"]], axis=2)
    np.testing.assert_allclose(records["pair"], expected, rtol=1e-5)
    assert study.diagnostics(show=False).mean_leaves > 1
    for needs_forests in lambda: study.predict(table), lambda: study.split_counts_:
        with pytest.raises(ValueError, match="keep_forests=True"):
            needs_forests()
    with pytest.raises(ValueError, match="must return a dict"):
        regressor(record=lambda draw: draw.sigma).fit(X, Y)


def test_a_saved_state_holds_nothing_per_row(tmp_path):
    regressor(num_warmup=57).fit(X, Y).save(tmp_path / "model")
    with np.load(tmp_path / "model") as arrays:
        shapes = [arrays[name].shape for name in arrays]
    assert shapes
    assert not {101, 256} & {size for shape in shapes for size in shape[1:]}


@pytest.mark.parametrize(
    "settings",
    [
        {"start": "trees"},
        {"target_error": 0},
        {"max_seconds": -1},
        {"record": 1},
        {"checkpoint": 1},
    ],
    ids=str,
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        regressor(**settings).fit(X, Y)
