"""Errors, coverage and warnings of default fits on functions that a chain can miss.

The default is set beside `k=2, sparse=False` and beside bartz with its own priors. Errors are the
RMSE of the mean function at new rows, averaged over the seeds; for rates, that of its log.
"""

import argparse
import warnings

import numpy as np
from hard_problems import CASES
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import root_mean_squared_error

from jaxbart import BARTCounts, BARTRegressor

LOW_COVERAGE = 0.7


def fit_jaxbart(case, seed, **settings):
    """Give the error, the coverage of 90% intervals, whether it warned, and the predicted total."""
    X, y, exposure, rows, truth = case.sample(seed)
    kind, given, new = BARTRegressor, {}, {}
    if exposure is not None:
        kind, given, new = BARTCounts, {"exposure": exposure}, {"exposure": 1}
    with warnings.catch_warnings(record=True, category=ConvergenceWarning, action="always") as seen:
        model = kind(progress=False, random_state=seed, **settings).fit(X, y, **given)
    means, (low, high) = (
        model.predict(rows, **new),
        model.predict_interval(rows, 0.9, "mean", **new).T,
    )
    scale = np.log if new else np.asarray
    return {
        "error": root_mean_squared_error(scale(truth), scale(means)),
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "warned": any(warning.category is ConvergenceWarning for warning in seen),
        "retried": model.sweeps_[0] > 2000,
        "total": means.sum() / truth.sum() if new else np.nan,
    }


def fit_bartz(case, seed):
    import bartz

    X, y, _, rows, truth = case.sample(seed)
    lengths = {"num_chains": 4, "n_burn": 1000, "n_save": 1000, "printevery": None}
    model = bartz.Bart(np.float32(X.T), np.float32(y), seed=seed, **lengths)
    return root_mean_squared_error(truth, model.predict(np.float32(rows.T), kind="mean"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13, 14, 15])
    args = parser.parse_args()

    print("| Case | Default | `k=2, sparse=False` | bartz | Over the better | Coverage ", end="")
    print("| Retried | Warned | Silent under 70% |\n" + "|---" * 9 + "|")
    for name in args.cases:
        case = CASES[name]
        fits = [fit_jaxbart(case, seed) for seed in args.seeds]
        fits = {key: np.array([fit[key] for fit in fits]) for key in fits[0]}
        plain = np.mean([fit_jaxbart(case, s, k=2, sparse=False)["error"] for s in args.seeds])
        peer = np.mean([fit_bartz(case, s) for s in args.seeds]) if case.noise else np.nan
        error, coverage = fits["error"].mean(), fits["coverage"]
        cells = [f"{x:.3f}" for x in (error, plain, peer)]
        cells += [f"{error / np.nanmin([plain, peer]):.2f}"]
        cells += [f"{coverage.min():.0%} to {coverage.max():.0%}"]
        silent = (coverage < LOW_COVERAGE) & ~fits["warned"]
        cells += [str(x.sum()) for x in (fits["retried"], fits["warned"], silent)]
        print("|", " | ".join([name, *cells]), "|", flush=True)
        if case.noise is None:
            print("Predicted totals over the truth:", fits["total"].round(2), flush=True)


if __name__ == "__main__":
    main()
