"""Binned rows, and sums over them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.bitsets import to_planes

LANES = 8  # Floats in a 256-bit vector.
FOLD = 8  # The longest inner sum that LLVM unrolls and vectorises; 16 is ten times slower.
LEAST_WIDTH = 256  # Fewer rows would hardly be faster.


def padded_size(num_rows: int) -> int:
    """Round up to one of 16 sizes per doubling, so that similar inputs share compiled code."""
    unit = max(FOLD * LANES, 2 ** (num_rows.bit_length() - 5))
    return max(-(-num_rows // unit) * unit, LEAST_WIDTH)


def default_is_accelerator() -> bool:
    """Say whether new arrays go to a device other than a CPU."""
    device = jax.config.values["jax_default_device"] or jax.default_backend()
    return getattr(device, "platform", device) != "cpu"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bins:
    """Rows in the form that trees read. `SplitNet.encode` makes them.

    Attributes
    ----------
    codes : Array, shape (column, padded row)
        1 plus the number of cutpoints below the row's value. Padding is 0, which no node holds.
    num_rows : int
    planes : Array, shape (bit, column, padded row / 32), or None
        The codes again, bit by bit. With them, passes over the rows take the shape that suits an
        accelerator, and else a CPU. Both sample the same posterior on any device.
    """

    codes: Array
    num_rows: int = field(metadata={"static": True})
    planes: Array | None

    @classmethod
    def create(
        cls, codes: np.ndarray | Array, num_rows: int, accelerated: bool | None = None
    ) -> "Bins":
        """Put padded `codes` on the default device; by default in the shape that suits it."""
        accelerated = default_is_accelerator() if accelerated is None else accelerated
        planes = jax.device_put(to_planes(codes)) if accelerated else None
        return cls(jax.device_put(codes), num_rows, planes)

    @property
    def accelerated(self) -> bool:
        """Whether the rows are shaped for an accelerator."""
        return self.planes is not None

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
        return Bins.create(codes, len(rows), self.accelerated)

    def sum_together(self, terms: Sequence[Array]) -> Sequence[Array]:
        """Sum several arrays of shape `(padded row,)` in one pass.

        XLA does not vectorise a long float sum on a CPU, so there it is folded in short ones.
        The order is fixed, which makes sums repeatable, and they are as exact as pairwise sums.
        """
        while self._folds(terms[0]):
            terms = sum_axis([term.reshape(-1, FOLD, LANES) for term in terms], 1)
        return sum_axis([term.ravel() for term in terms], 0)

    def sum_rows(self, term: Array) -> Array:
        """Sum one array of shape `(padded row,)`, however long the formula that makes it."""
        while self._folds(term):
            term = reduce(jnp.add, jnp.split(term, FOLD))
        return term.sum()

    def _folds(self, term: Array) -> bool:
        return not self.accelerated and term.size % (FOLD * LANES) == 0


def sum_axis(terms: Sequence[Array], axis: int) -> Sequence[Array]:
    """Sum several arrays along `axis` in one pass."""
    zeros = [np.zeros((), term.dtype) for term in terms]
    return lax.reduce(list(terms), zeros, lambda a, b: list(map(lax.add, a, b)), [axis])
