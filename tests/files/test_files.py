import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxbart import BARTClassifier, BARTDensity, BARTRegressor, load
from jaxbart.files import store
from tests.estimators.test_scikit_learn import SMALL

SAVED = Path(__file__).parent / "saved"
ROWS = pd.DataFrame(
    {
        "size": [0.5, np.nan, 7.0, 3.0],
        "town": ["Århus", "Oslo", None, "new"],
        "grade": pd.Categorical(["low", "high", "low", None], ["low", "high"], ordered=True),
        "day": pd.to_datetime(["2020-01-01", "2021-06-01", None, "2020-03-01"]),
    }
)


@pytest.fixture
def model():
    return load(SAVED / "version-1.jaxbart")


@pytest.mark.parametrize("version", range(1, store.VERSION + 1))
def test_every_format_version_opens_whole(version):
    model = load(SAVED / f"version-{version}.jaxbart")
    expected = json.loads((SAVED / f"version-{version}.json").read_text())
    assert model.get_params().items() >= expected["settings"].items()
    np.testing.assert_array_equal(model.sigma_, expected["sigma"])
    np.testing.assert_array_equal(model.split_counts_, expected["split_counts"])
    np.testing.assert_allclose(model.predict_draws(ROWS), expected["draws"], atol=1e-5)


@pytest.mark.parametrize("name", ["probit", "logit", "density"])
def test_the_other_models_of_format_1_open_whole(name):
    model = load(SAVED / f"version-1-{name}.jaxbart")
    expected = json.loads((SAVED / f"version-1-{name}.json").read_text())
    assert model.get_params().items() >= expected["settings"].items()
    np.testing.assert_allclose(model.predict_draws(ROWS), expected["draws"], rtol=1e-4)
    if name == "density":
        assert model.integral_error_ == expected["integral_error"] > 0
        assert np.isfinite(
            model.score_samples(pd.DataFrame(model.sample(9), columns=[*ROWS]))
        ).all()
    else:
        assert model.predict(ROWS).tolist() == expected["labels"]


@pytest.mark.parametrize("name", ["mixed", "noisy", "counts", "causal", "binary"])
def test_the_richer_models_of_format_1_open_whole(name):
    model = load(SAVED / f"version-1-{name}.jaxbart")
    expected = json.loads((SAVED / f"version-1-{name}.json").read_text())
    assert model.get_params().items() >= expected["settings"].items()
    terms = model.log_likelihood(ROWS.assign(dose=[1, 2, 3, 5]), **expected["arguments"])
    np.testing.assert_allclose(terms, expected["log_likelihood"], rtol=1e-4)


def test_a_family_and_terms_of_format_2_open_whole():
    model, X = load(SAVED / "version-2-model.jaxbart"), ROWS.assign(dose=[1, 2, 3, 5])
    expected = json.loads((SAVED / "version-2-model.json").read_text())
    assert repr(model.terms) == expected["terms"]
    np.testing.assert_allclose(model.log_likelihood(X, [0, 1, 2, 0]), expected["logs"], rtol=1e-4)


def test_the_chains_of_format_1_go_on():
    model, X = load(SAVED / "version-1-chains.jaxbart"), np.arange(120).reshape(40, 3) % 7
    expected = json.loads((SAVED / "version-1-chains.json").read_text())

    model.set_params(warm_start=True, num_draws=9).fit(X, X[:, 0] * X[:, 1])

    assert model.sweeps_.tolist() == list(range(51, 60))
    np.testing.assert_array_equal(model.traces_["sigma"][:, :4], expected["sigma"])
    np.testing.assert_allclose(model.predict_draws(X[:3])[:, :4], expected["draws"], atol=1e-4)
    assert model.sigma_.max() < 2 * np.max(expected["sigma"])


@pytest.mark.parametrize(
    "labels", [["b", "å", "a"], [True, False], np.uint8([7, 0]), [-1.0, 2.0], [2**60, 2**60 + 1]]
)
def test_a_classifier_comes_back_with_its_labels(labels, tmp_path):
    X, y = ROWS.sample(60, replace=True, random_state=0), np.resize(labels, 60)
    shares = pd.Series({"day": 1, "grade": 0, "town": 2, "size": 0.5})
    model = BARTClassifier(**SMALL, proportions=shares).fit(X, y)
    model.save(tmp_path / "model")

    opened = load(tmp_path / "model")

    assert repr(opened.classes_) == repr(model.classes_)
    np.testing.assert_array_equal(opened.predict_interval(ROWS), model.predict_interval(ROWS))
    np.testing.assert_array_equal(opened.fit(X, y).predict_proba(ROWS), model.predict_proba(ROWS))


def test_a_density_comes_back_with_its_bounds(tmp_path):
    waits = pd.to_timedelta(np.random.default_rng(0).random(60), "h")
    X = pd.DataFrame({"wait": waits, "day": pd.date_range("2020-01-01", periods=60)})
    bounds = {"wait": (np.timedelta64(0, "s"), pd.Timedelta("1h")), "day": (X.day[0], None)}
    model = BARTDensity(bounds=bounds, num_nodes=2000, **SMALL).fit(X)
    model.save(tmp_path / "model")

    opened = load(tmp_path / "model")

    np.testing.assert_array_equal(opened.sample(9, 0), model.sample(9, 0))
    np.testing.assert_array_equal(opened.fit(X).score_samples(X), model.score_samples(X))


def test_a_new_process_predicts_the_same(tmp_path):
    X, y = ROWS.sample(60, replace=True, random_state=0), np.arange(60.0)
    settings = SMALL | {"num_draws": np.int64(9), "random_state": np.random.default_rng(0)}
    cutpoints = [np.arange(3.0), [], [0.5], (1.6e9,)]
    model = BARTRegressor(**settings, cutpoints=cutpoints).fit(X, y, offset=y / 2)
    model.save(tmp_path / "model")
    ROWS.to_pickle(tmp_path / "rows")

    script = (
        "import sys, jaxbart, numpy, pandas; folder = sys.argv[1]; "
        "model, rows = jaxbart.load(folder + '/model'), pandas.read_pickle(folder + '/rows'); "
        "numpy.save(folder + '/found', model.predict_interval(rows, offset=1))"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)

    expected = model.predict_interval(ROWS, offset=1)
    np.testing.assert_array_equal(np.load(tmp_path / "found.npy"), expected)
    assert load(tmp_path / "model").get_params()["cutpoints"] == [[0, 1, 2], [], [0.5], [1.6e9]]


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_earlier_file_whole(model, tmp_path, monkeypatch, failure):
    path = tmp_path / "model"
    model.save(path)
    before = path.read_bytes()

    def fail_halfway(file, **_):
        file.write(b"half")
        raise failure

    monkeypatch.setattr(np, "savez", fail_halfway)
    with pytest.raises(failure):
        model.save(path)

    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("loading ran code",)


def test_foreign_files_are_refused_and_not_run(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "objects.npz", header=np.array([Trap()]))
    np.savez(tmp_path / "other.npz", weights=np.ones(3))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a saved jaxbart model"):
            load(path)


def test_a_newer_file_asks_for_an_upgrade(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "VERSION", 99)
        model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        load(tmp_path / "model")
