"""Time every public entry point, first call and later ones, beside the peers that have it.

The data are flights from New York in 2013, on which nothing was tuned. Each group of calls runs
in a fresh process for each library. A peer that is not installed can be left out with --skip.
"""

import argparse
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import door_peers
import jax
import model_speed
from door_calls import GROUPS, Flights
from libraries import Run

DRAWS = {500: 500, 10_000: 100}  # By the rows, per chain, after as many of warm-up.
REPEAT_SECONDS = 1


def time_calls(list_calls, num_rows, run):
    """Give the seconds of each call's first run, and the best of its later ones."""
    warnings.simplefilter("ignore")
    seconds = {}
    for name, call in list_calls(Flights(num_rows), run):
        times = []
        while len(times) < 2 or (sum(times[1:]) < REPEAT_SECONDS and len(times) < 4):
            began = time.perf_counter()
            jax.block_until_ready(call())
            times.append(time.perf_counter() - began)
        seconds[name] = times[0], min(times[1:])
    return seconds


def time_model(peer, model, num_rows, run):
    """Fits of the richer models have one figure, which leaves out any compiling."""
    return {"fit": [model_speed.TIMERS[peer](model, Flights(num_rows).for_model(model), run)] * 2}


def alone(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--rows", nargs="+", type=int, default=list(DRAWS))
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--draws", type=int)
    parser.add_argument("--skip", nargs="+", default=[], help="peers to leave out")
    args = parser.parse_args()

    print("| Group | Call | Rows | First, seconds | Later | Fastest peer | Speed, first | Later |")
    print("|---" * 8 + "|")
    for group in args.groups:
        for num_rows in args.rows:
            run, theirs = Run(args.chains, args.draws or DRAWS[num_rows], 1), defaultdict(list)
            jobs = {
                peer: (time_model, peer, group) for peer in model_speed.PEERS.get(group, [])[:1]
            }
            jobs |= {p: (time_calls, x) for p, x in door_peers.IN_PYTHON.get(group, {}).items()}
            jobs |= {
                p: (door_peers.time_in_r, x) for p, x in door_peers.IN_R.get(group, {}).items()
            }
            for peer in jobs.keys() - args.skip:
                for name, (first, later) in alone(*jobs[peer], num_rows, run).items():
                    theirs[name].append((later, first, peer))
            for name, (first, later) in alone(time_calls, GROUPS[group], num_rows, run).items():
                cells = "- | - | -"
                if theirs[name]:
                    best, _, peer = min(theirs[name])
                    at_first = min(x[1] for x in theirs[name]) / first
                    cells = f"{peer} {best:.3g} | {at_first:.2g}x | {best / later:.3g}x"
                print(
                    f"| {group} | {name} | {num_rows:,} | {first:.3g} | {later:.3g} | {cells} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
