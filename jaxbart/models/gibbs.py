"""What a model gives to those who run its chains."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from jax import Array

from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState

Start = Callable[[Array, ForestPrior, Bins], ForestState]


def init_forest(key: Array, model: Any, start: Start) -> ForestState:
    """Start a chain whose whole state is one forest."""
    return start(key, model.prior, model.bins)


class Observation(NamedTuple):
    """A view of one state.

    `scalars` holds the log-likelihood and the parameters outside the forests. `link` turns the
    `(..., row)` sums of `trees`, and any `(..., row)` arrays like `inputs`, into the `(row, ...)`
    function that the model estimates. `others` holds the model's further forests, by name.
    """

    trees: ForestState
    scalars: dict[str, Array]
    link: Callable[..., Array]
    others: Mapping[str, ForestState] = MappingProxyType({})
    inputs: tuple[Array, ...] = ()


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
