"""Outcomes with more zeros than another family gives them."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbart.families.base import At, Family, as_family, exp
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.classes import LOGIT_REACH
from jaxbart.messages import refuse_rows
from jaxbart.model.forms import GENERAL, LOGISTIC, Form, Logistic
from jaxbart.model.observed import Observed
from jaxbart.tables.inputs import check_outcome
from jaxbart.tables.table import Table

LOG_ODDS_SD = 2.0


def _of_inner(name: str, *more: str) -> Any:
    def get(self: Any) -> Any:
        return getattr(self.inner, name) + more if more else getattr(self.inner, name)

    return property(get)


@dataclass(frozen=True)
class _WithZeros(Family):
    """A row is an extra zero with the odds `zero_odds * exp(zero)`, and else from `family`."""

    predictors, mean_reads = _of_inner("predictors", "zero"), _of_inner("mean_reads", "zero")
    inputs, is_discrete = _of_inner("inputs"), _of_inner("is_discrete")
    is_positive: ClassVar = True
    scale_name = _of_inner("scale_name")

    family: Any

    @property
    def inner(self) -> Family:
        """The family of the rows that are no extra zeros."""
        return as_family(self.family)

    def check_settings(self) -> None:
        if not self.inner.is_positive or isinstance(self.inner, _WithZeros):
            raise ValueError(
                f"{type(self).__name__} takes a family of counts or of positive numbers, such as "
                f'"poisson" or "gamma"; got {self.family!r}.'
            )

    @property
    def static(self) -> Family:
        return type(self)(self.inner.static)

    def read(self, y: Any, table: Table, inputs: dict[str, np.ndarray]) -> np.ndarray:
        values = check_outcome(y, table)
        refuse_rows("y is negative", values < 0)
        if self.is_discrete:
            return self.inner.read(values, table, inputs)
        return (values > 0) * self.inner.read(self._filled(values), table, inputs)

    def _filled(self, y: Any) -> Any:
        """Put a value that the inner family allows in place of the zeros."""
        return y if self.is_discrete else y + 0.5 * (y == 0)

    def calibrate(self, study: Study) -> Calibration:
        with study.hosts.together():
            if not study.y.any():
                raise ValueError("y is 0 in all rows, so there is nothing to fit but the zeros.")
        found = self.inner.calibrate(study.only(study.y > 0))
        zeros, others = (
            study.hosts.sum(study.weights @ x) + 0.5 for x in (study.y == 0, study.y > 0)
        )
        zero = replace(Predictor.second(LOGISTIC, "zero_odds", reach=LOGIT_REACH), tree_share=0.5)
        predictors = found.predictors | {"zero": zero}
        if self._needs_general(study):
            predictors = {name: replace(x, form=self._form(name)) for name, x in predictors.items()}
        log_priors = found.log_priors | {"zero_odds": (np.log(zeros / others), LOG_ODDS_SD)}
        return replace(found, predictors=predictors, log_priors=log_priors)

    def _needs_general(self, study: Study) -> bool:
        return self.is_discrete

    def _form(self, predictor: str) -> str:
        return LOGISTIC if predictor == "zero" else GENERAL

    def to_sampler(self, y: np.ndarray, num_classes: int) -> np.ndarray:
        """Zeros become minus infinity, since the inner family may map another y to 0."""
        return np.where(y > 0, self.inner.to_sampler(self._filled(y), 0), -np.inf)

    def _inner_y(self, y: Array) -> Array:
        return jnp.where(y > -jnp.inf, y, 0 if self.is_discrete else 0.5)

    def log_constant(self, y: np.ndarray, inputs: dict[str, np.ndarray]) -> Any:
        return (y > 0) * self.inner.log_constant(self._filled(y), inputs)

    def has_density(self, y: np.ndarray) -> Any:
        return (y > 0) & self.inner.has_density(y)

    def start(self, calibration: Calibration) -> dict[str, Any]:
        return super().start(calibration) | self.inner.start(calibration)

    def sample_prior(
        self, rng: np.random.Generator, calibration: Calibration, shape: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        own = super().sample_prior(rng, calibration, shape)
        return own | self.inner.sample_prior(rng, calibration, shape)

    def _log_odds(self, at: At) -> Array:
        return jnp.log(at["zero_odds"]) + at["zero"]

    def _rest(self, at: At) -> Any:
        """Give the chance of no extra zero."""
        return 1 / (1 + at["zero_odds"] * exp(at["zero"]))

    def _is_extra(self, key: Array, data: Observed, at: At) -> Array:
        return data.y == -jnp.inf

    def _others(self, data: Observed, is_extra: Array) -> Observed:
        return replace(data, y=self._inner_y(data.y), weights=data.weights * ~is_extra)

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        own_key, inner_key = jax.random.split(key)
        is_extra = self._is_extra(own_key, data, at)
        if predictor != "zero":
            return self.inner.likelihood(inner_key, predictor, self._others(data, is_extra), at)
        return Logistic(data.weights * is_extra, data.weights * ~is_extra, jnp.log(at["zero_odds"]))

    def update(self, key: Array, parameters: At, data: Observed, at: At) -> At:
        """Let the inner family update the parameters that it has a step of its own for."""
        own_key, inner_key = jax.random.split(key)
        if parameters.keys() - data.priors["logs"].keys():
            others = self._others(data, data.y == -jnp.inf)
            parameters = parameters | self.inner.update(inner_key, parameters, others, at)
        return super().update(own_key, parameters, data, at | parameters)

    def traces(self, data: Observed, at: At) -> dict[str, Array]:
        return self.inner.traces(data, at)

    def variance(self, at: At) -> Any:
        squares = self.inner.variance(at) + self.inner.mean(at) ** 2
        return self._factor(at) * squares - self.mean(at) ** 2

    def mean(self, at: At) -> Any:
        return self._factor(at) * self.inner.mean(at)

    def _factor(self, at: At) -> Any:
        """Give the chance of each y above 0, over its chance in the inner family."""
        return self._rest(at)

    def log_density(self, y: np.ndarray, at: At) -> Any:
        above = np.log(self._factor(at)) + self.inner.log_density(self._filled(y), at)
        return np.where(y > 0, above, np.log(self.cdf(np.zeros(1), at)))

    def cdf(self, y: np.ndarray, at: At) -> np.ndarray:
        return (y >= 0) * (1 - self._factor(at) * (1 - self.inner.cdf(y, at)))

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        found, factor = self.inner.distribution(at), np.asarray(self._factor(at), float)
        tails = rng.random(np.broadcast_shapes(*map(np.shape, at.values()))) / factor
        return np.where(tails < found.sf(0), found.isf(np.minimum(tails, 1)), 0)


@dataclass(frozen=True)
class Hurdle(_WithZeros):
    """The predictor "zero" decides whether y is 0. If not, y is from `family`, given y > 0."""

    def _log_above(self, at: At) -> Any:
        return (
            jnp.log(-jnp.expm1(self.inner.log_prob(jnp.float32(0), at))) if self.is_discrete else 0
        )

    def log_prob(self, y: Array, at: At) -> Array:
        above = self.inner.log_prob(self._inner_y(y), at) - self._log_above(at)
        odds = self._log_odds(at)
        return jnp.where(y > -jnp.inf, above, odds) - jax.nn.softplus(odds)

    def _factor(self, at: At) -> Any:
        if not self.is_discrete:
            return self._rest(at)
        is_host = not any(isinstance(x, jax.Array) for x in at.values())
        return self._rest(at) / (
            self.inner.distribution(at).sf(0) if is_host else jnp.exp(self._log_above(at))
        )


@dataclass(frozen=True)
class ZeroInflated(Hurdle):
    """The predictor "zero" gives the chance of an extra 0. Other rows are from `family`.

    If `family` has no zeros of its own, this is the same as `Hurdle`.
    """

    def _needs_general(self, study: Study) -> bool:
        """Which zeros are extra can be drawn only where each row is one observation."""
        return self.is_discrete and any(study.hosts.gather(bool(np.any(study.weights != 1))))

    def _form(self, predictor: str) -> str:
        return GENERAL

    def log_prob(self, y: Array, at: At) -> Array:
        if not self.is_discrete:
            return super().log_prob(y, at)
        inner, odds = self.inner.log_prob(self._inner_y(y), at), self._log_odds(at)
        return jnp.where(y > -jnp.inf, inner, jnp.logaddexp(inner, odds)) - jax.nn.softplus(odds)

    def _is_extra(self, key: Array, data: Observed, at: At) -> Array:
        is_zero = data.y == -jnp.inf
        if not self.is_discrete:
            return is_zero
        log_odds = self._log_odds(at) - self.inner.log_prob(jnp.zeros_like(data.y), at)
        return is_zero & (jax.random.logistic(key, is_zero.shape, jnp.float32) < log_odds)

    def _factor(self, at: At) -> Any:
        return self._rest(at)
