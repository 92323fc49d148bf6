"""Many drawn forests as one pytree, whose size follows their live nodes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.bins import Bins
from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.steps import GROUP, Steps, pool_steps, sum_steps

LEAST_STEPS = 2**16
MEAN_RUN = 64 * GROUP  # Steps of the mean in one running sum, which keeps its rounding small.
FEW_ROWS = 64
FEW_RUNS = 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RecordedForests:
    """Forests as `run_chains` records them. `evaluate` gives their sums at any rows.

    Attributes
    ----------
    steps : Steps
    bounds : array, shape (run + 1,)
        They part the steps into runs. Each forest is the sum of equally many runs in a row.
    constants : array, shape (run,)
    shape : tuple of int
        Such as `(chain, draw)`.
    num_columns : int or None
        As for `Forest`.
    """

    steps: Steps
    bounds: Array | np.ndarray
    constants: Array | np.ndarray
    shape: tuple[int, ...] = field(metadata={"static": True})
    num_columns: int | None = field(default=None, metadata={"static": True})

    @classmethod
    def create(
        cls, steps: Steps, bounds: np.ndarray, constants: np.ndarray, shape: tuple[int, ...]
    ) -> "RecordedForests":
        """Pad to a power of two, so that fits of a similar size share compiled code."""
        spare = max(2 ** int(bounds[-1] + GROUP).bit_length(), LEAST_STEPS) - bounds[-1]
        padded = jax.tree.map(lambda field: np.pad(field, (0, spare)), steps)
        return cls(padded, bounds.astype(np.int32), constants.astype(np.float32), shape)

    def mean(self) -> "RecordedForests":
        """Merge the forests into their mean, which is far quicker to evaluate. Host code."""
        count, end = math.prod(self.shape), int(self.bounds[-1])
        steps, _ = pool_steps(jax.tree.map(lambda field: np.asarray(field)[:end], self.steps))
        steps = replace(steps, height=np.divide(steps.height, count).astype(np.float32))
        size = np.size(steps.height)
        num_runs = 2 ** (size // MEAN_RUN).bit_length()
        bounds = np.minimum(MEAN_RUN * np.arange(num_runs + 1), size)
        constant = np.asarray(self.constants).sum(dtype=float) / count
        merged = self.create(steps, bounds, np.pad([constant], (0, num_runs - 1)), ())
        return replace(merged, num_columns=self.num_columns)

    @standard_promotion
    def sum_runs(self, codes: Array, accelerated: bool) -> Array:
        """Give the `(run, row)` sums at one block of `(column, row)` codes."""
        # Runs go side by side where one alone is too little work for a kernel.
        few = FEW_RUNS if codes.shape[1] <= FEW_ROWS else None
        sums = lax.map(
            lambda ends: sum_steps(self.steps, ends[0], ends[1], codes),
            (self.bounds[:-1], self.bounds[1:]),
            batch_size=len(self.constants) if accelerated else few,
        )
        return sums + self.constants[:, None]

    def block_rows(self, num_rows: int, accelerated: bool) -> int:
        """Give the rows in a block. There are two sizes, so a new number rarely compiles."""
        most = min(8192 if accelerated else 1024, 2 ** (2**24 // len(self.constants)).bit_length())
        return FEW_ROWS if num_rows <= 4 * FEW_ROWS else max(most, FEW_ROWS)

    @standard_promotion
    def at(
        self, bins: Bins, summary: Callable[..., Array] = lambda sums: sums, *rows: Any
    ) -> Array:
        """Give the `(*shape, row)` sums, or the `(..., row)` that `summary` makes of each block.

        `summary` also gets the block's part of the `(..., row)` arrays in `rows`.
        """
        codes, accelerated = bins.codes[:, : bins.num_rows], bins.accelerated
        size = self.block_rows(codes.shape[1], accelerated)

        def to_blocks(array: Array) -> Array:
            array = jnp.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, -bins.num_rows % size)])
            return jnp.moveaxis(array.reshape(*array.shape[:-1], -1, size), -2, 0)

        def sum_block(block: tuple[Any, ...]) -> Array:
            sums = self.sum_runs(block[0], accelerated)
            return summary(sums.reshape(*self.shape, -1, size).sum(axis=-2), *block[1:])

        sums = jnp.moveaxis(lax.map(sum_block, jax.tree.map(to_blocks, (codes, *rows))), 0, -2)
        return sums.reshape(*sums.shape[:-2], -1)[..., : codes.shape[1]]
