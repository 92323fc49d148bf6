import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from jaxbart import BARTRegressor

NAN = np.nan
QUICK = BARTRegressor(num_trees=50, num_chains=4, num_warmup=300, num_draws=100, random_state=0)


def messy_problem(num_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(num_rows) < 0.2, NAN, rng.lognormal(0, 2, num_rows)),
            "colour": rng.choice(["red", "green", "blue", None], num_rows),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(100, size=num_rows), "D"),
            "flag": rng.random(num_rows) < 0.5,
        }
    )
    mean = np.log(X["size"]).fillna(5) + 3 * X.colour.isin(["red", "blue"]) - 2 * X.colour.isna()
    mean += 2 * (X.day > "2020-02-15") * X.flag
    return X, mean + rng.normal(0, 0.3, num_rows), mean


X, Y, _ = messy_problem(500, 0)
X_NEW, _, MEAN_NEW = messy_problem(200, 1)


@pytest.fixture(scope="module")
def model():
    return clone(QUICK).fit(X, Y)


def test_a_messy_table_is_fitted_well(model):
    assert np.std(model.predict(X_NEW) - MEAN_NEW) < 0.3
    assert model.feature_names_in_.tolist() == list(X)
    assert model.split_counts_.shape == (4, 100, 4)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda X: pd.read_csv(io.StringIO(X.to_csv(index=False))),
    ],
)
def test_every_library_gives_the_same_fit(model, convert):
    expected = model.predict(X_NEW)
    np.testing.assert_array_equal(model.predict(convert(X_NEW)), expected)
    np.testing.assert_array_equal(clone(QUICK).fit(convert(X), Y).predict(X_NEW), expected)


def test_columns_are_matched_by_name(model):
    expected = model.predict(X_NEW)
    np.testing.assert_array_equal(model.predict(X_NEW.assign(extra=1).iloc[:, ::-1]), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['colour'\].*\['color'\]"):
        model.predict(X_NEW.rename(columns={"colour": "color"}))
    with pytest.warns(UserWarning, match="by position"):
        np.testing.assert_array_equal(model.predict(X_NEW.to_numpy()), expected)


def test_a_prediction_is_never_nan(model):
    rows = pd.DataFrame({"size": [np.inf, None], "colour": "mauve", "day": None, "flag": pd.NA})
    with pytest.warns(UserWarning, match="'colour' in 2 of 2 rows") as said:
        assert np.isfinite(model.predict_interval(rows)).all()
    assert said[0].filename == __file__


def test_a_dropped_row_leaves_no_trace_of_its_level(model):
    more = pd.concat([X, X[:1].assign(colour="amber")])
    refitted = clone(QUICK).fit(more, [*Y, 99], [1] * 500 + [0])
    np.testing.assert_array_equal(refitted.predict(X_NEW), model.predict(X_NEW))


def test_a_row_offset_is_added_once_everywhere(model):
    known, new = 2.0 ** np.arange(-2, 3).repeat(100), np.linspace(-50, 50, 200)
    shifted = clone(QUICK).fit(X, Y + known, offset=known)
    for method in "predict", "predict_draws":
        expected = getattr(model, method)(X_NEW) + new
        np.testing.assert_allclose(getattr(shifted, method)(X_NEW, offset=new), expected)
    expected = model.predict_interval(X_NEW) + new[:, None]
    np.testing.assert_allclose(shifted.predict_interval(X_NEW, offset=new), expected)
    expected = model.sample_predictive(X_NEW, random_state=0) + new
    np.testing.assert_allclose(
        shifted.sample_predictive(X_NEW, offset=new, random_state=0), expected
    )
    with pytest.raises(ValueError, match="offset=0"):
        shifted.predict(X_NEW)


def test_tables_pass_through_pipelines_and_cross_validation():
    assert cross_val_score(make_pipeline(FunctionTransformer(), QUICK), X, Y, cv=2).min() > 0.95


def test_500_levels_are_learned_as_one_feature_and_an_identifier_is_not():
    rng = np.random.default_rng(0)
    level, effects = rng.integers(500, size=6000), rng.normal(0, 2, 500)
    X = pd.DataFrame({"shop": [f"s{i}" for i in level], "id": [f"r{i}" for i in range(6000)]})
    y = effects[level] + rng.normal(size=6000)

    model = clone(QUICK).fit(X[:5000], y[:5000])

    assert np.std(model.predict(X[5000:]) - effects[level[5000:]]) < 0.45
    assert model.sigma_.mean() > 0.9
    assert model.inclusion_probabilities_.shape == (2,)


def test_a_few_extreme_rows_keep_their_signal():
    rng = np.random.default_rng(0)
    x = np.append(rng.lognormal(size=1000), [1e3, 2e3, 3e3])
    y = 50.0 * (x > 500) + np.log(x).clip(max=3) + rng.normal(0, 0.1, len(x))
    predicted = clone(QUICK).fit(x[:, None], y).predict([[0.5], [2], [2000]])
    np.testing.assert_allclose(predicted, [np.log(0.5), np.log(2), 53], atol=0.25)


def test_more_columns_than_rows_some_constant_or_repeated():
    rng = np.random.default_rng(0)
    X = rng.random((60, 80))
    X[:, 0], X[:, 1], X[:, 2] = 7, NAN, X[:, 79]
    model = clone(QUICK).fit(X, 10 * (X[:, 79] > 0.5) + rng.normal(0, 0.1, 60))
    shares = model.split_counts_.mean(axis=(0, 1))
    assert shares[:2].tolist() == [0, 0]
    assert shares.argmax() in (2, 79)
