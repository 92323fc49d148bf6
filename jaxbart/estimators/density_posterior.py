"""The draws of a density, and their summaries in the user's units."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxbart.estimators.domain import Domain
from jaxbart.estimators.integration import Integrator
from jaxbart.estimators.posterior import Posterior, central_quantiles
from jaxbart.estimators.quadrature import Proposal
from jaxbart.estimators.tails import Tails
from jaxbart.tables.weights import REPEATS, Weighting

LEAST_CANDIDATES = 2**16  # Nodes that samples are chosen from, where cells are too many to list.
CANDIDATES_PER_SAMPLE = 10


def _ratios(log_integrals: Array, sums: Array) -> Array:
    return jnp.exp(sums - log_integrals)


@dataclass(frozen=True)
class DensityPosterior(Posterior):
    """A draw is the flat density of `domain` times `exp(forest - log_integrals[chain, draw])`.

    `proposal` is None if the integrals are exact sums over all cells. Without `tails`, the
    density is 0 outside the box.
    """

    estimator = "BARTDensity"

    domain: Domain
    proposal: Proposal | None
    log_integrals: np.ndarray
    integral_error: float
    tails: Tails | None = field(default=None, kw_only=True)
    weighting: Weighting = field(default=REPEATS, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.log_integrals.shape

    @property
    def link(self) -> Partial:
        return Partial(_ratios, self.log_integrals.reshape(-1, 1))

    def _log_ratios(self, sums: Array) -> Array:
        """Give the `(draw, row)` logs of the densities over the flat one."""
        return sums - self.log_integrals.astype(np.float32).reshape(-1, 1)

    def _log_mean_ratio(self, X: np.ndarray) -> np.ndarray:
        def summary(sums: Array) -> np.ndarray:
            logs, xp = self._log_ratios(sums), sums.__array_namespace__()
            peak = logs.max(axis=0, keepdims=True)
            return peak + xp.log(xp.exp(logs - peak).mean(axis=0, dtype=float))

        return self.predictor.summarise(self.net.bin(X), 1, summary)[0]

    def _in_box(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the points at which to read the forests, and the logs of what multiplies them."""
        X, logs = self.tails.fold(X) if self.tails else (X, 0)
        return X, logs + self.domain.log_flat_density(X)

    def log_mean(self, X: np.ndarray) -> np.ndarray:
        """Give the `(row,)` logs of the posterior mean density."""
        X, base = self._in_box(X)
        return self._log_mean_ratio(X) + base

    def log_ratios(self, X: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` logs of the density over the flat one."""
        return self._all_draws(self.net.bin(X), 1, self._log_ratios)[:, :, 0]

    def log_draws(self, X: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` logs of the density."""
        X, base = self._in_box(X)
        logs = self.log_ratios(X)
        logs += base
        return logs

    def interval(self, X: np.ndarray, level: float) -> np.ndarray:
        """Give `(row, 2)` intervals for the density."""
        X, base = self._in_box(X)
        logs = self.predictor.summarise(
            self.net.bin(X), 2, lambda sums: central_quantiles(self._log_ratios(sums), level)
        )
        return np.exp(logs + base).T

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `(count, feature)` points: a cell by its mean mass, and then a place in it."""
        num_nodes = max(LEAST_CANDIDATES, CANDIDATES_PER_SAMPLE * count)
        cells, weights = Integrator(self.net, self.domain, self.proposal, num_nodes).nodes(rng)
        masses = weights * np.exp(self._log_mean_ratio(self.domain.points(cells)))
        chosen = rng.choice(cells, count, p=masses / masses.sum())
        points = self.domain.points(chosen, rng.random(chosen.shape))
        return self.tails.unfold(points) if self.tails else points
