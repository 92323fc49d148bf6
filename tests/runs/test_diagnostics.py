import arviz
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from jaxbart import BARTRegressor, datasets, plots
from tests.runs.test_runs import MODELS, X, Y, each_model, regressor

pytestmark = pytest.mark.filterwarnings("ignore:The 2,000 nodes missed")


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@each_model
def test_traces_agree_with_the_stored_draws(model, y):
    model = clone(model).fit(X, y)
    traces, f = model.traces_, model._f(X)
    total = model.log_likelihood(X, y).sum(axis=2)
    # The density's traces are normalised on the sampler's own nodes.
    error = 0.05 if y is None else 1e-4

    distances = np.abs(traces["f"][:, :, :, None] - f[:, :, None]).max(axis=(0, 1))
    assert distances.min(axis=1).max() < error
    np.testing.assert_allclose(traces["log_likelihood"], total, atol=len(X) * error)


def test_weights_and_offsets_reach_the_log_likelihood():
    weights, offset = np.arange(101.0) % 7, 3 * X[:, 1]
    model = regressor().fit(X, Y, weights, offset=offset)
    mean, kept = model.predict_draws(X, offset=offset), weights > 0
    sd = model.sigma_[..., None] / weights[kept] ** 0.5

    terms = model.log_likelihood(X, Y, weights, offset=offset)

    np.testing.assert_allclose(terms[..., kept], stats.norm.logpdf(Y[kept], mean[..., kept], sd))
    assert not terms[..., ~kept].any()
    np.testing.assert_allclose(model.traces_["log_likelihood"], terms.sum(axis=2), rtol=1e-5)
    with pytest.raises(ValueError, match="fitted with sample_weight"):
        model.to_arviz(X, Y, offset=offset)


@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
def test_the_report_does_not_depend_on_the_units(unit):
    plain, scaled = (regressor().fit(X, y).diagnostics(show=False) for y in (Y, unit * Y))
    assert str(scaled) == str(plain)


def test_a_classifiers_log_likelihood_goes_by_label():
    model, y = MODELS["logit"]
    labels = np.array(["z", "a", "m"])[y]
    model = clone(model).fit(X, labels)

    chances = model.predict_draws(X)[:, :, np.arange(101), np.searchsorted(model.classes_, labels)]
    np.testing.assert_allclose(model.log_likelihood(X, labels, 2), 2 * np.log(chances), atol=1e-4)
    assert model.to_arviz().posterior["class"].values.tolist() == ["a", "m", "z"]
    with pytest.raises(ValueError, match="never saw"):
        model.log_likelihood(X[:2], ["a", "b"])


def test_the_report_has_the_figures_of_arviz_and_of_the_trees(capsys):
    model = regressor(num_chains=8, num_draws=400, thin=20).fit(X, Y)

    report, data = model.diagnostics(), model.to_arviz(X, Y)

    text, summary = capsys.readouterr().out, arviz.summary(data, round_to="none")
    for word in "sigma", "log_likelihood", "f, worst", "inner shift", "Verdict: good", "max_depth":
        assert word in text
    assert len(text.splitlines()) < 15
    for ours, theirs in ("rhat", "r_hat"), ("ess_bulk", "ess_bulk"):
        found = np.append(report.statistics["sigma"][ours], report.statistics["f"][ours])
        np.testing.assert_allclose(found, summary[theirs], rtol=1e-3)
    assert report.mean_leaves == pytest.approx(1 + model.split_counts_.mean() * 3 / 32, rel=0.02)
    assert report.most_leaves == 4
    assert all(0 < share < 1 for share in report.acceptance.values())
    assert model.diagnostics(X[:7], show=False).statistics["f"]["rhat"].shape == (7,)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:Passing a dict or None")
def test_arviz_cross_validates_and_plots():
    model = regressor(num_draws=200, thin=5).fit(X, Y)
    data = model.to_arviz(X, Y)

    # ArviZ smooths the weights of this plain estimate, which moves it by a few units at most.
    plain = -np.log(np.exp(-model.log_likelihood(X, Y)).mean(axis=(0, 1))).sum()
    assert elpd(data) == pytest.approx(plain, abs=5)
    arviz.plot_trace(data, var_names=["sigma"])
    assert sum(len(ax.lines) for ax in plt.gcf().axes) >= 3


def elpd(data):
    result = arviz.loo(data)
    return result.elpd_loo if arviz.__version__.startswith("0.") else result.elpd


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"num_chains": 2, "num_draws": 4}, "num_chains"),
        ({"num_chains": 50, "num_warmup": 0, "num_draws": 20, "sigma": 0.1}, "num_warmup to"),
    ],
)
def test_a_misleading_fit_warns_and_says_what_to_change(settings, advice):
    with pytest.warns(ConvergenceWarning, match="enough to mislead"):
        report = regressor(**settings).fit(X, Y).diagnostics(show=False)
    assert report.verdict == "unreliable"
    assert advice in " ".join(report.advice)
    assert ("sigma" in report.statistics) != ("sigma" in settings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 1])
def test_a_default_fit_does_not_warn(noise):
    rows = np.random.default_rng(0).random((200, 10))
    y = datasets.friedman(rows) + noise * np.random.default_rng(1).normal(size=200)
    assert BARTRegressor(random_state=0).fit(rows, y)._run.error() < 0.3


def test_draws_from_the_prior_have_no_chains_to_judge():
    with pytest.raises(ValueError, match="from the prior"):
        regressor(prior_only=True).fit(X, Y).diagnostics()


def test_the_plots_show_the_draws_and_keep_names_as_text():
    name = r"$\cost$"
    model = regressor(num_warmup=0, num_draws=600, record=lambda draw: {name: draw.sigma}).fit(X, Y)
    axes = plt.subplots(1, 3)[1]

    assert plots.traces(model, name, ax=axes[0]) is axes[0]
    plots.ranks(model, name, ax=axes[1])
    plots.rhat_by_sweeps(model, ax=axes[2])
    plots.rhat_by_sweeps(model, name).figure.canvas.draw()
    axes[0].figure.canvas.draw()

    np.testing.assert_allclose([line.get_ydata() for line in axes[0].lines], model.sigma_, 1e-6)
    np.testing.assert_allclose(axes[1].images[0].get_array().mean(axis=0), 1, rtol=1e-5)
    rhats = axes[2].lines[0].get_ydata()
    assert rhats[0] > 1.1 > rhats[-1]
    with pytest.raises(ValueError, match="'log_likelihood'"):
        plots.traces(model, "absent")
