import io
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxbart.tables import features
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import read_table

NAN, DAY = np.nan, 86400
DAYS = [date(1970, 1, 3), None, date(1969, 12, 31)]
ENDS = [date(9999, 12, 31), None, date(1970, 1, 1)]
SPANS = [timedelta(2), None, timedelta(-1)]
SIZES = ["small", "medium", "large"]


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
    ("number", (2.0**60, NAN, 1)): [
        pa.array([2**60 + 1, None, 1]),
        pd.Series([2**60 + 1, None, 1], dtype="int64[pyarrow]"),
        pd.array([2**60 + 1, None, 1], "Int64"),
        pl.Series([2**60 + 1, None, 1]),
    ],
    ("date", (2932896 * DAY, NAN, 0)): [
        pa.array(ENDS),
        pa.array(np.array(ENDS, "M8[s]")),
        pd.Series(ENDS, dtype="date32[pyarrow]"),
        pl.Series(ENDS),
        ["12/31/9999", None, "1/1/1970"],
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
        pd.arrays.ArrowExtensionArray(pa.array(["b", None, "a"]).dictionary_encode()),
        pd.Categorical([10, None, 9]),
        ["MAR1002", None, "MAR1001"],
    ],
    ("ordered", (2, NAN, 0)): [
        pd.Categorical(["large", None, "small"], SIZES, ordered=True),
        pl.Series(["large", None, "small"], dtype=pl.Enum(SIZES)),
        pa.DictionaryArray.from_arrays([2, None, 0], SIZES, ordered=True),
        pd.arrays.ArrowExtensionArray(
            pa.DictionaryArray.from_arrays([2, None, 0], SIZES, ordered=True)
        ),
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
        (["Bodø", "Straße"], ["STRASSE", "bodø "], [1, 0]),
        (pd.Categorical([3, 12]), ["12.0", "3.0", "1.2e1"], [1, 0, 1]),
        (pd.Categorical([2**60, 2**60 + 1]), [2**60 + 1], [1]),
        ([1.0, 9.0], ["007"], [7]),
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
    "spelling",
    [
        *(
            "{},5",
            "1,{:03}",
            "${}",
            "{}%",
            "{} kg",
            "{}.5 m²",
            "{}.5kg",
            "{}g",
            "{}GB",
            "{} minutes",
        ),
        *("USD {}.5", "EUR {}", "R$ {},50", "{}°C", "01/02/19{:02}", "{}-Mar-21", "{}. März 2021"),
    ],
)
def test_numbers_and_dates_in_a_local_spelling_are_not_taken_for_labels(spelling):
    with pytest.raises(ValueError, match="Column 'x' looks like numbers or dates"):
        learn(as_table([spelling.format(number) for number in range(30)]))


@pytest.mark.parametrize(
    "spelling", ["Store {}", "SKU-{}", "E{}.9", "v1.{}", "{}th", "{} Main Street", "ID{:04}"]
)
def test_labels_with_digits_stay_labels(spelling):
    labels = [spelling.format(number) for number in range(30)]
    assert learn(as_table(labels * 2))[0].features[0].levels == tuple(sorted(labels))


def test_labels_that_differ_by_case_stay_apart_with_a_warning():
    with pytest.warns(UserWarning, match="Column 'x'.*'Oslo' and 'oslo'"):
        found = reread(["Oslo", "oslo", "Turku"], ["oslo", "Oslo", "OSLO", "turku"])
    np.testing.assert_array_equal(found, [2, 0, NAN, 1])


def test_a_number_that_may_be_two_codes_is_refused():
    with pytest.raises(ValueError, match=r"\['07', '7'\].*as text"):
        reread(["07", "7"], [7])


def test_a_header_matches_in_another_case_unless_that_is_ambiguous():
    schema = learn(pd.DataFrame({"area": [1, 2], "Town": [3, 4]}))[0]
    new = pd.DataFrame({" town": [3], "AREA ": [2]})
    assert schema.to_matrix(read_table(new), "the model").tolist() == [[2, 3]]
    with pytest.raises(ValueError, match=r"lacks the columns \['area'\]"):
        schema.to_matrix(read_table(new.assign(Area=1)), "the model")


def test_rows_at_the_foot_of_a_spreadsheet_are_named():
    X = pd.DataFrame({"area": np.arange(20) * 1.5, "town": ["a", None] * 10})
    with pytest.warns(UserWarning, match="sum of the others in 'area'"):
        learn(pd.concat([X, pd.DataFrame({"area": [X.area.sum()], "town": "Total"})]))
    with pytest.warns(UserWarning, match="empty from row 20"):
        learn(X.reindex(range(22)))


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
