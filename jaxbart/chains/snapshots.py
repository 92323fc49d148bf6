"""The states of chains on the host, in a form that is small and that holds nothing per row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.forest.pytrees import map_parts
from jaxbart.forest.sweep import ForestState
from jaxbart.forest.trees import Forest


@dataclass(frozen=True)
class Snapshot:
    """The parts of each chain's state after `sweep` sweeps, by their paths in the pytree.

    The fit is left out. It comes back to the last bit if the sweep had just recomputed it.
    """

    sweep: int
    num_chains: int
    arrays: dict[str, np.ndarray]
    forests: dict[str, ForestDraws]

    @classmethod
    def of_chains(cls, sweep: int, states: Any, fetch: Callable[[Any], Any]) -> "Snapshot":
        """Copy the `states` with `fetch`, which gives host arrays with a leading axis of chains."""
        parts = fetch(dict(_named_parts(states)[0]))
        forests = {k: ForestDraws.from_heaps(x) for k, x in parts.items() if isinstance(x, Forest)}
        arrays = {k: np.array(x) for k, x in parts.items() if k not in forests}
        return cls(sweep, len(jax.tree.leaves(parts)[0]), arrays, forests)

    @classmethod
    def concatenate(cls, parts: Sequence["Snapshot"]) -> "Snapshot":
        """Put the chains of snapshots from one sweep together."""
        return cls(
            parts[0].sweep,
            sum(part.num_chains for part in parts),
            jax.tree.map(lambda *x: np.concatenate(x), *(part.arrays for part in parts)),
            jax.tree.map(lambda *x: ForestDraws.concatenate(x), *(part.forests for part in parts)),
        )

    def take(self, chains: np.ndarray) -> "Snapshot":
        """Give the numbered `chains`, which may repeat."""
        arrays = {name: array[chains] for name, array in self.arrays.items()}
        forests = {
            name: draws.take(np.arange(len(draws)).reshape(self.num_chains, -1)[chains])
            for name, draws in self.forests.items()
        }
        return Snapshot(self.sweep, len(chains), arrays, forests)

    def restore(self, like: Any, shape: tuple[int, ...]) -> Any:
        """Give states like `like` but with no fits, on the host, with chains of that `shape`."""

        def resize(array: Any) -> Any:
            return jax.ShapeDtypeStruct((*shape, *array.shape[len(shape) :]), array.dtype)

        named, structure = _named_parts(jax.tree.map(resize, like))
        return structure.unflatten(
            self.forests[name].to_heaps(part)
            if isinstance(part, Forest)
            else self.arrays[name].reshape(part.shape)
            for name, part in named
        )


def _named_parts(states: Any) -> tuple[list[tuple[str, Any]], Any]:
    no_fit: Any = None
    states = map_parts(ForestState, lambda trees: replace(trees, fit=no_fit), states)
    parts, structure = jax.tree.flatten_with_path(states, lambda part: isinstance(part, Forest))
    return [(jax.tree_util.keystr(p, simple=True, separator="/"), x) for p, x in parts], structure
