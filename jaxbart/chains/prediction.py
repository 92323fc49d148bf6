"""Evaluate recorded forests on new rows, a block of rows at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import jax
import joblib
import numpy as np
from jax import Array

from jaxbart.chains.draws import ForestDraws, to_recorded
from jaxbart.chains.padding import COLUMN_UNIT
from jaxbart.chains.placement import to_device
from jaxbart.forest import bins as binning
from jaxbart.forest.bins import Bins
from jaxbart.forest.recorded import RecordedForests
from jaxbart.programs import compiled


@partial(compiled, num_static=1)
def _sum_runs(accelerated: bool, forests: RecordedForests, codes: Array) -> Array:
    return forests.sum_runs(codes, accelerated)


class Predictor:
    """The mean and the draws of a sum of trees at any rows, in the units of the leaves.

    Several runs of forests count as one, end to end. A block of draws is a JAX array on an
    accelerator, so that it is summarised there, and a NumPy array on a CPU.
    """

    def __init__(self, *forests: ForestDraws, device: str | None = None) -> None:
        self.forests, self.device = forests, device

    @cached_property
    def recorded(self) -> RecordedForests:
        """Every forest, on the device."""
        return to_device(to_recorded(*self.forests), self.device)

    @cached_property
    def recorded_mean(self) -> RecordedForests:
        """The mean of the forests, on the device."""
        return to_device(to_recorded(*self.forests).mean(), self.device)

    def mean(self, bins: Bins) -> np.ndarray:
        """Give the mean over draws, of shape `(row,)`."""
        total = np.empty(bins.num_rows)

        def store(rows: slice, sums: Array) -> None:
            total[rows] = np.asarray(sums.sum(axis=0, dtype=float))[: len(total[rows])]

        _for_blocks(self.recorded_mean, bins, store)
        return total

    def map_blocks(self, bins: Bins, function: Callable[[slice, np.ndarray], Any]) -> list[Any]:
        """List `function(rows, draws)` for each block of rows; `draws` is `(draw, row)`."""
        return _for_blocks(
            self.recorded,
            bins,
            lambda rows, draws: function(rows, np.asarray(draws)[:, : bins.num_rows - rows.start]),
        )

    def log_integrals(self, bins: Bins, weights: np.ndarray) -> np.ndarray:
        """Give the log of the sum of `weights * exp(draw)` over the rows, of shape `(draw,)`."""

        def integrate(rows: slice, sums: np.ndarray) -> np.ndarray:
            peak = sums.max(axis=1)
            return peak + np.log((np.exp(sums - peak[:, None]) * weights[rows]).sum(axis=1))

        return np.logaddexp.reduce(self.map_blocks(bins, integrate))

    def summarise(
        self, bins: Bins, shape: tuple[int, ...], summary: Callable[[Any, np.ndarray], Any]
    ) -> np.ndarray:
        """Give the `(*shape, row)` results of `summary(draws, rows)` on each block of rows.

        `draws` is `(draw, row)`, and `rows` holds their numbers. Only one block of draws per
        thread exists at a time.
        """
        result = np.empty((*shape, bins.num_rows))

        def store(block: slice, draws: Array) -> None:
            rows = np.arange(block.start, block.stop).clip(max=bins.num_rows - 1)
            count = result[..., block].shape[-1]
            result[..., block] = np.asarray(summary(draws, rows))[..., :count]

        _for_blocks(self.recorded, bins, store)
        return result


def _for_blocks(
    forests: RecordedForests, bins: Bins, function: Callable[[slice, Any], Any]
) -> list[Any]:
    """List `function(rows, sums)` for each block; `sums` is `(run, padded row)`."""
    device, codes = forests.constants.device, np.asarray(bins.codes)
    accelerated = binning.is_accelerator(device)
    size = forests.block_rows(bins.num_rows, accelerated)

    def run_block(start: int) -> Any:
        block = codes[:, start : start + size]
        block = np.pad(block, [(0, -len(block) % COLUMN_UNIT), (0, size - block.shape[1])])
        with jax.default_device(device):
            sums = _sum_runs(accelerated, forests, block)
            return function(slice(start, start + size), sums if accelerated else np.asarray(sums))

    pool = ThreadPoolExecutor(joblib.cpu_count())
    try:
        return list(pool.map(run_block, range(0, bins.num_rows, size)))
    finally:
        pool.shutdown(cancel_futures=True)
