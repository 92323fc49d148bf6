"""Trees as heap arrays, and walks that touch only their live nodes.

The root is slot 1 and the children of slot `i` are `2i` and `2i + 1`. Heaps are
`(slot, tree)`, so the top levels of all trees lie together whatever the depth limit.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Forest:
    """A sum of trees.

    Attributes
    ----------
    column : Array, shape (2**max_depth, tree)
        The column of the bins that each split tests.
    cut : Array, shape (2**max_depth, tree)
        Rows whose code is at most `cut` go left. It is 0 wherever there is no split.
    value : Array, shape (2**(max_depth + 1), tree)
        The value of each leaf. Other slots hold no meaning.
    num_columns : int or None
        The number of columns in the bins that the forest was grown on, if it is known.
    """

    column: Array
    cut: Array
    value: Array
    num_columns: int | None = field(default=None, metadata={"static": True})

    @classmethod
    def bare(cls, num_trees: int, max_depth: int, codes: Array) -> "Forest":
        """Make a forest of single leaves with value 0, for the `codes` of some bins."""
        return cls(
            column=jnp.zeros((2**max_depth, num_trees), jnp.int32),
            cut=jnp.zeros((2**max_depth, num_trees), codes.dtype),
            value=jnp.zeros((2 ** (max_depth + 1), num_trees), jnp.float32),
            num_columns=len(codes),
        )

    @property
    def num_trees(self) -> int:
        """The number of trees."""
        return self.cut.shape[-1]

    @property
    def max_depth(self) -> int:
        """The depth at which every node is a leaf."""
        return self.cut.shape[-2].bit_length() - 1

    def rule(self, slot: Array, tree: ArrayLike | None = None) -> tuple[Array, Array]:
        """Give the column and cut at `slot`; by default of each tree in turn."""
        return read(self.column, slot, tree), read(self.cut, slot, tree).astype(jnp.int32)

    def splits(self, slot: Array, tree: ArrayLike | None = None) -> Array:
        """Say whether `slot` holds a split; by default in each tree in turn."""
        return (slot < len(self.cut)) & (read(self.cut, slot, tree) > 0)


def _flat_index(heap: Array, slot: Array, tree: ArrayLike | None) -> Array:
    num_trees = heap.shape[1]
    tree = jnp.arange(num_trees, dtype=jnp.int32) if tree is None else tree
    return (slot * num_trees + tree).astype(jnp.uint32)


def read(heap: Array, slot: Array, tree: ArrayLike | None = None) -> Array:
    """Read a heap at `slot`; by default, the last axis of `slot` runs over the trees."""
    return heap.ravel().at[_flat_index(heap, slot, tree)].get(mode="clip")


def write(heap: Array, slot: Array, update: Array) -> Array:
    """Write to distinct slots of a heap; the last axis of `slot` runs over the trees."""
    entries = heap.ravel().at[_flat_index(heap, slot, None)]
    return entries.set(update.astype(heap.dtype), unique_indices=True).reshape(heap.shape)


def entry(array: Array, *index: int | Array) -> Array:
    """Give `array[index]` for scalars in range, in a form that fuses into whatever reads it."""
    rest = array.shape[len(index) :]
    start = [jnp.asarray(i, jnp.int32) for i in (*index, *[0] * len(rest))]
    sizes = (1,) * len(index) + rest
    return lax.dynamic_slice(array, start, sizes, allow_negative_indices=False).reshape(rest)


def depth_of(slot: Array) -> Array:
    """Give the depth of an int32 slot: 0 for the root."""
    return 31 - lax.clz(slot)


def trailing_zeros(bits: Array) -> Array:
    """Count the zeros below the lowest set bit."""
    return lax.population_count(~bits & (bits - 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Walk:
    """A depth-first walk over the splits of a subtree.

    `slot` is the current split, or 0 after the last. Bit `k` of `pending` is set if the
    sibling of the ancestor `k` levels up is a split that the walk has yet to visit.
    """

    slot: Array
    pending: Array

    @classmethod
    def start(cls, forest: Forest, root: Array, tree: ArrayLike | None = None) -> "Walk":
        """Stand on `root`, or at the end if it is a leaf."""
        return cls(jnp.where(forest.splits(root, tree), root, 0), jnp.zeros_like(root))

    def advance(self, forest: Forest, tree: ArrayLike | None = None) -> "Walk":
        """Go to the next split. Slot 0 has the root for a child, so finished walks are held."""
        left = 2 * self.slot
        pending = jnp.where(left > 0, 2 * self.pending + forest.splits(left + 1, tree), 0)
        climb = trailing_zeros(pending)
        resumed = jnp.where(pending > 0, (left >> climb) | 1, 0)
        go_left = forest.splits(left, tree)
        return Walk(
            slot=jnp.where(go_left, left, resumed),
            pending=jnp.where(go_left, pending, (pending >> climb) & ~1),
        )
