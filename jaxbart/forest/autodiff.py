"""Update a forest under a log density that the user wrote, by way of its derivatives.

A normal or Poisson density is fixed by its first two derivatives, so it gets the plain sweep. Any
other gets the sweep with a correction in each visit.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest.bins import Bins
from jaxbart.forest.forms import NORMAL, ONE, POISSON, has_form
from jaxbart.forest.likelihoods import General, Likelihood, Multiplicative, Quadratic, derivatives
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.sweep import ForestState, StepInfo, sweep
from jaxbart.forest.terms import Terms

ROUNDING = 1e-3  # A derivative may fall this far below 0, relative to the size of its terms.


@standard_promotion
def step_given(
    key: Array,
    state: ForestState,
    prior: ForestPrior,
    bins: Bins,
    log_density: Callable[[Array], Array],
) -> tuple[ForestState, StepInfo]:
    """Update the forest once, under any log-likelihood that JAX can differentiate.

    Parameters
    ----------
    key, state, prior, bins
        As for `step`. The prior may have any kind of leaf.
    log_density : callable
        `log_density(fit)` takes the `(row,)` sum of the trees and gives a scalar, without the
        prior of the forest. It must be finite at `state.fit`, or else the new fit is NaN. A move
        to where it is NaN or minus infinity is rejected.

    Returns
    -------
    ForestState
    StepInfo
    """
    return sweep(key, state, prior, bins, read_likelihood(log_density, state.fit, prior, bins))


def read_likelihood(
    log_density: Callable[[Array], Array], fit: Array, prior: ForestPrior, bins: Bins
) -> Likelihood:
    """Put `log_density` into the quickest form that is exact under the leaves of `prior`."""
    # JAX would reuse the trace of a function that it has seen, with the data it closed over then.
    traced, result = jax.make_jaxpr(lambda fit: log_density(fit), return_shape=True)(fit)
    if getattr(result, "shape", None) != () or not jnp.issubdtype(result.dtype, jnp.floating):
        raise ValueError(f"log_density must give one float, the sum over the rows; got {result}.")
    is_counts = prior.leaf_kind == "log-gamma"
    if not has_form(traced, POISSON if is_counts else NORMAL):
        return General(Terms.of(traced), bins.num_rows)
    if has_form(traced, ONE):
        slope = curvature = jnp.zeros_like(fit)
    else:
        _, slope, curvature = derivatives(Terms.of(traced), fit)
    if not is_counts:
        return Quadratic(*map(bins.pad, (slope, curvature, fit)))
    # Small derivatives can round to just below 0. Those far below have no conjugate update.
    rows, least = (slope + curvature, curvature), -ROUNDING * (jnp.abs(slope) + jnp.abs(curvature))
    counts, expected = (jnp.where(x >= least, jnp.maximum(x, 0), jnp.nan) for x in rows)
    return Multiplicative(*map(bins.pad, (counts, expected, fit)))
