"""Fit each library with the same prior, chains and sweeps, keeping every drawn forest.

Each `fit_*` gives the seconds that the fit took, and a function for the posterior mean at `rows`:
of the outcome, or of the `(row, class)` probabilities. With `Run.by_draw`, a regression's function
gives `(chain, draw, row)` draws.
"""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import jax
import joblib
import numpy as np
from problems import NUM_CLASSES
from scipy.stats import chi2
from sklearn.linear_model import LinearRegression

NUM_TREES, MAX_DEPTH, K = 200, 5, 2.0


@dataclass(frozen=True)
class Run:
    num_chains: int
    num_draws: int  # Warm-up is as long again.
    seed: int
    model: str = "regression"
    by_draw: bool = False
    defaults: bool = False  # Whether jaxbart chooses its own depth, chains and sweeps.


def time_jax(fit):
    """Time `fit()` less what JAX reports for tracing and compiling; give its result too."""
    spans = []

    def note(event, start, end, **_):
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(note)
    began = time.time()
    result = jax.block_until_ready(fit())
    seconds, covered = time.time() - began, began
    for start, end in sorted(spans):  # Spans nest, so count their union.
        seconds -= max(end - max(start, covered), 0)
        covered = max(covered, end)
    return seconds, result


def fit_jaxbart(X, y, rows, run):
    from jaxbart import BARTClassifier, BARTRegressor

    model = BARTRegressor()
    if run.model in NUM_CLASSES:
        model = BARTClassifier(link="probit" if run.model == "probit" else "logit")
    model.set_params(
        num_trees=NUM_TREES,
        num_chains=run.num_chains,
        num_warmup=run.num_draws,
        num_draws=run.num_draws,
        thin=1,
        max_depth=MAX_DEPTH,
        k=K,
        sparse=run.model == "sparse",
        progress=False,
        random_state=run.seed,
    )
    if run.defaults:
        model = type(model)(progress=False, random_state=run.seed)
    predict = model.predict_proba if run.model in NUM_CLASSES else model.predict
    predict = model.predict_draws if run.by_draw else predict
    return time_jax(lambda: model.fit(X, y).offset_)[0], lambda: predict(rows)


def fit_bartz(X, y, rows, run):
    if jax.config.jax_num_cpu_devices < 0:
        jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
    import bartz

    settings = {"sparse": bartz.SparseConfig(enabled=run.model == "sparse")}
    if run.model == "probit":
        settings["outcome_type"] = "binary"
    elif run.model == "regression":
        # Its default noise prior is wider than the usual one, which the others have.
        sigma = float((y - LinearRegression().fit(X, y).predict(X)).std(ddof=X.shape[1] + 1))
        settings |= {
            "sigma_scale": sigma * (chi2.ppf(0.1, 3).item() / 3) ** 0.5,
            "sigma_init": sigma,
        }

    def fit():
        return bartz.Bart(
            np.ascontiguousarray(X.T, np.float32),
            y.astype(np.float32),
            num_trees=NUM_TREES,
            num_chains=run.num_chains,
            n_burn=run.num_draws,
            n_save=run.num_draws,
            maxdepth=MAX_DEPTH + 1,  # It counts levels.
            k=K,
            printevery=None,
            seed=run.seed,
            **settings,
        )

    seconds, model = time_jax(fit)
    kind = "mean_samples" if run.by_draw else "mean"
    return seconds, lambda: _arrange(model.predict(rows.T.astype(np.float32), kind=kind), run)


def _arrange(means, run):
    """Part the draws by chain, or add the probability of the first of two classes."""
    means = np.asarray(means)
    if run.by_draw:
        return means.reshape(run.num_chains, run.num_draws, -1)
    return np.column_stack([1 - means, means]) if NUM_CLASSES.get(run.model) == 2 else means


R_SCRIPT = """
settings <- as.numeric(commandArgs(TRUE))
names(settings) <- c("features", "trees", "k", "chains", "threads", "draws", "seed")
s <- as.list(settings)
load <- function(name) readBin(name, "double", file.size(name) / 8)
rows <- function(name) matrix(load(name), ncol = s$features, byrow = TRUE)
x <- rows("x"); y <- load("y"); suppressMessages(library({library})); sink(nullfile())
seconds <- system.time(fit <- {fit})[["elapsed"]]
sink(); cat(seconds, "\\n"); flush(stdout()); sink(nullfile())
if (length(readLines("stdin", 1))) writeBin(as.vector({predict}), "mean")
setwd("/")
"""


def fit_in_r(X, y, rows, run, **code):
    """Needs `Rscript` on the path. Neither R package has a depth limit."""
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name)
    X.tofile(path / "x")
    y.tofile(path / "y")
    (path / "fit.R").write_text(R_SCRIPT.format(**code))
    settings = X.shape[1], NUM_TREES, K, run.num_chains, joblib.cpu_count(), run.num_draws, run.seed
    command = ["Rscript", "fit.R", *map(str, settings)]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, cwd=path, stdin=pipe, stdout=pipe, text=True)

    def predict():
        with folder:
            rows.tofile(path / "test")
            process.communicate("predict\n")
            values = np.fromfile(path / "mean").reshape(len(rows), -1).squeeze()
            return _arrange(values.T if run.by_draw else values, run)

    return float(process.stdout.readline()), predict


def fit_dbarts(X, y, rows, run):
    fit = """bart2(
      x, y, n.trees = s$trees, k = s$k, n.chains = s$chains, n.threads = s$threads,
      n.burn = s$draws, n.samples = s$draws, n.thin = 1, seed = s$seed,
      keepTrees = TRUE, keepTrainingFits = FALSE, verbose = FALSE)"""
    predict = 'colMeans(predict(fit, rows("test"), combineChains = TRUE))'
    if run.by_draw:
        predict = 'aperm(predict(fit, rows("test"), combineChains = FALSE), c(2, 1, 3))'
    return fit_in_r(X, y, rows, run, library="dbarts", fit=fit, predict=predict)


def fit_r_bart(X, y, rows, run):
    """Chains go to one process per core. Several classes are a sequence of binary logits."""
    call = (
        "lbart(x, y, nkeeptrain = 0" if run.model == "logit" else 'mbart(x, y + 1, type = "lbart"'
    )
    fit = f"""parallel::mclapply(seq_len(s$chains), function(chain) {{
      set.seed(s$seed * s$chains + chain)
      {call}, ntree = s$trees, k = s$k, nskip = s$draws, ndpost = s$draws, keepevery = 1)
    }}, mc.cores = s$threads)"""
    predict = 'rowMeans(sapply(fit, function(one) predict(one, rows("test"))$prob.test.mean))'
    return fit_in_r(X, y, rows, run, library="BART", fit=fit, predict=predict)


def _stochtree_chain(X, y, rows, run, seed):
    from stochtree import BARTModel

    began, model = time.time(), BARTModel()
    leaf_variance = (np.ptp(y) / y.std() / (2 * K)) ** 2 / NUM_TREES
    model.sample(
        X,
        y,
        num_gfr=0,
        num_burnin=run.num_draws,
        num_mcmc=run.num_draws,
        general_params={"random_seed": seed, "num_threads": 1},
        mean_forest_params={
            "num_trees": NUM_TREES,
            "max_depth": MAX_DEPTH,
            "sample_sigma2_leaf": False,
            "sigma2_leaf_init": float(leaf_variance),
        },
    )
    seconds, kind = time.time() - began, "posterior" if run.by_draw else "mean"
    return os.getpid(), seconds, model.predict(rows, terms="y_hat", type=kind).T


def in_processes(chain, run):
    """Run `chain(seed) -> (pid, seconds, result)` on one process per core; time the busiest."""
    seeds = range(run.seed * run.num_chains, (run.seed + 1) * run.num_chains)
    with ProcessPoolExecutor(joblib.cpu_count(), get_context("spawn")) as pool:
        chains = list(pool.map(chain, seeds))
    seconds = max(sum(s for pid, s, _ in chains if pid == worker) for worker, _, _ in chains)
    return seconds, np.array([result for _, _, result in chains])


def fit_stochtree(X, y, rows, run):
    """It runs chains in turn, so they go to processes."""
    seconds, results = in_processes(partial(_stochtree_chain, X, y, rows, run), run)
    return seconds, lambda: results if run.by_draw else results.mean(axis=0)


LIBRARIES = {
    "jaxbart": fit_jaxbart,
    "bartz": fit_bartz,
    "dbarts": fit_dbarts,
    "stochtree": fit_stochtree,
    "BART": fit_r_bart,
}
PEERS = {
    "regression": ["bartz", "dbarts", "stochtree"],
    "sparse": ["bartz"],
    "probit": ["bartz", "dbarts"],
    "logit": ["BART"],
    "multiclass": ["BART"],
}
