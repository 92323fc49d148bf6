"""Measure jaxbart beside bartz on one GPU: sweeps, a whole fit, prediction and peak memory.

Each measurement has a process of its own. All compile at once, and then they take turns.
"""

import argparse
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np
from libraries import LIBRARIES, MAX_DEPTH, NUM_TREES, Run
from problems import make_problem
from profile_sweep import list_kernels, prepare

from jaxbart.chains.chunks import GPU_OPTIONS

NUM_SWEEPS = 100
BYTES_PER_VISIT = (
    9  # Per row and tree, a plain sweep reads a code, and reads and writes a residual.
)
SWEEP_CASES = [(10**4, 1), (10**5, 1), (10**6, 1), (10**7, 1), (10**4, 256)]


def best_seconds(function, repeats=2):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - began)
    return min(times)


def prepare_bartz(num_rows, num_chains):
    import bartz

    X, y, _, _ = make_problem("friedman", num_rows, 0)
    model = bartz.Bart(
        np.ascontiguousarray(X.T, np.float32),
        y.astype(np.float32),
        num_trees=NUM_TREES,
        num_chains=None if num_chains == 1 else num_chains,
        maxdepth=MAX_DEPTH + 1,
        n_burn=0,
        n_save=0,
        printevery=None,
    )

    def run(count, state):
        def sweep(number, state):
            return bartz.mcmcstep.step(jax.random.fold_in(jax.random.key(0), number), state)

        return jax.lax.fori_loop(0, count, sweep, state)

    return jax.jit(run), model._mcmc_state


def sweeps(library, num_rows, num_chains):
    if library == "bartz":
        run, state = prepare_bartz(num_rows, num_chains)
    else:
        run, state = prepare(num_rows, num_chains, MAX_DEPTH, GPU_OPTIONS)
    state = jax.block_until_ready(run(NUM_SWEEPS, state))
    # The profiler does not see into a loop that is a graph, so count without the driver's options.
    counted = run if library == "bartz" else prepare(num_rows, num_chains, MAX_DEPTH)[0]
    block, copy = jax.numpy.ones(2**28, np.float32), jax.jit(jax.numpy.negative)
    jax.block_until_ready((counted(0, state), copy(block)))
    yield
    seconds = best_seconds(lambda: run(NUM_SWEEPS, state)) / NUM_SWEEPS
    least = BYTES_PER_VISIT * NUM_TREES * num_rows * num_chains / (2 * block.nbytes)
    yield {
        "ms per sweep": 1e3 * seconds,
        "kernels per sweep": list_kernels(lambda count: counted(count, state))[0].total(),
        "% of bandwidth": 100 * least * best_seconds(lambda: copy(block), 10) / seconds,
    }


def fit_and_predict(library, num_rows, num_chains):
    X, y, _, _ = make_problem("friedman", num_rows, 0)

    def fit():
        return LIBRARIES[library](X, y, X, Run(num_chains, 250, seed=1))

    fit()[1]()
    yield
    seconds, predict = fit()
    yield {"s per fit of 500 sweeps": seconds, "s to predict the mean": best_seconds(predict)}


def memory(library, num_rows, num_chains):
    X, y, _, _ = make_problem("friedman", num_rows, 0)
    LIBRARIES[library](X, y, X, Run(num_chains, 20, seed=1))
    yield
    yield {"MB at the peak": jax.devices()[0].memory_stats()["peak_bytes_in_use"] / 1e6}


def take_turn(barrier, lock, measurement, *arguments):
    warnings.filterwarnings("ignore", "The Monte Carlo error")
    try:
        stages = measurement(*arguments)
        next(stages)
    finally:
        barrier.wait()
    with lock:
        return next(stages)


def measure_all(jobs):
    """Start each `(measurement, *arguments)`, and give the futures of their figures."""
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        shared = manager.Barrier(len(jobs)), manager.Lock()
        return [pool.submit(take_turn, *shared, *job) for job in jobs]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    cases = [(sweeps, *case) for case in SWEEP_CASES]
    cases += [(fit_and_predict, 10**5, 4), (memory, 10**6, 4)]
    jobs = [(kind, library, *size) for kind, *size in cases for library in ("jaxbart", "bartz")]
    results = [future.result() for future in measure_all(jobs)]
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__, "\n")
    print("| Rows | Chains | Figure | jaxbart | bartz | bartz over jaxbart |\n" + "|---" * 6 + "|")
    for (_, rows, chains), ours, theirs in zip(cases, results[::2], results[1::2], strict=True):
        for name, figure in ours.items():
            cells = f"{figure:,.4g}", f"{theirs[name]:,.4g}", f"{theirs[name] / figure:.1f}"
            print(f"| {rows:,} | {chains} | {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
