"""The function that an explanation is about: a predictor, on the scale where its terms add."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxbart.chains.boxes import Boxes
from jaxbart.estimators.base import ForestEstimator
from jaxbart.forest.arguments import check_choice
from jaxbart.limits import check_memory
from jaxbart.posterior.draws import Draws
from jaxbart.posterior.posterior import Posterior
from jaxbart.tables.table import find_column
from jaxbart.terms.base import Product


def draws_of(model: Any) -> Draws:
    """Give the draws of a fitted estimator, or a part of them as it is."""
    if not isinstance(model, ForestEstimator | Draws):
        raise TypeError(f"Pass a fitted jaxbart estimator; got a {type(model).__name__}.")
    return model if isinstance(model, Draws) else model.subject_


def posterior_of(model: Any) -> Posterior:
    """Give the posterior of a model whose first predictor can be explained."""
    found = draws_of(model)
    if not isinstance(found, Posterior):
        raise ValueError(f"{found.estimator} predicts no plain sum of trees, which this needs.")
    for name in (x.place.name for x in found.terms_of() if x.forest_shape is not None and x.reads):
        raise ValueError(
            f"The forest {name!r} multiplies a column. Explain the forests one at a time, as in "
            f"model.posterior_.part({name!r})."
        )
    return found


class Score(NamedTuple):
    """`offset + unit * weights @ entries`, where the entries are those of the predictor's terms."""

    name: str
    offset: float
    unit: float
    weights: np.ndarray

    def to_units(self, sums: Any) -> Any:
        """Convert weighted sums of the terms."""
        return self.offset + self.unit * sums


def scores_of(posterior: Posterior) -> dict[Any, Score]:
    """Give what explanations are about: one score under None, or one for each class or outcome."""
    first, family, labels = posterior.calibration.first, posterior.family, posterior.entry_names
    name, weights = posterior.quantity or family.scale_name, np.eye(first.size or 1)
    if posterior.num_classes == 2 and not first.size:
        name = "probit" if getattr(family, "is_probit", False) else "log odds"
        weights = np.array([[-1.0], [1.0]])
    elif posterior.num_classes and first.size:
        name, weights = "centred log probability", weights - 1 / first.size
    elif not first.size:
        labels = [None]
    offsets = weights @ np.atleast_1d(first.shift + first.unit * first.centre)
    units = np.broadcast_to(first.unit, len(labels)).tolist()
    names = [name if label is None else f"{name} of {label}" for label in labels]
    return dict(zip(labels, map(Score, names, offsets.tolist(), units, weights), strict=True))


def loadings(posterior: Posterior) -> list[np.ndarray]:
    """Give, for each forest of the first predictor, how a draw's `(entry, forest)` sums enter."""
    found = []
    for term in posterior.terms_of():
        if term.forest_shape is not None:
            sums = np.eye(int(np.prod(term.forest_shape))).reshape(*term.forest_shape, -1)
            found.append(np.atleast_2d(term.place.spread(term.value({"sums": sums}, {}))))
    return found


def entry_boxes(posterior: Posterior, weights: np.ndarray) -> Boxes:
    """Give the forests of each draw, in the `(sum, entry)` weighted sums of the entries."""
    draws = sparse.eye_array(posterior.count)
    parts = [sparse.kron(draws, weights @ part) for part in loadings(posterior)]
    none = sparse.csr_array((posterior.count * len(weights), 1))
    return posterior.boxes.mix(sparse.hstack(parts or [none], "csr"))


def entry_products(posterior: Posterior, weights: np.ndarray) -> list[Product]:
    """Give the other parts of the first predictor, with `(draw, sum, level)` tables."""
    found = []
    for term in posterior.terms_of():
        for part in term.products(posterior.arrays.get(term.place.name, {})):
            table = term.place.spread(part.table).reshape(posterior.count, weights.shape[1], -1)
            found.append(part._replace(table=np.float32(weights) @ table))
    return found


def worth(part: Product, rows: np.ndarray, background: np.ndarray, known: Any) -> np.ndarray:
    """Give a part's `(..., row)` mean, where only the features `known` come from the `rows`."""
    knows_level, knows_factor = (feature in known for feature in part.features)
    factor = part.factor(rows if knows_factor else background)
    if knows_level:
        return part.table[..., part.code(rows)] * (factor if knows_factor else factor.mean())
    shares = np.bincount(
        part.code(background), None if knows_factor else factor, part.table.shape[-1]
    )
    mean = (part.table @ shares)[..., None] / len(background)
    return mean * factor if knows_factor else mean


@dataclass(frozen=True)
class Subject:
    """A model's `score`."""

    posterior: Posterior
    score: Score

    @classmethod
    def of(cls, model: Any, of_class: Any) -> "Subject":
        """Choose the score of a class, if there are classes."""
        posterior = posterior_of(model)
        scores = scores_of(posterior)
        if of_class is None and (len(scores) > 2 or posterior.entries):
            raise ValueError(f"Say which class to explain: set of_class to one of {list(scores)}.")
        if of_class is not None:
            check_choice("of_class", of_class, list(scores))
        return cls(posterior, list(scores.values())[-1] if of_class is None else scores[of_class])

    @property
    def names(self) -> list[str]:
        """The features' names."""
        return self.posterior.schema.names

    def read(self, X: Any) -> np.ndarray:
        """Give the matrix of rows at which every term has a value."""
        matrix = self.posterior.read(X)
        for term in self.posterior.terms_of():
            term.check_rows(self.posterior.schema, matrix)
        return matrix

    def position(self, feature: Any) -> int:
        """Find a feature by its name or its position."""
        return find_column("feature", feature, self.names, len(self.names))

    def boxes(self, draws: bool, size: int) -> Boxes:
        """Give the forests' score in each draw, or their mean. Each will make `size` numbers."""
        check_choice("draws", draws, (False, True))
        count = self.posterior.count if draws else 1
        check_memory(16 * size * count, "The explanation", "Pass fewer rows.")
        boxes = entry_boxes(self.posterior, self.score.weights[None])
        return boxes if draws else boxes.mean()

    def products(self, draws: bool) -> list[Product]:
        """Give the rest of the score in the same way, with `(function, level)` tables."""
        parts = entry_products(self.posterior, self.score.weights[None])
        return [x._replace(table=x.table[:, 0] if draws else x.table.mean(axis=0)) for x in parts]

    def estimate(self, values: np.ndarray, draws: bool) -> tuple[np.ndarray, Any, str]:
        """Give the fields of an `Estimate` from `(function, ...)` values in the user's units."""
        by_chain = values.reshape(*self.posterior.shape, *values.shape[1:]) if draws else None
        return values.mean(axis=0), by_chain, self.score.name
