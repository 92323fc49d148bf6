"""Noise with heavy tails, so that outliers move the fit little."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxbart.families.base import At
from jaxbart.families.calibration import Calibration, Study
from jaxbart.families.counts import log_gamma_remainder
from jaxbart.families.location import LocationScale
from jaxbart.forest.arguments import check_number
from jaxbart.forest.variates import log_gamma_variates
from jaxbart.model.forms import Form, Poisson
from jaxbart.model.observed import Observed

DF_PRIOR = 2.0, 1.0  # The mean and standard deviation of its log.


@dataclass(frozen=True)
class StudentT(LocationScale, name="student_t"):
    """`y = mean + sigma * exp(scale) * t`, where `t` has `df` degrees of freedom.

    By default `df` is learned.
    """

    df: float | None = None

    def check_settings(self) -> None:
        if self.df is not None:
            check_number("df", self.df, 0.1, 1e4)

    def calibrate(self, study: Study) -> Calibration:
        found = self.calibrate_robustly(study)
        return replace(found, log_priors=found.log_priors | ({} if self.df else {"df": DF_PRIOR}))

    def _df_and_squares(self, y: Array, at: At) -> tuple[Any, Array]:
        return at.get("df", self.df), ((y - at["mean"]) / self.noise(at)) ** 2

    def log_prob(self, y: Array, at: At) -> Array:
        df, squares = self._df_and_squares(y, at)
        half = jnp.float32(df) / 2  # Stirling's formula lets the large terms cancel on paper.
        constant = log_gamma_remainder(half) - log_gamma_remainder(half + 0.5)
        constant += np.log(2 * np.pi * np.e).item() / 2 - half * jnp.log1p(1 / df)
        return -(df + 1) / 2 * jnp.log1p(squares / df) - constant - self.log_noise(at)

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        """Any power of a t density is a mixture of normal ones, with a gamma precision."""
        df, squares = self._df_and_squares(data.y, at)
        weights = jnp.broadcast_to(data.weights, squares.shape)
        gammas = jnp.exp(log_gamma_variates(key, jnp.where(weights > 0, weights, 1) * (df + 1) / 2))
        factors = (weights > 0) * 2 * gammas / (df + squares)
        if predictor == "mean":
            return self.cooled(data.y, factors, data, at)
        return Poisson(weights / 2, jnp.log(factors * squares / 2 + 1e-12 * weights) - at["scale"])

    def distribution(self, at: At) -> Any:
        return stats.t(at.get("df", self.df), np.asarray(at["mean"]), self.noise(at))
