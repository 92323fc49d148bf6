"""What a model gives to those who run its chains."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState

Start = Callable[[Array, ForestPrior, Bins], ForestState]


class Observation(NamedTuple):
    """A view of one state.

    Attributes
    ----------
    draws : dict of dict
        By term, the forest and the arrays that predictions need.
    scalars : dict
        The log-likelihood, and the other numbers that are traced.
    f : Array, shape (..., row)
        The function that the model estimates, at the training rows.
    f_at : callable
        Gives the same from the bins of other rows, and the inputs of each term.
    trees : ForestState or None
        The forest that reports are about.
    """

    draws: dict[str, dict[str, Any]]
    scalars: dict[str, Array]
    f: Array
    f_at: Callable[[Bins, dict[str, Any]], Array]
    trees: ForestState | None


class Residuals(NamedTuple):
    """How far one state misses each row. All three broadcast to `(..., row)`.

    `misses` is the outcome less its mean, times the row's weight, and has the given `variances`.
    """

    misses: Any
    variances: Any
    weights: Any = 1.0


class Gibbs(NamedTuple):
    """`init(key, model, start)`, `step(key, state, model)`, and two views of `(state, model)`."""

    init: Callable[[Array, Any, Start], Any]
    step: Callable[[Array, Any, Any], Any]
    observe: Callable[[Any, Any], Observation]
    residuals: Callable[[Any, Any], Residuals] | None = None
