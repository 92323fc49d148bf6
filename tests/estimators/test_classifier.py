"""Most fits share one shape, so that they share one compiled program."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier

from jaxbart import BARTClassifier

RNG = np.random.default_rng(0)
X = RNG.random((240, 3))
IS_HIGH = X[:, 0] + RNG.normal(0, 0.1, 240) > 0.6


def fit(y=IS_HIGH, sample_weight=None, X=X, **settings):
    defaults = {"num_trees": 20, "num_warmup": 100, "num_draws": 50, "thin": 1, "k": 2}
    defaults["sparse"] = False
    return BARTClassifier(**defaults | settings, random_state=0).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_the_summaries_agree_with_the_draws(model):
    draws, mean = model.predict_draws(X), model.predict_proba(X)
    assert (draws.shape, model.link_) == ((8, 50, 240, 2), "probit")
    assert model.offset_ == pytest.approx(special.ndtri(IS_HIGH.mean()))
    np.testing.assert_allclose(mean, draws.mean(axis=(0, 1)), atol=1e-6)
    expected = np.moveaxis(np.quantile(draws, [0.1, 0.9], axis=(0, 1)), 0, -1)
    np.testing.assert_allclose(model.predict_interval(X, 0.8), expected, atol=1e-6)
    assert np.abs(mean[:, 1] - special.ndtr((X[:, 0] - 0.6) / 0.1)).mean() < 0.07


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.where(IS_HIGH, 1, -1), [-1, 1]),
        (np.where(IS_HIGH, 7.0, 2.0), [2, 7]),
        (np.where(IS_HIGH, "yes", "no").tolist(), ["no", "yes"]),
        (pd.Series(np.where(IS_HIGH, "ja", "Nej"), dtype="category"), ["Nej", "ja"]),
        (pd.Series(IS_HIGH, dtype="boolean"), [False, True]),
        (pd.Series(IS_HIGH * 3, dtype=object), [0, 3]),
        (pl.Series(np.where(IS_HIGH, "b", "a")), ["a", "b"]),
    ],
)
def test_the_form_of_the_labels_changes_nothing(model, y, classes):
    relabelled = fit(y)
    assert relabelled.classes_.tolist() == classes
    np.testing.assert_array_equal(relabelled.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(relabelled.predict(X) == classes[1], model.predict(X))


def with_label(label, others=("a", "b")):
    return [*others, label, *others * 118, others[0]]


@pytest.mark.parametrize(
    ("y", "weights", "settings", "message"),
    [
        (["a"] * 240, None, {}, "only one class, 'a'"),
        (IS_HIGH, IS_HIGH, {}, "only one class, True"),
        *((with_label(x), None, {}, r"missing in 1 .*: 2\)") for x in (None, np.nan, pd.NA, " ")),
        (with_label(np.nan, (0, 1)), None, {}, r"NaN or infinity in 1 .*: 2\)"),
        (with_label("a "), None, {}, "two ways, 'a' and 'a '"),
        (with_label(1), None, {}, r"y holds \[1, 'a'\]"),
        (X[:, 0], None, {}, "continuous"),
        (IS_HIGH[:9], None, {}, "240 rows"),
        (with_label("c"), None, {"link": "probit"}, "y has 3 classes"),
        (IS_HIGH, 1e9, {}, "sum of sample_weight"),
        (IS_HIGH, None, {"link": "cloglog"}, "link must be"),
        (with_label("c"), None, {"offset": 0.0}, "one per class"),
        (np.arange(240), None, {"num_draws": 10**5}, "240 classes"),
    ],
)
def test_a_fault_is_named(y, weights, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(y, weights, **settings)


def test_many_classes_in_a_table_are_learned_and_summed_by_feature():
    rng = np.random.default_rng(1)
    towns, size = rng.integers(60, size=1500), rng.random(1500)
    chances = special.softmax(
        np.array([3 * (towns % 3 == 0), 3 * (towns % 5 == 0), 4 * size - 1]).T, 1
    )
    y = np.array(["x", "y", "z"])[(rng.random((1500, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    table = pd.DataFrame({"town": [f"t{t}" for t in towns], "size": size, "none": np.nan})

    model = fit(y, X=table, num_trees=60, num_chains=4, num_warmup=400, thin=10, k=None)

    numbers, boosting = np.column_stack([towns, size]), HistGradientBoostingClassifier()
    boosting.set_params(categorical_features=[0], early_stopping=True, random_state=0)
    found = model.predict_proba(table), boosting.fit(numbers, y).predict_proba(numbers)
    ours, theirs = np.abs(found - chances).mean(axis=(1, 2))
    assert ours < theirs
    low, high = np.moveaxis(model.predict_interval(table), -1, 0)
    assert np.mean((low < chances) & (chances < high)) > 0.8
    assert model.split_counts_.shape == (4, 50, 3)
    assert model.inclusion_probabilities_.tolist() == [1, 1, 0]


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_a_rare_outcome_is_calibrated(link):
    rng = np.random.default_rng(2)
    rows = rng.random((25_000, 3))
    chance = special.expit(-5.2 + 2.5 * rows[:, 0] ** 2 + (rows[:, 1] > 0.8))
    y = rng.random(5000) < chance[:5000]

    found = fit(y, X=rows[:5000], link=link, k=None, num_warmup=400, thin=4).predict_proba(
        rows[5000:]
    )

    assert found[:, 1].mean() == pytest.approx(y.mean(), rel=0.08)
    assert y.mean() == pytest.approx(0.02, abs=0.005)
    fifth = np.argsort(found[:, 1]).reshape(5, -1)
    expected = chance[5000:][fifth].mean(axis=1)
    errors = (found[fifth, 1].mean(axis=1) - expected) / np.sqrt(expected / 1000)
    assert np.abs(errors).max() < 3


@pytest.mark.parametrize(("weight", "offset"), [(0.5, 35.0), (1e7, None)])
def test_logit_stays_finite_at_extremes(weight, offset):
    settings = {"k": 0.01, "offset": offset, "num_warmup": 500, "weight_type": "repeats"}
    model = fit(X[:, 0] > 0.5, np.full(240, weight), **settings)
    assert model.link_ == "logit"
    assert np.isfinite(model.predict_draws(X)).all()
    assert model.score(X, X[:, 0] > 0.5) > 0.95


def test_repeats_that_sum_to_one_draw_a_warning():
    with pytest.warns(UserWarning, match="as much as 1 observations"):
        fit(sample_weight=np.full(240, 1 / 240), k=0.01, weight_type="repeats")
