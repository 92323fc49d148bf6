"""Most fits share one shape, so that they share one compiled program."""

import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from jaxbart import BARTRegressor, programs
from jaxbart.chains import driver
from jaxbart.families import Normal
from tests.monte_carlo import assert_mean


def problem(num_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(64, size=(num_rows, 4)).astype(float)
    mean = 6 * (X[:, 0] > 30) + 3 * np.sin(X[:, 1] / 12)
    return X, mean + rng.normal(0, 0.5, num_rows), mean


X, Y, MEAN = problem(251, 0)
X_NEW, Y_NEW, MEAN_NEW = problem(1000, 1)


def fit(X=X, y=Y, sample_weight=None, **settings):
    defaults = {"num_trees": 30, "num_warmup": 300, "num_draws": 200, "random_state": 0}
    defaults |= {"num_chains": 4, "thin": 1}
    return BARTRegressor(**defaults | settings).fit(X, y, sample_weight)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def coverage(interval, truth):
    return np.mean((interval[:, 0] <= truth) & (truth <= interval[:, 1]))


@pytest.fixture(scope="module")
def model():
    return fit()


def test_the_fit_is_accurate_and_its_intervals_cover(model):
    assert rmse(model.predict(X_NEW), MEAN_NEW) < 0.35
    assert 0.4 < model.sigma_.mean() < 0.6
    assert 0.85 < coverage(model.predict_interval(X_NEW), Y_NEW) < 0.96
    assert coverage(model.predict_interval(X_NEW, kind="mean"), MEAN_NEW) > 0.85


def test_the_summaries_agree_with_the_draws(model):
    draws, sigma = model.predict_draws(X_NEW), model.sigma_
    mean, std = model.predict(X_NEW, return_std=True)
    assert (draws.shape, sigma.shape) == ((4, 200, 1000), (4, 200))
    np.testing.assert_allclose(mean, draws.mean(axis=(0, 1)), atol=1e-5)
    np.testing.assert_allclose(std**2, draws.var(axis=(0, 1)) + np.mean(sigma**2), rtol=1e-5)
    expected = np.quantile(draws, [0.1, 0.9], axis=(0, 1)).T
    np.testing.assert_allclose(model.predict_interval(X_NEW, 0.8, "mean"), expected, atol=1e-5)

    weights = np.linspace(0.1, 9, 1000)
    new = stats.norm(draws, sigma[:, :, None] / np.sqrt(weights))
    ends = model.predict_interval(X_NEW, 0.8, sample_weight=weights).T
    for end, mass in zip(ends, (0.1, 0.9), strict=True):
        np.testing.assert_allclose(new.cdf(end).mean(axis=(0, 1)), mass, atol=1e-4)
    samples = model.sample_predictive(X_NEW, sample_weight=weights, random_state=0)
    assert stats.kstest(new.cdf(samples).ravel(), "uniform").pvalue > 1e-4


def test_split_counts_go_by_the_users_columns():
    gappy = np.column_stack([np.ones(251), np.where(X[:, 2] < 9, np.nan, X[:, 2]), X[:, :2]])

    model = fit(gappy, sparse=True, num_warmup=1000)

    counts = model.split_counts_
    assert counts.shape == (4, 200, 4)
    assert not counts[..., 0].any()
    assert counts[..., 1].mean() < counts[..., 2:].mean(axis=(0, 1)).min() / 2
    np.testing.assert_allclose(model.inclusion_probabilities_, (counts > 0).mean(axis=(0, 1)))


def test_a_model_with_no_cuts_has_the_conjugate_posterior():
    y, weights = Y[:5], np.array([0.5, 2, 7, 1, 0.1])

    model = fit(np.ones((5, 4)), y, weights, k=3, sigma=4.0, offset=-2.0, num_chains=40)

    draws = model.predict_draws(np.ones((1, 4)))[..., 0]
    precision = weights.sum() / 16 + (6 / np.ptp(y)) ** 2
    mean = -2 + weights @ (y + 2) / 16 / precision
    assert_mean(draws.mean(axis=1), mean)
    assert_mean(((draws - mean) ** 2).mean(axis=1), 1 / precision)
    assert np.all(model.sigma_ == 4)


def test_a_single_tree_finds_a_step():
    y = 5.0 * (X[:, 0] > 30) + Y - MEAN
    model = fit(y=y, num_trees=1, max_depth=12)
    assert rmse(model.predict(X_NEW), 5.0 * (X_NEW[:, 0] > 30)) < 0.15
    assert model.split_counts_[..., 0].min() >= 1


def test_the_seed_alone_sets_the_draws(model, monkeypatch):
    monkeypatch.setattr(driver.joblib, "cpu_count", lambda: 1)
    monkeypatch.setattr(driver, "CHUNK_SECONDS", 1e-3)
    np.testing.assert_array_equal(fit().predict_draws(X), model.predict_draws(X))
    assert not np.array_equal(fit(random_state=1).sigma_, model.sigma_)
    assert not np.array_equal(*model.sigma_[:2])


def test_a_machine_with_spare_cores_gives_the_same_draws(monkeypatch):
    X, y, _ = problem(40_009, 2)
    draws = []
    for cores in 1, 32:
        monkeypatch.setattr(driver.joblib, "cpu_count", lambda cores=cores: cores)
        draws.append(fit(X, y, num_warmup=20, num_draws=10).predict_draws(X[:9]))
    np.testing.assert_array_equal(*draws)


def test_64_bit_mode_changes_nothing(model):
    with jax.enable_x64(True):
        np.testing.assert_allclose(fit().predict_interval(X), model.predict_interval(X), atol=1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        np.float32,
        np.int16,
        np.ndarray.tolist,
        jnp.asarray,
        np.asfortranarray,
        lambda X: 1e9 + X / 7,
    ],
)
def test_the_form_and_units_of_the_features_change_nothing(model, convert):
    np.testing.assert_array_equal(fit(convert(X)).predict(convert(X)), model.predict(X))


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-40), (-3e200, 1e200)])
def test_the_units_of_y_change_nothing(model, shift, scale):
    moved = fit(y=shift + scale * Y)
    assert rmse((moved.predict(X) - shift) / scale, model.predict(X)) < 0.1
    assert rmse((moved.predict_interval(X) - shift) / scale, model.predict_interval(X)) < 0.1
    assert moved.sigma_.mean() / scale == pytest.approx(model.sigma_.mean(), rel=0.05)


def test_weights_are_precisions_and_zero_drops_a_row(model):
    np.testing.assert_allclose(fit(sample_weight=np.full(251, 9.0)).sigma_, 3 * model.sigma_)
    more = fit(np.vstack([X, X + 0.5]), np.append(Y, Y + 1e6), np.repeat([1, 0], 251))
    np.testing.assert_array_equal(more.predict(X), model.predict(X))

    weights = np.where(np.arange(251) % 2, 1e-6, 1.0)
    noisy = fit(y=MEAN + (Y - MEAN) / np.sqrt(weights), sample_weight=weights, k=200)
    assert 0.4 < noisy.sigma_.mean() < 0.7
    assert rmse(noisy.predict(X_NEW), MEAN_NEW) < 0.6


@pytest.mark.parametrize("value", [0.0, 7.5, -1e12])
def test_a_constant_y_is_predicted(value):
    model = fit(y=np.full(251, value))
    np.testing.assert_allclose(model.predict_interval(X), value, rtol=1e-6, atol=1e-6)


def test_a_pickled_model_is_small_and_predicts_alike(model):
    expected = model.predict_draws(X)
    data = pickle.dumps(model)
    np.testing.assert_array_equal(pickle.loads(data).predict_draws(X), expected)
    assert len(data) < 31 * 30 * 800


def test_a_grid_search_or_a_similar_table_compiles_nothing_new(model, compilations):
    fit(), fit(k=2)
    compilations.clear()
    grid = {
        "k": [1, 3, None],
        "sigma_df": [5],
        "num_draws": [7],
        "num_chains": [2],
        "split_prob": [0.5],
    }
    search = GridSearchCV(model, grid, scoring=lambda model, X, y: -model.sigma_.mean()).fit(X, Y)
    fit(np.hstack([X, np.where(X > 9, X, np.nan)])[:99], Y[:99])
    assert search.best_score_ > -1
    assert not compilations


@pytest.mark.parametrize(
    "settings",
    [
        {"num_trees": 0},
        {"num_trees": 2.5},
        {"num_trees": 10**9},
        {"num_chains": True},
        {"num_warmup": -1},
        {"num_draws": "9"},
        {"thin": 10**9},
        {"max_depth": 16},
        {"max_depth": None},
        {"depth_prior": "flat"},
        {"split_prob": 1},
        {"split_prob": 0.6, "depth_prior": "exponential"},
        {"split_decay": -1},
        {"k": 0},
        {"k": np.nan},
        {"offset": np.inf},
        {"offset": 1e30},
        {"sigma": 0},
        {"sigma": 1e-30},
        {"sigma_df": 0},
        {"sigma_quantile": 1.5},
        {"sparse": "yes"},
        {"concentration": 1.0, "sparse": False},
        {"concentration": -1, "sparse": True},
        {"concentration_decay": 2, "sparse": True},
        {"proportions": [1, 1, 1]},
        {"proportions": [1, 1, 1, -1]},
        {"proportions": [1, 1, 1, 1], "sparse": True},
        {"leaves": "log-gamma"},
        {"leaf_bound": 1.0},
        {"leaf_bound": 0, "leaves": "truncated"},
        {"sigma_bounds": (2, 1)},
        {"sigma_bounds": 1.0},
        {"sigma_bounds": (1, 2), "sigma": 1.5},
        {"prior_only": "yes"},
        {"cutpoints": "even"},
        {"progress": "bar"},
        {"random_state": -1},
    ],
    ids=str,
)
def test_a_bad_setting_is_named_before_anything_compiles(settings, compilations):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fit(**settings)
    assert not compilations


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": np.where(np.isin(np.arange(251), [3, 17]), np.nan, Y)}, "y is NaN.*3, 17"),
        ({"y": Y[1:]}, r"251 rows.*\(250,\)"),
        ({"y": ["a"] * 251}, "y must hold one number"),
        ({"sample_weight": np.append(np.ones(250), np.inf)}, "sample_weight is NaN.*250"),
        ({"sample_weight": -np.ones(251)}, "sample_weight is negative"),
        ({"sample_weight": np.zeros(251)}, "zero for all rows"),
        ({"X": X[:, 0]}, "2D array"),
        ({"y": [None, *Y[1:]]}, "y is NaN.*0"),
        ({"y": np.ma.array(Y, mask=np.arange(251) == 42)}, "y is NaN.*42"),
    ],
)
def test_bad_data_is_named(data, message, compilations):
    with pytest.raises(ValueError, match=message):
        fit(**data)
    assert not compilations


def test_bad_requests_are_named(model):
    with pytest.raises(ValueError, match="level"):
        model.predict_interval(X, 90)
    with pytest.raises(ValueError, match="kind"):
        model.predict_interval(X, kind="f")
    with pytest.raises(ValueError, match="3 features"):
        model.predict(X[:, :3])
    with pytest.raises(NotFittedError):
        BARTRegressor().predict_draws(X)


def test_an_interrupted_refit_leaves_the_earlier_model_whole(model, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    refitted = fit()
    monkeypatch.setattr(driver.Chains, "run", interrupt)
    with pytest.raises(KeyboardInterrupt):
        refitted.fit(X[:, :2], Y)
    np.testing.assert_array_equal(refitted.predict(X), model.predict(X))
    assert refitted.split_counts_.shape == (4, 200, 4)


def test_a_new_program_comes_from_jax_s_persistent_cache(model):
    events = []
    programs.forget_programs()
    jax.monitoring.register_event_listener(note := lambda event, **_: events.append(event))
    try:
        np.testing.assert_array_equal(fit().sigma_, model.sigma_)
    finally:
        jax.monitoring.unregister_event_listener(note)
    assert "/jax/compilation_cache/cache_hits" in events
    assert "/jax/compilation_cache/cache_misses" not in events


def test_cooling_frees_chains_with_little_noise_and_spares_forks(monkeypatch):
    y = MEAN + 1e-3 * (Y - MEAN)
    cooled = fit(y=y)
    forked = cooled.fork(num_warmup=300, num_draws=1).fit(X, y)
    calibrate = Normal.calibrate

    def without_cooling(*arguments):
        found = calibrate(*arguments)
        return replace(found, priors=found.priors | {"hot": 0.0})

    monkeypatch.setattr(Normal, "calibrate", without_cooling)

    np.testing.assert_array_equal(
        cooled.fork(num_warmup=300, num_draws=1).fit(X, y).sigma_, forked.sigma_
    )
    assert rmse(cooled.predict(X_NEW), MEAN_NEW) < rmse(fit(y=y).predict(X_NEW), MEAN_NEW)
