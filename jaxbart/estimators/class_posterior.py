"""The draws of a classifier, and their summaries as probabilities."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc
from jax.tree_util import Partial
from scipy import special

from jaxbart.chains.prediction import Predictor
from jaxbart.estimators.posterior import Posterior, Score, central_quantiles
from jaxbart.forest.bins import Bins
from jaxbart.forest.tails import log_below
from jaxbart.programs import compiled
from jaxbart.tables.weights import REPEATS, Weighting


def _scores(sums: Array, offsets: Array) -> Array:
    return sums.reshape(-1, len(offsets), sums.shape[-1]) + offsets[:, None]


@compiled
def _probabilities(sums: Array, offsets: Array) -> Array:
    """Turn `(forest, row)` into `(draw, class, row)`. A single offset means the probit link."""
    scores = _scores(sums, offsets)
    if len(offsets) == 1:
        return erfc(scores * np.array([[1], [-1]], np.float32) * 0.5**0.5) / 2
    return jax.nn.softmax(scores, axis=1)


@compiled
def _mean_probabilities(sums: Array, offsets: Array) -> Array:
    return jnp.mean(_probabilities(sums, offsets), axis=0)


def mean_probabilities(predictor: Predictor, bins: Bins, offsets: np.ndarray) -> np.ndarray:
    """Give the `(row, class)` posterior means."""
    summary = partial(_mean_probabilities, offsets=offsets)
    means = predictor.summarise(bins, max(len(offsets), 2), summary)
    return (means / means.sum(axis=0)).T


@compiled
def _log_probabilities(sums: Array, labels: Array, offsets: Array) -> Array:
    """Give `(draw, row)` logs, which stay finite where a probability would round to 0."""
    scores = _scores(sums, offsets)
    if len(offsets) == 1:
        return log_below(jnp.where(labels == 1, scores[:, 0], -scores[:, 0]))
    return jnp.take_along_axis(jax.nn.log_softmax(scores, axis=1), labels[None, None], 1)[:, 0]


@dataclass(frozen=True)
class ClassPosterior(Posterior):
    """Each draw has a forest per entry of `offsets`: one for probit, and one a class for logit."""

    estimator = "BARTClassifier"

    classes: np.ndarray
    offsets: np.ndarray
    num_chains: int
    weighting: Weighting = field(default=REPEATS, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.state:
            return self.state.shape
        return self.num_chains, len(self.forests) // (self.num_chains * self.forests_per_draw)

    @property
    def forests_per_draw(self) -> int:
        return len(self.offsets)

    @property
    def link(self) -> Partial:
        return Partial(_probabilities, offsets=self.offsets)

    def scores(self) -> dict[Any, Score]:
        size, name, signs = len(self.offsets), "probit", np.array([[-1.0], [1.0]])
        if size == 2:
            name, signs = "log odds", 2 * np.eye(2) - 1
        elif size > 2:
            name, signs = "centred log probability", np.eye(size) - 1 / size
        return {
            label: Score(f"{name} of {label}", float(row @ self.offsets), signs=row)
            for label, row in zip(self.classes.tolist(), signs, strict=True)
        }

    def losses(self, sums: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Give the `(draw, row)` log losses of `(draw, forest, row)` sums on the host."""
        scores = sums + self.offsets[:, None]
        if len(self.offsets) == 1:
            return -special.log_ndtr((2 * labels - 1) * scores[:, 0])
        return -special.log_softmax(scores, axis=1)[:, labels, np.arange(len(labels))]

    def _by_row(self, sums: Array) -> Array:
        return sums.__array_namespace__().asarray(_probabilities(sums, self.offsets))

    def mean(self, bins: Bins) -> np.ndarray:
        """Give the `(row, class)` posterior means."""
        return mean_probabilities(self.predictor, bins, self.offsets)

    def draws(self, bins: Bins) -> np.ndarray:
        """Give `(chain, draw, row, class)` draws."""
        draws = self._all_draws(
            bins, len(self.classes), lambda sums: self._by_row(sums).reshape(-1, sums.shape[-1])
        )
        draws /= draws.sum(axis=2, keepdims=True)
        return draws.swapaxes(2, 3)

    def log_probabilities(self, bins: Bins, labels: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` draws for the numbered class of each row."""
        summary = partial(_log_probabilities, offsets=self.offsets)
        return self._all_draws(bins, 1, summary, labels.astype(np.int32))[:, :, 0]

    def interval(self, bins: Bins, level: float) -> np.ndarray:
        """Give `(row, class, 2)` intervals."""

        def summary(sums: Array) -> np.ndarray:
            draws = self._by_row(sums)
            ends = central_quantiles(draws.reshape(len(draws), -1), level)
            return ends.reshape(-1, sums.shape[-1])

        ends = self.predictor.summarise(bins, 2 * len(self.classes), summary)
        return ends.reshape(2, len(self.classes), -1).T
