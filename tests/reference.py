"""The model written naively in float64, to check the sampler against.

A tree is a dict from slot to `(column, cut)`. A box is one `(low, high)` of codes per column.
"""

import itertools

import jax
import numpy as np

from jaxbart import Bins, Forest


def root_box(num_cuts):
    return [(1, int(count) + 1) for count in num_cuts]


def child_boxes(box, column, cut):
    low, high = box[column]
    return [[*box[:column], part, *box[column + 1 :]] for part in ((low, cut), (cut + 1, high))]


def polynomial(split_prob, decay, max_depth):
    return [split_prob / (1 + depth) ** decay for depth in range(max_depth)] + [0]


def all_trees(box, max_depth, slot=1):
    yield {}
    for column, (low, high) in enumerate(box if max_depth else []):
        for cut in range(low, high):
            sides = enumerate(child_boxes(box, column, cut))
            below = [all_trees(part, max_depth - 1, 2 * slot + side) for side, part in sides]
            for left, right in itertools.product(*below):
                yield {slot: (column, cut), **left, **right}


def tree_prior(tree, box, split_probs, mass, slot=1):
    """`mass` is `(column, ...)`; further axes are carried into the result."""
    is_open = np.array([high > low for low, high in box])
    split_prob = split_probs[slot.bit_length() - 1] if np.any(mass[is_open] > 0) else 0
    if slot not in tree:
        return np.full(mass.shape[1:], 1 - split_prob)
    column, cut = tree[slot]
    low, high = box[column]
    if not low <= cut < high:
        return np.zeros(mass.shape[1:])
    chance = split_prob * mass[column] / mass[is_open].sum(axis=0) / (high - low)
    for side, part in enumerate(child_boxes(box, column, cut)):
        chance = chance * tree_prior(tree, part, split_probs, mass, 2 * slot + side)
    return chance


def draw_tree(rng, box, split_probs, mass, slot=1):
    open_mass = mass * [high > low for low, high in box]
    if not open_mass.any() or rng.random() >= split_probs[slot.bit_length() - 1]:
        return {}
    column = rng.choice(len(box), p=open_mass / open_mass.sum())
    tree = {slot: (column, rng.integers(*box[column]))}
    for side, part in enumerate(child_boxes(box, *tree[slot])):
        tree |= draw_tree(rng, part, split_probs, mass, 2 * slot + side)
    return tree


def leaf_of_rows(tree, codes):
    slots = np.ones(codes.shape[1], int)
    for slot, (column, cut) in sorted(tree.items()):
        slots = np.where(slots == slot, 2 * slot + (codes[column] > cut), slots)
    return slots


def to_forest(trees, max_depth, values=None, dtype=np.uint8):
    column, cut = np.zeros((2, 2**max_depth, len(trees)), np.int32)
    for index, tree in enumerate(trees):
        for slot, rule in tree.items():
            column[slot, index], cut[slot, index] = rule
    values = np.zeros((2 * len(cut), len(trees))) if values is None else values
    return jax.device_put(Forest(column, cut.astype(dtype), values.astype(np.float32)))


def to_trees(forest):
    pairs = zip(np.asarray(forest.column).T, np.asarray(forest.cut).T, strict=True)
    return [
        {int(s): (int(column[s]), int(cut[s])) for s in cut.nonzero()[0]} for column, cut in pairs
    ]


def sum_of_trees(forest, codes):
    values = np.asarray(forest.value, float).T
    return sum(v[leaf_of_rows(t, codes)] for t, v in zip(to_trees(forest), values, strict=True))


def random_forest(rng, num_cuts, num_trees, max_depth, dtype=np.uint8):
    """Bushy trees, with noise in the slots that hold no leaf."""
    probs, mass = polynomial(0.9, 0.4, max_depth), np.ones(len(num_cuts))
    trees = [draw_tree(rng, root_box(num_cuts), probs, mass) for _ in range(num_trees)]
    return to_forest(trees, max_depth, rng.normal(size=(2 << max_depth, num_trees)), dtype)


def shaped(bins, accelerated):
    """Give the same rows in the shape for an accelerator, or for a CPU."""
    return Bins.create(np.asarray(bins.codes), bins.num_rows, accelerated)


def data_codes(bins):
    return np.asarray(bins.codes)[:, : bins.num_rows]
