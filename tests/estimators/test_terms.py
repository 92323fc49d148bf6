"""Terms as users combine them: their results, their names, and what is refused."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

from jaxbart import BARTMixed, BARTModel, BARTRegressor, explain, families, load
from jaxbart.terms import Groups, Linear, Trees
from tests.monte_carlo import assert_mean

RNG, SIZE = np.random.default_rng(0), 240
X = pd.DataFrame(
    {"x": RNG.random(SIZE), "price": RNG.normal(5, 2, SIZE), "shop": RNG.integers(12, size=SIZE)}
)
X["town"] = RNG.choice(["a", "b", "c"], SIZE)
EFFECTS = RNG.normal(size=(12, 2))[X["shop"]].T
Y = 2 * (X["x"] > 0.5) + EFFECTS[0] + (3 + EFFECTS[1] / 2) * X["price"] + RNG.normal(size=SIZE)
SHORT = {"num_trees": 32, "max_depth": 2, "k": 2, "sparse": False, "num_chains": 4}
SHORT |= {"num_warmup": 300, "num_draws": 200, "random_state": 0}


def test_a_line_alone_is_least_squares_in_any_units():
    table = X.assign(price=1e9 + 1e4 * X["price"])
    design = np.column_stack([np.ones(SIZE), X["price"], X["town"] == "b", X["town"] == "c"])
    expected = np.linalg.lstsq(design, Y)[0]

    model = BARTModel("normal", Linear(["price", "town"]), **SHORT | {"num_chains": 20}).fit(
        table, Y
    )

    found = model.coefficients_
    assert found.keys() == {"price", "town[b]", "town[c]", "(intercept)"}
    draws = [found["(intercept)"] + 1e9 * found["price"], 1e4 * found["price"], found["town[b]"]]
    assert_mean(np.dstack(draws).mean(axis=1), expected[:3])
    assert "Trees" not in str(model.diagnostics(show=False))
    np.testing.assert_allclose(model.predict(table), design @ expected, atol=0.05)


def test_explanations_include_lines_and_groups(tmp_path):
    terms = [Trees(["x", "price"]), Trees(["town"]), Linear(["x"]), Groups("shop", ["price"])]
    BARTModel("normal", terms, **SHORT).fit(X, Y).save(tmp_path / "model")
    model, rows, others = load(tmp_path / "model"), X[:3], X[10:30]

    def worth(known):
        return np.array(
            [model.predict(others.assign(**row[list(known)])).mean() for _, row in rows.iterrows()]
        )

    expected = np.zeros((3, 4))
    for j, name in enumerate(X):
        for size in range(4):
            for known in itertools.combinations(X.columns.drop(name), size):
                expected[:, j] += (worth([*known, name]) - worth(known)) / (4 * math.comb(3, size))

    assert model.terms == terms
    assert model.coefficients_["price"].mean() == pytest.approx(3, abs=0.5)
    np.testing.assert_allclose(
        explain.shapley_values(model, rows, others).mean, expected, atol=1e-3
    )
    for feature, grid in ("price", [4, 7]), ("shop", [3, 5]):
        curves = np.transpose([model.predict(others.assign(**{feature: x})) for x in grid])
        np.testing.assert_allclose(
            explain.individual_curves(model, others, feature, grid).mean, curves, atol=1e-3
        )
        np.testing.assert_allclose(
            explain.partial_dependence(model, others, feature, grid).mean, curves.mean(0), atol=1e-3
        )


def test_a_forest_times_a_column_is_a_slope_that_varies():
    y = 1e-3 * np.where(X["x"] > 0.5, 2, -1) * (1e3 * X["price"]) + RNG.normal(size=SIZE)
    table = X.assign(price=1e3 * X["price"])
    model = BARTModel("normal", [Linear(), Trees(by="price", k=None)], **SHORT).fit(table, y)

    slopes = explain.partial_dependence(
        model.posterior_.part("mean.varying"), table, "x", [0.2, 0.8]
    )

    np.testing.assert_allclose(slopes.mean, [-1e-3, 2e-3], atol=2e-4)
    with pytest.raises(ValueError, match=r"part\('mean.varying'\)"):
        explain.shapley_values(model, table)


def test_each_class_may_have_terms_of_its_own():
    y = np.array(["u", "v", "w"])[
        np.argmax(RNG.gumbel(size=(3, SIZE)) + np.outer([0, 1, 0], X["price"] - 5), 0)
    ]
    model = BARTModel("categorical", {"v": [Linear(["price"])]}, **SHORT).fit(X, y)

    draws = model.predictor_draws(X[:5])

    assert model.coefficients_["v:price"].mean() == pytest.approx(1, abs=0.35)
    assert not np.ptp(draws["u"], axis=2).any()
    chances = special.softmax(np.stack([*draws.values()], axis=-1), axis=-1)
    np.testing.assert_allclose(model.predict_draws(X[:5]), chances, atol=1e-5)


def test_many_small_levels_are_covered_whether_known_or_new():
    rng, level = np.random.default_rng(0), np.arange(800) % 200
    effects, table = rng.normal(0, 0.7, 1000), pd.DataFrame({"clinic": level, "x": rng.random(800)})
    new = table.assign(clinic=200 + np.arange(800))
    f, truth = (effects[rows["clinic"]] + rows["x"] for rows in (table, new))
    table, new = (rows.astype({"clinic": "category"}) for rows in (table, new))
    model = BARTRegressor(num_chains=4, random_state=0).fit(table, f + rng.normal(size=800))

    with pytest.warns(UserWarning, match="levels that the fit never saw"):
        ends = model.predict_interval(table, kind="mean"), model.predict_interval(new, kind="mean")

    for (low, high), values in zip(map(np.transpose, ends), (f, truth), strict=True):
        assert 0.85 < np.mean((low < values) & (values < high)) < 0.96
    np.testing.assert_allclose(model.to_jax()(model.encode(table)), model.predict(table), atol=1e-4)


def test_a_feature_of_the_groups_is_not_left_to_their_intercepts():
    rng, store = np.random.default_rng(1), np.arange(250) % 50
    table = pd.DataFrame({"store": store, "floor": rng.random(50)[store], "day": rng.random(250)})
    y = 20 * table["floor"] + rng.normal(size=50)[store] + rng.normal(0, 0.2, 250)

    model = BARTMixed(group="store", num_chains=4, random_state=0).fit(table, y)

    assert np.all(np.sqrt(model.group_covariance_[..., 0, 0]).mean(axis=1) < 1.6)


def test_a_mixed_model_takes_several_groups_and_gives_chances_of_two_labels():
    y = RNG.random(SIZE) < special.expit(2 * EFFECTS[0] - 2)
    model = BARTMixed(group=["shop", "town"], slopes={"shop": ["x"]}, **SHORT).fit(X, y)

    assert 0 < model.predict_interval(X).min() < model.predict(X).min() < 0.05
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], model.predict(X), atol=1e-5)
    assert {k: x.shape[2:] for k, x in model.group_effects_.items()} == {
        "shop": (12, 2),
        "town": (3, 1),
    }


def test_the_columns_of_y_are_matched_by_name():
    y = pd.DataFrame({"a": Y, "b": 1e6 * X["x"]})
    model = BARTModel("multivariate_normal", Linear(["price"]), prior_only=True, **SHORT).fit(X, y)

    np.testing.assert_array_equal(
        model.log_likelihood(X, y[["b", "a"]]), model.log_likelihood(X, y)
    )
    assert model.score(X, y[["b", "a"]]) == model.score(X, y.to_numpy())
    with pytest.raises(ValueError, match=r"needs the columns \['a', 'b'\]"):
        model.score(X, y.add_prefix("other "))


def fit(family="normal", terms=None, y=Y, **by_row):
    return lambda: BARTModel(family, terms).fit(X, y, **by_row)


WHOLE = np.arange(SIZE) % 5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (fit("gaussian"), "family must be one of .*'normal'"),
        (fit(terms=["x"]), "terms must hold"),
        (fit(terms={"shape": Trees()}), "names the predictor 'shape'"),
        (fit(terms=Trees(num_tree=3)), "no setting 'num_tree'"),
        (fit(terms=Trees(by="town")), "'town' has more"),
        (fit(terms=Linear(["cost"])), "must give a column"),
        (fit(terms=Groups("x")), "240 groups"),
        (fit(exposure=1), "takes no exposure"),
        (fit("gamma", y=WHOLE), r'Hurdle\("gamma"\), in 48 of 240 rows'),
        (fit("lognormal", y=-WHOLE), "negative in 192"),
        (fit("beta", y=WHOLE / 5), "between 0 and 1 in 48"),
        (fit("binomial", y=WHOLE, trials=3), "larger than trials.* in 48"),
        (fit("bernoulli", y=WHOLE), "5 classes"),
        (fit("ordinal", y=WHOLE > 2), "three classes"),
        (fit("ordinal", y=X["town"]), "no declared order"),
        (fit("categorical", y=WHOLE, offset=np.ones(SIZE)), r"shape \(row, column\)"),
        (fit("multivariate_normal"), r"shape \(row, column\)"),
        (fit(families.Hurdle("normal")), "counts or of positive numbers"),
        (fit(families.Quantile(90)), "q must be"),
        (fit(families.Custom(lambda y, rate: rate * y + y**0.5), y=2 - WHOLE), "support.* in 96"),
        (lambda: BARTMixed(group="shop", sigma=1).fit(X, WHOLE > 2), 'need family="normal"'),
    ],
)
def test_what_has_no_meaning_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
