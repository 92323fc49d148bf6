"""Run many chains: under `vmap` on an accelerator, and on threads on a CPU.

Chains advance in short chunks, so that the host can report progress, take the draws away and
hear Ctrl-C. A sweep's key depends only on its chain and its number, so the draws depend neither
on the chunks nor on the threads.
"""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import jax
import joblib
import numpy as np
from jax import Array
from tqdm import tqdm

from jaxbart.chains.chunks import Cursor, Layout, Sampler, compile_chunk, jitted_start, refit
from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.interrupts import hearing_interrupts
from jaxbart.chains.placement import CHAINS, Placement
from jaxbart.chains.snapshots import Snapshot
from jaxbart.forest.arguments import check_count
from jaxbart.forest.packing import PackedForest
from jaxbart.forest.sweep import REFRESH_PERIOD

SWEEP_LIMIT = 10**9  # Sweeps are counted in int32.
CHUNK_SECONDS = 0.2
PROGRESS_DELAY = 2.0  # Seconds before a run counts as long and shows its bar.
LOGGED_SECONDS = 60.0  # Between the states of a bar in a log, which keeps every one of them.


@dataclass(frozen=True)
class Schedule:
    """How many chains to run, and which of their sweeps to keep.

    The sampler may ease the sweeps from `warm_from` to `num_warmup`.
    """

    num_chains: int
    num_warmup: int
    num_draws: int
    thin: int
    warm_from: int = 0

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

    def draws_by(self, sweep: int) -> int:
        """Count the draws that a chain keeps in its first `sweep` sweeps."""
        return max(sweep - self.num_warmup, 0) // self.thin


def progress_bar(total: int, shown: bool) -> tqdm:
    """Make a bar of sweeps that appears only if the run takes long."""
    is_redrawn = sys.stderr.isatty() or "ipykernel" in sys.modules
    pace: dict[str, Any] = {"delay": PROGRESS_DELAY}
    if not is_redrawn:
        pace = dict.fromkeys(["delay", "mininterval", "maxinterval"], LOGGED_SECONDS)
    return tqdm(total=total, unit="sweep", disable=not shown, leave=False, **pace)


@dataclass
class _Batch:
    """Chains that advance together: all of them, or on a lone CPU device just one.

    `numbers` may end in spare chains, which fill the last shard. Only `size` are kept.
    """

    placement: Placement
    numbers: Array
    size: int
    layout: Layout
    program: Callable[..., Any]
    state: Any
    sweep: int
    num_kept: int
    chunk_sweeps: int = 1
    overflowed: bool = False
    wants_snapshot: bool = True
    snapshot: Snapshot | None = None
    inspected: Any = None
    pieces: list[list[Any]] = field(default_factory=list)  # By chunk, then by chain.

    def advance(self, schedule: Schedule, end: int, key: Array, data: Any) -> int:
        """Run one chunk towards sweep `end`. Returns the number of sweeps made by all chains."""
        began, start, last_refresh = time.perf_counter(), self.sweep, end - end % REFRESH_PERIOD
        self._snap(last_refresh)
        stop = min(start + self.chunk_sweeps, last_refresh if start < last_refresh else end)
        due = schedule.num_warmup + (self.num_kept + 1) * schedule.thin
        warmup = schedule.warm_from, schedule.num_warmup
        bounds = np.array([start, stop, due, schedule.thin, *warmup], np.int32)
        self.state, *results = self.program(data, self.state, key, self.numbers, bounds)
        cursor: Cursor = jax.device_get(results[0])
        self.sweep, self.overflowed = int(cursor.sweep), not cursor.fits
        self._snap(last_refresh)
        if cursor.num_kept:
            self.num_kept += int(cursor.num_kept)
            records = self.placement.fetch(results[1])
            self.pieces.append(self._split_by_chain(records, cursor.num_kept))
        if self.sweep == end:
            self.inspected = self._fetch_states(results[2])
        pace = max(self.sweep - start, 1) / (time.perf_counter() - began)
        self.chunk_sweeps = self.placement.hosts.first(int(np.clip(pace * CHUNK_SECONDS, 1, end)))
        return (self.sweep - start) * self.size

    def _snap(self, sweep: int) -> None:
        if self.wants_snapshot and self.sweep == sweep and self.snapshot is None:
            self.snapshot = Snapshot.of_chains(sweep, self.state, self._fetch_states)

    def _fetch_states(self, states: Any) -> Any:
        chains = slice(self.size) if self.numbers.ndim else np.newaxis
        return jax.tree.map(lambda array: array[chains], self.placement.fetch(states))

    def _split_by_chain(self, records: Any, count: Any) -> list[Any]:
        def of_chain(index: tuple[int, ...]) -> Any:
            mine = jax.tree.map(lambda leaf: leaf[(slice(count), *index)], records)
            return jax.tree.map(_compact, mine, is_leaf=lambda x: isinstance(x, PackedForest))

        return [of_chain(index) for index in np.ndindex(self.numbers.shape)][: self.size]


def _compact(record: PackedForest | np.ndarray) -> ForestDraws | np.ndarray:
    return ForestDraws.from_packed(record) if isinstance(record, PackedForest) else record.copy()


class Chains:
    """The chains of `sampler` on `data`, compiled, which can be run in stages."""

    def __init__(
        self, sampler: Sampler, key: Array, data: Any, num_chains: int, placement: Placement
    ) -> None:
        self.sampler, self.placement, self.num_chains = sampler, placement, num_chains
        self.key, self.data = placement.put((key, data))
        spare = -num_chains % placement.mesh.shape[CHAINS]
        numbers = np.arange(num_chains + spare, dtype=np.int32).clip(max=num_chains - 1)
        self.groups = [numbers] if placement.vectorised else list(map(np.asarray, numbers))
        self.num_threads = min(len(self.groups), joblib.cpu_count())
        cores_are_busy = 2 * self.num_threads > joblib.cpu_count()
        mesh = placement.mesh if placement.is_sharded else None
        self.layout = Layout(placement.vectorised, cores_are_busy, mesh=mesh)
        self.program = self._compile(self.layout)

    def _compile(self, layout: Layout) -> Any:
        numbers = self.placement.put_chains(self.groups[0])
        with hearing_interrupts(), jax.set_mesh(None):
            return compile_chunk(self.sampler, layout, self.key, numbers, self.data)

    def record_shapes(self) -> Any:
        """Give the shape of each array that is recorded of one draw."""
        records, skipped = self.program.out_info[2], 1 + self.layout.vectorised
        return jax.tree.map(lambda array: array.shape[skipped:], records)

    def _start(self, group: np.ndarray, snapshot: Snapshot | None, num_kept: int) -> _Batch:
        placement, numbers = self.placement, self.placement.put_chains(group)
        arguments = self.data, self.key, numbers
        start = jitted_start(self.sampler.init, self.layout.mesh, *arguments)
        if snapshot is None:
            state, sweep = start(*arguments), 0
        else:
            like = start.eval_shape(*arguments)
            state = placement.put_chains(snapshot.take(group.ravel()).restore(like, group.shape))
            state, sweep = refit(self.layout.mesh, self.data, state), snapshot.sweep
        size = min(group.size, self.num_chains)
        return _Batch(placement, numbers, size, self.layout, self.program, state, sweep, num_kept)

    def run(
        self,
        schedule: Schedule,
        end: int,
        bar: tqdm,
        snapshot: Snapshot | None = None,
        num_kept: int = 0,
    ) -> tuple[Any, Snapshot, Any]:
        """Go on from `snapshot` to sweep `end`, and record the draws after the first `num_kept`.

        Gives the records, or None if no draw was due; the states at the last sweep that recomputed
        the fit, from which a later stage repeats the sweeps after it, unrecorded; and the
        `(chain, ...)` arrays that `inspect` gave at the end.
        """
        starts = (self._start(group, snapshot, num_kept) for group in self.groups)
        batches = self._advance(starts, schedule, end, bar)
        snapshots = [batch.snapshot for batch in batches if batch.snapshot]
        inspected = jax.tree.map(lambda *x: np.concatenate(x), *(x.inspected for x in batches))
        return _join(batches, schedule.num_chains), Snapshot.concatenate(snapshots), inspected

    def run_once(self, schedule: Schedule, bar: tqdm) -> Any:
        """Give the records of a whole run, and keep no states."""
        starts = (replace(self._start(x, None, 0), wants_snapshot=False) for x in self.groups)
        return _join(self._advance(starts, schedule, schedule.num_sweeps, bar), schedule.num_chains)

    def _advance(
        self, starts: Iterator[_Batch], schedule: Schedule, end: int, bar: tqdm
    ) -> list[_Batch]:
        batches = list[_Batch]()
        pool = ThreadPoolExecutor(self.num_threads)
        running: dict[Future[int], _Batch] = {}

        def submit(batch: _Batch) -> None:
            running[pool.submit(batch.advance, schedule, end, self.key, self.data)] = batch

        with ExitStack() as stack:
            check_interrupts = stack.enter_context(hearing_interrupts())
            stack.enter_context(jax.set_mesh(None))  # The caller's mesh is not that of the chains.
            stack.callback(pool.shutdown, cancel_futures=True)
            while len(batches) < len(self.groups) or running:
                # With spare chains in the queue, no thread idles and all finish at about one time.
                for batch in islice(starts, 2 * self.num_threads - len(running)):
                    batches.append(batch)
                    submit(batch)
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    batch = running.pop(future)
                    bar.update(future.result())
                    check_interrupts()
                    if batch.overflowed:
                        batch.layout = batch.layout.with_more_room()
                        batch.program = self._compile(batch.layout)
                    if batch.sweep < end or batch.num_kept < schedule.draws_by(end):
                        submit(batch)
                    else:
                        batch.state = None
        return batches


def _join(batches: list[_Batch], num_chains: int) -> Any:
    """Join the batches' records, and let go of each piece once it is copied, to save memory."""

    def join(parts: list[Any]) -> Any:
        if isinstance(parts[0], ForestDraws):
            return ForestDraws.concatenate(parts)
        whole = np.empty((end := sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
        while parts:
            part = parts.pop()
            whole[end - len(part) : end], end = part, end - len(part)
        return whole.reshape(num_chains, -1, *whole.shape[1:])

    pieces = [x for batch in batches for chain in zip(*batch.pieces, strict=True) for x in chain]
    if not pieces:
        return None
    structure = jax.tree.structure(pieces[0])
    leaves = list(map(list, zip(*map(jax.tree.leaves, pieces), strict=True)))
    for holder in pieces, *(batch.pieces for batch in batches):
        holder.clear()
    return jax.tree.unflatten(structure, map(join, leaves))


def run_sampler(
    sampler: Sampler,
    key: Array,
    data: Any,
    schedule: Schedule,
    placement: Placement,
    progress: bool = False,
) -> Any:
    """Run `sampler` on `data`, and give its records with the structure of `sampler.record`.

    Arrays come back with shape `(chain, draw, ...)`, and each forest as one `ForestDraws`,
    chain after chain.
    """
    chains = Chains(sampler, key, data, schedule.num_chains, placement)
    with progress_bar(schedule.num_chains * schedule.num_sweeps, progress) as bar:
        return chains.run_once(schedule, bar)
