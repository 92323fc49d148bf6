"""How the prediction follows one feature or two: on average, and row by row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbart.chains.boxes import Batch, Terms, unpack
from jaxbart.explain.results import Curves
from jaxbart.explain.subject import Subject, worth
from jaxbart.forest.arguments import check_count
from jaxbart.tables.columns import read_vector
from jaxbart.tables.features import Feature

GRID_SIZE = 25
GRID_LIMIT = 10**4


def partial_dependence(
    model: Any, X: Any, features: Any, grid: Any = GRID_SIZE, *, of_class: Any = None
) -> Curves:
    """Give the prediction with `features` set to each grid value, averaged over the rows of `X`.

    Parameters
    ----------
    model : a fitted estimator
    X : array_like or table, shape (row, feature)
    features : str or int, or a pair of them
        Names or positions.
    grid : int or array_like, or for a pair of features a pair of them
        Values, or how many to take from `X`: quantiles, or the commonest labels.
    of_class : optional
        The class to explain; of two, the second by default.

    Returns
    -------
    Curves
        With a `mean` of shape `(value,)` or `(value, value)`, and `draws`.

    Examples
    --------
    >>> import numpy as np
    >>> from jaxbart import BARTRegressor, explain
    >>> X = np.random.default_rng(0).random((200, 3))
    >>> model = BARTRegressor(num_draws=100, random_state=0).fit(X, 3 + 4 * X[:, 1])
    >>> explain.partial_dependence(model, X, 1, [0.25, 0.75]).mean.round()
    array([4., 6.])
    """
    subject = Subject.of(model, of_class)
    matrix = subject.read(X)
    chosen = [subject.position(x) for x in ([features] if np.isscalar(features) else features)]
    if not 0 < len(set(chosen)) == len(chosen) <= 2:
        raise ValueError(f"features must be one feature or two different ones; got {features!r}.")
    if len(chosen) == 2 and not np.isscalar(grid) and len(grid) != 2:
        raise ValueError("Two features take a pair of grids, or one number of values for both.")
    grids = [grid] * len(chosen) if len(chosen) == 1 or np.isscalar(grid) else grid
    axes, labels, values_of_grid = _lay_out(subject, matrix, chosen, grids)
    points = subject.posterior.bin(values_of_grid)
    rows = subject.posterior.bin(matrix)

    def terms(batch: Batch) -> Terms:
        box, face = np.arange(len(batch.index)), batch.face_of(chosen)
        return Terms(box, face, 0, batch.shares(rows)[box, batch.whole ^ face])

    boxes = subject.boxes(True, points.num_rows)
    values = boxes.weigh(terms).at(points)[:, 0] + boxes.constants[:, None]
    values += sum(worth(part, values_of_grid, matrix, chosen) for part in subject.products(True))
    fields = subject.estimate(subject.score.to_units(values).reshape(-1, *axes), True)
    return Curves(*fields, [subject.names[j] for j in chosen], labels)


def individual_curves(
    model: Any,
    X: Any,
    feature: str | int,
    grid: Any = GRID_SIZE,
    *,
    draws: bool = False,
    of_class: Any = None,
) -> Curves:
    """Give the `(row, value)` curves that `partial_dependence` averages, and if asked `draws`."""
    subject = Subject.of(model, of_class)
    matrix = subject.read(X)
    chosen = [subject.position(feature)]
    (size,), labels, values_of_grid = _lay_out(subject, matrix, chosen, [grid])
    points = subject.posterior.bin(values_of_grid)

    def terms(batch: Batch) -> Terms:
        """A box that ignores the feature goes to one more sum, which all values share."""
        face = batch.face_of(chosen)
        inside = unpack(batch.faces(points.codes)[face, np.arange(len(face))])[:, :size]
        box, value = np.nonzero(np.column_stack([inside * (face > 0)[:, None], face == 0]))
        return Terms(box, batch.whole ^ face[box], value)

    boxes = subject.boxes(draws, len(matrix) * size)
    sums = boxes.weigh(terms, size + 1).at(subject.posterior.bin(matrix))
    values = sums[:, :-1] + sums[:, -1:] + boxes.constants[:, None, None]
    for part in subject.products(draws):
        for number, point in enumerate(values_of_grid):
            moved = np.where(np.arange(len(point)) == chosen[0], point, matrix)
            values[:, number] += worth(part, moved, moved, part.features)
    values = subject.score.to_units(values)
    return Curves(*subject.estimate(values.mT, draws), [subject.names[chosen[0]]], labels)


def _lay_out(
    subject: Subject, matrix: np.ndarray, chosen: list[int], grids: Sequence[Any]
) -> tuple[list[int], list[np.ndarray], np.ndarray]:
    """Give the sizes of the grids, their values as the user knows them, and all combinations."""
    features = [subject.posterior.schema.features[j] for j in chosen]
    values = list(map(_grid_values, features, matrix.T[chosen], grids))
    sizes = list(map(len, values))
    check_count("The number of points in the grid", int(np.prod(sizes)), 1, GRID_LIMIT)
    points = np.full((np.prod(sizes), matrix.shape[1]), np.nan)
    points[:, chosen] = np.stack(np.meshgrid(*values, indexing="ij"), -1).reshape(len(points), -1)
    subject.posterior.schema.warn_of_far_values(points, "The grid")
    labels = [
        x if f.kind == "number" else f.from_floats(x) for f, x in zip(features, values, strict=True)
    ]
    return sizes, labels, points


def _grid_values(feature: Feature, seen: np.ndarray, grid: Any) -> np.ndarray:
    if np.ndim(grid):
        name = f"The grid of {feature.name!r}"
        if np.ndim(grid) != 1:
            raise ValueError(f"{name} must be a list of values.")
        column = read_vector(name, grid)
        values = feature.to_floats(column)
        if unseen := feature.unseen(column, values).present()[0]:
            raise ValueError(f"{feature.subject} had no {unseen[0]!r} in training.")
        return values
    check_count("grid", grid, 1, GRID_LIMIT)
    finite = seen[np.isfinite(seen)]
    values, counts = np.unique(finite, return_counts=True)
    if feature.kind == "category":
        values = np.sort(values[np.argsort(-counts, stable=True)[:grid]])
        return np.append(values, np.nan) if len(finite) < len(seen) else values
    if not len(values):
        raise ValueError(f"Column {feature.name!r} has no values in X. Give a grid.")
    if len(values) > grid:
        return np.unique(np.quantile(finite, np.linspace(0.01, 0.99, grid), method="nearest"))
    return values
