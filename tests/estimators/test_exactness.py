"""Each estimator's posterior against its own prior draws, weighted by a likelihood written here.

`tests/forest/test_prior_recovery.py` checks such prior draws against an independent sampler.
"""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.base import clone

from jaxbart import BARTClassifier, BARTDensity, BARTRegressor
from tests.monte_carlo import assert_mean

SETTINGS = {"num_trees": 16, "num_chains": 40, "max_depth": 3, "progress": False, "random_state": 0}
SETTINGS["sparse"] = False
X = np.array([[0, 0.1], [0, 0.2], [0, 0.7], [1, 0.2], [1, 0.9], [1, 0.9], [1, 0.7]])
REPEATS, FRACTIONS = np.array([1, 2, 1, 3, 1, 1, 0]), np.array([0.4, 2.5, 1, 0.1, 1, 0.7, 1.2])


def assert_posterior(model, data, measure, log_likelihood, **prior_settings):
    """Give the prior's measures too, which have shape `(chain, draw, statistic)`."""
    prior = clone(model).set_params(prior_only=True, num_draws=2500, **prior_settings).fit(*data)
    weights, prior_draws = np.exp(log_likelihood(prior)), measure(prior)
    weights /= weights.mean()
    assert 1 / np.mean(weights**2) > 0.01

    draws = measure(model.set_params(num_warmup=100, num_draws=500, thin=1).fit(*data))

    for power in 1, 2:
        mean = np.mean(weights[..., None] * prior_draws**power, axis=(0, 1))
        batches = mean + np.mean(weights[..., None] * (prior_draws**power - mean), axis=1)
        assert_mean((draws**power).mean(axis=1), reference=batches)
    return prior_draws


def test_the_truncated_model():
    y, bounds = np.array([11.0, 14, 8, 15, 19, 16, 13]), (2.5, 5)
    model = BARTRegressor(leaves="truncated", k=2, leaf_bound=0.6, sigma_bounds=bounds, **SETTINGS)

    def log_likelihood(fit):
        sd = fit.sigma_[..., None] / np.sqrt(FRACTIONS)
        return stats.norm.logpdf(y, fit.predict_draws(X), sd).sum(axis=2)

    def measure(fit):
        return np.dstack([fit.predict_draws(X) - fit.offset_, fit.sigma_])

    prior = assert_posterior(model, (X, y, FRACTIONS), measure, log_likelihood)

    sd = 11 / (2 * 2 * 16**0.5)
    variance = 16 * stats.truncnorm(-0.6 / sd, 0.6 / sd, scale=sd).var()
    assert_mean((prior[..., :-1] ** 2).mean(axis=1), variance)
    assert bounds[0] <= model.sigma_.min() < model.sigma_.max() <= bounds[1]


@pytest.mark.parametrize(
    ("link", "y", "weights", "k"),
    [("probit", [0, 0, 1, 0, 1, 0, 1], REPEATS, 3), ("logit", [0, 0, 1, 2, 1, 0, 2], FRACTIONS, 4)],
)
def test_the_classifiers(link, y, weights, k):
    model = BARTClassifier(link=link, k=k, weight_type="repeats", **SETTINGS | {"num_trees": 32})

    prior = assert_posterior(
        model,
        (X, y, weights),
        lambda fit: fit.predict_draws(X).reshape(40, fit.num_draws, -1),
        lambda fit: np.log(fit.predict_draws(X)[:, :, np.arange(7), y]) @ weights,
    )

    if link == "probit":
        scores, offset, sd = special.ndtri(prior[..., 1]), special.ndtri(2 / 9), 3 / k
    else:
        scores, offset, sd = np.log(prior[..., 1] / prior[..., 0]), np.log(2 / 3.6), 5 / k
    assert_mean(scores.mean(axis=1), offset)
    assert scores.std() == pytest.approx(sd, rel=0.04)  # Log-gamma leaves are 1% narrower.


FINE = [np.linspace(-1, 1.5, 47)[1:-1], np.linspace(0, 1, 47)[1:-1]]


@pytest.mark.parametrize(
    ("cutpoints", "weights"),
    [([[0.5], [0.15, 0.5, 0.8]], FRACTIONS), (FINE, None), (FINE, FRACTIONS)],
    ids=["cells", "nodes", "weighted-nodes"],
)
def test_the_density(cutpoints, weights):
    """The fine net has 46 x 46 cells: too many for the chains' nodes, but not for the prior's."""
    box = {"bounds": [(-1, 1.5), (0, 1)], "cutpoints": cutpoints, "num_nodes": 2048}
    model = BARTDensity(k=5, weight_type="repeats", **box, **SETTINGS)
    points = np.vstack([X, [[-0.9, 0.5]]])

    assert_posterior(
        model,
        (X, None, weights),
        lambda fit: np.log(fit.predict_draws(points)),
        lambda fit: np.log(fit.predict_draws(X)) @ (np.ones(7) if weights is None else weights),
        num_nodes=46**2,
    )

    assert (model.integral_error_ > 0) == (cutpoints is FINE)
