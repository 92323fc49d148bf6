import numpy as np
import pytest
from scipy import stats

from jaxbart import BARTClassifier, BARTRegressor, load
from jaxbart.tables.weights import Weighting
from tests.estimators.test_scikit_learn import SMALL
from tests.monte_carlo import assert_mean

RNG = np.random.default_rng(0)
X = RNG.random((200, 3))
Y = 3.0 * (X[:, 0] > 0.5) + RNG.normal(0, 0.5, 200)
SURVEY = RNG.lognormal(9, 0.5, 200)
EFFECTIVE_SIZE = SURVEY.sum() ** 2 / np.sum(SURVEY**2)


@pytest.mark.parametrize(
    ("weight_type", "weights", "has_noise", "expected"),
    [
        ("auto", [1, 5], True, ("precision", 3)),
        ("precision", [1, 5], True, ("precision", 1)),
        ("auto", [1, 0.1 * 3 * 10], False, ("repeats", 1)),
        ("auto", [1, 1.5], False, ("survey", 1.3)),
        ("repeats", [1, 1.5], False, ("repeats", 1)),
        ("survey", [1e300, 3e300], True, ("survey", 2.5e300)),
    ],
)
def test_the_meaning_of_weights(weight_type, weights, has_noise, expected):
    found = Weighting.learn(weight_type, np.array(weights), has_noise)
    assert (found.kind, pytest.approx(found.unit)) == expected


@pytest.mark.parametrize(("weight_type", "message"), [("precision", "has none"), ("pw", "survey")])
def test_a_meaning_that_the_model_lacks_is_refused(weight_type, message):
    with pytest.raises(ValueError, match=message):
        BARTClassifier(weight_type=weight_type).fit(X, Y > 1)


@pytest.mark.parametrize("weight_type", ["auto", "precision", "repeats", "survey"])
def test_weights_mean_the_same_in_every_result(weight_type, tmp_path):
    BARTRegressor(**SMALL, weight_type=weight_type).fit(X, Y, SURVEY).save(tmp_path / "model")
    model = load(tmp_path / "model")
    usual = {"auto": SURVEY.mean()}.get(weight_type, 1)
    power = {"repeats": SURVEY, "survey": SURVEY * EFFECTIVE_SIZE / SURVEY.sum()}.get(weight_type)
    draws, sigma = model.predict_draws(X), model.sigma_[..., None]

    for weights, precision in (None, usual), (SURVEY, SURVEY if power is None else 1):
        new = stats.norm(draws, sigma / precision**0.5)
        high = model.predict_interval(X, 0.8, sample_weight=weights)[:, 1]
        np.testing.assert_allclose(new.cdf(high).mean(axis=(0, 1)), 0.9, atol=1e-4)
        samples = model.sample_predictive(X, sample_weight=weights, random_state=0)
        assert stats.kstest(new.cdf(samples).ravel(), "uniform").pvalue > 1e-4
        terms = new.logpdf(Y) * (1 if weights is None or power is None else power)
        np.testing.assert_allclose(model.log_likelihood(X, Y, weights), terms, rtol=1e-4)
    count = 200 if power is None else power.sum()  # Float32 rounds each observation's term.
    np.testing.assert_allclose(terms.sum(axis=2), model.traces_["log_likelihood"], 0, 1e-5 * count)
    variance = draws.var(axis=(0, 1)) + np.mean(sigma**2) / usual
    np.testing.assert_allclose(model.predict(X, return_std=True)[1] ** 2, variance, rtol=1e-4)
    if weight_type in ("auto", "survey"):  # Thousands of repeats make the trees fit the noise.
        assert sigma.mean() / usual**0.5 == pytest.approx(0.5, rel=0.25)


def test_repeats_have_the_posterior_of_repeated_rows():
    repeats, y = np.array([1, 9, 4, 2, 14]), Y[:5]
    settings = SMALL | {"num_chains": 40, "num_draws": 100, "weight_type": "repeats"}

    weighted = BARTRegressor(**settings).fit(np.ones((5, 3)), y, repeats)
    repeated = BARTRegressor(**settings | {"random_state": 1}).fit(
        np.ones((30, 3)), y.repeat(repeats)
    )

    first, second = (
        np.stack([model.sigma_, model.predict_draws(X[:1])[..., 0]], -1)
        for model in (weighted, repeated)
    )
    for power in 1, 2:
        assert_mean((first**power - second**power).mean(axis=1), 0)


def test_survey_weights_give_a_classifier_their_effective_sample_size():
    y = Y > 1.5
    model = BARTClassifier(**SMALL | {"num_draws": 1000}).fit(np.ones((200, 3)), y, SURVEY)

    chances, share = model.predict_draws(X[:1])[..., 0, 1], np.average(y, weights=SURVEY)

    assert chances.mean() == pytest.approx(share, abs=0.01)
    assert chances.std() == pytest.approx((share * (1 - share) / EFFECTIVE_SIZE) ** 0.5, rel=0.15)
    terms = model.log_likelihood(X, y, SURVEY).sum(axis=2)
    np.testing.assert_allclose(terms, model.traces_["log_likelihood"], rtol=1e-4)


def test_large_whole_weights_may_be_survey_weights_and_draw_a_warning():
    with pytest.warns(UserWarning, match='set weight_type="survey"'):
        assert Weighting.learn("auto", np.array([3000.0, 9000]), False).kind == "repeats"
    assert Weighting.learn("repeats", np.array([3000.0, 9000]), False).unit == 1
