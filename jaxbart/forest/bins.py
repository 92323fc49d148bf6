"""Binned rows, and sums over them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.bitsets import to_planes

LANES = 8  # Floats in a 256-bit vector.
FOLD = 8  # The longest inner sum that LLVM unrolls and vectorises; 16 is ten times slower.
LEAST_WIDTH = 256  # Fewer rows would hardly be faster.
ROWS = "rows"  # The axis of a mesh that parts the rows.

# Marks a field of a model's data whose last axis, if it has any, is parted with the rows.
ByRow = Annotated[Any, ROWS]


def padded_size(num_rows: int) -> int:
    """Round up to one of 16 sizes per doubling, so that similar inputs share compiled code."""
    unit = max(FOLD * LANES, 2 ** (num_rows.bit_length() - 5))
    return max(-(-num_rows // unit) * unit, LEAST_WIDTH)


def is_accelerator(device: Any = None) -> bool:
    """Say whether `device`, by default the one that new arrays go to, is other than a CPU."""
    device = device or jax.config.values["jax_default_device"] or jax.default_backend()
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
    num_shards : int
        Above 1, these are one device's rows inside `shard_map`, and sums go over all devices.
    local_shards : int
        How many of those shards one host's rows are cut into.
    """

    codes: ByRow
    num_rows: int = field(metadata={"static": True})
    planes: ByRow = None
    num_shards: int = field(default=1, metadata={"static": True})
    local_shards: int = field(default=1, metadata={"static": True})

    @classmethod
    def create(
        cls, codes: np.ndarray | Array, num_rows: int, accelerated: bool | None = None
    ) -> "Bins":
        """Put padded `codes` on the default device; by default in the shape that suits it."""
        accelerated = is_accelerator() if accelerated is None else accelerated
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

    def check_columns(self, num_columns: int | None, owner: str) -> None:
        """Refuse to be read by an `owner` whose net has another number of columns."""
        if num_columns not in (None, len(self.codes)):
            raise ValueError(
                f"The bins have {len(self.codes)} columns and the {owner} has {num_columns}. "
                "Make both from the same SplitNet."
            )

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
        """Give the numbered `rows`, on the host."""
        codes = np.zeros((len(self.codes), padded_size(len(rows))), self.codes.dtype)
        codes[:, : len(rows)] = np.asarray(self.codes)[:, rows]
        return Bins(codes, len(rows))

    def sum_together(self, terms: Sequence[Array]) -> Sequence[Array]:
        """Sum several arrays of shape `(padded row,)` in one pass.

        XLA does not vectorise a long float sum on a CPU, so there it is folded in short ones.
        The order is fixed, which makes sums repeatable, and they are as exact as pairwise sums.
        """
        while self._folds(terms[0]):
            terms = sum_axis([term.reshape(-1, FOLD, LANES) for term in terms], 1)
        return self.sum_shards(sum_axis([term.ravel() for term in terms], 0))

    def sum_rows(self, term: Array) -> Array:
        """Sum one array of shape `(padded row,)`, however long the formula that makes it."""
        while self._folds(term):
            term = reduce(jnp.add, jnp.split(term, FOLD))
        return self.sum_shards([term.sum(dtype=term.dtype)])[0]

    def count(self, chosen: Array) -> Array:
        """Count the rows that are `chosen`, as a float."""
        return self.sum_shards([chosen.sum(dtype=jnp.int32)])[0].astype(jnp.float32)

    def sum_shards(self, sums: Sequence[Array]) -> Sequence[Array]:
        """Add the shards' small 32-bit arrays, in one exchange.

        All shards add in the same order. One that rounded otherwise could grow other trees.
        """
        if self.num_shards == 1:
            return sums
        words = self.join(jnp.concatenate([x.view(jnp.uint32).ravel() for x in sums]))
        ends = np.cumsum([x.size for x in sums[:-1]], dtype=int)
        parts = jnp.split(words.reshape(self.num_shards, -1), ends, axis=1)
        return [
            part.view(x.dtype).sum(axis=0, dtype=x.dtype).reshape(x.shape)
            for part, x in zip(parts, sums, strict=True)
        ]

    def join(self, values: Array) -> Array:
        """Put the shards' `values` end to end along the last axis."""
        if self.num_shards == 1:
            return values
        return lax.all_gather(values, ROWS, axis=values.ndim - 1, tiled=True)

    def pick(self, values: Array, rows: Array) -> Array:
        """Index the last axis of `values` by `rows`, which are numbered through all shards."""
        if self.num_shards == 1:
            return values.at[..., rows].get(mode="clip")
        shard, place = jnp.divmod(rows, self.width)
        mine = jnp.where(shard == lax.axis_index(ROWS), values[..., place], 0)
        return self.sum_shards([mine])[0]

    def own_key(self, key: Array) -> Array:
        """Give the key for draws by row, which must differ between shards."""
        return key if self.num_shards == 1 else jax.random.fold_in(key, lax.axis_index(ROWS))

    def _folds(self, term: Array) -> bool:
        return not self.accelerated and term.size % (FOLD * LANES) == 0


def sum_axis(terms: Sequence[Array], axis: int) -> Sequence[Array]:
    """Sum several arrays along `axis` in one pass."""
    zeros = [np.zeros((), term.dtype) for term in terms]
    return lax.reduce(list(terms), zeros, lambda a, b: list(map(lax.add, a, b)), [axis])
