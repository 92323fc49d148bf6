"""Update a forest under a log density that the user wrote, by reading its form off derivatives.

A density that is a sum over rows, each of them normal or Poisson in the fit, is fixed by its first
two derivatives. So the update is the exact one of `step` or `step_counts`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.sweep import ForestState, StepInfo, step, step_counts

LogDensity = Callable[[Array], Array]

TOLERANCE = 1e-3  # On the gradient, relative to the size of its terms.


def _derivatives(log_density: LogDensity, fit: Array) -> tuple[Array, Array]:
    slope, curvature = jax.jvp(jax.grad(log_density), (fit,), (jnp.ones_like(fit),))
    # Where the true curvature is tiny, the terms that make it up can round to just below 0.
    return slope, jnp.maximum(-curvature, 0)


@standard_promotion
def step_given(
    key: Array, state: ForestState, prior: ForestPrior, bins: Bins, log_density: LogDensity
) -> tuple[ForestState, StepInfo]:
    """Update the forest once, given `log_density(fit)`: a scalar, with no prior of the forest.

    Each row's fit must enter linearly into the mean of normal observations of its own. With
    `leaves="log-gamma"`, it must instead add to the log of a Poisson rate or of a precision.
    `check_log_density` tests that, and the first step of a chain calls it.
    """
    # Unlike `cond`, a loop is skipped under `vmap` if no chain is at its first step.
    is_first = (state.num_sweeps == 0).astype(jnp.int32)
    jax.lax.fori_loop(
        0, is_first, lambda *_: check_log_density(log_density, prior, state.fit), None
    )
    slope, curvature = _derivatives(log_density, state.fit)
    if prior.leaf_kind == "log-gamma":
        counts = jnp.maximum(slope + curvature, 0)
        return step_counts(key, state, prior, bins, counts, jnp.log(curvature) - state.fit)
    target = state.fit + jnp.where(curvature == 0, 0, slope / curvature)
    return step(key, state, prior, bins, target, curvature)


def check_log_density(log_density: LogDensity, prior: ForestPrior, fit: Array) -> None:
    """Raise an error, also under `jit`, unless `log_density` has the form that `prior` needs."""
    is_counts = prior.leaf_kind == "log-gamma"
    slope, curvature = _derivatives(log_density, fit)
    change = jax.random.normal(jax.random.key(0), fit.shape, fit.dtype)
    change *= 1 if is_counts else prior.scale
    fall = curvature * (jnp.expm1(change) if is_counts else change)
    kept = jnp.maximum(slope, -curvature) if is_counts else jnp.where(curvature > 0, slope, 0)
    error = jax.grad(log_density)(fit + change) - (kept - fall)
    size = jnp.abs(slope) + jnp.abs(fall) + curvature * jnp.abs(fit)
    jax.debug.callback(_refuse, jnp.all(jnp.abs(error) <= TOLERANCE * size))


def _refuse(has_the_form: Array) -> None:
    if not has_the_form:
        raise ValueError(
            "The forest has no exact update under this log density. It must be finite, and each "
            "row's fit must enter linearly into the mean of normal observations of its own; or "
            'with leaves="log-gamma", add to the log of a Poisson rate or of a precision.'
        )
