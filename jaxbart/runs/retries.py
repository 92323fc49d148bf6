"""Warm up again where chains have missed the signal, if the user left the warm-up to us."""

from collections.abc import Callable

import numpy as np

from jaxbart.chains.snapshots import Snapshot
from jaxbart.forest.sweep import REFRESH_PERIOD
from jaxbart.runs.runs import Checkpoint
from jaxbart.runs.verdict import LAG, lags, misses_a_pattern

MOST_WARMUPS = 4  # All that is discarded, in usual warm-ups.
LEAST_SWEEPS = 200  # Fewer sweeps of draws cannot tell which chains lag.


def retry(done: Checkpoint, usual: int, fresh: Callable[[], Snapshot]) -> Checkpoint | None:
    """Give the states and the warm-up to go on with, or None if the draws of `done` stand.

    Chains that lag become copies of those that lead. A lone leader would leave no independent
    start to compare with, so while there is time, the others take `fresh` starts and a bold
    warm-up instead. So do all chains if they agree but miss a pattern.
    """
    run, sweep = done.run, done.run.snapshot.sweep
    length, num_chains = run.num_sweeps - run.num_warmup, run.shape[0]
    end = min(sweep + usual, MOST_WARMUPS * usual)
    if length < LEAST_SWEEPS or end - sweep < max(usual / 2, REFRESH_PERIOD):
        return None
    lag, chains, origins = lags(run), np.arange(num_chains), run.origins
    if lag.max() <= LAG and not misses_a_pattern(run):
        return None

    is_last = end + length + usual / 2 > MOST_WARMUPS * usual
    leaders = np.flatnonzero(lag <= max(LAG, lag.min())) if lag.max() > LAG else chains[:0]
    others = np.setdiff1d(chains, leaders)
    is_bold = len(leaders) < (1 if is_last else 2)
    if is_bold:
        chains[others] += num_chains
        origins[others] = origins.max() + 1 + np.arange(len(others))
        states = Snapshot.concatenate([run.snapshot, fresh()]).take(chains)
    else:
        chains[others] = np.resize(leaders, len(others))
        states, origins = run.snapshot.take(chains), origins[chains]
    return done.without_draws(
        snapshot=states,
        num_warmup=end,
        warm_from=sweep if is_bold else end,
        starts=origins.tolist(),
    )
