"""Time the bare sweep on JAX's default device, and on a GPU list where the time goes."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from problems import make_problem

from jaxbart import ForestPrior, SplitNet, init, step


def prepare(num_rows, num_chains, max_depth):
    """Give a lowered program `(count, states, *data) -> states`, and its arguments."""
    X, y, _, _ = make_problem("friedman", num_rows, 0)
    net = SplitNet.from_data(X[:100_000])
    bins, prior = net.encode(X), ForestPrior.create(net, scale=np.ptp(y) / 4, max_depth=max_depth)
    keys = jax.random.split(jax.random.key(0), num_chains)

    def run(count, states, keys, *data):
        def sweep(key, state):
            return step(jax.random.fold_in(key, state.num_sweeps), state, *data, 1.0)[0]

        if num_chains == 1:
            return jax.lax.fori_loop(0, count, lambda _, state: sweep(keys[0], state), states)
        return jax.lax.fori_loop(0, count, lambda _, states: jax.vmap(sweep)(keys, states), states)

    states = jax.vmap(init, (0, None, None))(keys, prior, bins)
    states = jax.tree.map(lambda leaf: leaf[0], states) if num_chains == 1 else states
    arguments = states, keys, prior, bins, jax.device_put(np.float32(y - y.mean()))
    return jax.jit(run).lower(1, *arguments), arguments


def report(program, arguments, num_sweeps, num_kernels=8):
    states, *data = arguments
    states = jax.block_until_ready(program(num_sweeps, states, *data))
    began = time.perf_counter()
    jax.block_until_ready(program(num_sweeps, states, *data))
    print(f"{(time.perf_counter() - began) / num_sweeps * 1e3:.3f} ms per sweep of all chains")

    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(program(8, states, *data))
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    planes = [plane for plane in profile.planes if plane.name.startswith("/device:GPU")]
    streams = [line for plane in planes for line in plane.lines if line.name.startswith("Stream")]
    calls, micros = Counter(), Counter()
    for event in (event for stream in streams for event in stream.events):
        name = event.name.rstrip("0123456789_")
        calls[name] += 1 / 8
        micros[name] += event.duration_ns / 8e3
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
        lowered, arguments = prepare(num_rows, args.chains, args.max_depth)
        print(f"{num_rows:,} rows: ", end="")
        report(lowered.compile(), arguments, args.sweeps)


if __name__ == "__main__":
    main()
