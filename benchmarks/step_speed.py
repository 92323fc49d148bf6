"""Time a sweep through `step_given` against a normal sweep through `step`, on one core.

    taskset -c 0 python benchmarks/step_speed.py [ROWS ...]

Each chain has 200 trees and is warmed up first. The chains then take turns, and each is given the
median of its process CPU times.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.stats import norm

from jaxbart import ForestPrior, SplitNet, init, step, step_given
from jaxbart.datasets import friedman

NUM_SWEEPS, NUM_WARMUPS, NUM_TIMINGS = 50, 3, 7


def given(log_density):
    return lambda *forest, y: step_given(*forest, lambda fit: log_density(y, fit).sum())


# By name: the step, and whether its outcome is binary.
STEPS = {
    "step": (lambda *forest, y: step(*forest, y, 1.0), False),
    "step, precision by row": (lambda *forest, y: step(*forest, y, 1 + 1e-3 * y**2), False),
    "step_given, normal": (given(norm.logpdf), False),
    "step_given, logit": (given(lambda y, fit: y * fit - jax.nn.softplus(fit)), True),
}


def seconds_per_sweep(advance, prior, bins, y):
    """Yield the time of a sweep, as the mean of one run of sweeps after another."""

    @jax.jit
    def run(key, state, prior, bins, y):
        def sweep(state, key):
            return advance(key, state, prior, bins, y=y)[0], None

        return lax.scan(sweep, state, jax.random.split(key, NUM_SWEEPS))[0]

    state = init(jax.random.key(0), prior, bins)
    for key in jax.random.split(jax.random.key(0), NUM_WARMUPS + NUM_TIMINGS):
        start = time.process_time()
        state = jax.block_until_ready(run(key, state, prior, bins, y))
        yield (time.process_time() - start) / NUM_SWEEPS


def compare(num_rows):
    rng = np.random.default_rng(0)
    X = rng.random((num_rows, 10))
    f = (friedman(X) - 14) / 3
    outcomes = f + rng.normal(size=num_rows), f + rng.logistic(size=num_rows) > 0
    net = SplitNet.from_data(X)
    prior, bins = ForestPrior.create(net, scale=2.0), net.encode(X)
    chains = [
        seconds_per_sweep(advance, prior, bins, jnp.float32(outcomes[is_binary]))
        for advance, is_binary in STEPS.values()
    ]
    seconds = np.median(list(zip(*chains, strict=True))[NUM_WARMUPS:], axis=0)
    for name, each in zip(STEPS, seconds, strict=True):
        print(f"| {num_rows:,} | {name} | {1000 * each:.2f} | {each / seconds[0]:.1f} |")


if __name__ == "__main__":
    print("| Rows | Sweep | Milliseconds | Normal sweeps |\n|---|---|---|---|")
    for size in map(int, sys.argv[1:] or [1_000, 10_000]):
        compare(size)
