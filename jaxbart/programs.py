"""Compile functions as `jax.jit` does, but keep only the programs that were used last.

On a CPU, each kernel of a compiled program holds two or three memory maps. Linux allows a process
65,530, and XLA crashes when it is refused one. JAX keeps every program of a function for as long
as the function lives. So here each program has a function of its own, which dies when it leaves
its shelf.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any

import jax
import numpy as np

LARGE_PROGRAMS = 10  # Those that hold a sweep, with up to 3,500 maps each.
SMALL_PROGRAMS = 60  # All others, with about 150 each.


def _new_slot(key: Hashable) -> list[Any]:
    return []


_SHELVES: dict[bool, Any] = {
    True: lru_cache(LARGE_PROGRAMS)(_new_slot),
    False: lru_cache(SMALL_PROGRAMS)(_new_slot),
}


def shelved(make: Callable[[], Any], name: Hashable, arguments: Any, large: bool = False) -> Any:
    """Give the jitted function that `make` gave for this `name` and these shapes of `arguments`.

    `make` must jit a new function object, to which nothing else refers.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
    slot = _SHELVES[large]((name, structure, shapes))
    if not slot:
        slot.append(make())
    return slot[0]


def compiled(function: Callable[..., Any], num_static: int = 0, large: bool = False) -> Any:
    """Jit `function`, whose first `num_static` arguments are hashable and fixed in a program."""
    inner = jax.jit(function, static_argnums=range(num_static), inline=True)

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        static, rest = arguments[:num_static], arguments[num_static:]
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((rest, named))):
            return inner(*arguments, **named)  # It becomes a part of the caller's program.

        def make() -> Any:
            return jax.jit(partial(function, *static))

        return shelved(make, (function, static), (rest, named), large)(*rest, **named)

    return call


def forget_programs() -> None:
    """Drop every program that is kept."""
    for shelf in _SHELVES.values():
        shelf.cache_clear()
