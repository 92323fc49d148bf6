"""Trade between random intercepts and a term that can explain the same differences.

A feature that is constant within groups is such a case. The rows then pin the sum of the two
terms, so neither can move while the other stands still. A trade holds that sum fixed instead. The
other term sees one row for each group, whose likelihood is the prior of the group's intercept.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import SplitNet
from jaxbart.hosts import Hosts
from jaxbart.model.coefficients import dot
from jaxbart.model.forms import Gaussian
from jaxbart.model.loop import Model, Place, for_each
from jaxbart.tables.schema import Schema
from jaxbart.terms.base import Term
from jaxbart.terms.groups import GroupsTerm

SCREENED_ROWS = 2000  # These show most features to vary within groups, at little cost.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trade:
    """`block` samples the term `other` on one row for each group. `codes` are those rows' bins."""

    is_shared: ClassVar = True  # Its rows are groups, so every shard has them all.

    block: Any
    codes: Any
    groups: Place = field(metadata={"static": True})
    other: str = field(metadata={"static": True})

    def update(self, key: Array, terms: dict[str, Any], model: Model) -> dict[str, Any]:
        """Give the new states of the two terms."""
        own: Any = model.blocks[self.groups.name]
        bins, size = Bins(self.codes, self.codes.shape[1]), len(own.is_level)

        def fitted(values: Array, size: int) -> Array:
            return jnp.pad(values[:size], (0, max(size - len(values), 0)))

        def rows(change: Array) -> Array:
            return change[own.inputs["level"]] * own.inputs["design"][0]

        def trade(key: Array, groups: Any, other: Any) -> tuple[Any, Any]:
            precision = dot(groups.root, groups.root[0])
            excess = dot(precision, groups.effects - groups.mean[:, None]) / precision[0]
            of_change = Gaussian(
                *(fitted(own.is_level * x, bins.width) for x in (excess, precision[0]))
            )
            other, change = self.block.trade(key, other, bins, of_change, rows)
            effects = groups.effects.at[0].set(groups.effects[0] - fitted(change, size))
            return groups._replace(effects=effects), other

        names = self.groups.name, self.other
        states = for_each(
            sum(self.groups.shape), model.data.bins, trade, key, *map(terms.get, names)
        )
        return dict(zip(names, states, strict=True))


def find_trades(
    terms: tuple[Term, ...], schema: Schema, X: np.ndarray, net: SplitNet, hosts: Hosts
) -> tuple[Trade, ...]:
    """List a trade for each pair of terms that needs one."""
    trades = []
    for groups in (term for term in terms if isinstance(term, GroupsTerm)):
        matrix, known = _by_level(groups.levels(X), groups.num_levels, X, hosts)
        # A category beside its own place in the trees has little to gain, unless a number is there.
        is_number = [not feature.levels for feature in schema.features]
        if not (known[: len(is_number)] & is_number if groups.is_implied else known).any():
            continue
        bins, place = net.bin(matrix[:, : len(net.features)]), groups.place
        for other in terms:
            is_beside = (other.place.predictor, other.place.index) == (place.predictor, place.index)
            block = (
                other.among_groups(matrix, bins, net, known)
                if is_beside and other is not groups
                else None
            )
            if block is not None:
                trades.append(Trade(block, bins.codes, place, other.place.name))
    return tuple(trades)


def _by_level(levels: np.ndarray, count: int, X: np.ndarray, hosts: Hosts) -> tuple[Any, Any]:
    """Give a `(level, feature)` matrix, and which features vary between levels but not within."""
    order = np.argsort(levels, stable=True)
    pairs = np.flatnonzero(np.diff(levels[order]) == 0)
    pairs = pairs[:: len(pairs) // SCREENED_ROWS + 1]
    first, second = X[order[pairs]], X[order[pairs + 1]]
    known = hosts.min(np.all((first == second) | (np.isnan(first) & np.isnan(second)), axis=0))
    matrix = np.broadcast_to(np.nan, (count, X.shape[1]))
    if known.any():
        blank, matrix = np.finfo(float).min, matrix.copy()
        values = np.where(np.isnan(X[:, known]), blank, X[:, known])
        low, high = (np.full((count, known.sum()), sign * np.inf) for sign in (1, -1))
        np.minimum.at(low, levels, values)
        np.maximum.at(high, levels, values)
        low, high = hosts.min(low), hosts.max(high)
        matrix[:, known] = np.where(low == blank, np.nan, low)
        known[known.copy()] = np.all(low == high, axis=0) & np.any(low != low[0], axis=0)
    return matrix, known
