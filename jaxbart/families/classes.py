"""What families of labels share. Their y is each label's place among the classes."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbart.families.base import At, Family
from jaxbart.families.calibration import Study
from jaxbart.model.gibbs import Residuals
from jaxbart.model.observed import Observed
from jaxbart.programs import compiled
from jaxbart.tables.columns import Labels
from jaxbart.tables.inputs import read_outcome
from jaxbart.tables.labels import check_labels
from jaxbart.tables.table import Table

PROBIT_REACH = 3.0
LOGIT_REACH = 5.0  # Log odds are about 1.7 times the probit.
MOST_REPEATS = 10  # A probit's latent variables cost a row for each repeat.


def has_few_repeats(study: Study) -> bool:
    """Say whether the weights are whole and small, so that each repeat can have its own row."""
    hosts, weights = study.hosts, study.weights
    is_whole = all(hosts.gather(np.array_equal(weights, weights.round())))
    return is_whole and hosts.mean(weights) <= MOST_REPEATS


def class_shares(study: Study) -> np.ndarray:
    """Give each class's share of the weight."""
    totals = study.hosts.sum(np.bincount(study.y, study.weights, study.num_classes))
    return totals / totals.sum()


def count_by_kind(y: np.ndarray, weights: np.ndarray, kinds: np.ndarray, size: int) -> np.ndarray:
    """Give the `(class, kind)` total weights."""
    count = kinds.max() + 1
    return np.bincount(y * count + kinds, weights, size * count).reshape(size, count)


@dataclass(frozen=True)
class Classes(Family):
    """A family of labels needs `calibrate`, `log_prob` and `probabilities`."""

    has_classes: ClassVar = True
    predicts_labels: ClassVar = True
    is_discrete: ClassVar = True

    def read_labels(self, y: Any, table: Table) -> Labels:
        """Give the labels of the training rows."""
        return check_labels(read_outcome(y, table))

    def pool(
        self, y: np.ndarray, weights: np.ndarray, kinds: np.ndarray, size: int, repeats: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Merge the rows of one kind; give the new rows' kinds, sampler's y and weights.

        With `repeats`, each observation gets a row of its own instead.
        """
        counts = count_by_kind(y, weights, kinds, size)
        cells = np.repeat(np.arange(counts.size), np.int64(counts if repeats else counts > 0).flat)
        y, kinds = np.divmod(cells, counts.shape[1])
        return kinds, y, np.ones(len(y)) if repeats else counts.flat[cells]

    def probabilities(self, at: At) -> Array:
        """Give the chance of each class, along a new first axis."""
        raise NotImplementedError

    def mean(self, at: At) -> Any:
        return compiled_probabilities(self.static, at)

    def f(self, at: At) -> Array:
        return self.mean(at)

    def residuals(self, data: Observed, at: At) -> Residuals:
        chances, weights = self.mean(at), data.weights
        return Residuals(weights * (data.y - chances), weights * chances * (1 - chances), weights)

    def log_density(self, y: np.ndarray, at: At) -> Any:
        """It stays finite where a probability would round to 0."""
        return _log_prob(self.static, y.astype(np.float32), at)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        below = np.cumsum(np.asarray(compiled_probabilities(self.static, at))[:-1], axis=0)
        return np.sum(rng.random(below.shape[1:]) > below, axis=0)


@partial(compiled, num_static=1)
def compiled_probabilities(family: Classes, at: At) -> Array:
    """Give `family.probabilities(at)`."""
    return family.probabilities(at)


@partial(compiled, num_static=1)
def mean_probabilities(family: Classes, at: At) -> Array:
    """Give the `(class, row)` means over the draws."""
    return jnp.mean(family.probabilities(at), axis=1)


@partial(compiled, num_static=1)
def _log_prob(family: Classes, y: Array, at: At) -> Array:
    return family.log_prob(y, at)
