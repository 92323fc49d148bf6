"""Copy the live nodes out of a forest's heaps, at a cost that ignores the depth limit."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.trees import Forest, read

MIN_WINDOW = 64  # Nodes expanded at a time, at least.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedForest:
    """The first `size` entries hold the nodes, breadth first over all trees at once.

    The roots come first, and then the two children of each split in the order of the splits.
    `cut` is 0 for a leaf. If `size` exceeds the capacity, the nodes did not fit.
    """

    size: Array
    column: Array
    cut: Array
    value: Array
    num_columns: int | None = field(default=None, metadata={"static": True})

    @property
    def fits(self) -> Array:
        """Whether every node was packed."""
        return jnp.all(self.size <= self.cut.shape[-1])


@standard_promotion
def pack(forest: Forest, capacity: int) -> PackedForest:
    """List the live nodes of `forest` in arrays of length `capacity`, one per tree or more."""
    num_trees, window = forest.num_trees, max(forest.num_trees, MIN_WINDOW)
    offsets = jnp.arange(window, dtype=jnp.int32)

    def expand(carry: tuple[Array, Array, PackedForest]) -> tuple[Array, Array, PackedForest]:
        head, queue, packed = carry
        node = lax.dynamic_slice(queue, [head], [window])
        slot, tree = lax.div(node, jnp.int32(num_trees)), lax.rem(node, jnp.int32(num_trees))
        is_split = (head + offsets < packed.size) & forest.splits(slot, tree)
        column, cut = forest.rule(slot, tree)
        fields = column, jnp.where(is_split, cut, 0), read(forest.value, slot, tree)
        stores = packed.column, packed.cut, packed.value
        column, cut, value = (
            lax.dynamic_update_slice(store, new.astype(store.dtype), [head])
            for store, new in zip(stores, fields, strict=True)
        )

        ends = packed.size + 2 * jnp.cumsum(is_split, dtype=jnp.int32)
        sides = jnp.arange(2, dtype=jnp.int32)[:, None]
        places = jnp.where(is_split, ends - 2 + sides, len(queue))
        queue = queue.at[places].set((2 * slot + sides) * num_trees + tree, mode="drop")
        grown = replace(packed, size=ends[-1], column=column, cut=cut, value=value)
        return jnp.minimum(head + window, packed.size), queue, grown

    def goes_on(carry: tuple[Array, Array, PackedForest]) -> Array:
        head, _, packed = carry
        return (head < packed.size) & (packed.size <= capacity)

    length = capacity + window  # The last window may reach past the last node.
    roots = num_trees + jnp.arange(length, dtype=jnp.int32)
    column, cut, value = (jnp.zeros(length, heap.dtype) for heap in jax.tree.leaves(forest))
    empty = PackedForest(jnp.int32(num_trees), column, cut, value, forest.num_columns)
    packed = lax.while_loop(goes_on, expand, (jnp.int32(0), roots, empty))[2]
    return jax.tree.map(lambda array: array[:capacity] if array.ndim else array, packed)
