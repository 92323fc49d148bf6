"""How much each feature, and each pair, matters to a fitted model."""

import math
from dataclasses import replace
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np

from jaxbart.chains.boxes import Batch, Boxes, Terms, whole_boxes
from jaxbart.explain.results import Scores
from jaxbart.explain.subject import Subject, posterior_of
from jaxbart.forest.arguments import check_count
from jaxbart.forest.bins import Bins
from jaxbart.tables.inputs import check_seed

PERMUTED_ROWS = 2**11  # At a time, which bounds the draws that are held.


def split_shares(model: Any) -> Scores:
    """Give each feature's share of the splits in a draw."""
    counts = posterior_of(model).split_counts()
    shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    return Scores(shares.mean(axis=(0, 1)), shares, "Share of splits", model._fitted.schema.names)


def inclusion_probabilities(model: Any) -> Scores:
    """Give the share of the draws that split on each feature."""
    shares = posterior_of(model).inclusion_probabilities()
    return Scores(shares, None, "Inclusion probability", model._fitted.schema.names)


def permutation_importance(
    model: Any, X: Any, y: Any = None, *, random_state: Any = 0, **by_row: Any
) -> Scores:
    """Give how much each draw's fit suffers when one feature is shuffled among the rows of `X`.

    Parameters
    ----------
    model : a fitted estimator
    X : array_like or table, shape (row, feature)
    y : array_like, shape (row,), optional
        With it, the loss is a regressor's squared error or a classifier's log loss. Without it,
        as for causal effects, it is the squared change in the prediction.
    random_state : int, Generator or RandomState
        The seed of the shuffle.
    **by_row
        A regressor's `offset`.

    Returns
    -------
    Scores
    """
    posterior = posterior_of(model)
    scores, count, bins = (
        list(posterior.scores().values()),
        math.prod(posterior.shape),
        model._bin(X),
    )
    check_count("The number of rows to shuffle", bins.num_rows, 2)
    quantity, loss = "Mean squared change", None
    if y is not None:
        quantity, loss = model._loss(X, y, **by_row)
    elif by_row:
        raise ValueError(f"{', '.join(by_row)} goes with y, which was not given.")
    signs = np.array([score.unit * score.signs for score in scores])
    order, totals = (
        check_seed(random_state).permutation(bins.num_rows),
        np.zeros((count, len(posterior.net.features))),
    )

    for start in range(0, bins.num_rows, PERMUTED_ROWS):
        rows = np.arange(start, min(start + PERMUTED_ROWS, bins.num_rows))
        block, donors = bins.take(rows), bins.take(order[rows])
        if loss:
            sums = posterior.predictor.summarise(block, len(posterior.forests), lambda sums: sums)
            sums = sums.reshape(count, -1, len(rows))
            before = loss(sums, rows)
        for feature in range(totals.shape[1]):
            is_shuffled = (posterior.net.feature_of_column == feature)[:, None]
            shuffled = Bins(np.where(is_shuffled, donors.codes, block.codes), len(rows))
            draws, change = _change(posterior.boxes.on(feature), count, block, shuffled)
            if loss:
                totals[draws, feature] += (loss(sums[draws] + change, rows) - before[draws]).sum(1)
            else:
                totals[draws, feature] += np.square(signs @ change).mean(axis=1).sum(axis=1)
    rises = totals.reshape(*posterior.shape, -1) / bins.num_rows
    return Scores(
        rises.mean(axis=(0, 1)), rises, f"{quantity} on shuffling", posterior.schema.names
    )


def _change(boxes: Boxes, count: int, old: Bins, new: Bins) -> tuple[np.ndarray, np.ndarray]:
    """Find which of `count` draws use the boxes, and give their `(draw, forest, row)` changes."""
    index = np.concatenate([np.zeros(0, int), *(batch.index for batch in boxes.batches)])
    forests = np.arange(len(boxes.constants)).reshape(count, -1)
    draws = np.unique(boxes.heights[:, index].indices // forests.shape[1])
    sums = boxes.only(forests[draws].ravel()).weigh(whole_boxes)
    return draws, (sums.at(new) - sums.at(old)).reshape(len(draws), forests.shape[1], old.num_rows)


def interactions(model: Any, X: Any, num_pairs: int = 10, *, of_class: Any = None) -> Scores:
    """Give the pairs of features whose joint effect is furthest from the sum of their own.

    A pair's strength is the standard deviation, over the rows of `X`, of its partial dependence
    less those of its two features (Friedman and Popescu 2008), in the units of the prediction.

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
    subject, bins = Subject.of(model, of_class), model._bin(X)
    boxes, size = subject.boxes(True, num_pairs), len(subject.names)
    boxes = replace(boxes, batches=[batch for batch in boxes.batches if batch.whole > 1])
    keys = [_pairs(batch, size)[0].ravel() for batch in boxes.batches]
    pairs = np.unique(np.concatenate([np.zeros(0, int), *keys]))
    in_mean = _strengths(boxes.mean(), pairs, size, bins)[0]
    pairs = np.sort(pairs[np.argsort(-in_mean, stable=True)[:num_pairs]])
    mean, draws, _ = subject.estimate(
        subject.score.unit * _strengths(boxes, pairs, size, bins), True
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
