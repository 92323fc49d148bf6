"""The box that a density lives on, and the cells that the split-net makes of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbart.files.codec import stored
from jaxbart.forest.splitnet import SplitNet, place_cutpoints
from jaxbart.messages import refuse_rows
from jaxbart.tables.features import Feature
from jaxbart.tables.measures import UnreadableError, measure_all
from jaxbart.tables.schema import Schema

MARGIN = 0.25  # A box from the data passes them by this share of their range on each side.


def find_bounds(X: np.ndarray, schema: Schema, given: Any) -> tuple[np.ndarray, np.ndarray]:
    """Give the `(feature, 2)` box, and the margins of the ends that were not `given`, or else 0.

    Levels count as intervals of width 1 around their numbers.
    """
    pairs: Any = [None] * X.shape[1] if given is None else schema.in_order("bounds", given)
    if not isinstance(pairs, Sequence | np.ndarray) or len(pairs) != X.shape[1]:
        raise ValueError(
            f"bounds needs {X.shape[1]} entries, (low, high) or None for each feature; "
            f"got {given!r:.200}."
        )
    found = np.array([_feature_bounds(f, X[:, j], pairs[j]) for j, f in enumerate(schema.features)])
    return found[:, 0], found[:, 1]


def _feature_bounds(
    feature: Feature, values: np.ndarray, pair: Any
) -> tuple[list[float], list[float]]:
    name = feature.subject
    refuse_rows(f"{name} is infinite", np.isinf(values))
    if feature.levels and pair is not None:
        raise ValueError(f"{name} holds labels, so its entry in bounds must be None.")
    if feature.levels or np.isnan(values).all():
        return [-0.5, max(len(feature.levels), 1) - 0.5], [0, 0]
    if pair is not None and np.shape(pair) != (2,):
        raise ValueError(f"The bounds of column {feature.name!r} must be a pair; got {pair!r}.")
    least, most = np.nanmin(values), np.nanmax(values)
    margins = [MARGIN * (most - least)] * 2
    ends = [least - margins[0], most + margins[1]]
    for side, end in enumerate(() if pair is None else pair):
        if end is not None:
            ends[side], margins[side] = _read_bound(feature, end), 0
    refuse_rows(f"{name} is outside its bounds", (values < ends[0]) | (values > ends[1]))
    if not 0 < ends[1] - ends[0] < np.inf:
        raise ValueError(
            f"{name} has no width, with {len(values)} sample(s) all at {least:g}, so it has no "
            "density. Drop it, or give it bounds."
        )
    return ends, margins


def _read_bound(feature: Feature, end: Any) -> float:
    with suppress(UnreadableError):
        kind, (size,), _ = measure_all([end], date_order=feature.date_order)
        is_seconds = (kind, feature.kind) == ("number", "duration")
        if (kind == feature.kind or is_seconds) and np.isfinite(size):
            return float(size)
    raise ValueError(f"{feature.subject} needs a finite {feature.kind} as a bound; got {end!r}.")


def cut_box(
    X: np.ndarray, schema: Schema, bounds: np.ndarray, cutpoints: Any, num_cuts: int
) -> SplitNet:
    """Place cuts inside the box. A density needs them in the empty parts too."""
    if isinstance(cutpoints, str):
        lists = [
            _place(values, box, cutpoints, num_cuts)
            for values, box in zip(X.T, bounds, strict=True)
        ]
    else:
        lists = SplitNet.from_data(X[:1], cutpoints).cutpoints
    scores = {}
    for j, (feature, (low, high)) in enumerate(zip(schema.features, bounds, strict=True)):
        if feature.levels or np.isnan(X[:, j]).all():
            lists[j] = np.arange(low, high)
        if feature.kind == "category":
            levels = np.nan_to_num(X[:, j], nan=len(feature.levels)).astype(int)
            scores[j] = np.bincount(levels, minlength=len(feature.levels) + 1)
        lists[j] = lists[j][(low < lists[j]) & (lists[j] < high)]
    return SplitNet.from_data(X, lists, scores)


def _place(values: np.ndarray, box: np.ndarray, method: str, num_cuts: int) -> np.ndarray:
    if method == "grid":
        return place_cutpoints(box, method, num_cuts)
    if method != "auto" or np.isnan(values).all():
        return place_cutpoints(values, method, num_cuts)
    extremes, num_even = np.array([np.nanmin(values), np.nanmax(values)]), num_cuts // 2
    # The data's edges are likely jumps. They lie about one mean gap past the extremes.
    edges = extremes + np.array([-1, 1]) * np.ptp(extremes) / len(values)
    by_rank = place_cutpoints(values, "quantile", num_cuts - num_even - 2)
    return np.concatenate([edges, place_cutpoints(box, "grid", num_even), by_rank])


@stored
@dataclass(frozen=True)
class Domain:
    """Each feature's cells. A last cell holds its missing values, as a point mass.

    Attributes
    ----------
    edges : ndarray, shape (feature, cell)
        From the low bound to the high one, which is repeated to fill the row.
    missing : ndarray, shape (feature,)
        The share of missing values in the flat density.
    """

    edges: np.ndarray
    missing: np.ndarray

    @classmethod
    def create(cls, net: SplitNet, bounds: np.ndarray, missing: np.ndarray) -> "Domain":
        """Make the cells of `net`, whose cuts lie inside `bounds`."""
        edges = np.repeat(bounds[:, 1:], max(map(len, net.cutpoints)) + 2, axis=1)
        for row, cuts, low in zip(edges, net.cutpoints, bounds[:, 0], strict=True):
            row[: len(cuts) + 1] = low, *cuts
        return cls(edges, missing)

    @property
    def _height(self) -> np.ndarray:
        return (1 - self.missing) / (self.edges[:, -1] - self.edges[:, 0])

    @property
    def volumes(self) -> np.ndarray:
        """The `(feature, cell)` chances under the flat density."""
        return np.column_stack([np.diff(self.edges) * self._height[:, None], self.missing])

    def log_flat_density(self, X: np.ndarray) -> np.ndarray:
        """Give the `(row,)` log density that a forest of zeros stands for."""
        inside = (self.edges[:, 0] <= X) & (self.edges[:, -1] >= X)
        with np.errstate(divide="ignore"):
            return np.log(np.where(np.isnan(X), self.missing, inside * self._height)).sum(axis=1)

    def cells(self, X: np.ndarray) -> np.ndarray:
        """Give the `(row, feature)` cells of points in the box."""
        cells = np.array(list(map(np.searchsorted, self.edges[:, 1:], X.T))).T
        return np.where(np.isnan(X), self.edges.shape[1] - 1, cells)

    def points(self, cells: np.ndarray, depth: np.ndarray | float = 0.0) -> np.ndarray:
        """Give the points that lie the share `depth` of the way down from the top of `cells`."""
        edges = np.pad(self.edges, [(0, 0), (0, 1)], constant_values=np.nan)
        low, high = (np.take_along_axis(edges.T, cells + side, axis=0) for side in (0, 1))
        return high - depth * (high - low)
