"""The split-net: where trees may cut each feature. Host code, in float64.

Trees know one kind of rule, a threshold on a column of codes. A feature owns one column for
each order in which its values may be cut: a complete number has one; a number with missing
values has two, with those lowest and highest; a category has several orders of its levels.
"""

import sys
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxbart.forest.arguments import check_choice, namespace
from jaxbart.forest.bins import Bins, padded_size
from jaxbart.forest.promotion import standard_promotion
from jaxbart.hosts import ALONE, Hosts

NUM_CUTS = 254  # The most that codes of one byte allow, beside the code for padding.
GRID_SHARES = 0.2, 0.67  # The least and the most of its cuts that "auto" puts at even distances.
FEW_VALUES = 12  # A feature with no more is taken for codes, whose distances say little.
BLOCK_ROWS = 2**13  # Rows that a thread encodes at a time.
NUM_ORDERS = 7  # Shuffled orders of a category's levels.


@dataclass(frozen=True)
class FeatureNet:
    """The cuts of one feature.

    Attributes
    ----------
    cutpoints : ndarray, shape (cut,)
        Increasing. A value falls in the cell numbered by the cutpoints below it, and a missing
        value in one more cell after those.
    codes : ndarray, shape (column, cut + 2)
        The code of each cell in each of the feature's columns, from 1 up. If no value was
        missing when the net was made, a missing one gets the code of the median row.
    """

    cutpoints: np.ndarray
    codes: np.ndarray

    @classmethod
    def ordered(
        cls, cutpoints: np.ndarray, values: np.ndarray, hosts: Hosts = ALONE
    ) -> "FeatureNet":
        """Cut a number. Missing `values` are lowest in one column and highest in another."""
        cells = np.arange(1, len(cutpoints) + 2)
        size, num_missing = hosts.sum([len(values), np.isnan(values).sum()])
        if 0 < num_missing < size:
            return cls(cutpoints, np.array([[*cells + 1, 1], [*cells, len(cells) + 1]]))
        rows_up_to = hosts.sum(np.searchsorted(np.sort(values), cutpoints, "right"))
        usual = 1 if num_missing == size else cells[np.sum(rows_up_to <= size // 2)]
        return cls(cutpoints, np.append(cells, usual)[None])

    @classmethod
    def categorical(
        cls, values: np.ndarray, scores: np.ndarray, hosts: Hosts = ALONE
    ) -> "FeatureNet":
        """Cut level numbers in shuffled orders, and by each row of `scores` unless all tie.

        A row has one entry per level, and a last one for missing values, which are one more
        level if `values` has any.
        """
        num_levels = scores.shape[1] - 1
        if not np.isin(values[~np.isnan(values)], np.arange(num_levels)).all():
            raise ValueError(
                f"A category with {num_levels} levels must hold 0 to {num_levels - 1}."
            )
        cells = np.nan_to_num(values, nan=num_levels).astype(int)
        counts = hosts.sum(np.bincount(cells, minlength=num_levels + 1))
        size = num_levels + (counts[-1] > 0)
        # A fixed integer hash, so that the prior is the same with any version of NumPy.
        keys = np.arange(1, NUM_ORDERS * size + 1, dtype=np.uint64).reshape(NUM_ORDERS, size)
        for _ in range(3):
            keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
        if size <= NUM_ORDERS:
            np.fill_diagonal(keys, 0)  # Each level leads one order, so one cut sets it apart.
        orders = list(keys[: size if size > 2 else 1])
        orders += [row for row in scores[:, :size] if size > 2 and np.ptp(row) > 0]

        def column(order: np.ndarray) -> np.ndarray:
            codes = 1 + np.unique(order, return_inverse=True)[1]
            rows_up_to = np.cumsum(np.bincount(codes, counts[:size], minlength=2))
            usual = np.searchsorted(rows_up_to, rows_up_to[-1] / 2).clip(min=1)
            return codes if counts[-1] else np.append(codes, usual)

        return cls(np.arange(num_levels - 1) + 0.5, np.array([column(o) for o in orders]))

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Give the `(column, row)` codes of `values`."""
        cells = np.searchsorted(self.cutpoints, values)
        cells[np.isnan(values)] = len(self.cutpoints) + 1
        return self.codes[:, cells]


@dataclass(frozen=True)
class SplitNet:
    """The cutpoints of every feature, fixed before sampling. `x <= cutpoint` goes left.

    Examples
    --------
    >>> from jaxbart import SplitNet
    >>> net = SplitNet.from_data([[1.0], [2.0], [4.0]])
    >>> net.cutpoints
    [array([1.5, 3. ])]
    >>> net.encode([[0.0], [3.0]]).num_rows
    2
    """

    features: tuple[FeatureNet, ...]

    @classmethod
    def from_data(
        cls,
        X: ArrayLike,
        cutpoints: str | Sequence[ArrayLike] = "auto",
        categories: Mapping[int, ArrayLike] | None = None,
        hosts: Hosts = ALONE,
    ) -> "SplitNet":
        """Place cutpoints for the rows `X`.

        Parameters
        ----------
        X : array_like, shape (row, feature)
            Numbers, with NaN where missing.
        cutpoints : {"auto", "quantile", "grid", "observed"} or one list per feature
            "observed" cuts halfway between all neighbouring values. "quantile" keeps up to 254
            of those cuts, at even ranks. "grid" spaces 254 evenly over the range. "auto" mixes
            those two, which serves both the bulk and long tails.
        categories : mapping from feature to array_like of shape (level + 1,), optional
            The features that hold level numbers from 0, each with a score for every level and
            then for missing values. Trees cut the levels in shuffled orders and in the order of
            the scores. Give equal scores if nothing is known, or several rows for several orders.
        hosts : Hosts, optional
            The processes that each hold some of the rows.

        Returns
        -------
        SplitNet
        """
        X = _as_matrix(X)
        if isinstance(cutpoints, str):
            lists = [place_cutpoints(values, cutpoints, hosts=hosts) for values in X.T]
        else:
            lists = _given_cutpoints(cutpoints, X.shape[1])
        scores = categories or {}
        features = (
            FeatureNet.categorical(values, np.array(scores[j], float, ndmin=2), hosts)
            if j in scores
            else FeatureNet.ordered(lists[j], values, hosts)
            for j, values in enumerate(X.T)
        )
        return cls(tuple(features))

    def without_cuts(self, features: Collection[int]) -> "SplitNet":
        """Take the cutpoints from the numbered `features`, so that no tree can split them."""
        bare = FeatureNet.ordered(np.zeros(0), np.zeros(0))
        return SplitNet(tuple(bare if j in features else f for j, f in enumerate(self.features)))

    @property
    def cutpoints(self) -> list[np.ndarray]:
        """The cutpoints of each feature."""
        return [feature.cutpoints for feature in self.features]

    @cached_property
    def num_cuts(self) -> np.ndarray:
        """The number of cuts in each column."""
        return np.concatenate([feature.codes.max(axis=1) - 1 for feature in self.features])

    @property
    def feature_of_column(self) -> np.ndarray:
        """The feature that each column belongs to."""
        return np.repeat(np.arange(len(self.features)), [len(f.codes) for f in self.features])

    @standard_promotion
    def encode(self, X: ArrayLike) -> Bins:
        """Bin the `(row, feature)` array `X`, which may be traced, on JAX's default device."""
        bins = self.bin(X)
        return Bins.create(bins.codes, bins.num_rows)

    @standard_promotion
    def bin(self, X: ArrayLike) -> Bins:
        """Do as `encode`, but leave the codes on the host."""
        X, num_cuts = _as_matrix(X), self.num_cuts
        if X.shape[1] != len(self.features):
            raise ValueError(f"X has {X.shape[1]} features; the net has {len(self.features)}.")
        dtype = np.min_scalar_type(num_cuts.max() + 1)
        if namespace(X) is jnp:
            padding = (0, 0), (0, padded_size(len(X)) - len(X))
            return Bins(jnp.pad(self._look_up(X).astype(dtype), padding), len(X))
        codes = np.zeros((len(num_cuts), padded_size(len(X))), dtype)
        starts = np.cumsum([0, *(len(feature.codes) for feature in self.features)])

        def encode_block(first: int) -> None:
            block = X[first : first + BLOCK_ROWS]
            for j, feature in enumerate(self.features):
                columns, rows = slice(starts[j], starts[j + 1]), slice(first, first + len(block))
                codes[columns, rows] = feature.encode(block[:, j])

        with ThreadPoolExecutor() as pool:
            list(pool.map(encode_block, range(0, len(X), BLOCK_ROWS)))
        return Bins(codes, len(X))

    def _look_up(self, X: ArrayLike) -> Array:
        """Do what each `FeatureNet.encode` does, in one program for all features."""
        rows = lax.stop_gradient(jnp.asarray(X)).T
        sizes = np.array([len(cuts) for cuts in self.cutpoints])
        exact = np.full((len(sizes), sizes.max() + 1), np.inf)
        exact[np.arange(exact.shape[1]) < sizes[:, None]] = np.concatenate(self.cutpoints)
        # Rounded down, a cutpoint parts the floats of a shorter type as it did before.
        with np.errstate(over="ignore"):
            cuts = exact.astype(rows.dtype)
        cuts = np.where(cuts > exact, np.nextafter(cuts, -np.inf), cuts)
        cells = jnp.where(
            jnp.isnan(rows), sizes[:, None] + 1, jax.vmap(jnp.searchsorted)(cuts, rows)
        )
        table = np.concatenate([feature.codes.ravel() for feature in self.features])
        widths = sizes[self.feature_of_column] + 2
        places = (np.cumsum(widths) - widths)[:, None] + cells[self.feature_of_column]
        return jnp.asarray(table)[places]


def place_cutpoints(
    values: np.ndarray, method: str, num_cuts: int = NUM_CUTS, hosts: Hosts = ALONE
) -> np.ndarray:
    """Place the cutpoints of one feature by a method of `SplitNet.from_data`."""
    check_choice("cutpoints", method, ("auto", "quantile", "grid", "observed"))
    values, (least, most) = np.sort(values[np.isfinite(values)]), GRID_SHARES
    sizes = {"observed": sys.maxsize, "auto": round(num_cuts * (1 - least))}
    by_rank = _cuts_by_rank(values, sizes.get(method, num_cuts), hosts)
    if method in ("observed", "quantile") or len(by_rank) < (FEW_VALUES if method == "auto" else 1):
        return by_rank
    ends = hosts.min(values.min(initial=np.inf)), hosts.max(values.max(initial=-np.inf))
    if method == "grid":
        return np.unique(_even_grid(*ends, num_cuts))
    size = min(num_cuts - len(by_rank), int(len(by_rank) * most / (1 - most)))
    # Round shares could meet round values, and then the units would decide the side.
    return np.union1d(by_rank, _even_grid(*ends, size, phase=2**0.5 / 100))


def _cuts_by_rank(ordered: np.ndarray, size: int, hosts: Hosts) -> np.ndarray:
    """Cut halfway between neighbouring values; if that makes over `size`, only at even ranks."""

    def count_below(bounds: Any, side: Literal["left", "right"] = "left") -> np.ndarray:
        return hosts.sum(np.searchsorted(ordered, bounds, side))

    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]])
    distinct = hosts.union(distinct[: size + 2])
    below, above = distinct[:-1], distinct[1:]
    if len(below) > size:
        last = count_below(hosts.max(ordered.max(initial=-np.inf))) - 1
        ranks = np.ceil(_even_grid(-1, count_below(np.inf) - 1, size)).clip(0, last).astype(int)
        below = np.unique(hosts.at_ranks(ordered, ranks))
        above = hosts.at_ranks(ordered, count_below(below, "right"))
    middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)  # Adjacent floats have no middle.


def _even_grid(low: Any, high: Any, size: int, phase: float = 0.0) -> np.ndarray:
    share = (np.arange(1, size + 1) + phase) / (size + 1)
    return low * (1 - share) + high * share


def _given_cutpoints(cutpoints: Sequence[ArrayLike], num_features: int) -> list[np.ndarray]:
    lists = [np.asarray(cuts, float) for cuts in cutpoints] if np.iterable(cutpoints) else []
    if len(lists) != num_features or any(cuts.ndim != 1 for cuts in lists):
        raise ValueError(
            f"cutpoints must name a method or hold {num_features} lists of numbers, one per "
            f"feature; got {cutpoints!r:.200}."
        )
    for feature, cuts in enumerate(lists):
        if not np.isfinite(cuts).all():
            raise ValueError(f"The cutpoints of feature {feature} must be finite.")
    return [np.unique(cuts) for cuts in lists]


def _as_matrix(X: ArrayLike) -> np.ndarray:
    matrix = namespace(X).asarray(X, float)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(
            f"X must have shape (row, feature), with a feature or more; got {matrix.shape}."
        )
    return matrix
