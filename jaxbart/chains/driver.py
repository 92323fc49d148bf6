"""Run many chains: under `vmap` on an accelerator, and on threads on a CPU.

Chains advance in short chunks, so that the host can report progress, take the draws away and
hear Ctrl-C. A sweep's key depends only on its chain and its number, so the draws depend neither
on the chunks nor on the threads.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import jax
import joblib
import numpy as np
from jax import Array
from tqdm import tqdm

from jaxbart.chains.chunks import Cursor, Layout, Sampler, compile_chunk, start_chains
from jaxbart.chains.draws import ForestDraws
from jaxbart.forest.arguments import check_count
from jaxbart.forest.packing import PackedForest

SWEEP_LIMIT = 10**9  # Sweeps are counted in int32.
CHUNK_SECONDS = 0.2
PROGRESS_DELAY = 2.0  # Seconds before a run counts as long and shows its bar.


@dataclass(frozen=True)
class Schedule:
    """How many chains to run, and which of their sweeps to keep."""

    num_chains: int
    num_warmup: int
    num_draws: int
    thin: int

    @classmethod
    def create(cls, num_chains: int, num_warmup: int, num_draws: int, thin: int) -> "Schedule":
        """Check a user's numbers."""
        check_count("num_chains", num_chains, 1)
        check_count("num_warmup", num_warmup, 0)
        check_count("num_draws", num_draws, 1)
        check_count("thin", thin, 1)
        schedule = cls(int(num_chains), int(num_warmup), int(num_draws), int(thin))
        check_count("num_warmup + num_draws * thin", schedule.num_sweeps, 1, SWEEP_LIMIT)
        return schedule

    @property
    def num_kept(self) -> int:
        """The number of draws in all chains."""
        return self.num_chains * self.num_draws

    @property
    def num_sweeps(self) -> int:
        """The length of each chain."""
        return self.num_warmup + self.num_draws * self.thin


@dataclass
class _Batch:
    """Chains that advance together: all of them on an accelerator, and one on a CPU."""

    numbers: np.ndarray
    layout: Layout
    program: Callable[..., Any]
    state: Any
    sweep: int = 0
    num_kept: int = 0
    chunk_sweeps: int = 1
    overflowed: bool = False
    pieces: list[list[Any]] = field(default_factory=list)  # By chunk, then by chain.

    def advance(self, schedule: Schedule, key: Array, data: Any) -> int:
        """Run one chunk and keep its draws. Returns the number of sweeps made by all chains."""
        began, start = time.perf_counter(), self.sweep
        stop = min(start + self.chunk_sweeps, schedule.num_sweeps)
        due = schedule.num_warmup + (self.num_kept + 1) * schedule.thin
        bounds = np.array([start, stop, due, schedule.thin], np.int32)
        self.state, *results = self.program(self.state, key, self.numbers, data, bounds)
        cursor: Cursor = jax.device_get(results[0])
        self.sweep, self.overflowed = int(cursor.sweep), not cursor.fits
        if cursor.num_kept:
            self.num_kept += int(cursor.num_kept)
            self.pieces.append(self._split_by_chain(jax.device_get(results[1]), cursor.num_kept))
        pace = max(self.sweep - start, 1) / (time.perf_counter() - began)
        self.chunk_sweeps = int(np.clip(pace * CHUNK_SECONDS, 1, schedule.num_sweeps))
        return (self.sweep - start) * self.numbers.size

    def _split_by_chain(self, records: Any, count: Any) -> list[Any]:
        def of_chain(index: tuple[int, ...]) -> Any:
            mine = jax.tree.map(lambda leaf: leaf[(slice(count), *index)], records)
            return jax.tree.map(_compact, mine, is_leaf=lambda x: isinstance(x, PackedForest))

        return [of_chain(index) for index in np.ndindex(self.numbers.shape)]


def _compact(record: PackedForest | np.ndarray) -> ForestDraws | np.ndarray:
    return ForestDraws.from_packed(record) if isinstance(record, PackedForest) else record.copy()


def run_chains(
    sampler: Sampler,
    key: Array,
    data: Any,
    schedule: Schedule,
    *,
    vectorised: bool,
    progress: bool = False,
) -> Any:
    """Run `sampler` on `data`, and give its records with the structure of `sampler.record`.

    Arrays come back with shape `(chain, draw, ...)`, and each forest as one `ForestDraws`,
    chain after chain.
    """
    numbers = np.arange(schedule.num_chains, dtype=np.int32)
    groups = [numbers] if vectorised else [np.asarray(number) for number in numbers]
    num_threads = min(len(groups), joblib.cpu_count())
    waiting, batches = deque(groups), list[_Batch]()
    layout = Layout(vectorised, cores_are_busy=2 * num_threads > joblib.cpu_count())
    program = compile_chunk(sampler, layout, key, groups[0], data)

    total = schedule.num_chains * schedule.num_sweeps
    bar = tqdm(total=total, unit="sweep", delay=PROGRESS_DELAY, disable=not progress, leave=False)
    pool = ThreadPoolExecutor(num_threads)
    running: dict[Future[int], _Batch] = {}
    try:
        while waiting or running:
            # With spare chains in the queue, no thread idles and all finish at about one time.
            while waiting and len(running) < 2 * num_threads:
                group = waiting.popleft()
                batch = _Batch(group, layout, program, start_chains(sampler, key, group, data))
                batches.append(batch)
                running[pool.submit(batch.advance, schedule, key, data)] = batch
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                batch = running.pop(future)
                bar.update(future.result())
                if batch.overflowed:
                    batch.layout = batch.layout.with_more_room()
                    batch.program = compile_chunk(sampler, batch.layout, key, batch.numbers, data)
                if batch.num_kept < schedule.num_draws:
                    running[pool.submit(batch.advance, schedule, key, data)] = batch
                else:
                    batch.state = None
    finally:
        pool.shutdown(cancel_futures=True)
        bar.close()

    def join(*parts: Any) -> Any:
        if isinstance(parts[0], ForestDraws):
            return ForestDraws.concatenate(parts)
        return np.concatenate(parts).reshape(schedule.num_chains, -1, *parts[0].shape[1:])

    chains = [chain for batch in batches for chain in zip(*batch.pieces, strict=True)]
    return jax.tree.map(join, *(piece for chain in chains for piece in chain))
