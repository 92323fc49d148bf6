"""Check that the parts of a saved model agree, since a wrong one would predict in silence."""

from itertools import zip_longest
from typing import Any

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.forest.splitnet import SplitNet
from jaxbart.tables.schema import Schema


def require(holds: Any, part: str) -> None:
    """Refuse a file unless a claim about one `part` holds."""
    if not holds:
        raise ValueError(f"its part {part!r} does not fit the others")


def check_array(array: Any, shape: tuple[int, ...], name: str) -> None:
    """Check that an array is finite and has this `shape`."""
    require(np.shape(array) == shape and np.isfinite(array).all(), name)


def check_net(schema: Schema, whole: SplitNet) -> None:
    """Check a net, which may have further features after those of `schema`."""
    require(len(whole.features) >= len(schema.features), "schema")
    for feature, net in zip_longest(schema.features, whole.features):
        cuts = net.cutpoints
        require(np.isfinite(cuts).all() and np.all(cuts[1:] > cuts[:-1]), "net/cutpoints")
        require(net.codes.shape[1] == len(cuts) + 2, "net/cutpoints")
        require(np.all((net.codes >= 1) & (net.codes <= len(cuts) + 2)), "net/codes")
        if feature and feature.kind == "category" and len(cuts):
            require(len(feature.levels) == len(cuts) + 1, "schema")


def check_forests(forests: ForestDraws, name: str, num_cuts: np.ndarray | None = None) -> None:
    """Check stored forests, and if `num_cuts` is given, that their rules are in the net."""
    num_splits, num_nodes = len(forests.cut), len(forests.is_split)
    require(forests.is_split.dtype == bool and np.isfinite(forests.value).all(), name)
    require(len(forests.column) == num_splits == num_nodes - len(forests.value), name)
    if not len(forests):
        return require(not num_nodes, name)
    sizes = forests.num_trees + 2 * forests.num_splits.astype(np.int64)
    require(forests.num_trees > 0 and forests.num_splits.min() >= 0, name)
    require(sizes.sum() == num_nodes, name)
    starts, splits = np.cumsum(sizes) - sizes, np.flatnonzero(forests.is_split)
    first_splits = np.cumsum(forests.num_splits) - forests.num_splits
    require(len(splits) == num_splits, name)
    require(np.array_equal(np.searchsorted(splits, starts), first_splits), name)
    # Each split comes before its own children, or no root would lead to it.
    before_roots = np.repeat(starts + forests.num_trees - 2 * first_splits, forests.num_splits)
    require(np.all(splits < before_roots + 2 * np.arange(num_splits)), name)
    require(forests.cut.min(initial=1) >= 1 and forests.column.min(initial=0) >= 0, name)
    if num_cuts is not None:
        require(np.all(forests.cut <= num_cuts[forests.column]), name)
