"""What every family owes to its users, with every kind of term, weights and an offset."""

from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from jaxbart import BARTModel, explain, load
from jaxbart.families.base import as_family
from jaxbart.terms import Groups, Linear, Trees
from tests.families.cases import CASES, outcomes

pytestmark = pytest.mark.parametrize("name", CASES)

RNG, SIZE = np.random.default_rng(0), 250
X = pd.DataFrame(
    {"age": RNG.random(SIZE), "price": RNG.normal(size=SIZE), "shop": RNG.integers(8, size=SIZE)}
)
OFFSET, WEIGHTS = RNG.normal(0, 0.2, SIZE), RNG.uniform(0.5, 2, SIZE)
VALUE = 1.5 * (X["age"] > 0.5) + 0.6 * X["price"] + np.linspace(-1, 0.5, 8)[X["shop"]]
NEW = X[:40].assign(shop=[*X["shop"][:36], 8, 8, 9, None])
SHORT = {"num_trees": 32, "max_depth": 2, "k": 2, "sparse": False, "num_chains": 2}
SHORT |= {"num_warmup": 200, "num_draws": 200, "thin": 1, "random_state": 0, "progress": False}
SIGNS = {"categorical": [0, 1, -1], "multivariate_normal": [1, -1]}


def by_row(name, rows=SIZE):
    offset = np.multiply.outer(OFFSET[:rows], SIGNS.get(name, 1))
    return {"offset": offset} | ({"trials": 7} if name == "binomial" else {})


@cache
def outcome(name):
    return np.array(outcomes(name, VALUE.to_numpy() + OFFSET)[0])


def fit(model, name):
    return model.fit(X, outcome(name), WEIGHTS, **by_row(name))


@cache
def fitted(name):
    first, *others = as_family(CASES[name].family).predictors
    terms = {first: [Trees(), Linear(["price"]), Groups("shop")]} | dict.fromkeys(
        others, Linear(["price"])
    )
    return fit(BARTModel(CASES[name].family, terms, **SHORT), name)


def test_the_contract(name, tmp_path):
    """One test, so that one worker compiles each family."""
    model = fitted(name)
    for check in finds_the_truth, agrees_with_its_sampler, predicts_what_it_samples, is_explained:
        check(model, name)
    goes_on_from_a_file(model, name, tmp_path / "model")
    prior = fit(clone(model).set_params(prior_only=True, num_draws=10), name)
    assert next(iter(prior.predictor_draws(NEW, **by_row(name, 40)).values())).std() > 1


def finds_the_truth(model, name):
    slope = model.coefficients_["price"]
    slope = (slope[..., -2] - slope[..., -1]) / 2 if name in SIGNS else slope
    assert abs(slope.mean() - 0.6) < 4 * slope.std() < 1.2
    assert model.group_effects_["shop"].shape[-2:] == (8, 1)
    assert model.groups_["shop"].tolist() == [*"01234567"]
    assert model.inclusion_probabilities_.tolist() == [1, 0, 0]
    assert model.diagnostics(show=False).verdict != "unreliable"


def agrees_with_its_sampler(model, name):
    """The densities on the host are SciPy's, and those in the chains are written in JAX."""
    found = model.to_arviz(X, outcome(name), sample_weight=WEIGHTS, **by_row(name))
    totals = found["log_likelihood"]["y"].values.sum(axis=2)
    np.testing.assert_allclose(totals, model.traces_["log_likelihood"], rtol=1e-4, atol=0.01)

    known, bare = NEW[:36], {"offset": 0} | ({"trials": 1} if name == "binomial" else {})
    draws = model.predict_draws(known, **bare)
    for function, wanted in (model.to_jax(), draws.mean((0, 1))), (model.to_jax(draws=True), draws):
        found = jax.jit(lambda f, x: f(x))(function, known.to_numpy(float))
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


def predicts_what_it_samples(model, name):
    new = by_row(name, 40)
    draws, samples = (
        model.predict_draws(NEW, **new),
        model.sample_predictive(NEW, random_state=0, **new),
    )
    if model.posterior_.family.predicts_labels:
        np.testing.assert_allclose(model.predict_proba(NEW, **new), draws.mean((0, 1)), atol=1e-5)
        samples = samples[..., None] == model.classes_
    else:
        np.testing.assert_allclose(model.predict(NEW, **new), draws.mean((0, 1)), 1e-4, 1e-4)
    if not model.posterior_.num_classes:
        ends = np.moveaxis(model.predict_quantiles(NEW, [0.2, 0.9], **new), -1, 0)
        for share, end in zip([0.2, 0.9], ends, strict=True):
            assert np.mean(samples < end) - 0.02 < share < np.mean(samples <= end) + 0.02
    misses = ((samples < draws) - 0.8 if name == "quantile" else samples - draws)[:, :, :36]
    assert np.all(np.abs(misses.mean((0, 1, 2))) < 4.5 * misses.std() / 120)
    pair, bare = NEW.iloc[[0, 0]].assign(shop=[3, 9]), by_row(name, 2) | {"offset": 0}
    known, unknown = next(iter(model.predictor_draws(pair, **bare).values())).std(axis=(0, 1))
    assert unknown > known


def is_explained(model, name):
    of_class = {"categorical": 1, "multivariate_normal": "1"}.get(name)
    bare = by_row(name, 36) | {"offset": 0}
    links = {k: x.mean((0, 1)) for k, x in model.predictor_draws(NEW[:36], **bare).items()}
    expected = links[of_class] if of_class else next(iter(links.values()))
    expected = expected - np.mean([*links.values()], axis=0) * (name == "categorical")

    values = explain.shapley_values(model, NEW[:36], X, of_class=of_class)
    curve = explain.partial_dependence(model, X, "price", [0, 1], of_class=of_class)
    rises = explain.permutation_importance(model, X, outcome(name), **by_row(name))

    np.testing.assert_allclose(values.base + values.mean.sum(axis=1), expected, atol=1e-4)
    np.testing.assert_allclose(
        values.mean[:, 1], np.diff(curve.mean) * (NEW["price"][:36] - X["price"].mean()), atol=1e-4
    )
    assert np.all(rises.mean > 0)


def goes_on_from_a_file(model, name, path):
    own = {"family": model.family} if name == "custom" else {}
    fit(clone(model).set_params(num_draws=70), name).save(path)
    fit(load(path, **own).set_params(num_draws=200, warm_start=True), name).save(path)
    found, expected = (
        x.log_likelihood(NEW, outcome(name)[:40], **by_row(name, 40))
        for x in (load(path, **own), model)
    )
    np.testing.assert_array_equal(found, expected)
