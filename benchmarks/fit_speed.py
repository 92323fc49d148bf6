"""Time whole fits of jaxbart and its peers, each alone in a fresh process, and print ratios."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from libraries import LIBRARIES, PEERS, Run
from problems import GENERATORS, make_problem

DRAWS = {1_000: 1000, 10_000: 500, 100_000: 100}  # By the most rows; 20 beyond.
REPEAT_SECONDS = 6  # Quick fits are repeated for this long, and the best time counts.


def measure(library, generator, num_rows, run):
    X, y, test_rows, truth = make_problem(generator, num_rows, run.seed, run.model)
    times = []
    while sum(times) < REPEAT_SECONDS and len(times) < 5:
        seconds, predict = LIBRARIES[library](X, y, test_rows, run)
        times.append(seconds)
    return min(times), float(np.sqrt(np.mean((predict() - truth) ** 2)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[200, 1_000, 10_000])
    parser.add_argument("--generators", nargs="+", choices=GENERATORS, default=list(GENERATORS)[:3])
    parser.add_argument("--model", choices=PEERS, default="regression")
    parser.add_argument("--peers", nargs="+", help="by default, all that have the model")
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--draws", type=int, help="kept per chain, after as many of warm-up")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    if not set(args.peers or []) <= set(PEERS[args.model]):
        parser.error(f"the peers of {args.model} are {PEERS[args.model]}")

    libraries = ["jaxbart", *(args.peers or PEERS[args.model])]
    print("Seconds per fit, and in brackets the RMSE of the mean function at test rows.\n")
    print("| Generator | Rows | Sweeps |", " | ".join(libraries), "| Speed over the fastest |")
    print("|---" * (len(libraries) + 4) + "|")
    for num_rows in args.rows:
        num_draws = args.draws or next((d for most, d in DRAWS.items() if num_rows <= most), 20)
        run = Run(args.chains, num_draws, args.seed, args.model)
        for generator in args.generators:
            results = []
            for library in libraries:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    results.append(pool.submit(measure, library, generator, num_rows, run).result())
            cells = [f"{seconds:.2f} ({error:.3f})" for seconds, error in results]
            ratio = min(seconds for seconds, _ in results[1:]) / results[0][0]
            row = generator, f"{num_rows:,}", f"{2 * num_draws:,}", *cells, f"{ratio:.1f}x"
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
