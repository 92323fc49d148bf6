"""Normal noise, with the prior of Chipman, George and McCulloch (2010) on its variance."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special, stats

from jaxbart.families.base import At
from jaxbart.families.calibration import Calibration, Study
from jaxbart.families.guesses import LEAST_SIGMA
from jaxbart.families.location import LocationScale
from jaxbart.families.mixtures import normal_quantiles
from jaxbart.forest.arguments import check_number
from jaxbart.forest.variates import log_gamma_variates, slice_step
from jaxbart.model.forms import Form, Poisson
from jaxbart.model.gibbs import Residuals
from jaxbart.model.observed import Observed

NEGLIGIBLE_SIGMA = 0.03  # Of the range of y. Smaller residuals are mostly the steps of a slope.


@dataclass(frozen=True)
class Normal(LocationScale, name="normal"):
    """`y ~ Normal(mean, sigma * exp(scale))`. The settings are those of `BARTRegressor`."""

    sigma: float | None = None
    sigma_df: float = 3.0
    sigma_quantile: float = 0.9
    sigma_bounds: Any = None
    offset: float | None = None

    def check_settings(self) -> None:
        check_number("sigma_df", self.sigma_df, 0, 1e15)
        check_number("sigma_quantile", self.sigma_quantile, 0, 1)
        for name, least in ("offset", -np.inf), ("sigma", 0):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), least, np.inf)
        if self.sigma_bounds is not None:
            if self.sigma is not None or np.shape(self.sigma_bounds) != (2,):
                raise ValueError(
                    "sigma_bounds must be (low, high), and cannot go with a fixed sigma; got "
                    f"sigma_bounds={self.sigma_bounds!r} and sigma={self.sigma!r}."
                )
            low, high = np.array(self.sigma_bounds, object)
            check_number("The low end of sigma_bounds", low, 0, np.inf, closed=True)
            check_number("The high end of sigma_bounds", high, low, np.inf)

    @property
    def static(self) -> "Normal":
        return type(self)()

    def calibrate(self, study: Study) -> Calibration:
        found = self.calibrate_on(study, study.y - study.offset, self.offset, self.sigma)
        return self.with_noise_prior(found)

    def with_noise_prior(self, found: Calibration) -> Calibration:
        """Make the variance `scale / Gamma(shape)`, with `sigma_quantile` below the guess."""
        guess, unit = np.exp(found.log_priors["sigma"][0]), found.units["sigma"]
        priors, least = found.priors | {"is_fixed": self.sigma is not None}, LEAST_SIGMA / 1e3
        if self.sigma is not None:
            guess = self.sigma / unit
            check_number("sigma, as a share of the range of y,", guess, least, 1e15)
        bounds = 0, np.inf
        if self.sigma_bounds is not None:
            priors["bounds"] = bounds = np.maximum(np.divide(self.sigma_bounds, unit), least)
            check_number("sigma_bounds, as a share of the range of y,", bounds[1], least, 1e15)
        scale = guess**2 * special.gammainccinv(self.sigma_df / 2, self.sigma_quantile)
        priors |= {"shape": self.sigma_df / 2, "scale": scale, "start": np.clip(guess, *bounds)}
        return replace(found, log_priors={}, priors=priors)

    def start(self, calibration: Calibration) -> dict[str, Any]:
        return {"sigma": calibration.priors["start"]}

    def sample_prior(
        self, rng: np.random.Generator, calibration: Calibration, shape: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        prior = calibration.priors
        if "bounds" not in prior:
            return {"sigma": np.sqrt(prior["scale"] / rng.gamma(prior["shape"], size=shape))}
        # The bounds may lie so far out that the distribution function underflows, so tabulate it.
        logs = 2 * np.log(np.geomspace(prior["bounds"][0], prior["bounds"][1], 2**16))
        masses = special.softmax(-logs * prior["shape"] - np.exp(-logs) * prior["scale"])
        return {"sigma": np.exp(np.interp(rng.random(shape), np.cumsum(masses), logs) / 2)}

    def finish(self, parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        bounds = (self.sigma, self.sigma) if self.sigma_bounds is None else self.sigma_bounds
        return {"sigma": np.clip(parameters["sigma"], *bounds)}

    def log_prob(self, y: Array, at: At) -> Array:
        scores = (y - at["mean"]) / self.noise(at)
        return -(scores**2 + np.log(2 * np.pi).item()) / 2 - self.log_noise(at)

    def _half_squares(self, data: Observed, at: At) -> Array:
        # Where all outcomes are equal, nothing else would stop a scale's forest short of overflow.
        floor = LEAST_SIGMA**2 if jnp.ndim(at["scale"]) else 0
        return at["precision"] * ((data.y - at["mean"]) ** 2 + floor) / 2

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        if predictor == "mean":
            return self.cooled(data.y, data.weights, data, at)
        # In its log precision, a normal density is a Poisson one with a count of 1/2 (Murray 2021).
        exposure = data.weights * self._half_squares(data, at) / at["sigma"] ** 2
        return Poisson(jnp.broadcast_to(data.weights / 2, exposure.shape), jnp.log(exposure))

    def update(self, key: Array, parameters: At, data: Observed, at: At) -> At:
        prior, sigma = data.priors, at["sigma"]
        shape = prior["shape"] + data.total(0.5)
        scale = prior["scale"] + data.total(self._half_squares(data, at) * jnp.exp(at["scale"]))
        if "bounds" not in prior:
            drawn = jnp.sqrt(scale) * jnp.exp(log_gamma_variates(key, shape) / -2)
            return {"sigma": jnp.where(prior["is_fixed"], prior["start"], drawn)}

        def log_density(rise: Array) -> Array:
            return -2 * shape * rise - scale / sigma**2 * jnp.expm1(-2 * rise)

        rise = slice_step(key, log_density, *jnp.log(prior["bounds"] / sigma))
        return {"sigma": jnp.clip(sigma * jnp.exp(rise), *prior["bounds"])}

    def residuals(self, data: Observed, at: At) -> Residuals:
        """Weigh the rows as the user did. The fitted precisions would hide a bias of the mean."""
        weights = data.weights * at["precision"]
        variances = weights * (
            at["precision"] * self.noise(at) ** 2 + weights * NEGLIGIBLE_SIGMA**2
        )
        return Residuals(weights * (data.y - at["mean"]), variances, weights)

    def variance(self, at: At) -> Any:
        """Include the variance of any effects that are "unknown", as those of a new group are."""
        return self.noise(at) ** 2 + at.get("unknown", 0)

    def distribution(self, at: At) -> Any:
        return stats.norm(np.asarray(at["mean"], float), self.variance(at) ** 0.5)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        return rng.normal(at["mean"], self.variance(at) ** 0.5)

    def quantiles(self, shares: np.ndarray, at: At) -> Any:
        at = {name: x.astype(np.float32, copy=False) if np.ndim(x) else x for name, x in at.items()}
        sds = self.variance(at) ** 0.5 if "unknown" in at else self.noise(at)
        ends = np.minimum(shares, 1 - shares), np.where(shares < 0.5, 1, -1)
        return normal_quantiles(at["mean"], sds, *np.array(ends, np.float32))
