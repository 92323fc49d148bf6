"""Each explanation against its definition, worked out by predicting over and over."""

import math
import pickle
from functools import cache
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special

from jaxbart import BARTCausal, BARTClassifier, BARTRegressor, explain, load, plots
from jaxbart.chains import boxes
from tests.files.test_files import SAVED

RNG, SIZE = np.random.default_rng(0), 200
X = pd.DataFrame(
    {
        "$x_$": RNG.normal(1e3, 10, SIZE),
        "town": RNG.choice(["Oslo", "Århus", "$a$", "Turku", None], SIZE),
        "hours": np.where(RNG.random(SIZE) < 0.2, np.nan, RNG.uniform(0, 20, SIZE)),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(90, size=SIZE), "D"),
        "size": pd.Categorical(RNG.choice(list("SML"), SIZE), list("SML"), ordered=True),
    }
)
F = (2.0 * (X["town"] == "Oslo") * (X["$x_$"] > 1e3) + X["hours"].fillna(30) / 10).to_numpy()
Y, Z = 500 + 20 * (F + RNG.normal(0, 0.3, SIZE)), RNG.random(SIZE) < 0.5
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [520, 545])]
# Deep trees give boxes of many features, and several rules on one.
SMALL = {"num_trees": 20, "split_decay": 0.7, "num_chains": 2, "num_warmup": 200, "num_draws": 4}
SMALL |= {"progress": False, "random_state": 0, "k": 2, "sparse": False}
ROWS, BACKGROUND = X[:3], X[10:17]


@cache
def fitted(name):
    """Give a model, its `(chain, draw, row)` score, and the keyword that chooses that score."""
    if name == "regression":
        model = BARTRegressor(**SMALL).fit(X, Y)
        return model, model.predict_draws, {}
    if name == "causal":
        model = BARTCausal(num_effect_trees=20, **SMALL).fit(X, Y + 9 * F * Z, Z, propensity=0.5)
        return model, model.effect_draws, {}
    model = BARTClassifier(**SMALL).fit(X, LABELS == "low" if name == "probit" else LABELS)

    def score(rows):
        if name == "probit":
            return -special.ndtri_exp(model.log_likelihood(rows, np.zeros(len(rows), bool)))
        logs = np.log(model.predict_draws(rows))
        return logs[..., 1] - logs.mean(axis=-1)

    return model, score, {} if name == "probit" else {"of_class": "low"}


def put(rows, values):
    rows = rows.copy()
    for name, value in values.items():
        rows[name] = value
    return rows


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4 * np.ptp(expected))


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(boxes, "MOST_FACES", 256)
    monkeypatch.setattr(boxes, "COUNTED_ROWS", 128)
    monkeypatch.setattr("jaxbart.explain.importance.PERMUTED_ROWS", 150)


@pytest.mark.parametrize("name", ["regression", "probit", "logit", "causal"])
def test_shapley_values_match_brute_force_and_sum_to_the_prediction(name):
    model, score, choice = fitted(name)
    sets = [frozenset(s) for size in range(6) for s in combinations(X, size)]
    pairs = ROWS.merge(BACKGROUND, "cross", suffixes=("+", "-"))
    blends = [pd.DataFrame({x: pairs[x + "-+"[x in known]] for x in X}) for known in sets]
    worths = score(pd.concat(blends)).reshape(2, 4, len(sets), len(ROWS), -1).mean(axis=-1)
    worth = dict(zip(sets, np.moveaxis(worths, 2, 0), strict=True))
    expected = [
        sum((worth[s | {x}] - worth[s]) / (5 * math.comb(4, len(s))) for s in sets if x not in s)
        for x in X
    ]

    values = explain.shapley_values(model, ROWS, BACKGROUND, draws=True, **choice)
    everyone = explain.shapley_values(model, X, **choice)

    assert max(batch.whole for batch in model._posterior.boxes.batches) >= 7
    assert_close(values.draws, np.stack(expected, axis=-1))
    assert_close(everyone.base + everyone.mean.sum(axis=1), score(X).mean(axis=(0, 1)))


@pytest.mark.parametrize("feature", X)
def test_curves_match_predictions_at_the_values_that_they_name(feature):
    model, score, _ = fitted("regression")

    curve = explain.partial_dependence(model, X[X.columns[::-1]], feature, 6)
    singles = explain.individual_curves(model, X, feature, curve.grids[0], draws=True)

    expected = np.stack([score(put(X, {feature: value})) for value in curve.grids[0]], axis=-1)
    assert curve.names == [feature]
    assert_close(singles.draws, expected)
    assert_close(curve.draws, expected.mean(axis=2))
    assert_close(explain.individual_curves(model, X, feature, 6).mean, expected.mean(axis=(0, 1)))


def test_a_surface_matches_predictions():
    (model, score, choice), grids = fitted("logit"), ([3, None, 15], ["Oslo", "Turku"])

    surface = explain.partial_dependence(model, X, ["hours", 1], grids, **choice)

    expected = [[score(put(X, {"hours": a, "town": b})) for b in grids[1]] for a in grids[0]]
    assert_close(surface.draws, np.mean(expected, axis=-1).transpose(2, 3, 0, 1))


def test_interactions_match_their_definition_and_find_the_true_pair():
    (model, score, _), rows = fitted("regression"), X[:12]
    pairs = rows.merge(rows, "cross", suffixes=("+", "-"))

    def dependence(*known):
        blend = pd.DataFrame({x: pairs[x + "-+"[x in known]] for x in X})
        return score(blend).reshape(2, 4, 12, 12).mean(axis=-1)

    found = explain.interactions(model, rows)

    expected = [(dependence(a, b) - dependence(a) - dependence(b)).std(-1) for a, b in found.names]
    assert_close(found.draws, np.stack(expected, axis=-1))
    assert explain.interactions(model, X, 1).names == [("$x_$", "town")]


@pytest.mark.parametrize("name", ["regression", "probit", "logit", "causal"])
def test_permutation_importance_matches_shuffled_predictions(name):
    (model, score, _), order = fitted(name), np.random.default_rng(0).permutation(SIZE)
    y = {"regression": Y, "probit": LABELS == "low", "logit": LABELS, "causal": None}[name]

    def loss(rows):
        if name in ("probit", "logit"):
            return -model.log_likelihood(rows, y).mean(axis=-1)
        return np.mean((score(rows) - (score(X) if y is None else y)) ** 2, axis=-1)

    expected = [loss(put(X, {x: X[x].array[order]})) - loss(X) for x in X]
    assert_close(explain.permutation_importance(model, X, y).draws, np.stack(expected, axis=-1))


def meets(row, feature, rule):
    """Read a rule as a person would."""
    value, rule = row[feature], rule.removeprefix(f"{feature} ")
    if pd.isna(value):
        return rule == "is missing" or rule.endswith("or missing")
    rule = rule.removesuffix(" or missing")
    if rule.startswith("<= "):
        read = {"day": pd.Timestamp, "size": "SML".index}.get(feature, float)
        return read(value) <= read(rule[3:])
    return rule == "is not missing" or (rule.startswith("in") and value in rule[4:-1].split(", "))


def test_the_text_of_the_trees_gives_the_prediction():
    model, score, _ = fitted("regression")
    trees = [explain.tree(model, number, chain=1, draw=2) for number in range(20)]

    def walk(table, row, node=1):
        feature, rule, value = table.loc[node, ["feature", "rule", "value"]]
        return (
            value if pd.isna(rule) else walk(table, row, 2 * node + 1 - meets(row, feature, rule))
        )

    tables = [pd.DataFrame(tree.to_dict()).set_index("node") for tree in trees]
    sums = [sum(walk(table, row) for table in tables) for _, row in X[:40].iterrows()]
    assert_close(model.offset_ + np.array(sums), score(X[:40])[1, 2])
    assert str(trees[0]).count("yes: ") == len(trees[0].node) // 2


def test_selection_finds_the_true_features_and_none_in_noise():
    model = fitted("regression")[0]

    found = explain.select_features(model, X, Y, risk=0.1)
    in_noise = explain.select_features(model, X, RNG.normal(size=SIZE), risk=0.1)

    assert found.selected == ["$x_$", "town", "hours"]
    assert in_noise.selected == []


def test_scores_are_tables_and_leave_the_model_as_it_was():
    model = pickle.loads(pickle.dumps(fitted("regression")[0]))
    size = len(pickle.dumps(model))

    table = pd.DataFrame(explain.split_shares(model).to_dict())
    explain.shapley_values(model, X)

    assert table["mean"].sum() == pytest.approx(1)
    assert table["mean"].is_monotonic_decreasing
    assert (table["low"] <= table["high"]).all()
    assert str(explain.inclusion_probabilities(model)).splitlines()[1].split() == ["$x_$", "1"]
    assert len(pickle.dumps(model)) == pytest.approx(size, rel=0.01)


def test_a_model_with_no_splits_has_nothing_to_explain():
    rows = np.ones((SIZE, 2))
    model = BARTRegressor(**SMALL).fit(rows, Y)

    assert not explain.shapley_values(model, rows).mean.any()
    assert not explain.permutation_importance(model, rows, Y).mean.any()
    assert explain.interactions(model, rows).names == []
    assert explain.partial_dependence(model, rows, 0).mean == pytest.approx(model.predict(rows[:1]))
    assert len(explain.tree(model).node) == 1


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("logit", lambda m: explain.shapley_values(m, X), "set of_class to one of .*'high'"),
        ("logit", lambda m: explain.interactions(m, X, of_class="top"), "got 'top'"),
        ("regression", lambda m: explain.shapley_values(m, X[:1]), "its own background"),
        ("regression", lambda m: explain.shapley_values(m, X).interval(), "draws=True"),
        ("regression", lambda m: explain.partial_dependence(m, X, "age"), "columns .*got 'age'"),
        ("regression", lambda m: explain.partial_dependence(m, X, [1, "town"]), "different"),
        ("regression", lambda m: explain.partial_dependence(m, X, 1, ["Bergen"]), "no 'Bergen'"),
        ("regression", lambda m: explain.partial_dependence(m, X, [0, 2], 200), "points"),
        ("regression", lambda m: explain.tree(m, 20), "from 0 to 19"),
        ("causal", lambda m: explain.permutation_importance(m, X, Y), "Leave y out"),
    ],
)
def test_what_cannot_be_answered_is_refused(name, call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted(name)[0])


def test_a_density_is_refused():
    model = load(SAVED / "version-1-density.jaxbart")
    with pytest.raises(ValueError, match="no plain sum"):
        explain.shapley_values(model, X)


def test_every_plot_draws_the_user_s_text_as_it_is():
    model, (figure, axes) = (
        fitted("regression")[0],
        plt.subplots(3, 4, figsize=(22, 14), layout="constrained"),
    )
    values = explain.shapley_values(model, X, draws=True)
    results = [
        (plots.importance, explain.permutation_importance(model, X, Y)),
        (plots.importance, explain.interactions(model, X)),
        *(
            (plots.dependence, explain.partial_dependence(model, X, x))
            for x in ["$x_$", "town", "day", "size"]
        ),
        (plots.dependence, explain.partial_dependence(model, X, ["$x_$", "town"])),
        (plots.dependence, explain.partial_dependence(model, X, ["day", "hours"])),
        (plots.dependence, explain.individual_curves(model, X, "$x_$")),
        (plots.shapley, values),
        (lambda x, ax: plots.shapley(x, row=3, ax=ax), values),
        (plots.tree, explain.tree(model, 1)),
    ]

    for (plot, result), ax in zip(results, axes.flat, strict=True):
        assert plot(result, ax=ax) is ax
    figure.canvas.draw()  # "$x_$" is no valid formula, so this fails if it is read as one.

    assert not any(text.get_parse_math() for text in axes[0, 3].get_xticklabels())
    plt.close(figure)
