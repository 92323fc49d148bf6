"""Compare effective draws per second of f at held-out rows, with error and coverage."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from libraries import LIBRARIES, PEERS, Run
from problems import GENERATORS, TABLES, make_problem, sample_table

from jaxbart.convergence import effective_draws


def load_problem(name, num_rows, seed):
    return (sample_table if name in TABLES else make_problem)(name, num_rows, seed)


def score(draws, truth):
    """Give the effective draws, the RMSE, and the share of `truth` inside 90% intervals."""
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    error = np.sqrt(np.mean((draws.mean(axis=(0, 1)) - truth) ** 2))
    return effective_draws(draws), error, np.mean((low <= truth) & (truth <= high))


def measure(library, name, num_rows, run):
    X, y, test_rows, truth = load_problem(name, num_rows, run.seed)
    seconds, predict = LIBRARIES[library](X, y, test_rows, run)
    return seconds, *score(np.float64(predict()), truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*list(GENERATORS)[:3], *TABLES]
    parser.add_argument("--problems", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 10_000])
    parser.add_argument("--peers", nargs="*", default=PEERS["regression"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--defaults", action="store_true", help="for jaxbart, in place of 4 x 2,000"
    )
    args = parser.parse_args()

    run = Run(4, 1000, args.seed, by_draw=True, defaults=args.defaults)
    libraries = ["jaxbart", *args.peers]
    print("Effective draws / seconds, and in brackets the RMSE and a generator's coverage.\n")
    print("| Problem | Rows |", " | ".join(libraries), "| Per second, over the best |")
    print("|---" * (len(libraries) + 3) + "|")
    for num_rows in args.rows:
        for name in args.problems:
            cells, rates = [], []
            for library in libraries:
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    job = pool.submit(measure, library, name, num_rows, run)
                seconds, draws, error, coverage = job.result()
                covered = "" if name in TABLES else f", {coverage:.0%}"
                cells.append(f"{draws:.1f} / {seconds:.2f} ({error:#.3g}{covered})")
                rates.append(draws / seconds)
            ratio = f"{rates[0] / max(rates[1:]):.1f}x" if args.peers else "-"
            print(f"| {name} | {num_rows:,} |", " | ".join(cells), f"| {ratio} |", flush=True)


if __name__ == "__main__":
    main()
