"""Warn of new rows that are unlike the training rows, beyond what chance explains."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxbart.hosts import Hosts

SMALL_SHARE = 0.05  # Of a column's rows: unseen levels or outliers in this share are ordinary.
CHANCE = 1e-4  # A count that is likelier than this in held-out rows passes too.
SLACK = 3  # Bounds the odds of a new level or extreme, in multiples of their estimate.
TAIL_ROWS = 10, 100  # The least and the most rows that measure a tail.
LONGEST_TAIL = 10.0
STRAY_RANGES = 4  # Real tables have an outlier or two this many ranges beyond all other rows.
RARITY = 200  # A far value is this many times rarer than a new extreme,
RARITY_IN_BULK = 2000  # and would come once in this many tables as long as the new one.


@dataclass(frozen=True)
class Extent:
    """Where a column's `count` finite training values lie, and how long their tails are.

    A value that is `r` times rarer than an extreme lies `r ** tail` times as far from the median.
    """

    count: int
    low: float
    median: float
    high: float
    low_tail: float
    high_tail: float

    @classmethod
    def learn(cls, values: np.ndarray, hosts: Hosts) -> "Extent | None":
        """Measure a column; give None if it is constant, when no tree reads it."""
        ordered = np.sort(values[np.isfinite(values)])
        count = int(hosts.sum(len(ordered)))
        if count < 2:
            return None
        ranks = np.arange(min(count, int(np.clip(count**0.5, *TAIL_ROWS)) + 1))
        found = hosts.at_ranks(ordered, np.r_[count // 2, ranks, count - 1 - ranks])
        median, (lowest, highest) = float(found[0]), np.split(found[1:], 2)
        if lowest[0] == highest[0]:
            return None
        tails = _tail(median / 2 - lowest / 2), _tail(highest / 2 - median / 2)
        return cls(count, float(lowest[0]), median, float(highest[0]), *tails)

    def widened(self, ranges: float = 1.0) -> tuple[float, float]:
        """Give the ends of the training values, moved out by a multiple of their range."""
        margin = ranges * (self.high - self.low)
        return self.low - margin, self.high + margin

    def count_far(self, values: np.ndarray) -> int:
        """Count the values that lie a whole range out; if those are few, past the tails too."""
        values, (low, high) = values[np.isfinite(values)], self.widened()
        num_out = int(np.count_nonzero((values < low) | (values > high)))
        if _is_beyond_chance(num_out, len(values), 1 / self.count):
            return num_out
        if num_out <= SMALL_SHARE * len(values):
            low, high = self.widened(STRAY_RANGES)
        rarity = max(RARITY, RARITY_IN_BULK * len(values) / self.count)
        low = min(low, self.median - (self.median - self.low) * rarity**self.low_tail)
        high = max(high, self.median + (self.high - self.median) * rarity**self.high_tail)
        return int(np.count_nonzero((values < low) | (values > high)))


def _tail(distances: np.ndarray) -> float:
    """Give Hill's estimate of a tail's index, from the largest distances to the median, in order.

    Where few rows pass the median, as in a column of mostly zeros, the tail is taken to be long.
    """
    if len(distances) <= TAIL_ROWS[0] or distances[-1] <= 0:
        return 1.0
    return min(float(np.log(distances[:-1]).mean() - np.log(distances[-1])), LONGEST_TAIL)


def share_of_lone_rows(levels: np.ndarray, num_levels: int, hosts: Hosts) -> float:
    """Give the share of rows that are alone in their level.

    By Good and Turing's estimate, that is the chance that a held-out row has a new level.
    """
    counts = hosts.sum(np.bincount(levels[~np.isnan(levels)].astype(int), minlength=num_levels))
    return float(np.count_nonzero(counts == 1) / max(counts.sum(), 1))


def are_too_many_unseen(num_unseen: int, num_rows: int, lone_share: float) -> bool:
    """Say whether new levels pass both a small share and what the training rows foretold."""
    is_small = num_unseen <= SMALL_SHARE * num_rows
    return not is_small and _is_beyond_chance(num_unseen, num_rows, lone_share)


def _is_beyond_chance(count: int, num_rows: int, share: float) -> bool:
    most = SLACK * share / (1 + (SLACK - 1) * share)
    return bool(count and special.bdtrc(count - 1, num_rows, min(most, 1)) < CHANCE)
