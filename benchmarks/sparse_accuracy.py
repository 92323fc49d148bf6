"""Default fits of Friedman's function with 400 rows and 2,000 features, beside bartz's."""

import argparse

import numpy as np
from libraries import Run, fit_bartz
from problems import make_problem

from jaxbart import BARTRegressor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5, 6])
    args = parser.parse_args()

    print("| Seed | jaxbart | bartz | Least inclusion of the five | Others over 1/2 |")
    print("|---" * 5 + "|")
    for seed in args.seeds:
        X, y, rows, truth = make_problem("friedman-2000", 400, seed)
        theirs = fit_bartz(X, y, rows, Run(4, 1000, seed, "sparse"))[1]()
        model = BARTRegressor(progress=False, random_state=seed).fit(X, y)
        errors = np.sqrt(np.mean((np.array([model.predict(rows), theirs]) - truth) ** 2, axis=1))
        found, others = np.split(model.inclusion_probabilities_, [5])
        cells = f"{errors[0]:.3f} | {errors[1]:.3f} | {found.min():.2f} | {np.sum(others > 0.5)}"
        print(f"| {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
