"""Time the bare sweep on JAX's default device, and on a GPU list where the time goes."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from problems import make_problem

from jaxbart import ForestPrior, SplitNet, init, step
from jaxbart.forest.variates import log_gamma_variates

PROFILED_SWEEPS = 8  # One of them shifts inner cuts.


def regression_step(key, state, prior, bins, y):
    """Update the forest and the noise variance, whose prior has 3 degrees of freedom."""
    forest_key, noise_key = jax.random.split(key)
    trees = step(forest_key, state[0], prior, bins, y, 1 / state[1])[0]
    squares = bins.sum_rows(bins.pad(y - trees.fit) ** 2) + 3
    gamma = jnp.exp(log_gamma_variates(noise_key, jnp.float32(len(y) + 3) / 2))
    return trees, squares / (2 * gamma)


def prepare(num_rows, num_chains, max_depth, options=None):
    """Give `run(count, states) -> states` for a regression, and the first states."""
    X, y, _, _ = make_problem("friedman", num_rows, 0)
    net = SplitNet.from_data(X[:100_000])
    prior = ForestPrior.create(net, scale=np.ptp(y) / 4, max_depth=max_depth)
    data = prior, net.encode(X), np.float32(y - y.mean())
    model, keys = jax.device_put(data), jax.random.split(jax.random.key(0), num_chains)
    keys, over_chains = (keys[0], lambda f: f) if num_chains == 1 else (keys, jax.vmap)

    def run(count, states, keys, model):
        def sweep(number, states):
            def advance(key, state):
                return regression_step(jax.random.fold_in(key, number), state, *model)

            return over_chains(advance)(keys, states)

        return jax.lax.fori_loop(0, count, sweep, states)

    states = jax.jit(lambda m: over_chains(lambda key: (init(key, *m[:2]), m[2].var() / 4))(keys))(
        model
    )
    program = jax.jit(run, compiler_options=options)
    return lambda count, states: program(count, states, keys, model), states


def list_kernels(run):
    """Count the calls, and the microseconds, of each GPU kernel in a sweep of `run(count)`."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(run(PROFILED_SWEEPS))
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    planes = [plane for plane in profile.planes if plane.name.startswith("/device:GPU")]
    streams = [line for plane in planes for line in plane.lines if line.name.startswith("Stream")]
    calls, micros = Counter(), Counter()
    for event in (event for stream in streams for event in stream.events):
        calls[event.name] += 1 / PROFILED_SWEEPS
        micros[event.name] += event.duration_ns / 1e3 / PROFILED_SWEEPS
    return calls, micros


def report(run, states, num_sweeps, num_kernels=8):
    states = jax.block_until_ready(run(num_sweeps, states))
    began = time.perf_counter()
    jax.block_until_ready(run(num_sweeps, states))
    print(f"{(time.perf_counter() - began) / num_sweeps * 1e3:.3f} ms per sweep of all chains")
    calls, micros = list_kernels(lambda count: run(count, states))
    if calls:
        print(f"  {calls.total():.0f} kernels and {micros.total():.0f} us on the card per sweep")
    for name, total in micros.most_common(num_kernels):
        print(f"  {total:9.0f} us {calls[name]:6.1f} calls  {name[:60]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[10_000, 1_000_000])
    parser.add_argument("--chains", type=int, default=1)
    parser.add_argument("--max-depth", type=int, default=5)
    parser.add_argument("--sweeps", type=int, default=100)
    args = parser.parse_args()
    for num_rows in args.rows:
        print(f"{num_rows:,} rows: ", end="")
        report(*prepare(num_rows, args.chains, args.max_depth), args.sweeps)


if __name__ == "__main__":
    main()
