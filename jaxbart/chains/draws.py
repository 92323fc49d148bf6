"""Recorded forests, stored by their live nodes on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxbart.forest.packing import PackedForest
from jaxbart.forest.recorded import RecordedForests
from jaxbart.forest.steps import Steps, levels
from jaxbart.forest.trees import Forest


@dataclass(frozen=True)
class ForestDraws:
    """A run of forests, one after another, each in the order of `PackedForest`.

    Attributes
    ----------
    num_splits : ndarray, shape (forest,)
    is_split : ndarray, shape (node,)
    column, cut : ndarray, shape (split,)
    value : ndarray, shape (leaf,)
    """

    num_splits: np.ndarray
    is_split: np.ndarray
    column: np.ndarray
    cut: np.ndarray
    value: np.ndarray

    @classmethod
    def from_packed(cls, packed: PackedForest) -> "ForestDraws":
        """Drop the unused entries from forests packed along leading axes."""
        sizes = np.ravel(packed.size)
        live = np.arange(sizes.max(initial=0)) < sizes[:, None]
        column, cut, value = (
            np.asarray(field).reshape(len(sizes), -1)[:, : live.shape[1]][live]
            for field in (packed.column, packed.cut, packed.value)
        )
        is_split = cut > 0
        splits, leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)
        num_splits = np.diff(np.searchsorted(splits, np.cumsum(sizes)), prepend=0)
        column = column[splits]
        column = column.astype(np.min_scalar_type(column.max(initial=0)))
        return cls(num_splits, is_split, column, cut[splits], value[leaves])

    @classmethod
    def from_heaps(cls, forests: Forest) -> "ForestDraws":
        """Copy the live nodes of forests on the host, which may have leading axes."""
        heaps = jax.tree.leaves(forests)
        column, cut, value = (np.reshape(heap, (-1, *heap.shape[-2:])) for heap in heaps)
        last = cut.shape[1] - 1

        def splits(forest: np.ndarray, slot: np.ndarray, tree: np.ndarray) -> np.ndarray:
            return (slot <= last) & (cut[forest, slot.clip(max=last), tree] > 0)

        places = _live_places(len(cut), cut.shape[2], splits)
        is_split = splits(*places)
        inner, leaves = tuple(places[:, is_split]), tuple(places[:, ~is_split])
        num_splits = np.bincount(inner[0], minlength=len(cut))
        return cls(num_splits, is_split, column[inner], cut[inner], value[leaves])

    def places(self) -> np.ndarray:
        """Give the `(3, node)` forest, slot and tree of each node."""
        sizes = self.num_trees + 2 * self.num_splits
        unread = np.cumsum(sizes) - sizes

        def splits(forest: np.ndarray, *_: np.ndarray) -> np.ndarray:
            index = unread[forest] + np.arange(len(forest)) - np.searchsorted(forest, forest)
            np.add.at(unread, forest, 1)
            return self.is_split[index]

        return _live_places(len(self), self.num_trees, splits)

    def to_heaps(self, like: Forest) -> Forest:
        """Undo `from_heaps`, with the shapes and dtypes of `like`."""
        places = self.places()
        inner, leaves = tuple(places[:, self.is_split]), tuple(places[:, ~self.is_split])
        heaps: list[Any] = [np.zeros(heap.shape, heap.dtype) for heap in jax.tree.leaves(like)]
        column, cut, value = (heap.reshape(-1, *heap.shape[-2:]) for heap in heaps)
        column[inner], cut[inner], value[leaves] = self.column, self.cut, self.value
        return jax.tree.unflatten(jax.tree.structure(like), heaps)

    @classmethod
    def empty(cls) -> "ForestDraws":
        """Make a run of no forests."""
        return cls(*(np.zeros(0, kind) for kind in (int, bool, np.uint8, np.uint8, np.float32)))

    @classmethod
    def zero(cls) -> "ForestDraws":
        """Make one forest that is 0 everywhere."""
        one = np.zeros(1, int), np.zeros(1, bool), np.zeros(1, np.float32)
        return replace(cls.empty(), num_splits=one[0], is_split=one[1], value=one[2])

    def take(self, forests: np.ndarray) -> "ForestDraws":
        """Give the numbered `forests`, in the order of the flattened array."""
        if not forests.size:
            return self.empty()

        def gather(items: np.ndarray, sizes: np.ndarray) -> np.ndarray:
            ends = np.cumsum(sizes)
            return np.concatenate([items[ends[i] - sizes[i] : ends[i]] for i in forests.flat])

        num_leaves = self.num_trees + self.num_splits
        return ForestDraws(
            self.num_splits[forests.ravel()],
            gather(self.is_split, num_leaves + self.num_splits),
            gather(self.column, self.num_splits),
            gather(self.cut, self.num_splits),
            gather(self.value, num_leaves),
        )

    @classmethod
    def concatenate(cls, runs: Sequence["ForestDraws"]) -> "ForestDraws":
        """Join runs end to end."""
        return cls(*map(np.concatenate, zip(*(vars(run).values() for run in runs), strict=True)))

    def __len__(self) -> int:
        return len(self.num_splits)

    @property
    def num_trees(self) -> int:
        """The number of trees in each forest."""
        return (len(self.value) - len(self.cut)) // len(self)

    @property
    def forest_of_split(self) -> np.ndarray:
        """The forest that each split belongs to."""
        return np.repeat(np.arange(len(self)), self.num_splits)

    def to_steps(self) -> tuple[np.ndarray, Steps]:
        """Write each forest as a constant, of shape `(forest,)`, plus one step per split."""
        sizes = self.num_trees + 2 * self.num_splits
        roots = (np.cumsum(sizes) - sizes)[:, None] + np.arange(self.num_trees)
        is_child = np.ones(len(self.is_split), bool)
        is_child[roots] = False
        children, splits = np.flatnonzero(is_child), np.flatnonzero(self.is_split)
        link = np.full(len(self.is_split), -1, np.int32)
        link[children] = np.arange(len(children), dtype=np.int32)
        parent = link[splits]

        leftmost = np.zeros(len(self.is_split), np.float32)
        leftmost[np.flatnonzero(~self.is_split)] = self.value
        for level in reversed(list(levels(parent))):
            leftmost[splits[level]] = leftmost[children[2 * level]]
        height = leftmost[children[1::2]] - leftmost[children[::2]]
        steps = Steps(self.column.astype(np.int32), self.cut, parent, height)
        return leftmost[roots].sum(axis=1, dtype=np.float64), steps

    def tree_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the number of leaves and the depth of every tree."""
        places = self.places()
        tree = places[0] * self.num_trees + places[2]
        depths = np.zeros(len(self) * self.num_trees, int)
        np.maximum.at(depths, tree, np.log2(places[1]).astype(int))
        return np.bincount(tree[~self.is_split]), depths


def _live_places(num_forests: int, num_trees: int, splits: Callable[..., np.ndarray]) -> np.ndarray:
    """List the `(3, node)` forest, slot and tree of each node, in the stored order.

    `splits(forest, slot, tree)` is asked about all nodes of one depth at a time, in that order.
    """
    forest, tree = np.indices((num_forests, num_trees)).reshape(2, -1)
    depths = [np.stack([forest, np.ones_like(tree), tree])]
    while depths[-1].size:
        children = np.repeat(depths[-1][:, splits(*depths[-1])], 2, axis=1)
        children[1] = 2 * children[1] + np.arange(children.shape[1]) % 2
        depths.append(children)
    places = np.hstack(depths)
    return places[:, np.argsort(places[0], stable=True)]


def join_steps(*runs: ForestDraws) -> tuple[Steps, np.ndarray, np.ndarray]:
    """Put runs of forests end to end: their steps, each forest's first step, and its constant."""
    constants, parts, start = [], [], 0
    for run in runs:
        constant, steps = run.to_steps()
        parent = np.asarray(steps.parent)
        constants.append(constant)
        parts.append(replace(steps, parent=np.where(parent < 0, parent, parent + 2 * start)))
        start += len(parent)
    steps = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    bounds = np.cumsum(np.concatenate([[0], *(run.num_splits for run in runs)]))
    return steps, bounds, np.concatenate(constants)


def to_recorded(*runs: ForestDraws, shape: tuple[int, ...] | None = None) -> RecordedForests:
    """Put runs of forests end to end in the form to predict from, on the host."""
    return RecordedForests.create(*join_steps(*runs), shape or (sum(map(len, runs)),))
