"""Outcomes, weights, offsets, treatments and subgroups, in the forms of every library."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxbart import BARTCausal, BARTClassifier, BARTCounts, BARTDensity, BARTMixed, BARTRegressor
from jaxbart.tables.inputs import check_vector
from jaxbart.tables.labels import check_labels, find_classes, number_labels
from jaxbart.tables.schema import Schema
from jaxbart.tables.subgroups import read_subgroups
from jaxbart.tables.table import read_table

X = pd.DataFrame({"x": [1.0, 2, 4, 3]})
LIBRARIES = [
    list,
    lambda cells: np.array(cells, object),
    pd.Series,
    pd.Index,
    pd.array,
    pd.Categorical,
    pl.Series,
    pa.array,
    lambda cells: pa.chunked_array([pa.array(cells).dictionary_encode()]),
    lambda cells: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells).dictionary_encode())),
    lambda cells: pl.DataFrame({"a": cells}),
]
ARROW_GRADES = pa.DictionaryArray.from_arrays([2, 0, 0, 2], ["low", "mid", "high"], ordered=True)
GRADES = [
    ARROW_GRADES,
    ARROW_GRADES.to_pandas(),
    ARROW_GRADES.to_pandas().array,
    pd.Series(pd.arrays.ArrowExtensionArray(ARROW_GRADES)),
    pl.Series(ARROW_GRADES.to_pylist(), dtype=pl.Enum(["low", "mid", "high"])),
]


def column(values):
    return read_table(X).argument("it", values)


def classes_of(values):
    classes, index = number_labels(check_labels(column(values)))
    return classes.tolist(), index.tolist()


@pytest.mark.parametrize("convert", LIBRARIES)
def test_every_library_gives_the_same_values(convert):
    table, big = read_table(X), 2**60
    for cells in [3, 0, 3, 12], ["3", " 0", "3.0", "012"]:
        assert check_vector("it", convert(cells), table).tolist() == [3, 0, 3, 12]
    assert classes_of(convert(["10", "9", "10", "-1"])) == (["-1", "9", "10"], [2, 1, 2, 0])
    assert classes_of(convert([big + 1, big, big, big])) == ([big, big + 1], [1, 0, 0, 0])
    labels, index = read_subgroups(table, convert(["10", None, "9", " 9"]))
    assert ([x and x.strip() for x in labels], index.tolist()) == (["9", "10", None], [1, 2, 0, 0])


@pytest.mark.parametrize("convert", LIBRARIES)
def test_a_missing_value_is_named_in_every_library(convert):
    with pytest.raises(ValueError, match=r"y is missing in 1 .*: 2\)"):
        classes_of(convert(["a", "b", None, "a"]))
    with pytest.raises(ValueError, match=r"it is NaN .*: 2\)"):
        check_vector("it", convert([1, 2, None, 1]), read_table(X))


@pytest.mark.parametrize("grades", GRADES)
def test_a_declared_order_is_kept(grades):
    assert classes_of(grades) == (["low", "high"], [1, 0, 0, 1])
    assert read_subgroups(read_table(X), grades)[0] == ["low", "high"]
    causal = BARTCausal(prior_only=True, num_draws=1).fit(X, grades, [0, 1, 0, 1], propensity=0.5)
    assert causal.classes_.tolist() == ["low", "high"]


def test_groups_keep_a_declared_order_and_numbers_sort_by_size():
    table = pd.DataFrame({"grade": GRADES[1], "school": [10, 9, 2**60 + 1, 2**60]})
    features = Schema.learn(read_table(table), slice(None), groups=[0, 1])[0].features
    assert features[0].levels == ("low", "high")
    assert features[1].levels == ("9", "10", str(2**60), str(2**60 + 1))


def test_classes_that_scikit_learn_would_reorder_draw_a_warning():
    with pytest.raises(UserWarning, match=r"\['low', 'high'\].*roc_auc"):
        BARTClassifier().fit(X, GRADES[1])


def test_later_labels_find_their_classes():
    found = find_classes(column(["YES", "no ", "No", "maybe"]), np.array(["no", "yes"]))
    assert found.tolist() == [1, 0, 0, -1]
    assert find_classes(column(["3.0", 3, 12.0, "12"]), np.array([3, 12])).tolist() == [0, 0, 1, 1]
    truths = column(["True", "false", True, "TRUE"])
    assert find_classes(truths, np.array(["FALSE", "TRUE"])).tolist() == [1, 0, 1, 1]
    with pytest.warns(UserWarning, match="y has.*'No' and 'no'"):
        assert classes_of(["no", "No", "yes", "no"])[0] == ["No", "no", "yes"]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *((BARTRegressor(), name) for name in ("y", "sample_weight", "offset")),
        *((BARTClassifier(), name) for name in ("y", "sample_weight")),
        *((BARTCounts(), name) for name in ("y", "exposure")),
        *((BARTCausal(), name) for name in ("y", "treatment", "propensity")),
        (BARTMixed(group="x"), "y"),
        (BARTDensity(), "sample_weight"),
    ],
)
def test_an_index_in_another_order_is_refused_with_both_remedies(model, name):
    values = pd.Series([1, 0, 1, 0])
    given = {"y": values} | ({"treatment": values} if isinstance(model, BARTCausal) else {})
    with pytest.raises(ValueError, match=rf"{name}\.loc\[X.index\].*{name}\.to_numpy\(\)"):
        model.fit(X, **given | {name: values[::-1]})


def test_only_the_same_index_in_another_order_is_ambiguous():
    table, values = read_table(X.set_axis([3, 1, 2, 0])), [5, 6, 7, 8]
    for index in [3, 1, 2, 0], pd.array([3, 1, 2, 0], "Int64"), list("abcd"), [1, 2, 3, 4]:
        assert check_vector("it", pd.Series(values, index), table).tolist() == values
    with pytest.raises(ValueError, match="by has the same index as X"):
        read_subgroups(table, pd.Series(values))
    unindexed = read_table(X.to_numpy())
    check_vector("y", pd.Series(values), unindexed)
    with pytest.raises(ValueError, match="offset has the same index as y"):
        check_vector("offset", pd.DataFrame(values)[::-1], unindexed)


def test_the_limits_of_a_causal_fit_are_checked_before_its_propensity(compilations):
    model = BARTCausal(num_effect_trees=5000, max_depth=15, num_draws=1)
    with pytest.raises(ValueError, match="max_depth"):
        model.fit(X, X.x, [0, 1, 0, 1])
    assert not compilations
