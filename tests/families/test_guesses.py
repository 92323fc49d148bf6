import numpy as np
import pytest
from scipy import stats

from jaxbart import BARTRegressor
from jaxbart.families import guesses
from jaxbart.families.guesses import linear_fit


@pytest.mark.parametrize(("df", "quantile"), [(3, 0.9), (10, 0.75)])
def test_the_noise_prior_puts_its_quantile_at_the_guess(df, quantile):
    model = BARTRegressor(sigma_df=df, sigma_quantile=quantile, prior_only=True, num_draws=1)
    prior = model.fit(np.zeros((3, 1)), [0, 0.5, 1]).posterior_.calibration.priors
    assert stats.invgamma(prior["shape"], scale=prior["scale"]).cdf(0.25) == pytest.approx(quantile)
    assert prior["shape"] == df / 2


def test_the_guess_is_that_of_weighted_least_squares(monkeypatch):
    monkeypatch.setattr(guesses, "BLOCK_VALUES", 35)
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(53, 3)), rng.exponential(size=53)
    y = X @ [1, 2, 3] + rng.normal(size=53)
    design, root = np.column_stack([np.ones(53), X]), np.sqrt(weights)
    squares = np.linalg.lstsq(design * root[:, None], y * root)[1][0]

    awkward = np.column_stack([1e9 + 1e3 * X[:, 0], 1e-200 * X[:, 1:], X[:, 2], np.ones(53)])

    assert linear_fit(awkward, range(5), y, weights)[1] == pytest.approx(np.sqrt(squares / 49))


def test_the_guess_is_the_sd_of_y_when_no_linear_fit_is_defined():
    rng = np.random.default_rng(0)
    y = rng.normal(size=6)
    assert linear_fit(rng.normal(size=(6, 5)), range(5), y, np.ones(6))[1] == pytest.approx(
        y.std(ddof=1)
    )
