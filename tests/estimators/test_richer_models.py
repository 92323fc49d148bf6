"""What the models with groups, a noise forest, counts and a treatment all owe to their users."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from jaxbart import BARTCausal, BARTCounts, BARTHeteroscedastic, BARTMixed, load

SHORT = {"num_trees": 32, "max_depth": 4, "num_chains": 4, "num_warmup": 500, "num_draws": 100}
SHORT |= {"thin": 5, "sparse": False, "random_state": 0, "progress": False}
NUM_ROWS, NUM_SCHOOLS = 1200, 60
EFFECTS = np.random.default_rng(1).multivariate_normal([0, 0], [[9, 0.6], [0.6, 0.16]], 1000)


def make_table(seed, first_school=0, num_schools=NUM_SCHOOLS):
    """Give a table, and for each model its outcome, true mean, and further arguments by row."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 60, NUM_ROWS),
            "town": rng.choice(["Oslo", "Århus", "Turku", None], NUM_ROWS),
            "hours": rng.uniform(0, 20, NUM_ROWS),
            "school": first_school + rng.integers(num_schools, size=NUM_ROWS),
        }
    )
    age, hours, in_oslo = (
        X["age"].to_numpy(),
        X["hours"].to_numpy(),
        (X["town"] == "Oslo").to_numpy(),
    )
    f, noise = 2.0 * (age > 40) + in_oslo, rng.normal(size=NUM_ROWS)
    grouped = 100 + 3 * f + EFFECTS[X["school"], 0] + (1 + EFFECTS[X["school"], 1]) * (hours - 10)
    years, z = rng.lognormal(2, 1, NUM_ROWS), rng.random(NUM_ROWS) < np.where(age > 40, 0.7, 0.25)
    counted, effect = years * np.exp(f - 1), 1.0 + (hours > 10)
    chances = stats.norm.cdf([f / 2 - 1.5 + arm * effect / 2 for arm in (0, 1)])
    survived = rng.random(NUM_ROWS) < np.where(z, chances[1], chances[0])
    return X, {
        "mixed": (grouped + 2 * noise, grouped, {}),
        "noisy": (10 * f + np.where(hours > 10, 8, 0.5) * noise, 10 * f, {}),
        "poisson": (rng.poisson(counted), counted, {"exposure": years}),
        "negbin": (rng.negative_binomial(3, 3 / (3 + counted)), counted, {"exposure": years}),
        "causal": (50 + 5 * (2 * f + z * effect + noise), 5 * effect, {"treatment": z}),
        "binary": (np.where(survived, "yes", "no"), chances[1] - chances[0], {"treatment": z}),
    }


X, DATA = make_table(0)
NEW, NEW_DATA = make_table(2)
MODELS = {
    "mixed": BARTMixed(group="school", slopes=["hours"], **SHORT),
    "noisy": BARTHeteroscedastic(num_noise_trees=16, **SHORT),
    "poisson": BARTCounts(family="poisson", **SHORT),
    "negbin": BARTCounts(**SHORT),
    "causal": BARTCausal(num_effect_trees=16, **SHORT),
    "binary": BARTCausal(num_effect_trees=16, **SHORT),
}


def fit(model, name, table=X):
    y, _, by_row = DATA[name]
    return model.fit(table, y, **by_row)


@cache
def fitted(name):
    return fit(clone(MODELS[name]), name)


def draws(model, name):
    return model.predict_draws(NEW[:50], **{k: x[:50] for k, x in NEW_DATA[name][2].items()})


def covered(ends, values):
    return (ends[:, 0] <= values) & (values <= ends[:, 1])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_reports_saves_and_goes_on(name, tmp_path):
    model, (y, _, by_row) = fitted(name), DATA[name]

    assert model.diagnostics(show=False).verdict != "unreliable"
    pointwise = model.to_arviz(X, y, **by_row)["log_likelihood"]["y"].values
    np.testing.assert_allclose(pointwise.sum(axis=2), model.traces_["log_likelihood"], rtol=1e-4)
    np.testing.assert_allclose(
        model.predict(NEW, **NEW_DATA[name][2])[:50],
        draws(model, name).mean(axis=(0, 1)),
        rtol=1e-4,
        atol=1e-4,
    )
    watched = X.iloc[(2 * np.arange(32) + 1) * NUM_ROWS // 64]
    np.testing.assert_allclose(model._f(watched), model.traces_["f"], atol=1e-3)

    fit(clone(model).set_params(num_draws=33), name).save(tmp_path / "model")
    resumed = fit(load(tmp_path / "model").set_params(num_draws=100, warm_start=True), name)
    resumed.save(tmp_path / "model")
    np.testing.assert_array_equal(draws(load(tmp_path / "model"), name), draws(model, name))
    np.testing.assert_array_equal(resumed.log_likelihood(X, y, **by_row), pointwise)


@pytest.mark.parametrize("name", ["negbin", "causal", "binary"])
def test_a_search_passes_score_what_fit_took(name):
    model, (y, _, by_row) = fitted(name), NEW_DATA[name]
    expected = r2_score(y == "yes" if name == "binary" else y, model.predict(NEW, **by_row))
    with config_context(enable_metadata_routing=True):
        assert make_pipeline(model).score(NEW, y, **by_row) == pytest.approx(expected)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.score(NEW, y)


def test_an_effect_on_labels_names_the_one_whose_chance_it_is():
    assert "chance of yes" in repr(fitted("binary").average_effect(NEW))


def test_groups_known_and_new_are_covered():
    model, (y, truth, _) = fitted("mixed"), NEW_DATA["mixed"]
    strangers, data = make_table(3, first_school=NUM_SCHOOLS, num_schools=900)

    assert 0.86 < covered(model.predict_interval(NEW), y).mean() < 0.94
    assert covered(model.predict_interval(NEW, kind="mean"), truth).mean() > 0.85
    assert np.std(model.predict(NEW) - truth) < 0.9
    for kind, values in zip(("observation", "mean"), data["mixed"], strict=False):
        assert 0.82 < covered(model.predict_interval(strangers, kind=kind), values).mean() < 0.96
    own = EFFECTS[model.groups_.astype(int)]
    np.testing.assert_allclose(model.group_covariance_.mean((0, 1)), np.cov(own.T), rtol=0.25)
    misses = model.group_effects_.mean(axis=(0, 1)) - (own - own.mean(axis=0))
    assert np.all(misses.std(axis=0) < [0.7, 0.12])
    assert not model.split_counts_[..., 3].any()


def test_huge_effects_by_group_leave_the_noise_and_f_as_they_are():
    y, truth, _ = DATA["mixed"]
    huge = 1e4 * EFFECTS[100 + X["school"], 0] + 1e3 * EFFECTS[200 + X["school"], 1] * X["hours"]

    model = clone(MODELS["mixed"]).fit(X, y + huge)

    assert model.sigma_.mean() == pytest.approx(2, rel=0.1)
    assert np.std(model.predict(X) - truth - huge) < 0.9


def test_rows_of_a_new_group_share_its_effects():
    model, rows = fitted("mixed"), NEW.iloc[[0] * 5].assign(school=[900, 900, 901, None, None])

    samples = model.sample_predictive(rows, random_state=0).reshape(-1, 5)

    mean, sd = model.predict(rows, return_std=True)
    np.testing.assert_allclose(samples.std(axis=0), sd, rtol=0.15)
    assert np.all(np.abs(samples.mean(axis=0) - mean) < 4 * sd / 20)
    correlations = np.corrcoef(samples.T)[[0, 0, 3], [1, 2, 4]]
    assert correlations[0] > 0.5 > 0.2 > np.abs(correlations[1:]).max()


def test_groups_may_be_spelt_in_any_way():
    as_text = X.assign(school=X["school"].astype(str))[X.columns[::-1]]
    floats = X.assign(school=X["school"].astype(float))
    expected = fitted("mixed").predict(X)
    for table in as_text, floats, X.astype({"school": "category"}):
        np.testing.assert_array_equal(fitted("mixed").predict(table), expected)


def test_intervals_cover_in_the_quiet_and_the_noisy_region():
    model, y = fitted("noisy"), NEW_DATA["noisy"][0]
    hits, sds = covered(model.predict_interval(NEW), y), model.noise_draws(NEW).mean(axis=(0, 1))

    for region, sd in (NEW["hours"] < 10, 0.5), (NEW["hours"] > 10, 8):
        assert 0.85 < hits[region].mean() < 0.95
        assert np.median(sds[region]) == pytest.approx(sd, rel=0.15)


def test_a_region_with_no_noise_stays_finite():
    y = np.where(X["hours"] < 10, 0, DATA["noisy"][0])
    ends = clone(MODELS["noisy"]).fit(X, y).predict_interval(NEW)
    assert np.isfinite(ends).all()
    assert np.median(np.abs(ends[NEW["hours"] < 9])) < 1e-3


@pytest.mark.parametrize("name", ["poisson", "negbin"])
def test_counts_are_covered_at_any_exposure(name):
    model, (y, truth, by_row) = fitted(name), NEW_DATA[name]
    ends = model.predict_interval(NEW, **by_row)

    assert np.std(np.log(model.predict(NEW, **by_row) / truth)) < 0.12
    assert covered(model.predict_interval(NEW, kind="mean", **by_row), truth).mean() > 0.8
    assert 0.88 < covered(ends, y).mean() < 0.97
    samples = model.sample_predictive(NEW, **by_row, random_state=0)
    assert np.mean(samples < ends[:, 0]) < 0.052 > np.mean(samples > ends[:, 1])
    assert np.mean(samples <= ends[:, 0]) > 0.05 < np.mean(samples >= ends[:, 1])
    assert np.median(model.dispersion_) == pytest.approx(3 if name == "negbin" else np.inf, rel=0.2)


def test_huge_overdispersed_counts_still_mix():
    _, mean, by_row = DATA["negbin"]
    y = np.random.default_rng(0).negative_binomial(3, 3 / (3 + 1e5 * mean))

    model = clone(MODELS["negbin"]).set_params(num_chains=16).fit(X, y, **by_row)

    assert np.std(np.log(model.predict(X, **by_row) / mean)) < 0.12
    assert np.median(model.dispersion_) == pytest.approx(3, rel=0.2)
    assert model.diagnostics(show=False).error < 0.1


@pytest.mark.parametrize("name", ["causal", "binary"])
def test_effects_are_found_despite_confounding(name):
    model, truth = fitted(name), NEW_DATA[name][1]
    effects, average = model.effect_draws(NEW), model.average_effect(NEW, 0.99)

    assert covered(model.effect_interval(NEW), truth).mean() > 0.8
    assert np.std(model.predict_effect(NEW) - truth) < 0.8 * truth.std()
    assert average.interval[0] < truth.mean() < average.interval[1] < 1.5 * truth.mean()
    np.testing.assert_allclose(average.draws, effects.mean(axis=2), rtol=1e-5)
    arms = [model.predict_draws(NEW, arm) for arm in (False, True)]
    np.testing.assert_allclose(arms[1] - arms[0], effects, atol=1e-4)
    by_town = model.subgroup_effects(NEW, "town")
    assert set(by_town) == {"Oslo", "Århus", "Turku", None}
    np.testing.assert_allclose(by_town[None].draws, effects[..., NEW["town"].isna()].mean(2), 1e-5)
    assert model.subgroup_effects(NEW, NEW["town"] == "Oslo")[True].mean == pytest.approx(
        by_town["Oslo"].mean
    )
    assert (
        np.abs(model.predict_propensity(NEW) - np.where(NEW["age"] > 40, 0.7, 0.25)).mean() < 0.06
    )


def test_a_given_propensity_is_used_and_asked_for():
    model, (y, truth, by_row) = clone(MODELS["causal"]), DATA["causal"]
    model.fit(X, y, **by_row, propensity=np.where(X["age"] > 40, 0.7, 0.25))

    assert np.std(model.predict_effect(X) - truth) < 0.5 * truth.std()
    assert np.argmax(model.split_counts_.mean(axis=(0, 1))) == 2
    with pytest.raises(ValueError, match="fitted with a propensity"):
        model.predict(X, 1)


@pytest.mark.parametrize("name", ["mixed", "noisy", "negbin", "causal"])
def test_the_jax_function_gives_the_estimator_s_predictions(name):
    model, rows = fitted(name), NEW[:70].assign(school=np.arange(70))
    numbers = model.posterior_.read(rows)
    arguments = {"exposure": 1} if name == "negbin" else {}
    expected = (model.effect_draws if name == "causal" else model.predict_draws)(rows, **arguments)

    for function, wanted in (
        (model.to_jax(), expected.mean((0, 1))),
        (model.to_jax(draws=True), expected),
    ):
        result = jax.jit(lambda f, x: f(x))(function, numbers)
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["mixed", "noisy", "negbin", "causal"])
def test_draws_from_the_prior_have_its_spread(name):
    model = fit(clone(MODELS[name]).set_params(prior_only=True, num_draws=1000), name)
    sd, row = np.std(DATA[name][0]), X[:1]
    if name == "mixed":
        values, expected = model.group_covariance_[..., 0, 0] ** 0.5, sd * stats.t.ppf(0.75, 2)
    elif name == "noisy":
        values = np.abs(np.log(model.noise_draws(row)[..., 0] / model.sigma_))
        expected = (
            np.median(
                np.abs(
                    stats.norm.rvs(size=10**5, random_state=0)
                    * np.exp(1.3 * stats.truncnorm.rvs(-2, 2, size=10**5, random_state=1))
                )
            )
            / 2
        )
    elif name == "negbin":
        values, expected = model.dispersion_, np.exp(2)
    else:
        values, expected = np.abs(model.effect_draws(row)), 0.674 * sd * 1.15
    assert np.median(values) == pytest.approx(expected, rel=0.15)


Y, Z = DATA["causal"][0], DATA["causal"][2]["treatment"]
COUNTS = DATA["poisson"][0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BARTMixed().fit(X, Y), "group must give a column.*'school'"),
        (lambda: BARTMixed(group="town").fit(X, Y), "group 'town' is missing"),
        (lambda: BARTMixed(group="age").fit(X, Y), "1200 group"),
        (lambda: BARTMixed(group="school", slopes="town").fit(X, Y), "'town' has a slope"),
        (lambda: BARTMixed(group=3, slopes=[-1]).fit(X, Y), "repeat a column"),
        (lambda: BARTMixed(group=3).fit(X.assign(school=X["school"] + 2.0**60), Y), "too long"),
        (lambda: BARTMixed(group=3, slopes=[0]).fit(X.assign(age=1), Y), "'age' is constant"),
        (lambda: BARTHeteroscedastic(num_noise_trees=0).fit(X, Y), "num_noise_trees"),
        (lambda: BARTCounts().fit(X, Y), "not whole"),
        (lambda: BARTCounts().fit(X, -COUNTS), "negative"),
        (lambda: BARTCounts().fit(X, COUNTS * 10**9), "limit"),
        (lambda: BARTCounts().fit(X, COUNTS, exposure=Z), "positive with no exposure"),
        (lambda: BARTCounts().fit(X, COUNTS, exposure=np.log(X["hours"])), "no log"),
        (lambda: BARTCausal().fit(X, Y, Z + 1), "neither 0 nor 1"),
        (lambda: BARTCausal().fit(X, Y, np.where(Z, "drug", "placebo")), 'arm == "drug"'),
        (lambda: BARTCausal().fit(X, Y, 0 * Z), "both arms"),
        (lambda: BARTCausal().fit(X.assign(arm=np.where(Z, "a", None)), Y, Z), "'arm' of X gives"),
        (lambda: BARTCausal().fit(X, Y, Z, propensity=50), "no chance"),
        (lambda: BARTCausal(outcome="binary").fit(X, Y, Z), "two values"),
        (lambda: BARTCausal().fit(X, X["town"], Z), "y must hold one number"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
