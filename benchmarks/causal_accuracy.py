"""Score individual effects on the ACIC 2016 sets: a folder with x.csv and zymu_*.csv.

The peers keep their default priors. They get dummies for the categories, and the propensity from a
probit BART, which is what `BARTCausal` estimates for itself.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbart


def peer_inputs(X, z):
    propensity = jaxbart.BARTClassifier(num_chains=2, progress=False, random_state=0).fit(X, z)
    return pd.get_dummies(X).to_numpy(float), propensity.predict_proba(X)[:, 1]


def jaxbart_effects(X, y, z, seed):
    model = jaxbart.BARTCausal(progress=False, random_state=seed).fit(X, y, treatment=z)
    return model.effect_draws(X).reshape(-1, len(y))


def bartz_effects(X, y, z, seed):
    from bartz.bcf import bcf

    X, propensity = (np.float32(x) for x in peer_inputs(X, z))
    lengths = {"num_chains": 4, "nskip": 1000, "ndpost": 1000}
    model = bcf(X, np.float32(y), np.float32(z), pihat_train=propensity, seed=seed, **lengths)
    return np.asarray(model.predict(X, pihat_test=propensity)["tau"])


def stochtree_effects(X, y, z, seed):
    from stochtree import BCFModel

    (X, propensity), model = peer_inputs(X, z), BCFModel()
    lengths = {"num_gfr": 10, "num_burnin": 500, "num_mcmc": 500}
    general = {"num_chains": 4, "random_seed": seed}
    model.sample(X, 1.0 * z, y, propensity, general_params=general, **lengths)
    return model.predict(X, 1.0 * z, propensity, terms="cate").T


LIBRARIES = {"jaxbart": jaxbart_effects, "bartz": bartz_effects, "stochtree": stochtree_effects}


def read_sets(folder):
    """Give each set's features, outcomes, treatments and true effects."""
    X = pd.read_csv(folder / "x.csv")
    for table in map(pd.read_csv, sorted(folder.glob("zymu_*.csv"))):
        z = table["z"].to_numpy()
        yield X, np.where(z, table["y1"], table["y0"]), z, (table["mu1"] - table["mu0"]).to_numpy()


def score(draws, truth, y):
    """Give the RMSE over sd(y), and the coverage of 90% intervals."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    error = np.sqrt(np.mean((draws.mean(axis=0) - truth) ** 2)) / y.std()
    return error, np.mean((low <= truth) & (truth <= high))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    print("| Library | Set | RMSE over sd(y) | Coverage | Seconds |\n" + "|---" * 5 + "|")
    for library in args.libraries:
        for number, (X, y, z, truth) in enumerate(read_sets(args.folder), 1):
            began = time.perf_counter()
            error, coverage = score(LIBRARIES[library](X, y, z, args.seed), truth, y)
            seconds = time.perf_counter() - began
            print(
                f"| {library} | {number} | {error:.4f} | {coverage:.3f} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
