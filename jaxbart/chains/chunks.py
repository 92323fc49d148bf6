"""The compiled program that advances chains by a chunk of sweeps and records their draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxbart.chains.placement import BY_CHAIN, BY_DEVICE, CHAINS, SHARED, on_mesh
from jaxbart.forest.evaluation import evaluate
from jaxbart.forest.packing import PackedForest, pack
from jaxbart.forest.promotion import standard_promotion
from jaxbart.forest.pytrees import map_parts
from jaxbart.forest.sweep import ForestState
from jaxbart.forest.trees import Forest
from jaxbart.programs import compiled, shelved

MIN_NODES = 2048  # Nodes that one recorded forest has room for, at least.
CHUNK_BYTES = 2**21  # Records that a CPU chunk holds; small enough to be reused from the cache.
VECTORISED_CHUNK_BYTES = 2**26
CHUNK_DRAWS = 1024  # At most, since the host fetches the unused room too.
GPU_OPTIONS: dict[str, Any] = {
    # Loops become CUDA graphs too, so a GPU does not wait for the host to test whether they go on.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
    # Kernels chosen by a stopwatch could add in another order each time that they are compiled.
    "xla_gpu_autotune_level": 0,
}


class Sampler(NamedTuple):
    """One chain of a model.

    `init(key, data)` gives a state and `step(key, state, data)` the next. `record(state, data)`
    gives the pytree to keep of a draw, in which any `Forest` is kept by its live nodes. A forest
    with a leading axis counts as that many forests in a row. `warm(data, left, is_retry)` gives the
    data of a sweep that leaves the share `left` of a first or a later warm-up to go.
    `inspect(state, data)` gives arrays that are wanted only of a chain's last state.
    """

    init: Callable[[Array, Any], Any]
    step: Callable[[Array, Any, Any], Any]
    record: Callable[[Any, Any], Any]
    warm: Callable[[Any, Array, Array], Any] = lambda data, left, is_retry: data
    inspect: Callable[[Any, Any], Any] = lambda state, data: None


@dataclass(frozen=True)
class Layout:
    """How a chunk is compiled. Only shards of rows change the draws."""

    vectorised: bool
    cores_are_busy: bool
    room: int = 1
    mesh: Mesh | None = None

    def with_more_room(self) -> "Layout":
        """Make room for larger forests, after one did not fit its record."""
        return replace(self, room=4 * self.room)

    def capacity(self, forest: Forest) -> int:
        """Give the number of nodes that the record of `forest` has room for."""
        most = forest.num_trees << forest.max_depth + 1
        return min(max(16 * forest.num_trees, MIN_NODES) * self.room, most)

    def pack(self, forest: Forest) -> PackedForest:
        """Pack a forest, or each of a stack of them."""
        if forest.cut.ndim > 2:
            return jax.vmap(self.pack)(forest) if self.vectorised else lax.map(self.pack, forest)
        return pack(forest, self.capacity(forest))


class Cursor(NamedTuple):
    """How far a chunk has come. It ends early at a draw that does not fit its record."""

    sweep: Array
    num_kept: Array
    fits: Array


def _chain_key(key: Array, number: Array, sweep: Array | int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(key, number), sweep)


def jitted_start(
    init: Callable[[Array, Any], Any], mesh: Mesh | None, data: Any, key: Array, numbers: Array
) -> Any:
    """Give the function of the last three arguments that starts chain `numbers`, one or many."""

    def start(data: Any, key: Array, numbers: Array) -> Any:
        def start_one(number: Array) -> Any:
            return init(_chain_key(key, number, 0), data)

        return (jax.vmap(start_one) if numbers.ndim else start_one)(numbers)

    def make() -> Any:
        return jax.jit(on_mesh(start, mesh, (SHARED, BY_CHAIN), BY_DEVICE))

    return shelved(make, (init, mesh), (data, key, numbers))


@partial(compiled, num_static=1)
def refit(mesh: Mesh | None, data: Any, states: Any) -> Any:
    """Give restored `states` their fits at `data.bins`."""

    def add_fits(data: Any, states: Any) -> Any:
        return map_parts(
            ForestState, lambda x: replace(x, fit=evaluate(x.forest, data.bins)), states
        )

    return on_mesh(add_fits, mesh, (BY_CHAIN,), BY_DEVICE)(data, states)


@standard_promotion
def _run_chunk(
    step_chain: Callable[..., Any],
    record_chain: Callable[..., Any],
    warm: Callable[..., Any],
    inspect: Callable[..., Any],
    layout: Layout,
    data: Any,
    state: Any,
    key: Array,
    numbers: Array,
    bounds: Array,
) -> tuple[Any, Cursor, Any, Any]:
    """Go from sweep `start` towards `stop`, recording at `first_due` and every `thin` after."""
    start, stop, first_due, thin, warm_from, num_warmup = bounds
    over_chains = jax.vmap if layout.vectorised else lambda function: function

    def sweep(number: Array, state: Any) -> Any:
        left = jnp.maximum(num_warmup - number - 1, 0) / jnp.maximum(num_warmup - warm_from, 1)
        warmed = warm(data, jnp.float32(left * (number >= warm_from)), warm_from > 0)

        def step(chain: Array, state: Any) -> Any:
            return step_chain(_chain_key(key, chain, number + 1), state, warmed)

        return over_chains(step)(numbers, state)

    @over_chains
    def record(state: Any) -> Any:
        return jax.tree.map(
            lambda part: layout.pack(part) if isinstance(part, Forest) else part,
            record_chain(state, data),
            is_leaf=lambda part: isinstance(part, Forest),
        )

    shapes = jax.eval_shape(record, state)
    num_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    room = VECTORISED_CHUNK_BYTES if layout.vectorised else CHUNK_BYTES
    length = min(max(room // num_bytes, 1), CHUNK_DRAWS)

    def next_due(cursor: Cursor) -> Array:
        return first_due + cursor.num_kept * thin

    def goes_on(carry: tuple[Any, Cursor, Any]) -> Array:
        cursor = carry[1]
        has_work = (cursor.sweep < stop) | (cursor.sweep == next_due(cursor))
        return has_work & cursor.fits & (cursor.num_kept < length)

    def run_to_draw(carry: tuple[Any, Cursor, Any]) -> tuple[Any, Cursor, Any]:
        state, cursor, records = carry
        until = jnp.minimum(next_due(cursor), stop)
        state = lax.fori_loop(cursor.sweep, until, sweep, state)
        draw = record(state)
        records = jax.tree.map(
            lambda kept, new: lax.dynamic_update_index_in_dim(kept, new, cursor.num_kept, 0),
            records,
            draw,
        )
        parts = jax.tree.leaves(draw, is_leaf=lambda part: isinstance(part, PackedForest))
        fits = jnp.all(jnp.array([part.fits for part in parts if isinstance(part, PackedForest)]))
        fits = fits if layout.mesh is None else lax.all_gather(fits, CHAINS).all()
        is_draw = until == next_due(cursor)
        return state, Cursor(until, cursor.num_kept + (is_draw & fits), fits | ~is_draw), records

    records = jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), shapes)
    cursor = Cursor(start, jnp.int32(0), jnp.bool(True))
    state, cursor, records = lax.while_loop(goes_on, run_to_draw, (state, cursor, records))
    return state, cursor, records, over_chains(lambda state: inspect(state, data))(state)


def _jitted_chunk(step: Any, record: Any, warm: Any, inspect: Any, layout: Layout) -> Any:
    # When chains fill the cores, XLA's own threads would only get in their way.
    serial = (
        {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"} if layout.cores_are_busy else None
    )
    options = GPU_OPTIONS if layout.vectorised else serial
    chunk = on_mesh(
        partial(_run_chunk, step, record, warm, inspect, layout),
        layout.mesh,
        (BY_DEVICE, SHARED, BY_CHAIN, SHARED),
        (BY_DEVICE, SHARED, PartitionSpec(None, CHAINS), BY_CHAIN),
    )
    return jax.jit(chunk, donate_argnums=1, compiler_options=options)


def compile_chunk(
    sampler: Sampler, layout: Layout, key: Array, numbers: Array, data: Any
) -> Callable[..., Any]:
    """Compile `(data, state, key, numbers, bounds) -> (state, cursor, records, inspected)`.

    The result carries the caller's JAX settings, which other threads would not inherit.
    """
    state = jitted_start(sampler.init, layout.mesh, data, key, numbers).eval_shape(
        data, key, numbers
    )
    bounds = jax.ShapeDtypeStruct((6,), np.int32)
    parts, arguments = (*sampler[1:], layout), (data, state, key, numbers, bounds)
    chunk = shelved(partial(_jitted_chunk, *parts), parts, arguments, large=True)
    return chunk.lower(*arguments).compile()
