"""Run a fit's chains in stages, between which it may stop, grow or write a checkpoint."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from jaxbart.chains.driver import SWEEP_LIMIT, Chains, Schedule, progress_bar
from jaxbart.chains.snapshots import Snapshot
from jaxbart.forest.sweep import REFRESH_PERIOD
from jaxbart.runs.retries import retry
from jaxbart.runs.runs import Checkpoint, Run

STAGE_SECONDS = 60.0  # The longest time between checkpoints.
MOST_THINNING = 64  # How much longer than asked a run with a target and no time limit may get.


@dataclass(frozen=True)
class Stages:
    """When to stop, and what to do between stages. `deadline` is on the `clock`.

    With `may_retry`, chains that have missed the signal warm up again.
    """

    target_error: float | None
    deadline: float
    save: Callable[[Checkpoint], None] | None
    progress: bool
    clock: Callable[[], float]
    may_retry: bool

    def run(
        self,
        chains: Chains,
        schedule: Schedule,
        make_run: Callable[..., Run],
        start: Snapshot | None,
        done: Checkpoint | None,
    ) -> Checkpoint:
        """Go on from `done`, or else begin at `start`, or else at the sampler's own start."""
        is_timed, pace = self.deadline < math.inf, 0.0
        most_thin = math.inf if is_timed else MOST_THINNING * schedule.thin
        usual = schedule
        schedule = _resumed(schedule, done.run) if done else schedule
        halfway, most_warmup = (self.clock() + self.deadline) / 2, schedule.num_warmup

        with progress_bar(schedule.num_chains * schedule.num_sweeps, self.progress) as bar:
            while True:
                start = done.run.snapshot if done else start
                sweep, num_kept = start.sweep if start else 0, done.run.shape[1] if done else 0
                began = self.clock()
                is_late = num_kept and pace and pace * (self.deadline - began) < REFRESH_PERIOD
                if done and (is_late or num_kept == schedule.num_draws):
                    if again := self._retry(chains, usual, done):
                        schedule, done = _resumed(schedule, again.run), again
                        bar.total = schedule.num_chains * schedule.num_sweeps
                        continue
                    longer = replace(schedule, thin=2 * schedule.thin)
                    is_capped = longer.thin > most_thin or longer.num_sweeps > SWEEP_LIMIT
                    if is_late or is_capped or self._is_precise(done.run):
                        return done
                    schedule, done = longer, done.thinned(2)
                    bar.total = schedule.num_chains * schedule.num_sweeps
                    continue
                if is_timed and pace and sweep < schedule.num_warmup:
                    # The end of the warm-up is set ahead, so that its cooling ends in time too.
                    periods = pace * max(halfway - began, 0) // REFRESH_PERIOD
                    num_warmup = min(most_warmup, sweep + REFRESH_PERIOD * int(periods))
                    schedule = replace(schedule, num_warmup=num_warmup)

                end = schedule.num_sweeps
                if is_timed or self.save:
                    seconds = (halfway if sweep < schedule.num_warmup else self.deadline) - began
                    size = min(sweep, pace * min(seconds / 2, STAGE_SECONDS))
                    end = min(end, sweep + REFRESH_PERIOD * max(int(size // REFRESH_PERIOD), 1))
                bar.n = schedule.num_chains * sweep
                kept, snapshot, inspected = chains.run(schedule, end, bar, start, num_kept)
                draws, traces, records = kept or ({}, {}, {})
                _require_finite(traces, snapshot)
                run = make_run(schedule, traces, records, snapshot, inspected if kept else None)
                run = replace(run, starts=done.run.starts) if done else run
                stage = Checkpoint(draws, run)
                done = done.then(stage) if done else stage
                if self.save:
                    self.save(done)
                pace = (end - sweep) / (self.clock() - began)

    def _retry(self, chains: Chains, usual: Schedule, done: Checkpoint) -> Checkpoint | None:
        if not self.may_retry or done.run.thin != usual.thin:
            return None
        return retry(
            done, usual.num_warmup, lambda: chains.run(usual, 0, progress_bar(0, False))[1]
        )

    def _is_precise(self, run: Run) -> bool:
        return self.target_error is None or run.error() <= self.target_error


def _resumed(schedule: Schedule, run: Run) -> Schedule:
    return replace(schedule, num_warmup=run.num_warmup, thin=run.thin, warm_from=run.warm_from)


def _require_finite(traces: dict[str, np.ndarray], snapshot: Snapshot) -> None:
    is_lost = {name: ~np.isfinite(draws) for name, draws in traces.items()}
    is_lost |= {name: np.isnan(state) for name, state in snapshot.arrays.items()}
    for name, lost in is_lost.items():
        if count := lost.reshape(len(lost), -1).any(axis=1).sum():
            raise ValueError(
                f"{count} of {len(lost)} chains stopped being finite in {name}, so there is no "
                "fit. The sampler works in float32: look for extreme outcomes, weights, offsets "
                "or settings of the priors."
            )
