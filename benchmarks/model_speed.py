"""Time the richer models beside each peer that has them, with equal trees, chains and sweeps."""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import joblib
import numpy as np
from libraries import MAX_DEPTH, NUM_TREES, Run, fit_in_r, in_processes, time_jax
from problems import jumps
from scipy import special

import jaxbart

NUM_CHAINS, SECOND_TREES, GROUP_SIZE = 2, 50, 20


def make_data(model, num_rows):
    """Give features, outcomes, and the groups or the treatments and their propensities."""
    rng = np.random.default_rng(0)
    X, mean = jumps(rng, num_rows)
    groups, propensity = np.arange(num_rows) // GROUP_SIZE, special.expit(X[:, 0])
    effects, z = (
        rng.normal(size=(2, num_rows))[:, groups],
        1.0 * (rng.random(num_rows) < propensity),
    )
    noise, rate = rng.normal(size=num_rows), np.exp(mean / 3)
    treated = mean + z * (1 + X[:, 10]) + noise
    outcomes = {
        "intercepts": mean + effects[0] + noise,
        "slopes": mean + effects[0] + effects[1] * X[:, 2] + noise,
        "noise": mean + noise * np.exp(X[:, 2] / 2),
        "poisson": rng.poisson(rate),
        "negative-binomial": rng.negative_binomial(3, 3 / (3 + rate)),
        "causal": treated,
        "causal-binary": 1.0 * (treated > np.median(treated)),
    }
    return X, outcomes[model], groups, z, propensity


def time_jaxbart(model, data, run):
    X, y, groups, z, propensity = data
    settings = {"num_trees": NUM_TREES, "max_depth": MAX_DEPTH, "num_chains": run.num_chains}
    settings |= {
        "num_warmup": run.num_draws,
        "num_draws": run.num_draws,
        "thin": 1,
        "progress": False,
        "k": 2,
        "sparse": False,
    }
    if model in ("intercepts", "slopes"):
        estimator = jaxbart.BARTMixed(group=-1, slopes=[2] if model == "slopes" else [], **settings)
        fit = partial(estimator.fit, np.column_stack([X, groups]), y)
    elif model == "noise":
        fit = partial(
            jaxbart.BARTHeteroscedastic(num_noise_trees=SECOND_TREES, **settings).fit, X, y
        )
    elif model.startswith("causal"):
        estimator = jaxbart.BARTCausal(num_effect_trees=SECOND_TREES, **settings)
        fit = partial(estimator.fit, X, y, z, propensity=propensity)
    else:
        fit = partial(jaxbart.BARTCounts(family=model, **settings).fit, X, y)
    return min(time_jax(lambda: fit().n_features_in_)[0] for _ in range(3))


def time_dbarts(model, data, run):
    X, y, groups = data[:3]
    fit = """rbart_vi(
      x[, -1], y, group.by = x[, 1], n.trees = s$trees, n.chains = s$chains, n.threads = s$threads,
      n.burn = s$draws, n.samples = s$draws, n.thin = 1,
      keepTrainingFits = FALSE, verbose = FALSE)"""
    return fit_in_r(np.column_stack([groups, X]), y, X, run, library="dbarts", fit=fit, predict=0)[
        0
    ]


def time_bartz(model, data, run):
    from bartz.bcf import bcf

    X, y, _, z, propensity = (np.float32(x) for x in data)
    settings = {"num_trees_mu": NUM_TREES, "num_trees_tau": SECOND_TREES, "pihat_train": propensity}
    settings |= {"nskip": run.num_draws, "ndpost": run.num_draws}
    outcome = "binary" if model == "causal-binary" else "continuous"
    return min(
        time_jax(lambda: bcf(X, y, z, outcome_type=outcome, **settings))[0] for _ in range(2)
    )


def time_stochtree(model, data, run):
    from stochtree import BARTModel, BCFModel, OutcomeModel

    X, y, groups, z, propensity = data
    first, second = ({"num_trees": m, "max_depth": MAX_DEPTH} for m in (NUM_TREES, SECOND_TREES))
    settings = {"num_gfr": 0, "num_burnin": run.num_draws, "num_mcmc": run.num_draws}
    began = time.time()
    if model.startswith("causal"):
        settings |= {"prognostic_forest_params": first, "treatment_effect_forest_params": second}
        if model == "causal-binary":
            settings["general_params"] = {"outcome_model": OutcomeModel("binary", "probit")}
        BCFModel().sample(X, z, y, propensity, **settings)
    elif model == "noise":
        BARTModel().sample(
            X, y, mean_forest_params=first, variance_forest_params=second, **settings
        )
    else:
        basis = np.column_stack([np.ones(len(y)), X[:, 2]])[:, : 1 + (model == "slopes")]
        settings |= {"rfx_group_ids_train": groups, "rfx_basis_train": np.ascontiguousarray(basis)}
        BARTModel().sample(X, y, mean_forest_params=first, **settings)
    return time.time() - began


def time_pymc(model, data, run):
    """By default a step of PyMC-BART updates only a tenth of the trees, which favours it."""
    import pymc
    import pymc_bart

    X, y = data[:2]
    with pymc.Model():
        mean = pymc.math.exp(pymc_bart.BART("f", X, np.log(y + 0.5), m=NUM_TREES))
        if model == "poisson":
            pymc.Poisson("y", mean, observed=y)
        else:
            pymc.NegativeBinomial("y", mean, pymc.LogNormal("dispersion", 2, 3), observed=y)
        lengths = {"tune": run.num_draws, "chains": run.num_chains, "cores": joblib.cpu_count()}
        trace = pymc.sample(
            run.num_draws, **lengths, progressbar=False, compute_convergence_checks=False
        )
    return trace.posterior.attrs["sampling_time"]


def one_chain(timer, arguments, seed):
    cores = sorted(os.sched_getaffinity(0))  # Left free, two JAX processes get in each other's way.
    os.sched_setaffinity(0, [cores[seed % len(cores)]])
    return os.getpid(), timer(*arguments), None


def on_all_cores(timer, model, data, run):
    return in_processes(partial(one_chain, timer, (model, data, run)), run)[0]


TIMERS = {
    "jaxbart": time_jaxbart,
    "dbarts": time_dbarts,
    "bartz": partial(on_all_cores, time_bartz),
    "stochtree": partial(on_all_cores, time_stochtree),
    "PyMC-BART": time_pymc,
}
PEERS = {
    "intercepts": ["dbarts", "stochtree"],
    "slopes": ["stochtree"],
    "noise": ["stochtree"],
    "poisson": ["PyMC-BART"],
    "negative-binomial": ["PyMC-BART"],
    "causal": ["bartz", "stochtree"],
    "causal-binary": ["bartz", "stochtree"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 10_000])
    args = parser.parse_args()
    print("| Model | Rows | Sweeps | Seconds | Speed over the fastest |\n" + "|---" * 5 + "|")
    for model in args.models:
        for num_rows in args.rows:
            run, seconds = Run(NUM_CHAINS, 500 if num_rows <= 1000 else 150, 1), {}
            for library in "jaxbart", *PEERS[model]:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    job = pool.submit(TIMERS[library], model, make_data(model, num_rows), run)
                    seconds[library] = job.result()
            cells = ", ".join(f"{library} {figure:.2f}" for library, figure in seconds.items())
            ratio = min(seconds[peer] for peer in PEERS[model]) / seconds["jaxbart"]
            print(
                f"| {model} | {num_rows:,} | {2 * run.num_draws:,} | {cells} | {ratio:.1f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
