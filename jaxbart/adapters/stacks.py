"""Several forests with one prior, as a `ForestState` whose arrays have leading axes."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbart.adapters.finite import require_finite
from jaxbart.forest.arguments import check_count
from jaxbart.forest.autodiff import step_given
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState, StepInfo


def check_shape(shape: Any) -> tuple[int, ...]:
    """Give the shape of a stack as a tuple; a single number counts as one axis."""
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    for size in sizes:
        check_count("Each size in shape", size, 1)
    return tuple(map(int, sizes))


def map_stack(function: Callable[[Any], Any], stack: Any, shape: tuple[int, ...]) -> Any:
    """Apply `function` to each entry of a pytree whose arrays begin with the axes `shape`."""
    if not shape:
        return function(stack)
    return _unflatten(lax.map(function, _flatten(stack, shape)), shape)


def start_stack(
    start: Callable[..., ForestState],
    key: Array,
    prior: ForestPrior,
    bins: Bins,
    shape: tuple[int, ...],
) -> ForestState:
    """Start each forest by `start`, which is `init` or `sample_prior`."""
    keys = jax.random.split(key, shape) if shape else key
    return map_stack(lambda key: start(key, prior, bins), keys, shape)


def step_stack(
    key: Array,
    trees: ForestState,
    prior: ForestPrior,
    bins: Bins,
    log_density: Callable[[Array], Array],
    name: str = "the forest",
) -> tuple[ForestState, StepInfo]:
    """Sweep each forest given the others, and raise an error with `name` if one is not finite.

    `log_density` takes the `(*shape, row)` fits of all the forests.
    """
    shape = trees.fit.shape[:-1]
    numbers = jnp.arange(math.prod(shape))

    def sweep_one(fits: Array, turn: tuple[Array, Array, ForestState]) -> tuple[Array, Any]:
        number, key, state = turn
        is_own = (numbers == number).reshape(*shape, 1)

        def with_fit(fit: Array) -> Array:
            return jnp.where(is_own, jnp.broadcast_to(fit, fits.shape), fits)

        state, info = step_given(key, state, prior, bins, lambda fit: log_density(with_fit(fit)))
        return with_fit(state.fit), (state, info)

    if shape:
        turns = numbers, jax.random.split(key, len(numbers)), _flatten(trees, shape)
        trees, info = _unflatten(lax.scan(sweep_one, trees.fit, turns)[1], shape)
    else:
        trees, info = step_given(key, trees, prior, bins, log_density)
    require_finite(name, trees.fit)
    return trees, info


def _flatten(stack: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape(math.prod(shape), *x.shape[len(shape) :]), stack)


def _unflatten(stack: Any, shape: tuple[int, ...]) -> Any:
    return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), stack)
