"""Run many chains of any Gibbs step. This is the driver's public face."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.chains.chunks import Sampler
from jaxbart.chains.draws import ForestDraws, to_recorded
from jaxbart.chains.driver import Schedule, run_sampler
from jaxbart.chains.placement import Placement, is_key, to_device
from jaxbart.forest.bins import ROWS
from jaxbart.forest.pytrees import map_parts
from jaxbart.forest.sweep import ForestState
from jaxbart.forest.trees import Forest


def run_chains(
    key: Array,
    init: Callable[[Array, Any], Any],
    step: Callable[[Array, Any, Any], Any],
    data: Any = None,
    *,
    record: Callable[[Any, Any], Any] | None = None,
    num_chains: int = 8,
    num_warmup: int = 1000,
    num_draws: int = 500,
    thin: int = 2,
    device: Any = None,
    shards: Mapping[str, int] | None = None,
    progress: bool = True,
) -> Any:
    """Run chains on all the cores of a CPU, or under `vmap` on an accelerator. Host code.

    Parameters
    ----------
    key : Array
        The same key gives the same draws, however many cores there are.
    init : callable
        `init(key, data)` gives the first state of one chain, which may be any pytree of arrays.
    step : callable
        `step(key, state, data)` gives the next state.
    data : pytree of arrays, optional
        Other data of the same shapes needs no new compiling, unlike data that `step` closes over.
    record : callable, optional
        `record(state, data)` gives the pytree to keep of a draw. By default it is the state, with
        each `ForestState` cut down to its forest.
    num_chains, num_warmup, num_draws, thin, device, shards, progress
        As for `BARTRegressor`. Only chains can be sharded.

    Returns
    -------
    pytree
        What was recorded: arrays as NumPy arrays of shape `(chain, draw, ...)`, and each `Forest`
        as `RecordedForests`, which `evaluate` takes. Typed random keys stay JAX arrays.

    Examples
    --------
    >>> import jax
    >>> from jaxbart import run_chains
    >>> def step(key, state, correlation):
    ...     return correlation * state + jax.random.normal(key)
    >>> run_chains(jax.random.key(0), lambda key, data: 0.0, step, 0.5, num_draws=30).shape
    (8, 30)
    """
    schedule = Schedule.create(num_chains, num_warmup, num_draws, thin)
    placement = Placement.create(device, shards)
    if placement.mesh.shape[ROWS] > 1:
        raise ValueError("run_chains cannot tell which data go by row, so it shards only chains.")
    record = record or _forests_only
    sampler = Sampler(_Start(init, step), step, _Record(record))
    first = jax.eval_shape(lambda data: record(init(key, data), data), data)
    if not jax.tree.leaves(first):
        raise ValueError(f"There is nothing to keep of a draw: got {first!r}.")
    kept = run_sampler(sampler, key, data, schedule, placement, progress)

    def publish(like: Any, part: Any) -> Any:
        if not isinstance(part, ForestDraws):
            return jax.random.wrap_key_data(part, dtype=like.dtype) if is_key(like) else part
        shape = schedule.num_chains, schedule.num_draws, *like.cut.shape[:-2]
        recorded = replace(to_recorded(part, shape=shape), num_columns=like.num_columns)
        return to_device(recorded, device)

    return jax.tree.map(publish, first, kept, is_leaf=lambda part: isinstance(part, Forest))


@dataclass(frozen=True)
class _Start:
    """The first state, with its Python numbers in the types that a step gives them."""

    init: Callable[[Array, Any], Any]
    step: Callable[[Array, Any, Any], Any]

    def __call__(self, key: Array, data: Any) -> Any:
        state = self.init(key, data)
        if not any(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(state)):
            return state
        later = jax.eval_shape(self.step, key, state, data)
        return jax.tree.map(
            lambda x, like: jnp.asarray(x, like.dtype) if jax.typeof(x).weak_type else x,
            state,
            later,
        )


@dataclass(frozen=True)
class _Record:
    """What is kept of a draw, with typed random keys as their words, which NumPy can hold."""

    record: Callable[[Any, Any], Any]

    def __call__(self, state: Any, data: Any) -> Any:
        kept = self.record(state, data)
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, kept)


def _forests_only(state: Any, data: Any) -> Any:
    return map_parts(ForestState, lambda trees: trees.forest, state)
