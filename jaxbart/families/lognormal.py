"""Positive outcomes whose logs are normal."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxbart.families.base import At, Family, exp
from jaxbart.families.calibration import Calibration, Study
from jaxbart.families.normal import Normal
from jaxbart.messages import refuse_rows
from jaxbart.model.forms import Form
from jaxbart.model.gibbs import Residuals
from jaxbart.model.observed import Observed
from jaxbart.tables.table import Table

OF_LOGS = Normal()


def _in_logs(data: Observed) -> Observed:
    return replace(data, y=jnp.log(data.y))


@dataclass(frozen=True)
class LogNormal(Family, name="lognormal"):
    """`log(y) ~ Normal(mean, sigma * exp(scale))`. Predictions are of y, and not of its log."""

    predictors: ClassVar = ("mean", "scale")
    mean_reads: ClassVar = ("mean", "scale")
    inputs: ClassVar = ("precision",)
    is_positive: ClassVar = True
    scale_name: ClassVar = "mean of log y"

    start, sample_prior = staticmethod(OF_LOGS.start), staticmethod(OF_LOGS.sample_prior)
    traces = staticmethod(OF_LOGS.traces)

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return check_positive(super().read(y, table, inputs), "lognormal")

    def calibrate(self, study: Study) -> Calibration:
        """Divide y by its geometric mean, and leave the logs in their own unit."""
        found = OF_LOGS.calibrate_on(study, np.log(study.y) - study.offset)
        mean, width, (guess, sd) = found.first, found.spread, found.log_priors["sigma"]
        mean = replace(mean, reach=mean.reach * width, sd=mean.sd * width, unit=1.0)
        changes: Any = {
            "predictors": found.predictors | {"mean": mean},
            "log_priors": {"sigma": (guess + np.log(width), sd)},
            "priors": {"hot": found.priors["hot"] * width**2},
            "units": {name: unit / width for name, unit in found.units.items()},
        }
        found = replace(found, shift=0.0, spread=float(np.exp(found.shift)), **changes)
        return OF_LOGS.with_noise_prior(found)

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        return OF_LOGS.log_constant(y, inputs) - np.log(y)

    def log_prob(self, y: Array, at: At) -> Array:
        return OF_LOGS.log_prob(jnp.log(y), at)

    def mean(self, at: At) -> Any:
        return exp(at["mean"] + OF_LOGS.variance(at) / 2)

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        return OF_LOGS.likelihood(key, predictor, _in_logs(data), at)

    def update(self, key: Array, parameters: At, data: Observed, at: At) -> At:
        return OF_LOGS.update(key, parameters, _in_logs(data), at)

    def residuals(self, data: Observed, at: At) -> Residuals:
        return OF_LOGS.residuals(_in_logs(data), at)

    def distribution(self, at: At) -> Any:
        return stats.lognorm(OF_LOGS.noise(at), scale=np.exp(at["mean"]))


def check_positive(y: np.ndarray, name: str) -> np.ndarray:
    """Refuse outcomes that are not above 0."""
    refuse_rows("y is negative", y < 0)
    refuse_rows(f'y is 0, which takes family=families.Hurdle("{name}"),', y == 0)
    return y
