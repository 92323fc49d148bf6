"""Grow one size of a default regression tenfold, and print how time and peak memory follow."""

import resource
import timeit
import warnings

import numpy as np
from doors import alone
from problems import friedman

from jaxbart import BARTRegressor, explain

BASE = {
    "rows": 3000,
    "features": 10,
    "num_trees": 100,
    "num_chains": 2,
    "num_draws": 200,
    "max_depth": 1,
}


def measure(sizes):
    """Give the seconds of each compiled call, and the process's peak megabytes."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    X, mean = friedman(rng, sizes.pop("rows"), sizes.pop("features"))
    y, model = (
        mean + rng.normal(size=len(X)),
        BARTRegressor(**sizes, num_warmup=200, progress=False),
    )
    calls = [
        lambda: model.fit(X, y),
        lambda: model.predict(X),
        lambda: model.predict_interval(X),
        lambda: explain.shapley_values(model, X),
    ]
    seconds = [min(timeit.repeat(call, number=1, repeat=2)) for call in calls]
    return np.array([*seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3])


def main():
    print("| Tenfold | `fit` | `predict` | `predict_interval` | `shapley_values` | Peak memory |")
    print("|---" * 6 + "|")
    usual = alone(measure, BASE | {"max_depth": 8})
    print("| None |", " | ".join(f"{x:.3g} s" for x in usual[:-1]), f"| {usual[-1]:.0f} MB |")
    for name, size in BASE.items():
        before = alone(measure, BASE) if name == "max_depth" else usual
        ratios = alone(measure, BASE | {"max_depth": 8, name: 10 * size}) / before
        print(f"| {name} |", " | ".join(f"{x:.1f}x" for x in ratios), "|", flush=True)


if __name__ == "__main__":
    main()
