"""Positive outcomes whose standard deviation is in proportion to their mean."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxbart.families.base import At, Family, exp
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.counts import MAX_SCALE, log_gamma_remainder
from jaxbart.families.lognormal import check_positive
from jaxbart.model.forms import GENERAL, POISSON, Form, Poisson
from jaxbart.model.observed import Observed
from jaxbart.tables.table import Table

LOG_SHAPE_SD = 3.0


@dataclass(frozen=True)
class Gamma(Family, name="gamma"):
    """y has the mean `exp(mean)`, and the variance `exp(mean)**2 / (alpha * exp(shape))`."""

    predictors: ClassVar = ("mean", "shape")
    is_positive: ClassVar = True

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return check_positive(super().read(y, table, inputs), "gamma")

    def calibrate(self, study: Study) -> Calibration:
        """The sampler's "mean" is minus the log of the mean, in which the form is Poisson."""
        y = study.y / np.exp(study.offset)
        spread = study.mean(y)
        # Values far below the mean say little about it, so they must not widen the prior.
        logs = np.log(y / spread + 0.1)
        reach, sd = max(study.hosts.spread(logs) / 2, 1e-4), max(study.sd(logs), 1e-4)
        mean = Predictor(POISSON, 0.0, reach, sd, np.log(spread), -1.0, max_scale=MAX_SCALE)
        predictors = {"mean": mean, "shape": Predictor.second(GENERAL, "alpha")}
        return Calibration(predictors, {"alpha": (-2 * np.log(sd), LOG_SHAPE_SD)}, spread=spread)

    def _shape(self, at: At) -> Any:
        return at["alpha"] * exp(at["shape"])

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        return -np.log(y)

    def log_prob(self, y: Array, at: At) -> Array:
        shape, miss = self._shape(at), jnp.log(y) + at["mean"]
        # Stirling's formula lets the large terms cancel on paper.
        constant = jnp.log(shape / (2 * np.pi)) / 2 - log_gamma_remainder(shape)
        return shape * (miss - jnp.expm1(miss)) + constant

    def mean(self, at: At) -> Any:
        return exp(-at["mean"])

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        counts = jnp.broadcast_to(data.weights * self._shape(at), data.y.shape)
        counts = jnp.minimum(
            counts, jnp.exp(data.priors["logs"]["alpha"][0]) / data.heat
        )  # In warm-up.
        return Poisson(counts, jnp.log(counts * data.y))

    def distribution(self, at: At) -> Any:
        return stats.gamma(self._shape(at), scale=self.mean(at) / self._shape(at))
