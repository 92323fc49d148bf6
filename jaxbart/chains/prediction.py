"""Evaluate recorded forests on new rows, a block of rows at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import joblib
import numpy as np
from jax import Array, lax

from jaxbart.chains.draws import ForestDraws, merge_steps
from jaxbart.chains.padding import COLUMN_UNIT
from jaxbart.forest.bins import Bins
from jaxbart.forest.steps import GROUP, Steps, sum_steps

FEW_ROWS = 64  # Rows come in blocks of two sizes, so a new number of rows rarely compiles.
FEW_RUNS = 16
LEAST_STEPS = 2**16
BLOCK_ROWS = 1024
ACCELERATED_BLOCK_ROWS = 8192
BLOCK_VALUES = 2**25  # Draws times rows in one block, at most.
MEAN_RUN = 64 * GROUP  # Steps of the mean that are added in float32; runs are added in float64.


@dataclass(frozen=True)
class _Runs:
    """Steps on the device, and the `(run + 1,)` bounds of the runs to sum."""

    steps: Steps
    bounds: np.ndarray
    constants: np.ndarray

    @classmethod
    def create(cls, steps: Steps, bounds: np.ndarray, constants: np.ndarray) -> "_Runs":
        """Pad to a power of two, so that fits of a similar size share compiled code."""
        spare = max(2 ** int(bounds[-1] + GROUP).bit_length(), LEAST_STEPS) - bounds[-1]
        padded = jax.tree.map(lambda field: np.pad(field, (0, spare)), steps)
        return cls(jax.device_put(padded), bounds.astype(np.int32), constants.astype(np.float32))


@partial(jax.jit, static_argnames="batch_size")
def _sum_runs(
    steps: Steps, bounds: Array, constants: Array, codes: Array, batch_size: int | None
) -> Array:
    sums = lax.map(
        lambda ends: sum_steps(steps, ends[0], ends[1], codes),
        (bounds[:-1], bounds[1:]),
        batch_size=batch_size,
    )
    return sums + constants[:, None]


class Predictor:
    """The mean and the draws of a sum of trees at any rows, in the units of the leaves."""

    def __init__(self, forests: ForestDraws) -> None:
        self.forests = forests

    def __reduce__(self) -> tuple[type, tuple[ForestDraws]]:
        """Leave out what is derived."""
        return Predictor, (self.forests,)

    @cached_property
    def _draw_runs(self) -> _Runs:
        constants, steps = self.forests.to_steps()
        return _Runs.create(steps, np.cumsum([0, *self.forests.num_splits]), constants)

    @cached_property
    def _mean_runs(self) -> _Runs:
        constants, steps = self.forests.to_steps()
        steps = merge_steps(steps)
        size = np.size(steps.height)
        num_runs = 2 ** (size // MEAN_RUN).bit_length()
        bounds = np.minimum(MEAN_RUN * np.arange(num_runs + 1), size)
        return _Runs.create(steps, bounds, np.pad([constants.sum()], (0, num_runs - 1)))

    def mean(self, bins: Bins) -> np.ndarray:
        """Give the mean over draws, of shape `(row,)`."""
        total = np.empty(bins.num_rows)

        def store(rows: slice, sums: Array) -> None:
            total[rows] = np.asarray(sums).sum(axis=0, dtype=np.float64)[: len(total[rows])]

        _for_blocks(self._mean_runs, bins, store)
        return total / len(self.forests)

    def log_integrals(self, bins: Bins, weights: np.ndarray) -> np.ndarray:
        """Give the log of the sum of `weights * exp(draw)` over the rows, of shape `(draw,)`."""
        parts = {}

        def store(rows: slice, draws: Array) -> None:
            sums = np.asarray(draws)[:, : len(weights[rows])]
            peak = sums.max(axis=1)
            parts[rows.start] = peak + np.log((np.exp(sums - peak[:, None]) * weights[rows]).sum(1))

        _for_blocks(self._draw_runs, bins, store)
        return np.logaddexp.reduce([parts[start] for start in sorted(parts)])

    def summarise(
        self, bins: Bins, size: int, summary: Callable[..., Any], *rows: np.ndarray
    ) -> np.ndarray:
        """Give `(size, row)` results of `summary`, which maps `(draw, row)` to `(size, row)`.

        Only one block of draws per thread exists at a time. `summary` also gets the block's
        part of each array in `rows`.
        """
        result = np.empty((size, bins.num_rows))

        def store(block: slice, draws: Array) -> None:
            count = result[:, block].shape[1]
            extras = (np.pad(x[block], (0, draws.shape[1] - count), "edge") for x in rows)
            result[:, block] = np.asarray(summary(draws, *extras))[:, :count]

        _for_blocks(self._draw_runs, bins, store)
        return result


def _for_blocks(runs: _Runs, bins: Bins, store: Callable[[slice, Array], None]) -> None:
    """Call `store(rows, sums)` for each block; `sums` is `(run, padded row)`."""
    most = ACCELERATED_BLOCK_ROWS if bins.accelerated else BLOCK_ROWS
    most = min(most, 2 ** (BLOCK_VALUES // len(runs.constants)).bit_length() // 2)
    size = FEW_ROWS if bins.num_rows <= 4 * FEW_ROWS else max(most, FEW_ROWS)
    codes = np.asarray(bins.codes)
    # Runs go side by side where one alone is too little work for a kernel.
    batch_size = len(runs.constants) if bins.accelerated else FEW_RUNS if size == FEW_ROWS else None

    def run_block(start: int) -> None:
        block = codes[:, start : start + size]
        block = np.pad(block, [(0, -len(block) % COLUMN_UNIT), (0, size - block.shape[1])])
        block = jax.device_put(block, bins.codes.device)
        sums = _sum_runs(runs.steps, runs.bounds, runs.constants, block, batch_size)
        store(slice(start, start + size), sums)

    pool = ThreadPoolExecutor(joblib.cpu_count())
    try:
        list(pool.map(run_block, range(0, bins.num_rows, size)))
    finally:
        pool.shutdown(cancel_futures=True)
