"""Binned rows, and the passes over them that the sweep is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.boxes import Box
from jaxbart.forest.likelihoods import Sums
from jaxbart.forest.trees import entry

LANES = 8  # Floats in a 256-bit vector.
FOLD = 8  # The longest inner sum that LLVM unrolls and vectorises; 16 is ten times slower.
LEAST_WIDTH = 256  # Fewer rows would hardly be faster.
FUSED_LEVELS = 2  # On a CPU, the levels of a box tested in the first pass. Most boxes end there.


def padded_size(num_rows: int) -> int:
    """Round up to one of 16 sizes per doubling, so that similar inputs share compiled code."""
    unit = max(FOLD * LANES, 2 ** (num_rows.bit_length() - 5))
    return max(-(-num_rows // unit) * unit, LEAST_WIDTH)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bins:
    """Rows in the form that trees read. `SplitNet.encode` makes them.

    Attributes
    ----------
    codes : Array, shape (column, padded row)
        1 plus the number of cutpoints below the row's value. Padding is 0, which no node holds.
    num_rows : int
    accelerated : bool
        Whether passes over the rows take the shape that suits an accelerator or a CPU. Both
        sample the same posterior on any device.
    """

    codes: Array
    num_rows: int = field(metadata={"static": True})
    accelerated: bool = field(metadata={"static": True})

    @property
    def width(self) -> int:
        """The number of rows with padding."""
        return self.codes.shape[-1]

    @property
    def is_data(self) -> Array:
        """Which of the padded rows are not padding."""
        return self.codes[0] > 0

    def with_padding(self) -> "Bins":
        """Show the padding as rows, so that the true count is no part of a compiled program."""
        return replace(self, num_rows=self.width)

    def pad(self, rows: Array) -> Array:
        """Extend a `(row,)` array over the padding; leave a scalar as it is."""
        return jnp.pad(rows, (0, self.width - self.num_rows)) if rows.ndim else rows

    def pad_on_host(self, rows: np.ndarray, filler: float = 0.0) -> np.ndarray:
        """Extend a `(..., row)` array over the padding, as float32, and compile nothing."""
        padding = [(0, 0)] * (rows.ndim - 1) + [(0, self.width - self.num_rows)]
        return np.pad(rows.astype(np.float32), padding, constant_values=filler)

    def take(self, rows: np.ndarray) -> "Bins":
        """Give the numbered `rows`, by way of the host."""
        codes = np.zeros((len(self.codes), padded_size(len(rows))), self.codes.dtype)
        codes[:, : len(rows)] = np.asarray(self.codes)[:, rows]
        return replace(self, codes=jax.device_put(codes), num_rows=len(rows))

    def select(self, columns: Array, box: Box, depths: Array, tree: Array) -> Array:
        """Give the codes of one tree's column for the rows in its box, and 0 for the others."""

        def narrow(level: int | Array, codes: Array) -> Array:
            low, high = (entry(end, level, tree).astype(codes.dtype) for end in (box.low, box.high))
            tested = entry(self.codes, entry(box.column, level, tree))
            # Unsigned codes below `low` wrap around, so one comparison tests both ends.
            return jnp.where(tested - low <= high - low, codes, 0)

        num_levels = len(box.column)
        fused = num_levels if self.accelerated else min(num_levels, FUSED_LEVELS)
        codes = entry(self.codes, entry(columns, tree))
        for level in range(fused):
            codes = narrow(level, codes)
        if fused == num_levels:
            return codes
        return lax.while_loop(
            lambda carry: carry[0] > fused,
            lambda carry: (carry[0] - 1, narrow(carry[0] - 1, carry[1])),
            (entry(depths, tree), codes),
        )[1]

    def sum_groups(self, masks: Sequence[Array], rows: Sums) -> list[Sums]:
        """Sum the rows' statistics over each of the nested `masks`, less the mask after it."""
        if rows.weight.ndim:
            # Weights may span many decades, so no sum is taken as a difference.
            masks = [*map(jnp.logical_xor, masks[:-1], masks[1:]), masks[-1]]
            sums = self._sum_together([jnp.where(m, term, 0) for m in masks for term in rows])
            return [Sums(*sums[i : i + 2]) for i in range(0, len(sums), 2)]
        # With equal weights, counting and sharing the masks saves a third of the work.
        terms = [t for m in masks for t in (m.astype(jnp.int32), jnp.where(m, rows.total, 0))]
        sums = self._sum_together(terms)
        sums = [*map(jnp.subtract, sums[:-2], sums[2:]), *sums[-2:]]
        return [Sums(rows.weight * sums[i], sums[i + 1]) for i in range(0, len(sums), 2)]

    def _sum_together(self, terms: Sequence[Array]) -> Sequence[Array]:
        """Sum several arrays of shape `(padded row,)` in one pass.

        XLA does not vectorise a long float sum on a CPU, so there it is folded in short ones.
        The order is fixed, which makes sums repeatable, and they are as exact as pairwise sums.
        """
        while self._folds(terms[0]):
            terms = _sum_axis([term.reshape(-1, FOLD, LANES) for term in terms], 1)
        return _sum_axis([term.ravel() for term in terms], 0)

    def sum_rows(self, term: Array) -> Array:
        """Sum one array of shape `(padded row,)`, however long the formula that makes it."""
        while self._folds(term):
            term = reduce(jnp.add, jnp.split(term, FOLD))
        return term.sum()

    def _folds(self, term: Array) -> bool:
        return not self.accelerated and term.size % (FOLD * LANES) == 0


def _sum_axis(terms: Sequence[Array], axis: int) -> Sequence[Array]:
    zeros = [np.zeros((), term.dtype) for term in terms]
    return lax.reduce(list(terms), zeros, lambda a, b: list(map(lax.add, a, b)), [axis])
