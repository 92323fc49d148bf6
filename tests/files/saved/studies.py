"""The data and settings of the saved models named `going-on-*`, whose chains the tests extend.

To make the models of a release, run this file with that release installed, and give a folder.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbart

rng = np.random.RandomState(0)  # Its stream is the same in every version of NumPy.
TOWN, SCHOOL = rng.randint(9, size=180), rng.randint(6, size=180)
X = pd.DataFrame({"size": rng.rand(180).round(2), "town": np.array([*"abcdefghi"])[TOWN]})
X = X.assign(school=SCHOOL, dose=rng.randint(5, size=180))
NEW = X[:6].assign(town=[*"abcd", None, "new"], school=[0, 1, 2, 3, 4, 9])
F = (X["size"] > 0.5).to_numpy() + TOWN % 3 - 1.5
Y, Z = (50 + 4 * F + rng.randn(180)).round(3), rng.rand(180) < 0.3 + 0.4 * X["size"].to_numpy()
LATENT, YEARS, WEIGHTS = F + rng.randn(180), 1.0 + rng.randint(4, size=180), 1 + np.arange(180) % 3
COUNTS = rng.poisson(YEARS * np.exp(F))
SETTINGS = {"num_trees": 16, "max_depth": 4, "num_chains": 4, "num_warmup": 1000, "num_draws": 5}
SETTINGS |= {"thin": 10, "sparse": False, "k": 2.0, "random_state": 0, "progress": False}
TWO = {"num_effect_trees": 16}
# The estimator, its own settings, y, and the other arguments of `fit`.
STUDIES = {
    "normal": ("Regressor", {}, Y, {"sample_weight": WEIGHTS, "offset": YEARS}),
    "noisy": ("Heteroscedastic", {"num_noise_trees": 16, "noise_scale": 0.7}, Y, {}),
    "mixed": ("Mixed", {"group": "school", "slopes": ["dose"]}, Y + 2 * SCHOOL, {}),
    "probit": ("Classifier", {}, np.where(LATENT > 0, "yes", "no"), {"sample_weight": WEIGHTS}),
    "logit": ("Classifier", {"link": "logit"}, LATENT > 0.5, {}),
    "softmax": ("Classifier", {}, np.digitize(LATENT, [-0.5, 0.8]), {}),
    "poisson": ("Counts", {"family": "poisson"}, COUNTS, {"exposure": YEARS}),
    "negbin": ("Counts", {}, COUNTS * WEIGHTS, {"exposure": YEARS}),
    "causal": ("Causal", TWO, Y + 3 * Z, {"treatment": Z}),
    "binary": ("Causal", TWO, LATENT + Z > 0, {"treatment": Z, "propensity": np.full(180, 0.5)}),
    "density": ("Density", {}, None, {}),
}


def table(name, rows=X):
    return rows[["size", "dose"]] if name == "density" else rows


def fit(model, name):
    return model.fit(table(name), STUDIES[name][2], **STUDIES[name][3])


def results(model, name):
    """Give what a model says of the new rows."""
    y, by_row = STUDIES[name][2], {k: x[:6] for k, x in STUDIES[name][3].items()}
    rows, known = table(name, NEW), {k: x for k, x in by_row.items() if k != "sample_weight"}
    interval = model.effect_interval if "treatment" in known else model.predict_interval
    return {
        "draws": model.predict_draws(rows, **known)[:, :5],
        "log_likelihood": model.log_likelihood(rows, y if y is None else y[:6], **by_row)[:, :5],
        "interval": interval(rows, **{k: x for k, x in known.items() if k != "treatment"}),
        "splits": model.split_counts_[:, :5],
        **{f"trace {k}": x[:, :5, ...][:1, :2] for k, x in model.traces_.items()},
    }


def chain_means(model):
    """Give each chain's means of the log-likelihood and of f at a few rows."""
    f = model.traces_["f"]
    f = f.reshape(*f.shape[:2], -1)[..., ::5]
    return np.column_stack([model.traces_["log_likelihood"].mean(axis=1), f.mean(axis=1)])


if __name__ == "__main__":
    for name, rows in ("numbers", X[["size", "dose"]]), ("category", X):
        path = Path(sys.argv[1]) / f"checkpoint-1-{name}.jaxbart"
        jaxbart.BARTRegressor(**SETTINGS, checkpoint=path).fit(rows, Y)
    for name, (kind, own, *_) in STUDIES.items():
        model = fit(getattr(jaxbart, f"BART{kind}")(**SETTINGS | own), name)
        path = Path(sys.argv[1]) / f"going-on-{name}"
        model.save(path.with_suffix(".jaxbart"))
        expected = results(model, name)
        expected["long run"] = chain_means(
            fit(model.set_params(num_chains=24, num_draws=200), name)
        )
        rounded = {k: np.vectorize(lambda x: float(f"{x:.7g}"))(x) for k, x in expected.items()}
        path.with_suffix(".json").write_text(
            json.dumps({k: x.tolist() for k, x in rounded.items()})
        )
