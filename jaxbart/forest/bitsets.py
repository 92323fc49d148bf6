"""Sets of rows with one bit per row, which is how an accelerator finds the rows of a node.

Bit `i % 32` of word `i // 32` stands for row `i`. One instruction then tests 32 rows.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.arguments import namespace
from jaxbart.forest.trees import depth_of

WORD = 32


def to_planes(codes: np.ndarray | Array) -> np.ndarray | Array:
    """Give the `(bit, column, word)` sets of the rows whose `(column, row)` code has each bit."""
    xp, bits = namespace(codes), range(8 * codes.itemsize)
    planes = [xp.packbits(codes >> bit & 1, axis=1, bitorder="little") for bit in bits]
    return xp.stack(planes).view(np.uint32)


def above(planes: Array, column: Array, cut: Array) -> Array:
    """Give the `(..., word)` rows whose code in `column` exceeds `cut`; both are `(...)`."""
    rows, flat = jnp.uint32(0), planes.reshape(-1, planes.shape[2])
    for bit in range(len(planes)):
        has_bit = flat.at[bit * planes.shape[1] + column].get(
            mode="clip", wrap_negative_indices=False
        )
        cut_lacks_bit = _fill(cut >> bit & 1 == 0)
        # A higher bit decides if it differs from the cut's, and else the lower ones do.
        rows = (has_bit & rows) | (cut_lacks_bit & (has_bit | rows))
    return rows


def along(planes: Array, slot: Array, column: Array, cut: Array, heeded: Array) -> Array:
    """Give the `(node, word)` rows that reach each `slot` through the `heeded` rules above it.

    The other arrays are `(level, node)`, from the root down.
    """
    levels = jnp.arange(len(column), dtype=jnp.int32)[:, None]
    goes_left = slot >> (depth_of(slot) - 1 - levels) & 1 == 0
    # Idle levels all read the first plane, which then stays in the cache.
    right = above(planes, jnp.where(heeded, column, -(2**30)), cut)
    return lax.reduce_and(right ^ _fill(goes_left) | _fill(~heeded), [0])


def _fill(condition: Array) -> Array:
    return -condition.astype(jnp.uint32)[..., None]


def to_mask(rows: Array) -> Array:
    """Turn `(..., word)` sets into `(..., row)` booleans."""
    bits = np.uint32(1) << lax.iota(jnp.uint32, WORD)
    return (rows[..., None] & bits != 0).reshape(*rows.shape[:-1], -1)
