"""Successes and failures: one label of two in each row, or a count out of some trials."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special, stats

from jaxbart.families.base import At, Family
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.classes import (
    LOGIT_REACH,
    PROBIT_REACH,
    Classes,
    count_by_kind,
    has_few_repeats,
)
from jaxbart.families.counts import check_counts
from jaxbart.forest.arguments import check_choice, check_number
from jaxbart.forest.tails import log_below, normal_excess
from jaxbart.forest.variates import to_uniform
from jaxbart.messages import refuse_rows
from jaxbart.model.forms import GAUSSIAN, GENERAL, LOGISTIC, Form, Gaussian, Logistic
from jaxbart.model.gibbs import Residuals
from jaxbart.model.observed import Observed
from jaxbart.programs import compiled
from jaxbart.tables.table import Table


@dataclass(frozen=True)
class _Link:
    """The chance of a success. `offset` is the prior mean of the predictor."""

    link: str = "logit"
    offset: float | None = None

    def check_settings(self) -> None:
        check_choice("link", self.link, ("logit", "probit"))
        if self.offset is not None:
            check_number("offset", self.offset, -40, 40)

    @property
    def static(self) -> Any:
        return type(self)(self.link)

    @property
    def is_probit(self) -> bool:
        return self.link == "probit"

    def _calibrate(self, study: Study, share: float, probit_form: str) -> Calibration:
        centre = (special.ndtri if self.is_probit else special.logit)(share)
        centre = float(centre - study.mean(study.offset) if self.offset is None else self.offset)
        form, reach = (probit_form, PROBIT_REACH) if self.is_probit else (LOGISTIC, LOGIT_REACH)
        return Calibration({"mean": Predictor(form, centre, reach, reach / PROBIT_REACH)})

    def _chance(self, value: Any) -> Array:
        return _probit(value) if self.is_probit else jax.nn.sigmoid(value)

    def _log_prob(self, successes: Array, failures: Array, value: Array) -> Array:
        log_chance = log_below if self.is_probit else jax.nn.log_sigmoid
        return successes * log_chance(value) + failures * log_chance(-value)


@compiled
def _probit(value: Array) -> Array:
    return lax.erfc(value * -(0.5**0.5)) / 2


@dataclass(frozen=True)
class Bernoulli(_Link, Classes, name="bernoulli"):
    """Two classes. The predictor is the log odds of the second, or with `link="probit"` its probit.

    The sampler's y is the second class's share of a row's weight.
    """

    predicts_labels: ClassVar = False

    def calibrate(self, study: Study) -> Calibration:
        if study.num_classes != 2:
            raise ValueError(
                f"The Bernoulli family takes two classes, but y has {study.num_classes} classes. "
                'Use the "categorical" or the "ordinal" family, or "binomial" for counts.'
            )
        form = GAUSSIAN if has_few_repeats(study) else GENERAL
        return self._calibrate(study, study.mean(study.y), form)

    def pool(
        self, y: np.ndarray, weights: np.ndarray, kinds: np.ndarray, size: int, repeats: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.is_probit:
            return super().pool(y, weights, kinds, size, repeats)
        counts = count_by_kind(y, weights, kinds, size)
        return np.arange(counts.shape[1]), counts[1] / counts.sum(axis=0), counts.sum(axis=0)

    def log_prob(self, y: Array, at: At) -> Array:
        if self.is_probit:
            return log_below((2 * y - 1) * at["mean"])
        return self._log_prob(y, 1 - y, at["mean"])

    def mean(self, at: At) -> Any:
        return self._chance(at["mean"])

    def probabilities(self, at: At) -> Array:
        return jnp.stack([self._chance(-at["mean"]), self._chance(at["mean"])])

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        if not self.is_probit:
            return Logistic(data.weights * data.y, data.weights * (1 - data.y), jnp.float32(0))
        # The normal variate behind each label (Albert and Chib 1993).
        signs, shares = 2 * data.y - 1, to_uniform(jax.random.bits(key, data.y.shape, jnp.uint32))
        return Gaussian(signs * normal_excess(-signs * at["mean"], shares), jnp.float32(1))

    def distribution(self, at: At) -> Any:
        return stats.bernoulli(np.asarray(self.mean(at), float))


@dataclass(frozen=True)
class Binomial(_Link, Family, name="binomial"):
    """The number of successes in each row's `trials`, with the links of `Bernoulli`."""

    inputs: ClassVar = ("trials",)
    is_discrete: ClassVar = True
    is_positive: ClassVar = True
    scale_name: ClassVar = "link of the chance"

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        counts = check_counts("y", super().read(y, table, inputs), " of successes")
        refuse_rows("y is larger than trials, which is 1 unless given,", counts > inputs["trials"])
        return counts

    def calibrate(self, study: Study) -> Calibration:
        sums = (study.hosts.sum(study.weights @ x) for x in (study.y, study.inputs["trials"]))
        return self._calibrate(study, (next(sums) + 0.5) / (next(sums) + 1), GENERAL)

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        return stats.binom.logpmf(y, inputs["trials"], y / np.maximum(inputs["trials"], 1))

    def log_prob(self, y: Array, at: At) -> Array:
        """It is relative to a chance equal to the row's own share, so that it stays small."""
        failures, some = at["trials"] - y, jnp.maximum(at["trials"], 1)
        most = sum(x * jnp.log(jnp.maximum(x, 1) / some) for x in (y, failures))
        return self._log_prob(y, failures, at["mean"]) - most

    def mean(self, at: At) -> Any:
        return at["trials"] * self._chance(at["mean"])

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        failures = at["trials"] - data.y
        return Logistic(data.weights * data.y, data.weights * failures, jnp.float32(0))

    def residuals(self, data: Observed, at: At) -> Residuals:
        mean, weights = self.mean(at), data.weights
        variances = weights * mean * self._chance(-at["mean"])
        return Residuals(weights * (data.y - mean), variances, weights)

    def distribution(self, at: At) -> Any:
        chance = (special.ndtr if self.is_probit else special.expit)(np.asarray(at["mean"], float))
        return stats.binom(np.asarray(at["trials"]).astype(int), chance)
