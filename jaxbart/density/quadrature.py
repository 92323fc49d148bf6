"""Nodes and weights for integrals over a box: all its cells, or quasi-random ones."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special
from scipy.stats import qmc
from sklearn.mixture import GaussianMixture

from jaxbart.files.codec import stored

SHARES = 0.1, 0.2, 0.7  # Of the nodes: flat, from the margins alone, and from the mixture.
FLAT_MARGIN_SHARE = 0.1
MIXTURE_ROWS = 4000
MIXTURE_SIZES = 1, 3, 8


def count_cells(volumes: np.ndarray) -> int:
    """Count the cells of the box, from the `(feature, cell)` volumes of its sides."""
    return math.prod(np.count_nonzero(volumes, axis=1).tolist())


def all_cells(volumes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the `(node, feature)` cells with their `(node,)` volumes, which integrates exactly."""
    sides = [np.flatnonzero(side) for side in volumes]
    cells = np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1).reshape(-1, len(sides))
    return cells, np.take_along_axis(volumes.T, cells, axis=0).prod(axis=1)


@stored
@dataclass(frozen=True)
class Proposal:
    """Where nodes fall: a rough density of the data, with heavier tails.

    Its `(feature, cell)` `margins` turn each feature into a normal score, and the scores follow
    a normal mixture with `weights`, `means` and Cholesky `factors`.
    """

    margins: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray

    @classmethod
    def create(
        cls, rng: np.random.Generator, volumes: np.ndarray, cells: np.ndarray, weights: np.ndarray
    ) -> "Proposal":
        """Fit the `(row, feature)` cells of the data."""
        margins = np.array([_margin(v, c, weights) for v, c in zip(volumes, cells.T, strict=True)])
        if len(cells) > MIXTURE_ROWS or np.ptp(weights):
            chances = weights / weights.sum()
            cells = rng.choice(cells, min(len(cells), MIXTURE_ROWS), p=chances)
        scores = _to_scores(margins, cells, rng.random(cells.shape))
        # Standard normal scores join the data's, so that a few rows cannot make it narrow.
        scores = np.vstack([scores, rng.normal(size=(10 * len(volumes), len(volumes)))])
        settings = {"tol": 0.01, "reg_covar": 0.02, "init_params": "k-means++"}
        fits = [
            GaussianMixture(size, random_state=rng.integers(2**31), **settings).fit(scores)
            for size in MIXTURE_SIZES
        ]
        best = min(fits, key=lambda fit: fit.bic(scores))
        return cls(margins, best.weights_, best.means_, np.linalg.cholesky(best.covariances_))

    def nodes(
        self, rng: np.random.Generator, volumes: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw `(node, feature)` cells, with `(node,)` weights that make integrals unbiased."""
        sobol = qmc.Sobol(len(volumes) + 1, seed=rng).random_base2((count - 1).bit_length())
        choice, uniforms = sobol[:count, 0], sobol[:count, 1:] + 2.0**-31
        source = np.searchsorted(np.cumsum(self._shares)[:-1], choice) - 2
        for index, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            mine = source == index
            uniforms[mine] = special.ndtr(mean + special.ndtri(uniforms[mine]) @ factor.T)
        cells, places = _invert(self.margins, uniforms)
        flat = source == -2
        cells[flat], places[flat] = _invert(volumes, uniforms[flat])
        return cells, np.exp(-self.log_density(volumes, cells, places)) / count

    @property
    def _shares(self) -> np.ndarray:
        return np.array([*SHARES[:2], *SHARES[2] * self.weights])

    def log_density(self, volumes: np.ndarray, cells: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Give the log of the density over the flat one, at `places` from 0 to 1 in `cells`."""
        scores, count = _to_scores(self.margins, cells, places), len(cells)
        log_ratios = [np.zeros(count)]  # Over the density of the margins alone.
        for mean, factor in zip(self.means, self.factors, strict=True):
            standard = linalg.solve_triangular(factor, (scores - mean).T, lower=True).T
            log_ratios.append(
                (scores**2 - standard**2).sum(axis=1) / 2 - np.log(np.diag(factor)).sum()
            )
        margin, volume = (np.take_along_axis(x.T, cells, axis=0) for x in (self.margins, volumes))
        log_densities = [np.zeros(count), *(log_ratios + np.log(margin / volume).sum(axis=1))]
        return special.logsumexp(log_densities, 0, self._shares[:, None])


def _margin(volumes: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Smooth a histogram over runs of cells with about equal shares of the data."""
    shares = np.bincount(cells, weights, len(volumes)) / weights.sum()
    run = np.ceil((np.cumsum(shares) - shares / 2) * 2 * len(cells) ** (1 / 3)).astype(int)
    run[cells.max() + 1 :] += 1
    run = np.unique(run[volumes > 0], return_inverse=True)[1]
    height = np.bincount(run, shares[volumes > 0]) / np.bincount(run, volumes[volumes > 0])
    margin = FLAT_MARGIN_SHARE * volumes
    margin[volumes > 0] += (1 - FLAT_MARGIN_SHARE) * height[run] * volumes[volumes > 0]
    return margin


def _to_scores(masses: np.ndarray, cells: np.ndarray, places: np.ndarray) -> np.ndarray:
    top, mass = (np.take_along_axis(x.T, cells, axis=0) for x in (masses.cumsum(axis=1), masses))
    return special.ndtri(np.clip(top - (1 - places) * mass, 1e-15, 1 - 1e-15))


def _invert(masses: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the cells that `(node, feature)` uniforms fall in, and their places within them."""
    cells, places = np.empty(uniforms.shape, int), np.empty(uniforms.shape)
    for j, side in enumerate(masses):
        (live,) = np.nonzero(side)
        position = np.interp(uniforms[:, j], np.cumsum([0, *side[live]]), np.arange(len(live) + 1))
        index = position.astype(int).clip(max=len(live) - 1)
        cells[:, j], places[:, j] = live[index], position - index
    return cells, places
