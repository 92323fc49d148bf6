import io
from datetime import date, timedelta
from decimal import Decimal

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
from jaxbart.estimators import features
from jaxbart.estimators.schema import Schema
from jaxbart.estimators.tables import read_table

NAN, DAY = np.nan, 86400
DAYS = [date(1970, 1, 3), None, date(1969, 12, 31)]
SPANS = [timedelta(2), None, timedelta(-1)]
SIZES = ["small", "medium", "large"]
QUICK = BARTRegressor(num_trees=50, num_chains=4, num_warmup=300, num_draws=100, random_state=0)


def learn(X):
    return Schema.learn(read_table(X), slice(None))


def as_table(column):
    if isinstance(column, pa.Array):
        return pa.table({"x": column})
    return (pl if isinstance(column, pl.Series) else pd).DataFrame({"x": column})


def reread(trained, new):
    return learn(as_table(trained))[0].to_matrix(read_table(as_table(new)), "the model")[:, 0]


FORMS = {
    ("number", (3, NAN, 1)): [
        pd.array([3, pd.NA, 1], "Int8"),
        pd.array([3, None, 1], "Float32"),
        pd.Series([3, pd.NA, 1.0], dtype=object),
        pd.Series([3, None, 1], dtype="int64[pyarrow]"),
        [Decimal(3), None, Decimal(1)],
        [" 3 ", "", "1e0"],
        ["\uff13", None, "\u00a01"],
        pl.Series([3, None, 1]),
        pl.Series([3, NAN, 1.0], strict=False),
        pl.Series([Decimal(3), None, Decimal(1)]),
        pa.array([3, None, 1]),
    ],
    ("number", (1, NAN, 0)): [
        pd.array([True, None, False], "boolean"),
        [True, NAN, False],
        ["TRUE", None, "false"],
        pl.Series([True, None, False]),
        pa.array([True, None, False]),
    ],
    ("empty", (NAN, NAN, NAN)): [[None] * 3, pl.Series([None] * 3), pa.array([None] * 3)],
    ("date", (2 * DAY, NAN, -DAY)): [
        DAYS,
        pd.to_datetime(DAYS),
        pd.to_datetime(DAYS).as_unit("ns"),
        pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo"),
        ["1970-01-03", None, "1969-12-31T01:00:00+01:00"],
        pl.Series(DAYS),
        pa.array(DAYS),
    ],
    ("duration", (2 * DAY, NAN, -DAY)): [pd.to_timedelta(SPANS), pl.Series(SPANS), pa.array(SPANS)],
    ("category", (1, NAN, 0)): [
        ["b", NAN, "a"],
        ["b ", " ", " a"],
        ["3+", None, "1"],
        ["02139", None, "02134"],
        pd.array(["b", pd.NA, "a"], "string"),
        pd.Categorical(["b", None, "a"], ["unused", "b", "a"]),
        pd.Categorical([7, None, 5]),
        pl.Series(["b", None, "a"]),
        pl.Series(["b", None, "a"], dtype=pl.Categorical),
        pa.array(["b", None, "a"]).dictionary_encode(),
    ],
    ("ordered", (2, NAN, 0)): [
        pd.Categorical(["large", None, "small"], SIZES, ordered=True),
        pl.Series(["large", None, "small"], dtype=pl.Enum(SIZES)),
        pa.DictionaryArray.from_arrays([2, None, 0], SIZES, ordered=True),
    ],
}


@pytest.mark.parametrize(
    ("kind", "values", "column"), [(*key, form) for key, forms in FORMS.items() for form in forms]
)
def test_every_form_of_a_column_reads_alike(kind, values, column):
    schema, matrix = learn(as_table(column))
    assert schema.features[0].kind == kind
    np.testing.assert_array_equal(matrix[:, 0], values)
    np.testing.assert_array_equal(reread(column, column), values)


@pytest.mark.parametrize(
    ("X", "expected"),
    [
        ([[1.5, "b"], [NAN, "a"], [2, NAN]], [[1.5, 1], [NAN, 0], [2, NAN]]),
        (np.ma.masked_equal([[1, -99], [2, 3]], -99), [[1, NAN], [2, 3]]),
        (np.array([DAYS], "M8[D]").T, [[2 * DAY], [NAN], [-DAY]]),
    ],
)
def test_arrays_may_hold_more_than_numbers(X, expected):
    np.testing.assert_array_equal(learn(X)[1], expected)


@pytest.mark.parametrize(
    ("trained", "new", "expected"),
    [
        (["a", "b", "c"], ["c"], [2]),
        (["a", "b"], ["new", "b", None], [NAN, 1, NAN]),
        (["a", "b"], [NAN], [NAN]),
        (["a", "\u00e5"], ["a\u030a"], [1]),
        ([1.0, 2.0], ["\u22121"], [-1]),
        ([NAN, NAN], ["late"], [NAN]),
        (["a", "b"], pd.Categorical(["b", "a"], ["b", "a"]), [1, 0]),
        (pd.Categorical([5, 70]), [70.0, NAN, 6], [1, NAN, NAN]),
        (["02134", "02139", "K1A"], [2139], [1]),
        (pd.Categorical([False, True]), [True], [1]),
        (pd.Categorical(SIZES, SIZES, ordered=True), ["large"], [2]),
        ([1.0, 2.0], [None, "2"], [NAN, 2]),
        (pd.to_datetime(DAYS), ["1970-01-02"], [DAY]),
    ],
)
def test_new_rows_are_read_as_the_training_rows_were(trained, new, expected):
    np.testing.assert_array_equal(reread(trained, new), expected)


@pytest.mark.parametrize(
    ("trained", "new"),
    [([1.0, 2.0], ["two"]), (["a", "b"], [0, 1]), (pd.to_datetime(DAYS), [5.0]), ([1.0], DAYS)],
)
def test_a_column_that_changes_its_kind_is_named(trained, new):
    with pytest.raises(ValueError, match="Column 'x' held"):
        reread(trained, new)


@pytest.mark.parametrize(
    "spelling", ["{},5", "1,{:03}", "${}", "{}%", "01/02/19{:02}", "{} kg", "{}.5 m²"]
)
def test_numbers_and_dates_in_a_local_spelling_are_not_taken_for_labels(spelling):
    with pytest.raises(ValueError, match="Column 'x' looks like numbers or dates"):
        learn(as_table([spelling.format(number) for number in range(30)]))


def test_a_stray_word_among_numbers_is_named():
    with pytest.raises(ValueError, match="'unknown' cannot be read"):
        learn(as_table([*map(str, range(30)), "unknown"]))


def test_a_file_read_with_the_wrong_separator_is_refused():
    text = "size;town\n" + "".join(f"{size};Oslo\n" for size in range(30))
    with pytest.raises(ValueError, match=r"size;town.*separator"):
        learn(pd.read_csv(io.StringIO(text)))


def test_unusable_tables_are_refused(monkeypatch):
    monkeypatch.setattr(features, "LEVEL_LIMIT", 2)
    with pytest.raises(ValueError, match="'x' has 3 levels"):
        learn(as_table(SIZES))
    with pytest.raises(ValueError, match="unique"):
        learn(pd.DataFrame(np.eye(2), columns=["a", "a"]))
    with pytest.raises(ValueError, match="0 rows"):
        learn(as_table([]))
    with pytest.raises(TypeError, match="Collect"):
        learn(pl.LazyFrame({"x": [1]}))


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
