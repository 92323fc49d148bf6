"""Drawn forests as weighted boxes, on which explanations have closed forms. Host code.

A box limits a few features. A *face* of it keeps the limits on some of them, and is numbered by
one bit per feature. Every explanation is a sum of weighted faces. Rows are bit sets.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import sparse

from jaxbart.chains.draws import ForestDraws, join_steps
from jaxbart.forest.bins import Bins
from jaxbart.forest.steps import levels, pool_steps

MOST_FACES = 2**14  # In one batch of boxes.
SUMMED_ROWS, COUNTED_ROWS = 2**7, 2**13  # Rows at a time.


@dataclass(frozen=True)
class Batch:
    """Boxes with equally many rules, on equally many features.

    Attributes
    ----------
    index : ndarray, shape (box,)
        Their numbers among all boxes.
    features : ndarray, shape (box, limit)
        Increasing.
    rules, sides, limits : ndarray, shape (box, depth)
        Each rule's place in `column` and `cut`, whether the box lies above the cut, and the
        place of its feature in `features`.
    """

    index: np.ndarray
    features: np.ndarray
    rules: np.ndarray
    sides: np.ndarray
    limits: np.ndarray
    column: np.ndarray
    cut: np.ndarray

    @property
    def whole(self) -> int:
        """The face that is the box itself."""
        return 2 ** self.features.shape[1] - 1

    def face_of(self, features: Any) -> np.ndarray:
        """Give the face of each box that keeps only `features`."""
        return np.isin(self.features, features) @ (1 << np.arange(self.features.shape[1]))

    def take(self, boxes: np.ndarray) -> "Batch":
        """Keep some boxes, and only their rules."""
        used, rules = np.unique(self.rules[boxes], return_inverse=True)
        of_boxes = self.index[boxes], self.features[boxes], rules, self.sides[boxes]
        return Batch(*of_boxes, self.limits[boxes], self.column[used], self.cut[used])

    def faces(self, codes: np.ndarray) -> np.ndarray:
        """Give the `(face, box, word)` sets of the rows of `(column, row)` codes."""
        above = codes[self.column] > self.cut[:, None]
        every, sides = _pack(codes[0] > 0), _pack(np.stack([~above & (codes[0] > 0), above]))
        boxes = np.arange(len(self.index))
        faces = np.tile(every, (self.whole + 1, len(self.index), 1))
        for rule, side, limit in zip(self.rules.T, self.sides.T, self.limits.T, strict=True):
            faces[1 << limit, boxes] &= sides[side, rule]
        for bit in 1 << np.arange(1, self.features.shape[1]):
            np.bitwise_and(faces[1:bit], faces[bit], out=faces[bit + 1 : 2 * bit])
        return faces

    def shares(self, bins: Bins) -> np.ndarray:
        """Give the `(box, face)` shares of the rows."""
        blocks = (
            bins.codes[:, i : i + COUNTED_ROWS] for i in range(0, bins.num_rows, COUNTED_ROWS)
        )
        counts = sum(np.bitwise_count(self.faces(codes)).sum(axis=2) for codes in blocks)
        return np.transpose(counts) / bins.num_rows


def _pack(rows: np.ndarray) -> np.ndarray:
    return np.packbits(rows, axis=-1).view(np.uint64)


def unpack(sets: np.ndarray) -> np.ndarray:
    """Turn `(..., word)` sets into `(..., row)` zeros and ones."""
    return np.unpackbits(sets.view(np.uint8), axis=-1)


class Terms(NamedTuple):
    """Each `face` of a `box` of one batch adds `weight` to sum number `target`. All broadcast."""

    box: Any
    face: Any
    target: Any = 0
    weight: Any = 1.0


def whole_boxes(batch: Batch) -> Terms:
    """Give the terms of the functions themselves."""
    return Terms(np.arange(len(batch.index)), batch.whole)


@dataclass(frozen=True)
class Boxes:
    """Functions, each of which is a constant plus the `heights` of the boxes that hold a row.

    `constants` is `(function,)`, and `heights` is a sparse `(function, box)`.
    """

    batches: list[Batch]
    constants: np.ndarray
    heights: sparse.csc_array

    @classmethod
    def of(cls, runs: Sequence[ForestDraws], feature_of_column: np.ndarray) -> "Boxes":
        """Make one function of each forest, and one box of each distinct step."""
        steps, bounds, constants = join_steps(*runs)
        distinct, pooled = pool_steps(steps)
        column, cut, parent = map(np.asarray, (distinct.column, distinct.cut, distinct.parent))
        keys = column.astype(np.int64) << 32 | cut
        _, first, rule = np.unique(keys, return_index=True, return_inverse=True)
        batches = list[Batch]()
        for depth, index in enumerate(levels(parent)):
            links = [2 * index + 1]
            while len(links) <= depth:
                links.append(parent[links[-1] // 2])
            path = np.transpose(links)
            features = feature_of_column[column[path // 2]]
            path = np.take_along_axis(path, features.argsort(axis=1), axis=1)
            features.sort(axis=1)
            is_new = np.diff(features, axis=1, prepend=-1) > 0
            limits = is_new.cumsum(axis=1) - 1
            for size in np.unique(limits[:, -1]) + 1:
                (boxes,) = np.nonzero(limits[:, -1] == size - 1)
                own = features[boxes][is_new[boxes]].reshape(-1, size)
                rules = rule[path[boxes] // 2], path[boxes] % 2, limits[boxes]
                batch = Batch(index[boxes], own, *rules, column[first], cut[first])
                count = -(-len(boxes) // max(MOST_FACES >> size, 1))
                batches += map(batch.take, np.array_split(np.arange(len(boxes)), count))
        entries = steps.height, (np.repeat(np.arange(len(constants)), np.diff(bounds)), pooled)
        return cls(batches, constants, sparse.csc_array(entries, (len(constants), len(parent))))

    def mix(self, weights: Any) -> "Boxes":
        """Give the functions `weights @ functions`, for sparse `weights`."""
        heights = sparse.csc_array(weights @ self.heights)
        return replace(self, constants=weights @ self.constants, heights=heights)

    def mean(self) -> "Boxes":
        """Give the one function that is their mean."""
        count = len(self.constants)
        return self.mix(sparse.csr_array(np.full((1, count), 1 / count)))

    def only(self, functions: np.ndarray) -> "Boxes":
        """Keep the numbered `functions`."""
        return replace(self, constants=self.constants[functions], heights=self.heights[functions])

    def on(self, feature: int) -> "Boxes":
        """Keep only the boxes that limit `feature`."""
        chosen = ((x, np.flatnonzero((x.features == feature).any(axis=1))) for x in self.batches)
        return replace(self, batches=[batch.take(boxes) for batch, boxes in chosen if len(boxes)])

    def weigh(self, terms_of: Callable[[Batch], Terms], num_targets: int = 1) -> "Sums":
        """Prepare to sum the terms of all batches, each times the height of its box."""

        def prepare(batch: Batch) -> tuple[Batch, np.ndarray, Any]:
            box, face, target, weight = map(np.ravel, np.broadcast_arrays(*terms_of(batch)))
            entries = self.heights[:, batch.index[box]].tocoo()
            faces, columns = np.unique(face * len(batch.index) + box, return_inverse=True)
            places = entries.row * np.int64(num_targets) + target[entries.col], columns[entries.col]
            weights = (entries.data * weight[entries.col]).astype(np.float32)
            return batch, faces, sparse.csc_array((weights, places), (math.prod(shape), len(faces)))

        shape = len(self.constants), num_targets
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            parts = list(pool.map(prepare, self.batches))
        # Each product writes all the sums, so small batches share one.
        turns = np.cumsum([len(faces) for _, faces, _ in parts]) // (2 * MOST_FACES)
        joined = [[parts[i] for i in np.flatnonzero(turns == turn)] for turn in np.unique(turns)]
        return Sums(
            [([x[:2] for x in some], sparse.hstack([x[2] for x in some])) for some in joined], shape
        )


@dataclass(frozen=True)
class Sums:
    """Each part lists the faces that count in some batches, and has their sparse weights."""

    parts: list[tuple[list[tuple[Batch, np.ndarray]], Any]]
    shape: tuple[int, int]

    def blocks(self, bins: Bins) -> Iterator[np.ndarray]:
        """Give the `(function, target, row)` sums, a block of rows at a time. No constants."""

        def sum_block(start: int) -> np.ndarray:
            size = min(SUMMED_ROWS, bins.num_rows - start)
            codes, total = bins.codes[:, start : start + SUMMED_ROWS], np.zeros((*self.shape, size))
            for members, weights in self.parts:
                sets = [np.concatenate(batch.faces(codes))[faces] for batch, faces in members]
                inside = unpack(np.vstack(sets))[:, :size].astype(np.float32)
                total += (weights @ inside).reshape(total.shape)
            return total

        starts, count = range(0, bins.num_rows, SUMMED_ROWS), joblib.cpu_count()
        with ThreadPoolExecutor(count) as pool:
            for first in range(0, len(starts), count):
                yield from pool.map(sum_block, starts[first : first + count])

    def at(self, bins: Bins) -> np.ndarray:
        """Join all `blocks`."""
        return np.concatenate(list(self.blocks(bins)), axis=2)
