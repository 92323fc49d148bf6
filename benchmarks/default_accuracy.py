"""Test error and coverage of default fits on the sets of Chipman, George and McCulloch (2010).

FOLDER has a folder per set, with `x.txt`, `y.txt`, `info.txt` and `partitions.txt`. The peers'
errors come from its `peer_rmse.csv`, and for splits that this lacks, from running dbarts.
"""

import argparse
import ast
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from libraries import Run, fit_dbarts
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import root_mean_squared_error

from jaxbart import BARTRegressor

BART_PEERS = ["dbarts", "dbarts_sampled_k", "bartz", "stochtree"]


def read_set(folder):
    kinds = np.loadtxt(folder / "info.txt", str, skiprows=1)[:, 2]
    X = pd.DataFrame(np.loadtxt(folder / "x.txt")).add_prefix("x")
    X = X.astype(dict.fromkeys(X.columns[kinds[kinds != "d"] == "c"], "category"))
    return X, np.loadtxt(folder / "y.txt"), np.loadtxt(folder / "partitions.txt") == 0


def measure(X, y, is_test, seed, settings, peers):
    model = BARTRegressor(progress=False, random_state=seed, **settings)
    with warnings.catch_warnings(record=True, category=ConvergenceWarning, action="always") as seen:
        model.fit(X[~is_test], y[~is_test])
    low, high = model.predict_interval(X[is_test]).T
    if not peers:
        dummies, run = np.ascontiguousarray(pd.get_dummies(X), float), Run(2, 500, seed)
        means = fit_dbarts(dummies[~is_test], y[~is_test], dummies[is_test], run)[1]()
        peers = {"dbarts": root_mean_squared_error(y[is_test], means)}
    errors = peers | {"jaxbart": root_mean_squared_error(y[is_test], model.predict(X[is_test]))}
    logs = {name: np.log(error / peers["dbarts"]) for name, error in errors.items()}
    return logs | {
        "coverage": np.mean((low <= y[is_test]) & (y[is_test] <= high)),
        "warned": any(warning.category is ConvergenceWarning for warning in seen),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--sets", nargs="+")
    parser.add_argument(
        "--settings", type=ast.literal_eval, default={}, help="such as \"{'k': 2}\""
    )
    args = parser.parse_args()
    known = pd.read_csv(args.folder / "peer_rmse.csv", index_col=[0, 1])[BART_PEERS].to_dict(
        "index"
    )

    print("| Set | RMSE over dbarts' | Over the best peer's | Coverage | Share that warned |")
    print("|---" * 5 + "|")
    rows = []
    for name in args.sets or sorted(path.name for path in args.folder.iterdir() if path.is_dir()):
        X, y, tests = read_set(args.folder / name)
        means = pd.DataFrame(
            measure(X, y, tests[:, split - 1], split, args.settings, known.get((name, split)))
            for split in args.splits
        ).mean()
        best = means.filter(BART_PEERS).min()
        rows.append([means["jaxbart"], means["jaxbart"] - best, *means[["coverage", "warned"]]])
        report(name, *rows[-1])
    report("Mean", *np.mean(rows, axis=0))


def report(name, over_dbarts, over_best, coverage, warned):
    ratios = f"{np.exp(over_dbarts):.3f} | {np.exp(over_best):.3f}"
    print(f"| {name} | {ratios} | {coverage:.1%} | {warned:.0%} |", flush=True)


if __name__ == "__main__":
    main()
