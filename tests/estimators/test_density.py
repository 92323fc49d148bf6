from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from jaxbart import BARTDensity, load
from jaxbart.density.domain import Domain
from jaxbart.density.quadrature import Proposal
from jaxbart.density.tails import Tails
from tests.estimators.test_scikit_learn import SMALL
from tests.monte_carlo import assert_mean


def two_boxes(count, size, seed):
    """Half the mass is flat on the unit cube, and half on its corner below 0.4."""
    rng = np.random.default_rng(seed)
    X = rng.random((count, size)) * rng.choice([0.4, 1], (count, 1))
    return X, (1 + np.all(X < 0.4, axis=1) / 0.4**size) / 2


def fit(X, **settings):
    defaults = {"num_trees": 20, "num_warmup": 400, "num_draws": 40, "random_state": 0}
    defaults["num_chains"] = 4
    return BARTDensity(**defaults | settings).fit(X)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_density_with_jumps_integrates_to_one_and_beats_a_kernel(size):
    (X, _), (test, truth) = two_boxes(1000, size, 0), two_boxes(40_000, size, 1)

    model = fit(X, bounds=[(0, 1)] * size)

    logs = model.score_samples(test)
    assert_mean(np.exp(logs) / truth, 1)
    assert (model.integral_error_ == 0) == (size < 5)
    assert model.integral_error_ < 0.01
    kernels = [stats.gaussian_kde(X.T, width).logpdf(test[:3000].T) for width in (0.1, 0.2, 0.4)]
    assert logs[:3000].mean() > np.mean(kernels, axis=1).max()

    samples = model.sample(20_000, random_state=0)
    in_corner = [np.all(rows < 0.4, axis=1) for rows in (samples, test)]
    assert in_corner[0].mean() == pytest.approx(
        np.mean(in_corner[1] * np.exp(logs) / truth), abs=0.02
    )


def test_correlated_features_hide_no_mass_between_the_nodes():
    truth = stats.multivariate_normal(np.zeros(5), 0.8 + 0.2 * np.eye(5))
    X, test = truth.rvs(1000, random_state=0), truth.rvs(2000, random_state=1)
    assert fit(X, bounds=[(-6, 6)] * 5).score(test) / 2000 > truth.logpdf(test).mean() - 0.6


def test_the_summaries_follow_the_users_units():
    X, truth = two_boxes(1000, 1, 0)
    model = fit(1e9 + 50 * X, bounds=[(1e9, 1e9 + 50)])
    rows = 1e9 + 50 * np.vstack([X, [[0], [1], [-0.01], [1.01], [np.nan]]])

    draws, band = model.predict_draws(rows), model.predict_interval(rows, 0.9)

    np.testing.assert_allclose(
        np.exp(model.score_samples(rows)), draws.mean(axis=(0, 1)), rtol=1e-5
    )
    np.testing.assert_allclose(band, np.quantile(draws, [0.05, 0.95], axis=(0, 1)).T, rtol=0.01)
    assert np.mean((band[:1000, 0] < truth / 50) & (truth / 50 < band[:1000, 1])) > 0.8
    assert (draws[..., -5:] > 0).all(axis=(0, 1)).tolist() == [True, True, False, False, False]
    edges = np.array([1e9, *model.split_net_.cutpoints[0], 1e9 + 50])
    np.testing.assert_allclose(model.predict_draws(edges[1:, None]) @ np.diff(edges), 1, rtol=1e-5)


def test_labels_dates_and_missing_values_have_their_masses():
    rng = np.random.default_rng(0)
    town = rng.choice(["Oslo", "Bergen", "Bodø"], 1500, p=[0.6, 0.3, 0.1])
    days = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.uniform(0, 10, 1500), "D"))
    table = pd.DataFrame(
        {"town": town, "day": days.where(rng.random(1500) > 0.5 * (town == "Oslo"))}
    )

    model = fit(table, bounds={"day": ("2024-01-01", None)})

    new = pd.DataFrame({"day": [None, "2024-01-05", "2024-01-05"], "town": ["Oslo", "Bergen", "?"]})
    with pytest.warns(UserWarning, match="'town' in 1 of 3 rows"):
        densities = np.exp(model.score_samples(new))
    np.testing.assert_allclose(densities, [0.3, 0.3 / 864_000, 0], rtol=0.25)
    samples = pd.DataFrame(model.sample(5000, random_state=0), columns=["town", "day"])
    shares = samples.town.value_counts(normalize=True)[["Oslo", "Bergen", "Bodø"]]
    np.testing.assert_allclose(shares, [0.6, 0.3, 0.1], atol=0.04)
    assert samples.day[samples.town == "Bergen"].isna().mean() < 0.03
    assert np.isfinite(model.score_samples(samples)).all()


@pytest.mark.parametrize(
    ("X", "bounds", "message"),
    [
        ([[0.5], [1.5]], [(0, 1)], r"outside its bounds in 1 .*: 1\)"),
        ([[0.5], [np.inf]], None, "is infinite"),
        ([[0.5, 1], [0.7, 1]], None, "Column '1' has no width"),
        ([[0.5, 1], [0.7, 2]], [(0, 1)], "needs 2 entries"),
        ([[0.5, 1], [0.7, 2]], (0, 3), "must be a pair"),
        ([[0.5], [0.7]], [(0, np.inf)], "finite number"),
        ([[0.5], [0.7]], {"size": (0, 1)}, r"names \['size'\]"),
        ([["a"], ["b"]], [(0, 1)], "holds labels"),
        (np.eye(51), None, "from 1 to 50"),
    ],
)
def test_a_fault_is_named(X, bounds, message):
    with pytest.raises(ValueError, match=message):
        fit(X, bounds=bounds)


@pytest.mark.parametrize("seed", range(3))
def test_random_nodes_integrate_without_bias(seed):
    rng = np.random.default_rng(seed)
    volumes = rng.dirichlet(np.ones(30), 4) * (rng.random((4, 30)) < 0.8)
    volumes /= volumes.sum(axis=1, keepdims=True)
    place = rng.beta(2, 5, (300, 1)) + rng.normal(0, 0.03, (300, 4))
    cells = np.array(list(map(np.searchsorted, volumes.cumsum(axis=1), place.clip(0.01, 0.99).T))).T
    proposal = Proposal.create(rng, volumes, cells, np.ones(300))

    nodes = [proposal.nodes(rng, volumes, 3000) for _ in range(40)]

    found = [[weights.sum(), weights @ np.all(cells < 12, axis=1)] for cells, weights in nodes]
    assert_mean(found, [1, volumes[:, :12].sum(axis=1).prod()])


def test_held_out_rows_have_a_proper_density_past_an_open_end(tmp_path):
    X = np.random.default_rng(0).lognormal(size=(200, 1))
    BARTDensity(bounds=[(0, None)], num_nodes=2000, **SMALL).fit(X).save(tmp_path / "model")
    model = load(tmp_path / "model")
    start = model.posterior_.tails.starts[0, 1]
    edges = np.unique([0, *model.split_net_.cutpoints[0], *start * np.geomspace(1, 1e4, 5000)])

    masses = np.exp(model.score_samples((edges[1:, None] + edges[:-1, None]) / 2)) * np.diff(edges)

    assert masses.sum() == pytest.approx(1, abs=1e-5)
    assert np.isfinite(model.score_samples([[1e3], [1e300], [-1]])).tolist() == [True, True, False]


def test_samples_follow_the_tails():
    domain = Domain(np.array([[-1.0, 0, 4, 5]]), np.zeros(1))
    tails = Tails.create(domain, np.ones((1, 2)))
    samples = tails.unfold(np.linspace(-1, 5, 600_001)[1:-1, None])
    edges = np.array([-9, -3, -0.75, 4.75, 6, 20])

    def density(x):
        points, logs = tails.fold(np.array([[x]]))
        return np.exp(logs + domain.log_flat_density(points))[0]

    masses = [integrate.quad(density, *ends)[0] for ends in pairwise(edges)]
    np.testing.assert_allclose(np.histogram(samples, edges)[0] / len(samples), masses, atol=1e-5)
