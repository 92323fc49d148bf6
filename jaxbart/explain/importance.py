"""How much each feature, and each pair, matters to a fitted model."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from jaxbart.chains.boxes import Batch, Boxes, Terms, whole_boxes
from jaxbart.explain.results import Scores
from jaxbart.explain.subject import (
    Subject,
    draws_of,
    entry_boxes,
    entry_products,
    posterior_of,
    scores_of,
    worth,
)
from jaxbart.forest.arguments import check_count
from jaxbart.forest.bins import Bins
from jaxbart.posterior.posterior import Posterior
from jaxbart.posterior.rows import NEUTRAL, Rows
from jaxbart.tables.inputs import check_seed
from jaxbart.tables.table import read_table

PERMUTED_ROWS = 2**11  # At a time, which bounds the draws that are held.


def split_shares(model: Any) -> Scores:
    """Give each feature's share of the splits in a draw."""
    counts = draws_of(model).split_counts()
    shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    return Scores(shares.mean(axis=(0, 1)), shares, "Share of splits", draws_of(model).schema.names)


def inclusion_probabilities(model: Any) -> Scores:
    """Give the share of the draws that split on each feature."""
    shares = draws_of(model).inclusion_probabilities()
    return Scores(shares, None, "Inclusion probability", draws_of(model).schema.names)


def permutation_importance(
    model: Any, X: Any, y: Any = None, *, random_state: Any = 0, **by_row: Any
) -> Scores:
    """Give how much each draw's fit suffers when one feature is shuffled among the rows of `X`.

    Parameters
    ----------
    model : a fitted estimator
    X : array_like or table, shape (row, feature)
    y : array_like, shape (row,), optional
        With it, the loss is the squared error where the link is the identity, and otherwise the log
        loss. Without it,
        as for causal effects, it is the squared change in the prediction.
    random_state : int, Generator or RandomState
        The seed of the shuffle.
    **by_row
        The `offset`, `exposure` or `trials` that go with `y`.

    Returns
    -------
    Scores
    """
    posterior, table = posterior_of(model), read_table(X)
    if y is None and by_row:
        raise ValueError(f"{', '.join(by_row)} goes with y, which was not given.")
    if y is not None and posterior.quantity:
        raise ValueError(f"{posterior.estimator} has no loss to compare y with. Leave y out.")
    matrix, count, size = posterior.read(table), posterior.count, posterior.calibration.first.size
    by_row = {name: NEUTRAL[name] for name in posterior.needs} if y is None else by_row
    rows = posterior.rows(table, matrix=matrix, **by_row)
    check_count("The number of rows to shuffle", len(matrix), 2)
    loss = None if y is None else _Loss(posterior, rows, posterior.read_outcome(y, table, rows))
    weights = np.array([score.unit * score.weights for score in scores_of(posterior).values()])
    entries = np.eye(size or 1)
    boxes, parts = entry_boxes(posterior, entries), entry_products(posterior, entries)
    order = check_seed(random_state).permutation(len(matrix))
    totals = np.zeros((count, matrix.shape[1]))

    for start in range(0, len(matrix), PERMUTED_ROWS):
        index = np.arange(start, min(start + PERMUTED_ROWS, len(matrix)))
        block, donors = rows.bins.take(index), rows.bins.take(order[index])
        rise = loss and loss.on(index)
        for feature in range(matrix.shape[1]):
            is_shuffled = (posterior.net.feature_of_column == feature)[:, None]
            shuffled = Bins(np.where(is_shuffled, donors.codes, block.codes), len(index))
            own = [part for part in parts if feature in part.features]
            draws, change = _change(boxes.on(feature), count, block, shuffled, bool(own))
            for part in own:
                old, new = matrix[index], matrix[index]
                new[:, feature] = matrix[order[index], feature]
                change += worth(part, new, new, part.features) - worth(
                    part, old, old, part.features
                )
            if len(draws):
                found = rise(draws, change) if rise else np.square(weights @ change).mean(axis=1)
                totals[draws, feature] += found.sum(axis=1)
    rises = totals.reshape(*posterior.shape, -1) / len(matrix)
    quantity = loss.name if loss else "Mean squared change"
    return Scores(
        rises.mean(axis=(0, 1)), rises, f"{quantity} on shuffling", posterior.schema.names
    )


class _Loss(NamedTuple):
    """The squared error of a mean, or the log loss of any other prediction, against `y`."""

    posterior: Posterior
    rows: Rows
    y: np.ndarray

    @property
    def name(self) -> str:
        return "Rise in squared error" if self.posterior.is_linear else "Rise in log loss"

    def _of(self, at: dict[str, Any], index: np.ndarray) -> np.ndarray:
        if self.posterior.is_linear:
            return (
                self.posterior.calibration.spread * (self.y[index] - at["mean"].astype(float))
            ) ** 2
        return -np.asarray(self.posterior.family.log_density(self.y[..., index], at), float)

    def on(self, index: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Give the rise in loss as a function of some draws and what `_change` gives of them."""
        model, name = self.posterior, self.posterior.family.predictors[0]
        predictor = model.predictor(*model.forests_of(list(model.terms)))
        sums = np.hstack(predictor.map_blocks(self.rows.bins.take(index), lambda _, sums: sums))
        at = model.at(list(model.terms), self.rows, sums, index, "typical")
        before = self._of(at, index)

        def rise(draws: np.ndarray, change: np.ndarray) -> np.ndarray:
            # A family may compile for each number of draws, so few numbers are used.
            size = (
                len(draws)
                if model.is_linear
                else min(4 ** math.ceil(math.log(len(draws), 4)), model.count)
            )
            padded = np.arange(max(size, len(draws))) % len(draws)
            some = {k: x[..., draws[padded], :] if np.ndim(x) > 1 else x for k, x in at.items()}
            some[name] = some[name] + change[padded].swapaxes(0, 1).reshape(some[name].shape)
            return self._of(some, index)[: len(draws)] - before[draws]

        return rise


def _change(
    boxes: Boxes, count: int, old: Bins, new: Bins, in_all: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Find which of `count` draws use the boxes, and give their `(draw, entry, row)` changes."""
    index = np.concatenate([np.zeros(0, int), *(batch.index for batch in boxes.batches)])
    entries = np.arange(len(boxes.constants)).reshape(count, -1)
    draws = np.unique(boxes.heights[:, index].indices // entries.shape[1])
    draws = np.arange(count) if in_all else draws
    sums = boxes.only(entries[draws].ravel()).weigh(whole_boxes)
    return draws, (sums.at(new) - sums.at(old)).reshape(len(draws), entries.shape[1], old.num_rows)


def interactions(model: Any, X: Any, num_pairs: int = 10, *, of_class: Any = None) -> Scores:
    """Give the pairs of features whose joint effect is furthest from the sum of their own.

    A pair's strength is the standard deviation, over the rows of `X`, of its partial dependence
    less those of its two features (Friedman and Popescu 2008), in the units of the prediction.
    Only the forests count, and not slopes by group.

    Parameters
    ----------
    model : a fitted estimator
    X : array_like or table, shape (row, feature)
    num_pairs : int
        How many to give. They are chosen by their strength in the posterior mean.
    of_class : optional
        The class to explain; of two, the second by default.

    Returns
    -------
    Scores
    """
    check_count("num_pairs", num_pairs, 1)
    subject = Subject.of(model, of_class)
    bins = subject.posterior.bin(subject.read(X))
    boxes, size = subject.boxes(True, num_pairs), len(subject.names)
    boxes = replace(boxes, batches=[batch for batch in boxes.batches if batch.whole > 1])
    keys = [_pairs(batch, size)[0].ravel() for batch in boxes.batches]
    pairs = np.unique(np.concatenate([np.zeros(0, int), *keys]))
    in_mean = _strengths(boxes.mean(), pairs, size, bins)[0]
    pairs = np.sort(pairs[np.argsort(-in_mean, stable=True)[:num_pairs]])
    mean, draws, _ = subject.estimate(
        abs(subject.score.unit) * _strengths(boxes, pairs, size, bins), True
    )
    names = [(subject.names[pair // size], subject.names[pair % size]) for pair in pairs]
    return Scores(mean, draws, f"Interaction in {subject.score.name}", names)


def _pairs(batch: Batch, num_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the `(box, pair)` keys of each box's pairs, and their `(pair, 2)` places in it."""
    places = np.array(list(combinations(range(batch.features.shape[1]), 2)))
    return batch.features[:, places] @ [num_features, 1], places


def _strengths(boxes: Boxes, pairs: np.ndarray, num_features: int, bins: Bins) -> np.ndarray:
    """Give the `(function, pair)` strengths of the pairs with these sorted keys."""

    def terms(batch: Batch) -> Terms:
        keys, places = _pairs(batch, num_features)
        box, pair = np.nonzero(np.isin(keys, pairs))
        faces = (1 << places[pair]) @ [[1, 1, 0], [1, 0, 1]]
        weights = batch.shares(bins)[box[:, None], batch.whole ^ faces] * [1, -1, -1]
        return Terms(box[:, None], faces, np.searchsorted(pairs, keys[box, pair, None]), weights)

    blocks = boxes.weigh(terms, len(pairs)).blocks(bins)
    total, squares = reduce(np.add, (np.stack([x, x**2]).sum(axis=3) for x in blocks))
    return np.sqrt(np.maximum(squares - total**2 / bins.num_rows, 0) / bins.num_rows)
