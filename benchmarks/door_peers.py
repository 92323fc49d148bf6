"""The peers' calls for `doors.py`, under the names of jaxbart's."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jax
import joblib
import numpy as np
from door_calls import NUM_STEPS, Flights, scan
from libraries import MAX_DEPTH, NUM_TREES, K

R_SCRIPT = """
suppressMessages(library({library})); set.seed(1); sink(nullfile())
read <- function(name) matrix(readBin(name, "double", file.size(name) / 8), {rows}, byrow = TRUE)
x <- read("X"); y <- read("y")[, 1]; late <- read("late")[, 1]; dummies <- read("dummies")
bart <- function(x, y, ...) bart2(
  x, y, n.trees = {trees}, k = {k}, n.chains = {chains}, n.threads = {threads}, n.burn = {draws},
  n.samples = {draws}, n.thin = 1, keepTrees = TRUE, keepTrainingFits = FALSE, verbose = FALSE, ...)
chains <- {chains}; threads <- {threads}; draws <- {draws}
door <- function(name, call) {{
  write(paste(name, system.time(call)[["elapsed"]], sep = "|"), "times", append = TRUE)
}}
draws_of <- function(...) predict(fit, x, combineChains = TRUE, ...)
interval <- function(...) apply(draws_of(...), 2, quantile, c(0.05, 0.95))
{calls}
"""
IN_R = {
    "regression": {
        "dbarts": """
door("fit", fit <- bart(x, y))
door("predict", colMeans(draws_of()))
door("predict_draws", predict(fit, x))
door("sample_predictive", predict(fit, x, type = "ppd"))
door("predict_interval", interval(type = "ppd"))
levels <- list(seq(-0.5, 4, length = 11))
door("partial_dependence", pdbart(fit, xind = 1, levs = levels, pl = FALSE))
door("tree", fit$fit$getTrees(1, 1, 1))
door("save", { fit$fit$storeState(); saveRDS(fit, "model", compress = FALSE) })
door("load", readRDS("model")$fit$getPointer())"""
    },
    "variants": {
        "dbarts": """
door("table", bart(dummies, y))
weights <- read("weights")[, 1]
door("weights", bart2(
  x, y, weights = weights, n.trees = 200, n.chains = chains, n.threads = threads, n.burn = draws,
  n.samples = draws, n.thin = 1, keepTrees = TRUE, keepTrainingFits = FALSE, verbose = FALSE))"""
    },
    "classification": {
        "dbarts": """
door("probit", fit <- bart(x, late))
door("predict_proba", colMeans(draws_of()))
door("predict_interval", interval())""",
        "BART": """
door("three classes", parallel::mclapply(seq_len(chains), function(chain) mbart(
  x, findInterval(y, c(-10, 15)) + 1, ntree = 200, nskip = draws, ndpost = draws,
  keepevery = 1), mc.cores = threads))""",
    },
}


def time_in_r(calls, num_rows, run):
    """R compiles nothing, so one run serves as the first and the later ones."""
    data, library = Flights(num_rows), "BART" if "mbart" in calls else "dbarts"
    sizes = {"rows": num_rows, "trees": NUM_TREES, "k": K, "threads": joblib.cpu_count()}
    script = R_SCRIPT.format(
        library=library, calls=calls, chains=run.num_chains, draws=run.num_draws, **sizes
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in "X", "y", "late", "dummies", "weights":
            getattr(data, name).tofile(Path(folder) / name)
        (Path(folder) / "doors.R").write_text(script)
        subprocess.run(["Rscript", "doors.R"], cwd=folder, check=True)
        lines = (line.split("|") for line in (Path(folder) / "times").read_text().splitlines())
    return {name: [float(seconds)] * 2 for name, seconds in lines}


def fit_bartz(X, y, run, sparse=False, **settings):
    if jax.config.jax_num_cpu_devices < 0:
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    import bartz

    usual = {"num_chains": run.num_chains, "n_burn": run.num_draws, "n_save": run.num_draws}
    usual |= {"num_trees": NUM_TREES, "maxdepth": MAX_DEPTH + 1, "k": K, "printevery": None}
    usual["sparse"] = bartz.SparseConfig(enabled=sparse)
    return partial(
        bartz.Bart, np.ascontiguousarray(X.T, np.float32), np.float32(y), **usual | settings
    )


def bartz_regression(data, run):
    yield "fit", (fit := fit_bartz(data.X, data.y, run))
    model, X = fit(), np.float32(data.X.T)
    yield "predict", partial(model.predict, X)
    yield "predict_draws", partial(model.predict, X, kind="mean_samples")
    with tempfile.TemporaryDirectory() as folder:
        yield "save", partial(model.dump, Path(folder) / "model")
        yield "load", partial(model.load, Path(folder) / "model")


def bartz_variants(data, run):
    yield "table", fit_bartz(data.dummies, data.y, run)
    yield "weights", fit_bartz(data.X, data.y, run, error_scale=np.float32(data.weights**-0.5))
    yield "sparse, k sampled", fit_bartz(data.X, data.y, run, sparse=True)


def bartz_classification(data, run):
    yield "probit", fit_bartz(data.X, data.late, run, outcome_type="binary")


def bartz_core(data, run):
    state = fit_bartz(data.X, data.y, run, num_chains=None, n_burn=0, n_save=0)()._mcmc_state
    import bartz

    for name in "step", "run_chains":
        yield name, scan(bartz.mcmcstep.step, state)


def arviz_summary(data, run):
    import arviz

    draws = np.random.default_rng(0).normal(size=(run.num_chains, run.num_draws, 500))
    yield "diagnostics", partial(arviz.summary, arviz.convert_to_dataset(draws), kind="diagnostics")


def pymc_core(data, run):
    import pymc
    import pymc_bart

    y = (data.y - data.y.mean()) / data.y.std()
    with pymc.Model() as model:
        pymc.Normal(
            "y", pymc_bart.BART("f", data.X, y, m=NUM_TREES), pymc.HalfNormal("sigma"), observed=y
        )
    quiet = {"progressbar": False, "compute_convergence_checks": False, "model": model}
    yield (
        "NumPyro",
        lambda: len(pymc.sample(NUM_STEPS // 2, tune=NUM_STEPS // 2, chains=1, **quiet)),
    )


IN_PYTHON = {
    "regression": {"bartz": bartz_regression, "ArviZ": arviz_summary},
    "variants": {"bartz": bartz_variants},
    "classification": {"bartz": bartz_classification},
    "core": {"bartz": bartz_core, "PyMC-BART": pymc_core},
}
