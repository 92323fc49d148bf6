"""Carry the states of chains over to a model of the same table with more rows.

A state only has to be possible under the new model and close to its posterior. So each rule moves
to the nearest new cut, and whatever cannot be carried starts afresh.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.snapshots import Snapshot
from jaxbart.forest.splitnet import SplitNet
from jaxbart.forest.sweep import REFRESH_PERIOD
from jaxbart.forest.trees import Forest
from jaxbart.posterior.posterior import Posterior
from jaxbart.terms.base import Term
from jaxbart.terms.groups import GroupsTerm
from jaxbart.terms.trees import TreesTerm

LEAST_WARMUP = 200  # Besides this, the usual warm-up counts by the share of rows that are new.
SIZES = "num_trees", "max_depth"
POWERS = {"effects": 1, "mean": 1, "coefficients": 1, "constant": 1, "root": -1}  # Of the unit.


def carrier(
    old: Posterior, new: Posterior, num_warmup: int, count: float
) -> Callable[[Snapshot], Snapshot] | None:
    """Give the function that puts `old` states into fresh ones; None if the forests differ."""
    if old.schema.names != new.schema.names:
        raise ValueError("update takes the columns of the last fit, in the same order. Use fit.")
    assert old.state
    if _layout(old) != _layout(new):
        return None
    states = old.state.snapshot
    share = max(1 - (old.state.num_observations or count) / count, 0)
    skipped = max(int(num_warmup * (1 - share)) - LEAST_WARMUP, 0)
    columns = [
        (x.net.feature_of_column.tolist(), (x.net.num_cuts > 0).tolist()) for x in (old, new)
    ]

    def carry(fresh: Snapshot) -> Snapshot:
        given = states.take(np.arange(fresh.num_chains) % states.num_chains)
        arrays, forests = dict[str, Any](fresh.arrays), dict(fresh.forests)
        for name in old.parameters:
            ratio = old.calibration.units.get(name, 1) / new.calibration.units.get(name, 1)
            arrays[f"parameters/{name}"] = np.float32(given.arrays[f"parameters/{name}"] * ratio)
        for term in (term for term in new.terms if _is_kept(term, old, new)):
            stem = f"terms/{term.place.name}/"
            was, now = (x.calibration.predictors[term.place.predictor].unit for x in (old, new))
            ratio = np.float32(np.mean(was / now))
            for key, array in given.arrays.items():
                is_stale = "/proportions/" in key and columns[0] != columns[1]
                is_stale |= key.endswith("num_sweeps") or array.shape != np.shape(
                    arrays.get(key, 0)
                )
                if key.startswith(stem) and not is_stale:
                    power = POWERS.get(key.removeprefix(stem))
                    arrays[key] = array * ratio**power if power else array
            for key in (key for key in given.forests if key.startswith(stem)):
                moved = _move_cuts(given.forests[key], old.net, new.net)
                forests[key] = replace(moved, value=moved.value * ratio)
        return Snapshot(skipped - skipped % REFRESH_PERIOD, fresh.num_chains, arrays, forests)

    return carry


def _is_kept(term: Term, old: Posterior, new: Posterior) -> bool:
    """Effects by group start afresh if the levels have changed."""
    if not isinstance(term, GroupsTerm):
        return True
    return old.schema.features[term.feature].levels == new.schema.features[term.feature].levels


def _layout(posterior: Posterior) -> object:
    forests = {
        term.place: (term.forest_shape, term.features, *map(term.settings.get, SIZES))
        for term in posterior.terms
        if isinstance(term, TreesTerm)
    }
    return forests, type(posterior.family), posterior.entry_names


def _move_cuts(forests: ForestDraws, old: SplitNet, new: SplitNet) -> ForestDraws:
    """Move each rule to the new net. A rule that is left with no room there is pruned."""
    feature, (owners, slots, trees) = old.feature_of_column[forests.column], forests.places()
    column, cut = np.zeros((2, len(feature)), np.int64)
    for j in np.unique(feature):
        was, now, own = old.features[j], new.features[j], feature == j
        order = forests.column[own] - np.searchsorted(old.feature_of_column, j)
        order = order.clip(max=len(now.codes) - 1)
        column[own], cut[own] = order + np.searchsorted(new.feature_of_column, j), forests.cut[own]
        if not np.array_equal(was.cutpoints, now.cutpoints) and len(now.cutpoints):
            places = np.interp(was.cutpoints, now.cutpoints, np.arange(len(now.cutpoints)))
            cut[own] = 1 + places.round()[(forests.cut[own] - 1).clip(max=len(places) - 1)]
    cut[cut > new.num_cuts[column]] = 0

    size = 2 ** int(slots.max()).bit_length()
    heaps = np.zeros((2, len(forests), size, forests.num_trees), np.int64)
    inner, leaves = (
        tuple(x[is_kept] for x in (owners, slots, trees))
        for is_kept in (forests.is_split, ~forests.is_split)
    )
    values = np.zeros(heaps.shape[1:], np.float32)
    heaps[0][inner], heaps[1][inner], values[leaves] = column, cut, forests.value
    for climb in range(1, size.bit_length()):
        above = inner[0], inner[1] >> climb, inner[2]
        side = np.where(inner[1] >> climb - 1 & 1, 1, -1)
        is_outside = (heaps[0][above] == column) & (side * (cut - heaps[1][above]) <= 0)
        cut[is_outside & (above[1] > 0)] = 0
    heaps[1][inner] = cut
    return ForestDraws.from_heaps(Forest(heaps[0], heaps[1], values))  # type: ignore[arg-type]
