"""The settings that choose a prior, as a user passes them."""

import numpy as np
import pandas as pd
import pytest

from jaxbart import BARTRegressor, datasets
from tests.estimators.test_regressor import X, Y, fit, rmse
from tests.monte_carlo import assert_mean


def test_prior_draws_follow_the_given_proportions_and_scales():
    table, shares = pd.DataFrame(X, columns=list("abcd")), {"d": 1, "c": 0, "b": 3, "a": 4}
    settings = {"depth_prior": "exponential", "split_prob": 0.4, "max_depth": 1, "num_draws": 500}

    prior = fit(table, proportions=shares, prior_only=True, k=3, **settings)

    assert_mean(prior.split_counts_.reshape(-1, 4), 30 * 0.4 * np.array([4, 3, 0, 1]) / 8)
    draws = prior.predict_draws(table[:3]).reshape(-1, 3) - Y.mean()
    assert_mean(draws, 0)
    assert_mean(draws**2, (np.ptp(Y) / 6) ** 2)
    design = np.column_stack([np.ones(251), X])
    assert_mean(prior.sigma_.ravel() ** 2 < np.linalg.lstsq(design, Y)[1] / (251 - 5), 0.9)
    with pytest.raises(ValueError, match=r"proportions lacks \['c', 'd'\]"):
        fit(table, proportions={"a": 1, "b": 1})


def test_observed_cutpoints_place_a_jump_among_70000_rows():
    x = np.random.default_rng(0).permutation(70_000)[:, None]
    model = BARTRegressor(cutpoints="observed", num_trees=16, num_draws=20, random_state=0)

    model.set_params(num_chains=1, num_warmup=500).fit(x, x[:, 0] > 68_123)

    assert len(model.split_net_.cutpoints[0]) == 69_999
    assert model.predict([[68_123], [68_124]]) == pytest.approx([0, 1], abs=0.1)


def test_the_sparse_prior_finds_five_features_among_2000():
    X, y = datasets.make_regression(datasets.friedman, 400, 2000, random_state=0)
    new, truth = datasets.make_regression(datasets.friedman, 500, 2000, 0, random_state=1)

    model = BARTRegressor(random_state=0).fit(X, y)

    assert np.all(model.inclusion_probabilities_[:5] > 0.5)
    assert np.sum(model.inclusion_probabilities_[5:] > 0.5) <= 2
    assert rmse(model.predict(new), truth) < 0.8
