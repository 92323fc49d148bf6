"""The function that an explanation is about: a fitted model's, on the scale where trees add."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from jaxbart.chains.boxes import Boxes
from jaxbart.estimators.base import ForestEstimator
from jaxbart.estimators.posterior import Posterior, Score
from jaxbart.forest.arguments import check_choice
from jaxbart.limits import check_memory
from jaxbart.tables.table import find_column


def posterior_of(model: Any) -> Posterior:
    """Give the draws of a fitted estimator."""
    if not isinstance(model, ForestEstimator):
        raise TypeError(f"Pass a fitted jaxbart estimator; got a {type(model).__name__}.")
    return model._fitted


@dataclass(frozen=True)
class Subject:
    """A model's `score`."""

    posterior: Posterior
    score: Score

    @classmethod
    def of(cls, model: Any, of_class: Any) -> "Subject":
        """Choose the score of a class, if there are classes."""
        scores = posterior_of(model).scores()
        if of_class is None and len(scores) > 2:
            raise ValueError(f"Say which class to explain: set of_class to one of {list(scores)}.")
        if of_class is not None:
            check_choice("of_class", of_class, list(scores))
        return cls(
            model._fitted, list(scores.values())[-1] if of_class is None else scores[of_class]
        )

    @property
    def names(self) -> list[str]:
        """The features' names."""
        return self.posterior.schema.names

    def position(self, feature: Any) -> int:
        """Find a feature by its name or its position."""
        return find_column("feature", feature, self.names, len(self.names))

    def boxes(self, draws: bool, size: int) -> Boxes:
        """Give the score of each draw, or their mean. Each will make `size` numbers."""
        check_choice("draws", draws, (False, True))
        count = math.prod(self.posterior.shape)
        check_memory(16 * size * (count if draws else 1), "The explanation", "Pass fewer rows.")
        signs = sparse.kron(sparse.eye_array(count), [self.score.signs], "csr")
        boxes = self.posterior.boxes.mix(signs)
        return boxes if draws else boxes.mean()

    def estimate(self, values: np.ndarray, draws: bool) -> tuple[np.ndarray, Any, str]:
        """Give the fields of an `Estimate` from `(function, ...)` values in the user's units."""
        by_chain = values.reshape(*self.posterior.shape, *values.shape[1:]) if draws else None
        return values.mean(axis=0), by_chain, self.score.name
