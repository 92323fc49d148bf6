"""The states of chains on the host, in a form that is small and that holds nothing per row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.forest.evaluation import evaluate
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
    def of_chains(cls, sweep: int, states: Any, shape: tuple[int, ...]) -> "Snapshot":
        """Copy the `states`, whose leading axes of chains have `shape`."""
        arrays, forests, num_chains = {}, {}, int(np.prod(shape))
        for name, part in _named_parts(states)[0]:
            if isinstance(part, Forest):
                forests[name] = ForestDraws.from_heaps(jax.device_get(part))
            else:
                arrays[name] = np.array(part).reshape(num_chains, *part.shape[len(shape) :])
        return cls(sweep, num_chains, arrays, forests)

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

    def restore(self, like: Any, data: Any) -> Any:
        """Give states with the structure and shapes of `like`, and the fit at `data.bins`."""
        named, structure = _named_parts(like)
        parts = [
            self.forests[name].to_heaps(part)
            if isinstance(part, Forest)
            else self.arrays[name].reshape(part.shape)
            for name, part in named
        ]
        states = jax.device_put(structure.unflatten(parts))
        return map_trees(lambda x: replace(x, fit=evaluate(x.forest, data.bins)), states)


def map_trees(function: Any, states: Any) -> Any:
    """Apply `function` to each `ForestState` in a pytree."""

    def is_trees(part: Any) -> bool:
        return isinstance(part, ForestState)

    return jax.tree.map(lambda x: function(x) if is_trees(x) else x, states, is_leaf=is_trees)


def _named_parts(states: Any) -> tuple[list[tuple[str, Any]], Any]:
    no_fit: Any = None
    states = map_trees(lambda trees: replace(trees, fit=no_fit), states)
    parts, structure = jax.tree.flatten_with_path(states, lambda part: isinstance(part, Forest))
    return [(jax.tree_util.keystr(p, simple=True, separator="/"), x) for p, x in parts], structure
