"""Time R-hat, bulk and tail ESS and the Monte Carlo error beside ArviZ, on 64 chains."""

import timeit

import arviz
import jax
import numpy as np
from scipy.signal import lfilter

from jaxbart import convergence

ARVIZ = {
    "rhat": arviz.rhat,
    "ess_bulk": lambda data: arviz.ess(data, method="bulk"),
    "ess_tail": lambda data: arviz.ess(data, method="tail", prob=(0.05, 0.95)),
    "error_share": arviz.mcse,
}


def best(function, data):
    return min(timeit.repeat(lambda: jax.block_until_ready(function(data)), number=1, repeat=3))


def main():
    print("| Draws | Statistic | jaxbart | ArviZ | Speed |\n|---|---|---|---|---|")
    for num_draws in 100, 1000:
        noise = np.random.default_rng(0).normal(size=(64, num_draws, 500))
        draws = np.float32(lfilter([1], [1, -0.9], noise, axis=1))
        data, on_device = arviz.convert_to_dataset(draws), jax.device_put(draws)
        theirs = {name: best(function, data) for name, function in ARVIZ.items()}
        for name, seconds in (theirs | {"summarize": sum(theirs.values())}).items():
            ours = best(getattr(convergence, name), on_device)
            print(
                f"| {num_draws:,} | {name} | {ours:.3f} | {seconds:.2f} | {seconds / ours:.1f}x |"
            )


if __name__ == "__main__":
    main()
