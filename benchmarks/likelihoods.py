"""Effective draws per second of six likelihoods, in NumPyro and `BARTModel`, beside PyMC-BART.

    taskset -c 0 python benchmarks/likelihoods.py --peer PYTHON

PYTHON is an interpreter that has `pymc-bart`. Each library runs 4 chains of 500 + 500 steps,
with 50 trees a forest, which is PyMC-BART's default. Compiling is not timed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import special, stats

MODELS = "poisson", "logit", "negative-binomial", "quantile", "softmax", "scale"
CELL = "{:.1f} / {:.2f} ({:.3f})"  # Effective draws, seconds and RMSE.
NUM_TREES, NUM_CHAINS, NUM_STEPS, NUM_WATCHED, LEVEL = 50, 4, 500, 200, 0.75


def make_data(name, num_rows):
    """Give the rows, the outcomes, and the truth of what `estimate` gives."""
    rng = np.random.default_rng(0)
    X, noise = rng.random((num_rows, 5)), rng.normal(size=num_rows)
    f, h = np.sin(5 * X[:, 0]) + 2 * (X[:, 1] > 0.5) * X[:, 2] - 0.5, X[:, 3] - 1
    logits = np.stack([0 * f, f, 2 * h + 1])
    y = {
        "poisson": rng.poisson(np.exp(f + 1)),
        "logit": 1 * (rng.random(num_rows) < special.expit(f)),
        "negative-binomial": rng.negative_binomial(4, 4 / (4 + np.exp(f + 1))),
        "quantile": f + noise - stats.norm.ppf(LEVEL),
        "softmax": np.argmax(logits + rng.gumbel(size=logits.shape), axis=0),
        "scale": f + np.exp(h) * noise,
    }[name]
    return X, y, estimate(name, {"softmax": logits, "scale": np.stack([f, h])}.get(name, f))


def estimate(name, f):
    """Keep the watched rows of all forests. A softmax fixes only their differences."""
    f = np.asarray(f)[..., :NUM_WATCHED]
    return f - f.mean(axis=-2, keepdims=True) if name == "softmax" else f


def shape_of(name):
    return {"softmax": (3,), "scale": (2,)}.get(name, ())


def run_numpyro(name, X, y):
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    from jaxbart import ForestPrior, SplitNet
    from jaxbart.adapters.numpyro import BART, ForestGibbs

    net = SplitNet.from_data(X)
    leaves = "log-gamma" if name == "poisson" else "gaussian"
    prior, bins = ForestPrior.create(net, num_trees=NUM_TREES, leaves=leaves), net.encode(X)

    def model():
        f = numpyro.sample("f", BART(prior, bins, shape=shape_of(name)))
        if name in ("negative-binomial", "quantile"):
            spread = numpyro.sample("spread", dist.HalfNormal(5))
        likelihood = {
            "poisson": lambda: dist.Poisson(jnp.exp(f + 1)),
            "logit": lambda: dist.Bernoulli(logits=f),
            "negative-binomial": lambda: dist.NegativeBinomial2(jnp.exp(f + 1), spread),
            "quantile": lambda: dist.AsymmetricLaplaceQuantile(f, spread, LEVEL),
            "softmax": lambda: dist.Categorical(logits=f.T),
            "scale": lambda: dist.Normal(f[0], jnp.exp(f[1])),
        }[name]()
        numpyro.sample("y", likelihood, obs=y)

    compiling = []

    def note(event, seconds, **_):
        if event.endswith(("to_mlir_module_duration", "backend_compile_duration")):
            compiling.append(seconds)

    lengths = {"num_warmup": NUM_STEPS, "num_samples": NUM_STEPS, "num_chains": NUM_CHAINS}
    kernel = ForestGibbs(numpyro.infer.NUTS(model), "f")
    mcmc = numpyro.infer.MCMC(
        kernel,
        **lengths,
        chain_method=lambda run: lambda x: jax.lax.map(run, x),
        progress_bar=False,
    )
    jax.monitoring.register_event_duration_secs_listener(note)
    start = time.perf_counter()
    mcmc.run(jax.random.key(0))
    draws = estimate(name, mcmc.get_samples(group_by_chain=True)["f"])
    return draws, time.perf_counter() - start - sum(compiling)


def run_estimator(name, X, y):
    from jaxbart import BARTModel, families
    from jaxbart.terms import Trees

    other = {"logit": "bernoulli", "softmax": "categorical", "scale": "normal"}
    family = families.Quantile(LEVEL, power=1) if name == "quantile" else other.get(name, name)
    terms = dict.fromkeys(["mean", "scale"][: 1 + (name == "scale")], Trees(num_trees=NUM_TREES))
    lengths = {"num_chains": NUM_CHAINS, "num_warmup": NUM_STEPS, "num_draws": NUM_STEPS, "thin": 1}
    model = BARTModel(family, terms, progress=False, random_state=0, **lengths).fit(X, y)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    draws = list(model.predictor_draws(X[:NUM_WATCHED]).values())
    f = np.stack(draws, axis=2) if shape_of(name) else draws[0]
    return estimate(name, f - (name in ("poisson", "negative-binomial"))), seconds


def run_pymc(name, X, y):
    import pymc as pm
    import pymc_bart

    # PyMC-BART takes its centre and its scale from a response on the link's scale.
    guide = np.log(y + 0.5) - 1 if name in ("poisson", "negative-binomial") else y
    guide = 4 * (y - y.mean()) if name == "logit" else guide
    with pm.Model():
        f = pymc_bart.BART("f", X, guide, m=NUM_TREES, shape=(*shape_of(name), len(y)))
        if name in ("negative-binomial", "quantile"):
            spread = pm.HalfNormal("spread", 5)
        {
            "poisson": lambda: pm.Poisson("y", pm.math.exp(f + 1), observed=y),
            "logit": lambda: pm.Bernoulli("y", logit_p=f, observed=y),
            "negative-binomial": lambda: pm.NegativeBinomial(
                "y", mu=pm.math.exp(f + 1), alpha=spread, observed=y
            ),
            "quantile": lambda: pm.AsymmetricLaplace("y", mu=f, b=1 / spread, q=LEVEL, observed=y),
            "softmax": lambda: pm.Categorical("y", logit_p=f.T, observed=y),
            "scale": lambda: pm.Normal("y", f[0], pm.math.exp(f[1]), observed=y),
        }[name]()
        quiet = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
        found = pm.sample(NUM_STEPS, tune=NUM_STEPS, chains=NUM_CHAINS, cores=1, **quiet)
    return estimate(name, found.posterior["f"]), found.posterior.attrs["sampling_time"]


def measure(python, library, name, num_rows):
    from jaxbart.convergence import effective_draws

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "draws.npz"
        command = [python, __file__, "--child", library, name, str(num_rows), path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        draws, seconds = np.load(path).values()
    error = np.sqrt(np.mean((draws.mean(axis=(0, 1)) - make_data(name, num_rows)[2]) ** 2))
    return float(effective_draws(draws)), float(seconds), error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 10_000])
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        library, name, size, path = args.child
        run = {"NumPyro": run_numpyro, "BARTModel": run_estimator, "PyMC-BART": run_pymc}[library]
        np.savez(path, *run(name, *make_data(name, int(size))[:2]))
        sys.exit()
    print("| Model | Rows | PyMC-BART | NumPyro | `BARTModel` |\n" + "|---" * 5 + "|")
    for size in args.rows:
        for name in args.models:
            theirs = measure(args.peer, "PyMC-BART", name, size)
            cells = [CELL.format(*theirs)]
            for library in "NumPyro", "BARTModel":
                ours = measure(sys.executable, library, name, size)
                ratio = ours[0] / ours[1] / (theirs[0] / theirs[1])
                cells.append(f"{CELL.format(*ours)}: {ratio:.0f}x")
            print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)
