"""Exact Shapley values, where an absent feature takes its values from background rows.

For one box, a set S of known features is worth `inside(face S) * share(face of the others)`. That
is linear in the faces, and features that the box ignores change nothing.
"""

from typing import Any

import numpy as np
from scipy import special, stats

from jaxbart.chains.boxes import Batch, Terms
from jaxbart.explain.results import Shapley
from jaxbart.explain.subject import Subject, worth


def shapley_values(
    model: Any, X: Any, background: Any = None, *, draws: bool = False, of_class: Any = None
) -> Shapley:
    """Share out among the features how each row's prediction differs from the background's mean.

    Parameters
    ----------
    model : a fitted estimator
    X : array_like or table, shape (row, feature)
    background : array_like or table, optional
        The rows to compare with, such as the training rows; by default `X`.
    draws : bool
        Whether to give the values of each draw too, and so intervals.
    of_class : optional
        The class to explain; of two, the second by default.

    Returns
    -------
    Shapley
        With a `mean` of shape `(row, feature)`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTRegressor, explain
    >>> X = np.random.default_rng(0).random((200, 3))
    >>> model = BARTRegressor(num_draws=100, random_state=0).fit(X, 3 + 4 * X[:, 1])
    >>> values = explain.shapley_values(model, X[:5], background=X)
    >>> np.allclose(values.base + values.mean.sum(axis=1), model.predict(X[:5]), atol=1e-4)
    True
    """
    subject = Subject.of(model, of_class)
    matrix = subject.read(X)
    if background is None and len(matrix) == 1:
        raise ValueError("One row cannot be its own background. Pass the training rows as that.")
    rows = subject.posterior.bin(matrix)
    background = matrix if background is None else subject.read(background)
    others = rows if background is matrix else subject.posterior.bin(background)
    boxes, shares = subject.boxes(draws, matrix.size), {}

    def terms(batch: Batch) -> Terms:
        shares[id(batch)] = of_faces = batch.shares(others)
        weights = of_faces[:, None, ::-1] * _face_weights(batch.features.shape[1])
        box, face = np.arange(len(weights))[:, None, None], np.arange(batch.whole + 1)
        return Terms(box, face, batch.features[..., None], weights)

    values = boxes.weigh(terms, matrix.shape[1]).at(rows).mT
    heights = boxes.heights.mean(axis=0)
    base = boxes.constants.mean() + sum(
        heights[x.index] @ shares[id(x)][:, -1] for x in boxes.batches
    )
    for part in subject.products(draws):
        sets: Any = [], part.features[:1], part.features[1:], part.features
        none, first, second, both = (worth(part, matrix, background, known) for known in sets)
        base += none.mean()
        for feature, alone, other in zip(
            part.features, (first, second), (second, first), strict=True
        ):
            if feature is not None:
                values[..., feature] += (alone - none + both - other) / 2

    ranks = stats.rankdata(matrix, axis=0, nan_policy="omit") - 0.5
    ranks /= np.maximum(np.sum(~np.isnan(matrix), axis=0), 1)
    ranks[
        :, [len(f.levels) > 2 and f.kind == "category" for f in subject.posterior.schema.features]
    ] = np.nan
    fields = subject.estimate(subject.score.unit * values, draws)
    return Shapley(*fields, subject.names, float(subject.score.to_units(base)), ranks)


def _face_weights(size: int) -> np.ndarray:
    """Give the `(feature, face)` weight of each set's worth in each of `size` features' values."""
    faces = np.arange(2**size)
    is_known = faces >> np.arange(size)[:, None] & 1
    return (2 * is_known - 1) / (size * special.comb(size - 1, np.bitwise_count(faces) - is_known))
