"""Quantile regression, by way of the asymmetric Laplace distribution (Yu and Moyeed 2001)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxbart.families.base import At
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.location import LocationScale
from jaxbart.forest.arguments import check_number
from jaxbart.forest.variates import to_normal, to_uniform
from jaxbart.model.forms import Form, Gaussian, Poisson
from jaxbart.model.observed import Observed

TEMPERING = 0.85  # With 1, held-out quantiles of heavy-tailed noise lie too far out.


@dataclass(frozen=True)
class Quantile(LocationScale):
    """The predictor "mean", which `predict` gives, is the quantile of y at the level `q`.

    The likelihood is raised to a `power`. Few outcomes are asymmetric Laplace, and the whole
    likelihood would make a fit too sure of its quantile, most of all in the tails.
    """

    scale_name: ClassVar = "quantile of y"

    q: float = 0.5
    power: float | None = None

    def check_settings(self) -> None:
        check_number("q", self.q, 0.001, 0.999, closed=True)
        if self.power is not None:
            check_number("power", self.power, 0, np.inf)

    def _tempered(self, data: Observed) -> Observed:
        """Under normal noise, `matched` would give the posterior the variance of the estimate."""
        matched = stats.norm.pdf(stats.norm.ppf(self.q)) ** 2 / (self.q * (1 - self.q))
        return replace(data, weights=data.weights * (self.power or float(matched**TEMPERING)))

    def update(self, key: Array, parameters: At, data: Observed, at: At) -> At:
        return super().update(key, parameters, self._tempered(data), at)

    def calibrate(self, study: Study) -> Calibration:
        found = self.calibrate_robustly(study, self.q)
        log_guess, sd = found.log_priors["sigma"]
        log_guess += stats.norm.logpdf(stats.norm.ppf(self.q))  # The mean loss of normal noise.
        scale = Predictor.second(found.predictors["scale"].form, "sigma", unit=-1.0, reach=1.0)
        predictors = found.predictors | {"scale": scale}
        return replace(found, predictors=predictors, log_priors={"sigma": (log_guess, sd)})

    def noise(self, at: At) -> Any:
        """The sampler's "scale" adds to the log of the loss's rate, which suits its leaves."""
        return super().noise(at | {"scale": 2 * at["scale"]})

    def log_noise(self, at: At) -> Array:
        return jnp.log(at["sigma"]) - at["scale"]

    def _loss(self, y: Array, at: At) -> Array:
        misses = (y - at["mean"]) / self.noise(at)
        return misses * (self.q - (misses < 0))

    def log_prob(self, y: Array, at: At) -> Array:
        return np.log(self.q * (1 - self.q)).item() - self.log_noise(at) - self._loss(y, at)

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        weights = jnp.broadcast_to(self._tempered(data).weights, data.y.shape)
        if predictor == "scale":
            return Poisson(
                weights, jnp.log(weights * (self._loss(data.y, at) + 1e-6)) - at["scale"]
            )
        # The loss is |miss| / 2 plus a line. The first is a mixture of normal densities, whose
        # precision is inverse Gaussian (Michael, Schucany and Haas 1976).
        noise = jnp.maximum(self.noise(at), jnp.sqrt(data.priors["hot"] * data.heat) / 3)
        rate = jnp.where(weights > 0, weights, 1) / (2 * noise)
        uniforms = to_uniform(jax.random.bits(key, (2, *data.y.shape), jnp.uint32))
        distance, half = rate * jnp.abs(data.y - at["mean"]), to_normal(uniforms[0]) ** 2 / 2
        root = distance + half + jnp.sqrt(half * (half + 2 * distance))
        is_far = uniforms[1] * (root + distance) < root
        variance = jnp.where(is_far, root, jnp.maximum(distance**2 / root, 1e-12))
        target = data.y + (2 * self.q - 1) * variance / rate
        return Gaussian(target, (weights > 0) * rate**2 / variance)

    def distribution(self, at: At) -> Any:
        balance = (self.q * (1 - self.q)) ** 0.5
        mean, scale = np.asarray(at["mean"]), self.noise(at) / balance
        return stats.laplace_asymmetric(self.q / balance, mean, scale)
