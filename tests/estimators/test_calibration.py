import numpy as np
import pytest
from scipy import stats

from jaxbart.estimators import calibration
from jaxbart.estimators.calibration import level_scores, linear_fit, noise_prior


@pytest.mark.parametrize(("df", "quantile"), [(3, 0.9), (10, 0.75)])
def test_the_noise_prior_puts_its_quantile_at_the_guess(df, quantile):
    prior = noise_prior(0.37, df, quantile, is_fixed=False)
    assert prior.concentration == df / 2
    assert stats.invgamma(df / 2, scale=prior.scale).cdf(0.37**2) == pytest.approx(quantile)


def test_the_guess_is_that_of_weighted_least_squares(monkeypatch):
    monkeypatch.setattr(calibration, "BLOCK_VALUES", 35)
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


@pytest.mark.parametrize(
    ("rows_per_level", "effect", "scored"), [(20, 1, 500), (20, 0, 0), (1, 1, 0), (2, 0.5, 0)]
)
def test_levels_are_scored_only_where_their_means_are_mostly_signal(rows_per_level, effect, scored):
    rng = np.random.default_rng(0)
    levels = np.repeat(np.arange(500), rows_per_level)
    y = effect * rng.normal(size=500)[levels] + rng.normal(size=len(levels))
    assert (
        np.count_nonzero(level_scores(1.0 * levels, 500, y - y.mean(), np.ones(len(y)))) == scored
    )
