"""Counts with an exposure: Poisson, and negative binomial."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxbart.families.base import At, Family, exp
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.forest.arguments import check_number
from jaxbart.forest.leaves import log_quotient, stirling_remainder
from jaxbart.messages import refuse_rows
from jaxbart.model import forms
from jaxbart.model.gibbs import Residuals
from jaxbart.model.observed import Observed
from jaxbart.tables.table import Table

COUNT_LIMIT = 10**9
HOT_COUNT = 0.3
MAX_SCALE = 3.0  # Beyond it, rare draws in which two large leaves overlap dominate the mean.
DISPERSION_PRIOR = 2.0, 3.0  # The mean and standard deviation of its log.


def check_counts(name: str, counts: np.ndarray, hint: str = "") -> np.ndarray:
    """Refuse what is no whole number from 0 up."""
    refuse_rows(f"{name} is negative", counts < 0)
    refuse_rows(f"{name} passes the limit of {COUNT_LIMIT:,}", counts > COUNT_LIMIT)
    # A count that was worked out from a rate may have picked up a rounding error.
    is_whole = np.isclose(counts, counts.round(), rtol=1e-12, atol=1e-6)
    refuse_rows(f"{name} must hold counts{hint}, but is not whole", ~is_whole)
    return counts.round()


@dataclass(frozen=True)
class Poisson(Family, name="poisson"):
    """Counts with mean `exposure * exp(mean)`. `offset` is the prior mean of that predictor."""

    inputs: ClassVar = ("exposure",)
    is_discrete: ClassVar = True
    is_positive: ClassVar = True
    scale_name: ClassVar = "log rate"

    offset: float | None = None

    def check_settings(self) -> None:
        if self.offset is not None:
            check_number("offset", self.offset, -700, 700)

    @property
    def static(self) -> "Poisson":
        return type(self)()

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return check_counts(
            "y", super().read(y, table, inputs), ", with any denominator as exposure"
        )

    def calibrate(self, study: Study) -> Calibration:
        amounts, hosts = np.exp(study.offset), study.hosts
        rate = max(hosts.sum(study.weights @ study.y), 0.5) / hosts.sum(study.weights @ amounts)
        centre = float(np.log(rate) if self.offset is None else self.offset)
        largest = centre + hosts.max(study.offset.max())
        check_number("The log of the largest prior mean", largest, -40, 40)
        excess = np.log(
            (study.y + 1) / (rate * amounts + 1)
        )  # The ones temper rows that say little.
        reach, sd = max(hosts.spread(excess), 1) / 2, max(study.sd(excess), 1)
        return Calibration(
            {"mean": Predictor(forms.POISSON, centre, reach, sd, max_scale=MAX_SCALE)}
        )

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        """`log_prob` is relative to a Poisson mean at the count itself, so that it stays small."""
        return stats.poisson.logpmf(y, y)

    def log_prob(self, y: Array, at: At) -> Array:
        miss = at["mean"] - jnp.log(jnp.maximum(y, 1))
        return jnp.where(y > 0, y * (miss - jnp.expm1(miss)), -jnp.exp(miss))

    def mean(self, at: At) -> Any:
        return exp(at["mean"])

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> forms.Form:
        """In warm-up, no row weighs more than a count that rises from `HOT_COUNT`."""
        weights = jnp.minimum(HOT_COUNT / (data.heat * data.y), data.weights)
        return forms.Poisson(weights * data.y, jnp.log(weights))

    def variance(self, at: At) -> Any:
        return self.mean(at)

    def residuals(self, data: Observed, at: At) -> Residuals:
        misses, weights = data.y - self.mean(at), data.weights
        return Residuals(weights * misses, weights * self.variance(at), weights)

    def distribution(self, at: At) -> Any:
        return stats.poisson(self.mean(at))


@dataclass(frozen=True)
class NegativeBinomial(Poisson, name="negative_binomial"):
    """As `Poisson`, with the variance `m + m**2 / (dispersion * exp(shape))` at the mean `m`."""

    predictors: ClassVar = ("mean", "shape")

    def calibrate(self, study: Study) -> Calibration:
        mean = replace(super().calibrate(study).first, form=forms.LOGISTIC)
        shape = Predictor.second(forms.GENERAL, "dispersion")
        return Calibration({"mean": mean, "shape": shape}, {"dispersion": DISPERSION_PRIOR})

    def _failures(self, at: At) -> Any:
        return at["dispersion"] * exp(at["shape"])

    def log_prob(self, y: Array, at: At) -> Array:
        """In this saddle-point form (Loader 2000), the large terms have cancelled on paper."""
        mean, failures, some = self.mean(at), self._failures(at), jnp.maximum(y, 1)
        trials = y + failures
        of_failures = log_quotient(mean + failures, trials, mean - y)
        of_counts = log_quotient((mean + failures) * some, trials * mean, failures * (some - mean))
        deviance = failures * of_failures + jnp.where(y > 0, y * of_counts, 0)
        return (
            log_gamma_remainder(trials)
            - log_gamma_remainder(failures)
            - jnp.log1p(y / failures) / 2
            - deviance
        )

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> forms.Form:
        """A row is a logit of `y` successes against the dispersion's number of failures."""
        failures = jnp.broadcast_to(self._failures(at), data.y.shape)
        return forms.Logistic(data.weights * data.y, data.weights * failures, -jnp.log(failures))

    def variance(self, at: At) -> Any:
        return self.mean(at) * (1 + self.mean(at) / self._failures(at))

    def distribution(self, at: At) -> Any:
        failures = np.asarray(self._failures(at), float)
        return stats.nbinom(failures, failures / (failures + self.mean(at)))


def log_gamma_remainder(x: Array) -> Array:
    """Give what the log-gamma function has beyond Stirling's formula, for any `x` above 0."""
    from_above = stirling_remainder(1 / (x + 1)) + (x + 0.5) * jnp.log1p(1 / x) - 1
    return jnp.where(x < 1, from_above, stirling_remainder(1 / jnp.maximum(x, 1)))
