"""Cheap checks of a fit against its training rows, for what all chains miss alike.

Under a true model, the residuals of any one posterior draw are independent with mean 0. So each
check is a z-score of one draw, which is then averaged over the chains.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxbart.files.codec import stored
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import SplitNet
from jaxbart.hosts import Hosts
from jaxbart.model.gibbs import Residuals

MOST_ROWS, LEAST_ROWS, MOST_CHAINS = 2048, 32, 16
NEIGHBOURS = 5, 30  # Few show a fine pattern, and many a faint one.
PAIRS_PER_SWEEP = 60  # Comparing this many pairs of rows takes about 3% of a sweep of few rows.
CLIP = 3.0  # In standard deviations, so that no two outliers make a pattern.


@stored
@dataclass(frozen=True)
class Misfit:
    """The figures of the checks.

    Attributes
    ----------
    likeness, likeness_z : float
        The covariance of neighbouring rows' residuals, as a share of the noise's variance.
    bias, bias_share, bias_z : float
        The mean residual, in the sampler's units and over the residuals' standard deviation.
    """

    likeness: float = 0.0
    likeness_z: float = 0.0
    bias: float = 0.0
    bias_share: float = 0.0
    bias_z: float = 0.0


@dataclass(frozen=True)
class Inspector:
    """A sample of the training rows in random order, and their `(column, row)` codes.

    `rows` has one length for all tables, so that they share a program, and ends in repeats.
    """

    rows: np.ndarray
    codes: np.ndarray
    feature_of_column: np.ndarray

    @classmethod
    def create(
        cls, bins: Bins, net: SplitNet, rows: np.ndarray, hosts: Hosts, num_sweeps: int
    ) -> "Inspector":
        """Choose among each host's `rows` as many as all chains' `num_sweeps` leave time for."""
        sizes, codes = hosts.gather(len(rows)), np.asarray(bins.codes)
        pairs = PAIRS_PER_SWEEP * num_sweeps * (1 + sum(sizes) / 1000) / (1 + len(codes) / 250)
        count = min(int(np.clip(pairs**0.5, LEAST_ROWS, MOST_ROWS)), sum(sizes))
        # The order breaks ties between neighbours, and must not be one that follows the outcome.
        places = np.random.default_rng(0).choice(sum(sizes), count, replace=False)
        own = places - sum(sizes[: hosts.index])
        is_mine = (own >= 0) & (own < len(rows))
        mine = rows[own.clip(0, len(rows) - 1)]
        numbers = hosts.sum(is_mine * (hosts.index * codes.shape[1] + mine))
        is_used = net.num_cuts > 0
        chosen = hosts.sum(is_mine * codes[:, mine][is_used])
        features = net.feature_of_column[is_used]
        return cls(np.resize(numbers, MOST_ROWS).astype(np.int32), chosen, features)

    def measure(self, residuals: Residuals) -> Misfit:
        """Check `(chain, ..., row)` residuals at the `rows`; further axes run over classes."""
        count = self.codes.shape[1]
        if count < LEAST_ROWS:
            return Misfit()
        misses, variances, weights = (
            np.asarray(part, float)[:MOST_CHAINS, ..., :count] for part in residuals
        )
        scaled = np.clip(misses / np.sqrt(np.maximum(variances, 1e-37)), -CLIP, CLIP)
        likeness = max(
            (_likeness(scaled, near) for near in self._neighbours),
            key=lambda found: found[1],
        )
        return Misfit(*likeness if len(self.codes) else (0.0, 0.0), *_bias(misses, weights))

    @cached_property
    def _neighbours(self) -> list[np.ndarray]:
        """List each row's nearest rows, with every feature given the same spread."""
        points = self.codes.astype(np.float32)
        points -= points.mean(axis=1, keepdims=True)
        spread, features = points.std(axis=1), self.feature_of_column
        sizes = np.bincount(features, spread > 0)[features]
        points /= np.where(spread > 0, spread * np.sqrt(sizes), 1).astype(np.float32)[:, None]
        # Equal rows would all choose the same few neighbours, so each is moved a little.
        points = np.vstack([points, np.random.default_rng(0).normal(0, 0.02, (2, points.shape[1]))])
        points = points.astype(np.float32)
        distances = np.square(points).sum(axis=0) / 2 - points.T @ points
        np.fill_diagonal(distances, np.inf)
        most = min(max(NEIGHBOURS), len(distances) // 4)
        near = np.argpartition(distances, most, axis=1)[:, :most]
        near = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(), 1)
        return [near[:, :size] for size in NEIGHBOURS]


def _likeness(scaled: np.ndarray, near: np.ndarray) -> tuple[float, float]:
    """Give the mean product of neighbours and its z-score, in the class where that is highest."""
    rows = np.arange(len(near))[:, None]
    pairs = np.unique(np.minimum(rows, near) * len(near) + np.maximum(rows, near))
    first, second = np.divmod(pairs, len(near))
    by_row = np.moveaxis(scaled - scaled.mean(axis=-1, keepdims=True), -1, 0)
    by_row = np.ascontiguousarray(by_row.reshape(len(near), len(scaled), -1), np.float32)
    products = by_row[first] * by_row[second]
    totals, squares = products.sum(axis=0), np.einsum("pck,pck->ck", products, products)
    scores = np.mean(totals / np.sqrt(np.where(squares > 0, squares, 1)), axis=0)
    return float(totals[:, scores.argmax()].mean() / len(pairs)), float(scores.max())


def _bias(misses: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Give the mean residual, its share of their sd, and its z-score, in the worst class."""
    misses, weights = (x.reshape(len(x), -1, x.shape[-1]) for x in (misses, weights))
    bias = misses.sum(axis=-1) / weights.sum(axis=-1)
    left = misses - bias[..., None] * weights
    sd = np.sqrt(np.sum(left**2 / weights, axis=-1) / weights.sum(axis=-1))
    error = np.linalg.norm(left, axis=-1) / weights.sum(axis=-1)
    bias, sd, error = (x.mean(axis=0) for x in (bias, sd, error))
    scores = np.abs(bias) / np.where(error > 0, error, np.inf)
    worst = scores.argmax()
    return float(bias[worst]), float(abs(bias[worst]) / (sd[worst] or np.inf)), float(scores[worst])
