"""Shares that lie strictly between 0 and 1."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special, stats

from jaxbart.families.base import At, Family, exp
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.counts import log_gamma_remainder
from jaxbart.messages import refuse_rows
from jaxbart.model.forms import GENERAL
from jaxbart.tables.table import Table

LOG_PRECISION_SD = 3.0


@dataclass(frozen=True)
class Beta(Family, name="beta"):
    """y has the mean `m = expit(mean)`, and the variance `m (1 - m) / (1 + phi exp(precision))`."""

    predictors: ClassVar = ("mean", "precision")
    is_positive: ClassVar = True
    scale_name: ClassVar = "log odds of the mean"

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        values = super().read(y, table, inputs)
        refuse_rows("y is not strictly between 0 and 1", (values <= 0) | (values >= 1))
        return values

    def calibrate(self, study: Study) -> Calibration:
        share, sd = study.mean(study.y), max(study.sd(study.y), 1e-5)
        logits = special.logit(0.9 * study.y + 0.1 * share) - study.offset
        reach, spread = max(study.hosts.spread(logits) / 2, 1e-4), max(study.sd(logits), 1e-4)
        mean = Predictor(GENERAL, special.logit(share) - study.mean(study.offset), reach, spread)
        predictors = {"mean": mean, "precision": Predictor.second(GENERAL, "phi")}
        guess = np.log(share * (1 - share) / sd**2)
        return Calibration(predictors, {"phi": (guess, LOG_PRECISION_SD)})

    def to_sampler(self, y: np.ndarray, num_classes: int) -> np.ndarray:
        return special.logit(y)  # Float32 would round a share near 1 to 1.

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        return -np.log(y) - np.log1p(-y) - np.log(2 * np.pi) / 2

    def log_prob(self, y: Array, at: At) -> Array:
        """Stirling's formula lets the large terms of the log-gamma functions cancel on paper."""
        log_phi = jnp.log(at["phi"]) + at["precision"]
        total = -log_phi / 2 + log_gamma_remainder(jnp.exp(log_phi))
        for sign in 1, -1:
            log_share = jax.nn.log_sigmoid(sign * at["mean"])
            miss, count = jax.nn.log_sigmoid(sign * y) - log_share, jnp.exp(log_phi + log_share)
            total += count * (miss - jnp.expm1(miss)) + (log_phi + log_share) / 2
            total -= log_gamma_remainder(count)
        return total

    def mean(self, at: At) -> Any:
        return 1 / (1 + exp(-at["mean"]))

    def distribution(self, at: At) -> Any:
        phi, logits = at["phi"] * exp(at["precision"]), np.asarray(at["mean"], float)
        return stats.beta(phi * special.expit(logits), phi * special.expit(-logits))
