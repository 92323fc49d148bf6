"""Carry a density past the ends of its box that the user left open.

The trees are constant in a strip just inside such an end, where no training row lies. The strip's
mass is spread over the whole half-line from its inner edge, as a Lomax distribution. So each draw
still integrates to 1, and the likelihood of the training rows is the same.
"""

from dataclasses import dataclass

import numpy as np

from jaxbart.density.domain import MARGIN, Domain
from jaxbart.files.codec import stored

STRIP_SHARE = 0.25  # Of the margin, at most.
POWER = 3  # The tail's mass falls as this power of the distance, so its variance is finite.
SIGNS = np.array([-1.0, 1.0])  # The outward direction at the low and the high end.


@stored
@dataclass(frozen=True)
class Tails:
    """The `(feature, 2)` inner edges and widths of the strips, and the scales of their tails.

    An end with no tail has width 0.
    """

    starts: np.ndarray
    widths: np.ndarray
    scales: np.ndarray

    @classmethod
    def create(cls, domain: Domain, margins: np.ndarray) -> "Tails":
        """Take the `(feature, 2)` distances from the data to the open ends; 0 at the others."""
        ends, sizes = domain.edges[:, [0, -1]], np.diff(domain.edges)
        outer = np.array([size[size > 0][[0, -1]] for size in sizes])
        widths = np.minimum(outer, STRIP_SHARE * margins)
        return cls(ends - SIGNS * widths, widths, np.where(widths > 0, margins / MARGIN, 1))

    def _depths(self, X: np.ndarray) -> np.ndarray:
        """Give the `(row, feature, 2)` distances past the inner edges; 0 if there is none."""
        distances = SIGNS * (X[..., None] - self.starts)
        return np.where((distances > 0) & (self.widths > 0), distances, 0)

    def fold(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move rows from the tails into the strips; give the `(row,)` log Jacobians too."""
        depths = self._depths(X)
        is_out = depths > 0
        heights = np.where(self.widths > 0, POWER * self.widths / self.scales, 1)
        logs = np.log(heights) - (POWER + 1) * np.log1p(depths / self.scales)
        middles = np.sum(is_out * (self.starts + SIGNS * self.widths / 2), axis=2)
        return np.where(is_out.any(axis=2), middles, X), np.sum(is_out * logs, axis=(1, 2))

    def unfold(self, X: np.ndarray) -> np.ndarray:
        """Move points that are uniform in the strips to where the tails would put them."""
        depths = self._depths(X)
        shares = (depths / np.where(self.widths > 0, self.widths, 1)).clip(max=1 - 1e-12)
        distances = self.scales * ((1 - shares) ** (-1 / POWER) - 1)
        return X + np.sum(SIGNS * (distances - depths), axis=2)
