"""What families of the form `y = mean + sigma * noise` share: their units and the scale of f."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbart.families.base import At, Family, exp
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.guesses import LEAST_SIGMA, linear_fit, within_groups
from jaxbart.forest.arguments import check_number
from jaxbart.model.forms import GAUSSIAN, POISSON, Gaussian
from jaxbart.model.observed import Observed

HOT_GUESSES = 4  # Warm-up cools from the sd of y, or from this many guesses at sigma.
MOST_REACH = 5  # The range behind the prior on f, at most, in ranges of y within groups.
LEAST_FREEDOM = 10  # With fewer spare rows, the variation within groups is too unsure to use.
LOG_SIGMA_SD = 1.5
FENCE = 3.0  # Outliers lie this many times the width of the central 80% beyond its ends.


@dataclass(frozen=True)
class LocationScale(Family):
    """The sampler's "scale" predictor adds to the log of the precision, which suits its leaves."""

    predictors: ClassVar = ("mean", "scale")
    inputs: ClassVar = ("precision",)
    is_linear: ClassVar = True
    scale_name: ClassVar = "mean of y"

    def calibrate_on(
        self, study: Study, y: np.ndarray, offset: float | None = None, sigma: float | None = None
    ) -> Calibration:
        """Take the range of `y` for the unit, and a linear fit for a guess at sigma."""
        hosts, precisions = study.hosts, study.inputs["precision"]
        unit, first = hosts.mean(precisions), hosts.first(y[0])
        weights, count = study.weights * precisions / unit, hosts.sum(study.weights.sum())
        if offset is None:
            offset = first + hosts.mean(y - first, weights)
        fallback = sigma / unit**0.5 if sigma else LEAST_SIGMA * (abs(first) or 1)
        spread = float(hosts.spread(y) or abs(first - offset) or fallback)  # A constant has none.
        distance = abs(first - offset) / spread
        check_number("The distance from offset to y, in ranges of y,", distance, 0, 1e6, True)

        target, reach = (y - offset) / spread, 0.5
        numeric = [j for j, x in enumerate(study.schema.features) if x.kind != "category"]
        guess = linear_fit(study.X, numeric, target, weights, count, hosts)[1]
        # Large differences between groups must not widen the priors on the noise and on f.
        for groups, design in study.groups:
            left, cost = within_groups(groups, design, target, weights, hosts)
            if (freedom := round(count) - cost) >= LEAST_FREEDOM:
                within = (hosts.sum(weights @ left**2) / freedom) ** 0.5
                guess = float(np.clip(within, LEAST_SIGMA, guess))
                reach = float(np.clip(MOST_REACH * hosts.spread(left) / 2, LEAST_SIGMA / 2, reach))
        sd = max(hosts.mean((target - hosts.mean(target)) ** 2) ** 0.5, LEAST_SIGMA)
        mean = Predictor(GAUSSIAN, 0.0, reach, sd, float(offset), spread)
        return Calibration(
            {"mean": mean, "scale": Predictor.second(POISSON, "sigma", unit=-0.5)},
            {"sigma": (np.log(guess), LOG_SIGMA_SD)},
            {"hot": min(sd, HOT_GUESSES * guess) ** 2},
            float(offset),
            spread,
            dict.fromkeys(["sigma", "typical_sigma"], spread * unit**0.5) | {"residuals": spread},
            unit,
            bool(HOT_GUESSES * guess < sd),
        )

    def calibrate_robustly(self, study: Study, share: float = 0.5) -> Calibration:
        """Centre on a quantile, and keep outliers from setting the scales."""
        y = study.y - study.offset
        low, centre, high = study.quantiles(y, [0.1, share, 0.9])
        margin = FENCE * (high - low) or np.inf
        is_usual = (low - margin <= y) & (y <= high + margin)
        found = self.calibrate_on(study, np.where(is_usual, y, y.clip(low, high)), centre)
        return replace(found, units=found.units | {"residuals": 1.0})

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        return np.log(inputs["precision"]) / 2

    def mean(self, at: At) -> Any:
        return at["mean"]

    def noise(self, at: At) -> Any:
        """Give the scale of each row's noise."""
        return at["sigma"] * at["precision"] ** -0.5 * exp(at["scale"] / -2)

    def log_noise(self, at: At) -> Array:
        """Give the log of that, less `log_constant`."""
        return jnp.log(at["sigma"]) - at["scale"] / 2

    def cooled(self, target: Array, factors: Any, data: Observed, at: At) -> Gaussian:
        """Give a normal likelihood whose precisions are `factors` times the noise's."""
        variance = jnp.maximum(at["sigma"] ** 2, data.priors["hot"] * data.heat)
        return Gaussian(target, factors * at["precision"] * jnp.exp(at["scale"]) / variance)

    def traces(self, data: Observed, at: At) -> dict[str, Array]:
        """The data cannot tell sigma from the level of the scale's terms, so trace their sum."""
        if not jnp.ndim(at["scale"]):
            return {}
        return {"typical_sigma": jnp.exp(data.total(self.log_noise(at)) / data.total(1))}
