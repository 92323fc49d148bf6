"""Several normal outcomes in each row, whose noises are correlated."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxbart.families.base import At, Family
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.normal import NEGLIGIBLE_SIGMA, Normal
from jaxbart.forest.arguments import check_count
from jaxbart.model.coefficients import Dense, dot, draw_wishart_root
from jaxbart.model.forms import GAUSSIAN, Form, Gaussian
from jaxbart.model.gibbs import Residuals
from jaxbart.model.observed import Observed
from jaxbart.tables.inputs import check_columns
from jaxbart.tables.table import Table

OUTCOME_LIMIT = 50
ONE = Normal()
OWN_SHARE = 0.95  # Of the most noise that the outcomes can be given independently.


@dataclass(frozen=True)
class MultivariateNormal(Family, name="multivariate_normal"):
    """Each column of y has a predictor, and the noises have a learned `covariance`.

    Its prior is inverse Wishart, under which each column's variance has that of `Normal`.
    """

    inputs: ClassVar = ("precision",)
    is_linear: ClassVar = True
    scale_name: ClassVar = "mean"

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        columns = check_columns("y", y, table)
        check_count("The number of columns of y", len(columns), 2, OUTCOME_LIMIT)
        return columns

    def read_offset(self, offset: Any, table: Table) -> np.ndarray:
        return check_columns("offset", offset, table)

    def calibrate(self, study: Study) -> Calibration:
        parts = [ONE.calibrate(study._replace(y=y, offset=0 * y)) for y in study.y - study.offset]
        shift, spread = np.array([[part.shift, part.spread] for part in parts]).T
        reach, sd = np.max([[part.first.reach, part.first.sd] for part in parts], axis=0).tolist()
        priors = {
            key: np.array([x.priors[key] for x in parts]) for key in ("scale", "start", "hot")
        }
        unit = parts[0].precision_unit
        units = {"covariance": np.outer(spread, spread) * unit, "residuals": spread}
        mean = Predictor(GAUSSIAN, 0 * shift, reach, sd, shift, spread)
        is_easy = all(part.is_easy for part in parts)
        return Calibration({"mean": mean}, {}, priors, shift, spread, units, unit, is_easy)

    def start(self, calibration: Calibration) -> dict[str, Any]:
        return {"covariance": np.diag(calibration.priors["start"] ** 2)}

    def sample_prior(
        self, rng: np.random.Generator, calibration: Calibration, shape: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        scale = np.diag(2 * calibration.priors["scale"])
        drawn = stats.invwishart(ONE.sigma_df + len(scale) - 1, scale).rvs(shape, rng)
        return {"covariance": drawn.reshape(*shape, *scale.shape)}

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        return len(y) * np.log(inputs["precision"] / (2 * np.pi)) / 2

    def log_prob(self, y: Array, at: At) -> Array:
        lower = jnp.linalg.cholesky(at["covariance"][..., 0])
        squares = jnp.sum(dot(jnp.linalg.inv(lower), y - at["mean"]) ** 2, axis=0)
        return -at["precision"] * squares / 2 - jnp.log(jnp.diag(lower)).sum()

    def mean(self, at: At) -> Any:
        return at["mean"]

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        """Draw the part of the noise that the outcomes share. Given that, they are independent."""
        covariance = at["covariance"][..., 0]
        sds = jnp.sqrt(jnp.diag(covariance))[:, None]
        variances, axes = jnp.linalg.eigh(covariance / sds / sds.T)
        own = OWN_SHARE * jnp.maximum(variances[0], 1e-6)
        shared = jnp.maximum(1 - own / variances, 0)[:, None]
        weights = jnp.broadcast_to(data.weights * at["precision"], data.y.shape)
        noise = jax.random.normal(key, data.y.shape, jnp.float32)
        noise *= jnp.sqrt(own * shared / jnp.where(weights > 0, weights, 1))
        common = dot(axes, shared * dot(axes.T, (data.y - at["mean"]) / sds) + noise)
        variance = jnp.maximum(own * sds**2, own * data.priors["hot"][:, None] * data.heat)
        return Gaussian(data.y - sds * common, weights / variance)

    def update(self, key: Array, parameters: At, data: Observed, at: At) -> At:
        misses = jnp.where(data.bins.is_data, data.y - at["mean"], 0)
        scatter = Dense(misses, data.bins).moments(data.weights * at["precision"], misses[0])[0]
        upper = jnp.linalg.cholesky(scatter + jnp.diag(2 * data.priors["scale"])).T
        root = draw_wishart_root(key, upper, ONE.sigma_df + len(upper) - 1 + data.total(1))
        factor = jnp.linalg.inv(root)
        return {"covariance": dot(factor.T, factor)}

    def residuals(self, data: Observed, at: At) -> Residuals:
        weights = data.weights * at["precision"]
        variances = at["precision"] * self.variance(at) + weights * NEGLIGIBLE_SIGMA**2
        return Residuals(weights * (data.y - at["mean"]), weights * variances, weights)

    def variance(self, at: At) -> Any:
        entries = np.arange(len(at["covariance"]))
        return at["covariance"][entries, entries] / at["precision"]

    def _lower(self, at: At) -> np.ndarray:
        return np.linalg.cholesky(np.moveaxis(np.asarray(at["covariance"], float)[..., 0], -1, 0))

    def log_density(self, y: np.ndarray, at: At) -> Any:
        lower, misses = self._lower(at), np.moveaxis(y[:, None] - np.asarray(at["mean"]), 0, 1)
        squares = at["precision"] * np.square(np.linalg.inv(lower) @ misses).sum(axis=1)
        return self.log_constant(y, at) - squares / 2 - np.linalg.slogdet(lower)[1][:, None]

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        noise = self._lower(at) @ np.moveaxis(rng.normal(size=at["mean"].shape), 0, 1)
        return at["mean"] + np.moveaxis(noise, 1, 0) / at["precision"] ** 0.5

    def quantiles(self, shares: np.ndarray, at: At) -> Any:
        """Give those of each outcome on its own, as `(share, outcome, row)`."""
        plain = {"precision": 1.0, "scale": 0.0}
        pairs = zip(at["mean"], self.variance(at), strict=True)
        return np.stack(
            [ONE.quantiles(shares, plain | {"mean": m, "sigma": v**0.5}) for m, v in pairs], 1
        )
