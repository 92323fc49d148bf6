"""The draws of a causal forest, and their summaries in the units of the outcome."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import sparse, special, stats

from jaxbart.chains.prediction import Predictor
from jaxbart.estimators.posterior import Posterior, Score, affine, central_quantiles
from jaxbart.estimators.propensity import Propensity
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import FeatureNet, SplitNet

LEAST_CODING = 0.02  # Every row says a little of its effect, however sure its treatment was.


def code(treatment: np.ndarray | float, propensity: np.ndarray) -> np.ndarray:
    """Give the multiple of the effect that a row adds to its baseline."""
    return treatment - propensity.clip(LEAST_CODING, 1 - LEAST_CODING)


def with_propensity(net: SplitNet, cutpoints: np.ndarray) -> SplitNet:
    """Add the propensity as a last feature."""
    return SplitNet((*net.features, FeatureNet.ordered(cutpoints, np.zeros(0))))


class Subjects(NamedTuple):
    """New rows, with their propensities as a last column of the bins and as they are."""

    bins: Bins
    propensity: np.ndarray


@dataclass(frozen=True)
class CausalPosterior(Posterior):
    """The forests are the effect, and `others["baseline"]` is the baseline.

    The mean is `offset + spread * (baseline + code * effect)`. With a `probit_offset`, the term in
    brackets is added to that and goes through the normal distribution function.

    Attributes
    ----------
    sigma : ndarray, shape (chain, draw)
        NaN for a binary outcome.
    classes : ndarray
        The two values of a binary outcome; otherwise empty.
    propensity : Propensity or None
        None if the user gave it.
    """

    estimator = "BARTCausal"
    is_linear = True

    sigma: np.ndarray
    offset: float
    spread: float
    probit_offset: float | None
    classes: np.ndarray
    propensity_cuts: np.ndarray
    propensity: Propensity | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sigma.shape

    @property
    def num_columns(self) -> int:
        return super().num_columns + 1

    @property
    def link(self) -> Partial:
        return Partial(affine, 0.0, self.scores()[None].unit)

    def scores(self) -> dict[Any, Score]:
        if not self.is_binary:
            return {None: Score("effect", 0.0, self.spread)}
        label = f" of {self.classes[1]}" if self.has_labels else ""
        return {None: Score(f"effect on the probit{label}", 0.0)}

    @property
    def has_labels(self) -> bool:
        """Whether the outcome is one of two labels that are not numbers."""
        return self.is_binary and self.classes.dtype != float

    @property
    def quantity(self) -> str:
        """What an effect is on."""
        return f"chance of {self.classes[1]}" if self.has_labels else "mean of y"

    def subjects(self, matrix: np.ndarray, propensity: np.ndarray) -> Subjects:
        """Read the float64 matrix of new rows."""
        net = with_propensity(self.net, self.propensity_cuts)
        return Subjects(net.bin(np.column_stack([matrix, propensity])), propensity)

    def _scores(self, sums: Array | np.ndarray, coding: np.ndarray) -> np.ndarray:
        effect, baseline = np.split(np.asarray(sums), 2)
        return baseline + coding * effect + (self.probit_offset or 0)

    def _means(self, sums: Array | np.ndarray, coding: np.ndarray) -> np.ndarray:
        scores = self._scores(sums, coding)
        return self.offset + self.spread * (special.ndtr(scores) if self.is_binary else scores)

    @property
    def is_binary(self) -> bool:
        """Whether the outcome is."""
        return self.probit_offset is not None

    @property
    def _effect_predictor(self) -> Predictor:
        return self.joint_predictor if self.is_binary else self.predictor

    def _effects(self, sums: Array | np.ndarray, propensity: np.ndarray) -> np.ndarray:
        """Give `(draw, row)` effects. Only those on a binary outcome need the baseline's sums."""
        if not self.is_binary:
            return self.spread * np.asarray(sums, float)
        treated, control = (special.ndtr(self._scores(sums, code(z, propensity))) for z in (1, 0))
        return self.spread * (treated - control)

    def effect_draws(self, subjects: Subjects) -> np.ndarray:
        """Give `(chain, draw, row)` draws."""
        return self._all_draws(
            subjects.bins, 1, self._effects, subjects.propensity, joint=self.is_binary
        )[:, :, 0]

    def effect_mean(self, subjects: Subjects) -> np.ndarray:
        """Give the `(row,)` posterior mean."""
        if not self.is_binary:
            return self.spread * self.predictor.mean(subjects.bins)
        return self.joint_predictor.summarise(
            subjects.bins,
            1,
            lambda *block: self._effects(*block).mean(axis=0)[None],
            subjects.propensity,
        )[0]

    def effect_interval(self, subjects: Subjects, level: float) -> np.ndarray:
        """Give `(row, 2)` intervals."""
        return self._effect_predictor.summarise(
            subjects.bins,
            2,
            lambda *x: central_quantiles(self._effects(*x), level),
            subjects.propensity,
        ).T

    def average_effects(self, subjects: Subjects, shares: sparse.csr_array) -> np.ndarray:
        """Give `(chain, draw, average)` draws; `shares` is `(row, average)`."""
        parts = self._effect_predictor.map_blocks(
            subjects.bins,
            lambda rows, sums: self._effects(sums, subjects.propensity[rows]) @ shares[rows],
        )
        return np.sum(parts, axis=0).reshape(*self.shape, -1)

    def outcome_mean(self, subjects: Subjects, treatment: np.ndarray) -> np.ndarray:
        """Give the `(row,)` posterior mean of the outcome."""
        coding = code(treatment, subjects.propensity)
        return self.joint_predictor.summarise(
            subjects.bins, 1, lambda *block: self._means(*block).mean(axis=0)[None], coding
        )[0]

    def outcome_draws(self, subjects: Subjects, treatment: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` draws of the outcome's mean."""
        coding = code(treatment, subjects.propensity)
        return self._all_draws(subjects.bins, 1, self._means, coding, joint=True)[:, :, 0]

    def log_likelihood(
        self, subjects: Subjects, treatment: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        """Give `(chain, draw, row)` logs. A binary `y` holds signs."""

        def summary(sums: Array, coding: np.ndarray, y: np.ndarray) -> np.ndarray:
            if self.is_binary:
                return special.log_ndtr(y * self._scores(sums, coding))
            return stats.norm.logpdf(y, self._means(sums, coding), self.sigma.reshape(-1, 1))

        coding = code(treatment, subjects.propensity)
        return self._all_draws(subjects.bins, 1, summary, coding, y, joint=True)[:, :, 0]
