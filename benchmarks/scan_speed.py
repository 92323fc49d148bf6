"""Time one chain of a regression as a hand-written scan, through run_chains, and as an estimator.

Hold it to one core, as with `taskset -c 0`.
"""

import argparse
import warnings

import jax
import numpy as np
from libraries import time_jax
from problems import make_problem

from jaxbart import BARTRegressor, ForestPrior, SplitNet, init, run_chains, step

NUM_SWEEPS = 2000


def start(key, data):
    return init(key, *data[:2]), 1.0


def gibbs(key, state, data):
    (prior, bins, y), (forest_key, noise_key) = data, jax.random.split(key)
    trees, _ = step(forest_key, state[0], prior, bins, y, state[1])
    squares = ((y - trees.fit) ** 2).sum()
    return trees, jax.random.gamma(noise_key, 1.5 + len(y) / 2) / (1 + squares / 2)


@jax.jit
def scan(key, data):
    def sweep(state, key):
        state = gibbs(key, state, data)
        return state, state[1]

    return jax.lax.scan(sweep, start(key, data), jax.random.split(key, NUM_SWEEPS))[1]


def measure(num_rows):
    X, y, _, _ = make_problem("jumps", num_rows, 0)
    net, key = SplitNet.from_data(X), jax.random.key(0)
    data = ForestPrior.create(net, scale=np.ptp(y) / 4), net.encode(X), np.float32(y - y.mean())
    lengths = {"num_chains": 1, "num_warmup": NUM_SWEEPS - 10, "num_draws": 10, "thin": 1}
    ways = (
        lambda: BARTRegressor(**lengths, k=2, sparse=False, progress=False).fit(X, y).sigma_,
        lambda: scan(key, data),
        lambda: run_chains(key, start, gibbs, data, **lengths, progress=False),
    )
    return [min(time_jax(way)[0] for _ in range(3)) for way in ways]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 1_000, 10_000])
    warnings.filterwarnings("ignore", "The Monte Carlo error")
    print("| Rows | Estimator, seconds | scan | run_chains |\n" + "|---" * 4 + "|")
    for num_rows in parser.parse_args().rows:
        first, *others = measure(num_rows)
        print(
            f"| {num_rows:,} | {first:.2f} |", " | ".join(f"{x / first:.2f}x" for x in others), "|"
        )


if __name__ == "__main__":
    main()
