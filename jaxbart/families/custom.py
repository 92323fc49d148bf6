"""A family from the user's own log density or NumPyro distribution."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize

from jaxbart.families.base import At, Family
from jaxbart.families.calibration import SECOND_SHARE, Calibration, Predictor, Study
from jaxbart.families.mixtures import draw_quantiles
from jaxbart.files.codec import UNSAVED
from jaxbart.forest.likelihoods import derivatives
from jaxbart.messages import refuse_rows
from jaxbart.model.forms import GENERAL

REACH_IN_SDS = 2.5
LEAST_SAMPLES = 4000  # Behind a quantile.


@dataclass(frozen=True, init=False)
class Custom(Family):
    """Any likelihood that JAX can differentiate twice.

    The names of the function's arguments are those of the predictors, each of which may take any
    real value. Their priors are centred on the best constants, and scaled by the likelihood.

    Parameters
    ----------
    function : callable
        `function(y, a, b, ...)` gives each row's log density. If its first argument is not called
        `y`, then `function(a, b, ...)` gives a NumPyro distribution. It must broadcast.
    mean : callable, optional
        `mean(a, b, ...)` gives what `predict` averages; by default the distribution's mean.
    sample : callable, optional
        `sample(key, a, b, ...)` draws outcomes, for intervals; by default the distribution does.

    Examples
    --------
    >>> from jax.scipy.stats import logistic
    >>> from jaxbart import families
    >>> families.Custom(lambda y, centre: logistic.logpdf(y, centre), mean=lambda centre: centre)
    Custom(names=('centre',))
    """

    names: tuple[str, ...]
    functions: tuple[Any, Any, Any] = field(repr=False, metadata=UNSAVED)

    def __init__(
        self,
        function: Callable[..., Any] | None = None,
        *,
        mean: Callable[..., Any] | None = None,
        sample: Callable[..., Any] | None = None,
        names: Any = (),
    ) -> None:
        names = inspect.signature(function).parameters if function else names
        self.__dict__.update(names=tuple(x for x in names if x != "y"))
        self.__dict__.update(functions=(function, mean, sample))

    predictors = property(lambda self: self.names)
    mean_reads = predictors
    scale_name = property(lambda self: self.names[0])

    def check_settings(self) -> None:
        if not (self.names and self.functions[0]):
            raise ValueError(
                "Custom needs a function of y and one predictor or more. A file holds no code, so "
                "open a saved model with load(path, family=families.Custom(...))."
            )

    @property
    def _is_density(self) -> bool:
        self.check_settings()
        return "y" in inspect.signature(self.functions[0]).parameters

    def _values(self, at: At) -> At:
        values = jnp.broadcast_arrays(*(jnp.asarray(at[name], jnp.float32) for name in self.names))
        return dict(zip(self.names, values, strict=True))

    def _given(self, index: int, name: str) -> Callable[..., Any] | None:
        if self.functions[index] is None and self._is_density:
            raise ValueError(
                f"This needs more than a log density: give Custom a function {name}=... of the "
                "predictors. predictor_draws and log_likelihood need none."
            )
        return self.functions[index]

    def calibrate(self, study: Study) -> Calibration:
        y, offset, hosts = jnp.float32(study.y), study.offset, study.hosts

        def at(constants: np.ndarray) -> At:
            values = (constants[:, None] + np.eye(len(constants), 1) * offset).astype(np.float32)
            return dict(zip(self.names, values, strict=True))

        def cost(constants: np.ndarray) -> float:
            total = -study.mean(np.asarray(log_prob(y, at(constants)), float))
            return np.arcsinh(total) if np.isfinite(total) else 1e3

        log_prob, start = jax.jit(lambda *x: self.log_prob(*x)), np.zeros(len(self.names))
        with np.errstate(all="ignore"):
            best = optimize.minimize(cost, start, method="Powell", tol=1e-6).x
        with hosts.together():
            fault = "y is outside the support: Custom's log density is not finite"
            refuse_rows(fault, ~np.isfinite(log_prob(y, at(best))))

        predictors: dict[str, Predictor] = {}
        for name, centre in zip(self.names, best.tolist(), strict=True):
            found = derivatives(
                partial(self._of_one, y, at(best), name), jnp.asarray(at(best)[name])
            )
            slope, curvature = (np.nan_to_num(np.asarray(x, float)) for x in found[1:])
            # The sd of the steps that Newton's method would take for single rows. A kink has
            # no curvature, but the squared slope has the same mean where the model is right.
            sd, bend = study.sd(slope), study.mean(curvature)
            sd = sd / bend if min(sd, bend) > 0 else 1 / (sd or 1)
            share = SECOND_SHARE if predictors else 1.0
            predictors[name] = Predictor(GENERAL, centre, REACH_IN_SDS * sd, sd, tree_share=share)
        return Calibration(predictors)

    def _of_one(self, y: Array, at: At, name: str, value: Array) -> Array:
        return self.log_prob(y, at | {name: value})

    def log_prob(self, y: Array, at: At) -> Array:
        function, values = self.functions[0], self._values(at)
        found = function(y=y, **values) if self._is_density else function(**values).log_prob(y)
        return found.astype(jnp.float32)

    def mean(self, at: At) -> Any:
        mean = self._given(1, "mean")
        return mean(**self._values(at)) if mean else self.functions[0](**self._values(at)).mean

    def log_density(self, y: np.ndarray, at: At) -> Any:
        return self.log_prob(jnp.float32(y), at)

    def sample(self, rng: np.random.Generator, at: At) -> np.ndarray:
        sample, key = self._given(2, "sample"), jax.random.key(rng.integers(2**31))
        values = self._values(at)
        return np.asarray(
            sample(key, **values) if sample else self.functions[0](**values).sample(key)
        )

    def quantiles(self, shares: np.ndarray, at: At) -> Any:
        """Few distributions have a distribution function, so take a sample with a fixed seed."""
        rng, count = np.random.default_rng(0), len(self._values(at)[self.names[0]])
        samples = [self.sample(rng, at) for _ in range(-(-LEAST_SAMPLES // count))]
        return draw_quantiles(np.concatenate(samples, dtype=float), shares)
