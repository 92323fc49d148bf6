"""The split-net: where trees may cut each feature. Host code, in float64.

Trees know one kind of rule, a threshold on a column of codes. A feature owns one column for
each order in which its values may be cut: a complete number has one; a number with missing
values has two, with those lowest and highest; a category has several orders of its levels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxbart.forest.arguments import check_choice
from jaxbart.forest.bins import Bins, padded_size

NUM_CUTS = 254  # The most that codes of one byte allow, beside the code for padding.
NUM_GRID_CUTS = 54  # Of those, how many "auto" spends on long tails.
CUT_LIMIT = 2**24


@dataclass(frozen=True)
class FeatureNet:
    """The cuts of one feature.

    Attributes
    ----------
    cutpoints : ndarray, shape (cut,)
        Increasing. A value falls in the cell numbered by the cutpoints below it, and a missing
        value in one more cell after those.
    codes : ndarray, shape (column, cut + 2)
        The code of each cell in each of the feature's columns, from 1 up.
    """

    cutpoints: np.ndarray
    codes: np.ndarray

    @classmethod
    def ordered(cls, cutpoints: np.ndarray, values: np.ndarray) -> "FeatureNet":
        """Cut a number. If none of `values` is missing, a missing value counts as their median."""
        cells = np.arange(1, len(cutpoints) + 2)
        missing = np.isnan(values)
        if missing.any() and not missing.all():
            return cls(cutpoints, np.array([[*cells + 1, 1], [*cells, len(cells) + 1]]))
        usual = np.median(values) if not missing.all() else 0.0
        return cls(cutpoints, np.append(cells, cells[np.searchsorted(cutpoints, usual)])[None])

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
    def from_data(cls, X: ArrayLike, cutpoints: str | Sequence[ArrayLike] = "auto") -> "SplitNet":
        """Place cutpoints for the rows `X`.

        Parameters
        ----------
        X : array_like, shape (row, feature)
            Numbers, with NaN where missing.
        cutpoints : {"auto", "quantile", "grid", "observed"} or one list per feature
            "observed" cuts halfway between all neighbouring values. "quantile" keeps up to 254
            of those cuts, at even ranks. "grid" spaces 254 evenly over the range. "auto" is
            "quantile" with 54 of its cuts at even distances, to resolve long tails.

        Returns
        -------
        SplitNet
        """
        X = _as_matrix(X)
        if isinstance(cutpoints, str):
            check_choice("cutpoints", cutpoints, ("auto", "quantile", "grid", "observed"))
            lists = [place_cutpoints(values, cutpoints) for values in X.T]
        else:
            lists = _given_cutpoints(cutpoints, X.shape[1])
        return cls(tuple(map(FeatureNet.ordered, lists, X.T)))

    @property
    def cutpoints(self) -> list[np.ndarray]:
        """The cutpoints of each feature."""
        return [feature.cutpoints for feature in self.features]

    @property
    def num_cuts(self) -> np.ndarray:
        """The number of cuts in each column."""
        return np.concatenate([feature.codes.max(axis=1) - 1 for feature in self.features])

    @property
    def feature_of_column(self) -> np.ndarray:
        """The feature that each column belongs to."""
        return np.repeat(np.arange(len(self.features)), [len(f.codes) for f in self.features])

    def codes(self, X: ArrayLike) -> np.ndarray:
        """Give the `(column, padded row)` codes of `X` on the host."""
        X, num_cuts = _as_matrix(X), self.num_cuts
        if X.shape[1] != len(self.features):
            raise ValueError(f"X has {X.shape[1]} features; the net has {len(self.features)}.")
        dtype = np.min_scalar_type(num_cuts.max() + 1)
        codes, start = np.zeros((len(num_cuts), padded_size(len(X))), dtype), 0
        for feature, values in zip(self.features, X.T, strict=True):
            codes[start : start + len(feature.codes), : len(X)] = feature.encode(values)
            start += len(feature.codes)
        return codes

    def encode(self, X: ArrayLike) -> Bins:
        """Bin the `(row, feature)` array `X`, and put it on JAX's default device."""
        X = _as_matrix(X)
        codes = jax.device_put(self.codes(X))
        return Bins(codes, len(X), accelerated=codes.device.platform != "cpu")


def place_cutpoints(values: np.ndarray, method: str) -> np.ndarray:
    """Place the cutpoints of one feature by a method of `SplitNet.from_data`."""
    values = np.sort(values[np.isfinite(values)])
    (steps,) = np.nonzero(values[1:] > values[:-1])
    if len(steps) and method == "grid":
        return np.unique(_even_grid(values[0], values[-1], NUM_CUTS))
    if len(steps) > NUM_CUTS and method != "observed":
        num_grid = NUM_GRID_CUTS if method == "auto" else 0
        by_distance = np.searchsorted(values, _even_grid(values[0], values[-1], num_grid)) - 1
        by_rank = _even_grid(-1, len(values) - 1, NUM_CUTS - num_grid)
        chosen = np.searchsorted(steps, np.concatenate([by_distance, by_rank]))
        steps = steps[np.unique(chosen.clip(max=len(steps) - 1))]
    below, above = values[steps], values[steps + 1]
    middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)  # Adjacent floats have no middle.


def _even_grid(low: float, high: float, size: int) -> np.ndarray:
    share = np.arange(1, size + 1) / (size + 1)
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
    X = np.asarray(X, np.float64)
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(
            f"X must have shape (row, feature), with a feature or more; got {X.shape}."
        )
    return X
