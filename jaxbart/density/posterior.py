"""The draws of a density, and their summaries in the user's units."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxbart.density.domain import Domain
from jaxbart.density.integration import Integrator
from jaxbart.density.quadrature import Proposal
from jaxbart.density.tails import Tails
from jaxbart.families.mixtures import central, draw_quantiles
from jaxbart.files.codec import stored
from jaxbart.files.integrity import check_array
from jaxbart.forest.bins import Bins
from jaxbart.posterior.draws import Draws

LEAST_CANDIDATES = 2**16  # Nodes that samples are chosen from, where cells are too many to list.
CANDIDATES_PER_SAMPLE = 10


def _ratios(net: Any, shape: Any, forests: Any, log_integrals: Array, rows: Any) -> Array:
    bins = rows if isinstance(rows, Bins) else net.encode(rows)
    if shape is None:
        return forests.at(bins, lambda sums: jnp.exp(sums - log_integrals).mean(axis=0))
    return jnp.exp(forests.at(bins) - log_integrals).reshape(*shape, -1)


@stored
@dataclass(frozen=True, kw_only=True)
class DensityPosterior(Draws):
    """A draw is the flat density of `domain` times `exp(forest - log_integrals[chain, draw])`.

    `proposal` is None if the integrals are exact sums over all cells. Without `tails`, the
    density is 0 outside the box.
    """

    domain: Domain
    proposal: Proposal | None
    log_integrals: np.ndarray
    integral_error: float
    tails: Tails | None = None

    def to_jax(self, draws: bool) -> Partial:
        """Give the density over the flat one, or its draws, as a function of raw or binned rows."""
        ratios = partial(_ratios, self.net, self.shape if draws else None)
        return Partial(ratios, self.predictor("trees").recorded, self.log_integrals.reshape(-1, 1))

    def check(self) -> None:
        super().check()
        self.check_forest("trees", 1)
        size, shape = len(self.schema.features), self.shape if self.draws else (self.shape[0], 0)
        check_array(self.log_integrals, shape, "log_integrals")
        check_array(self.domain.missing, (size,), "domain")
        check_array(self.domain.edges, (size, self.domain.edges.shape[1]), "domain")
        if self.proposal:
            count = len(self.proposal.weights)
            check_array(self.proposal.means, (count, size), "proposal")
            check_array(self.proposal.factors, (count, size, size), "proposal")
            check_array(self.proposal.margins, self.domain.volumes.shape, "proposal")

    def _log_ratios(self, sums: Array) -> Array:
        """Give the `(draw, row)` logs of the densities over the flat one."""
        return sums - self.log_integrals.astype(np.float32).reshape(-1, 1)

    def _log_mean_ratio(self, X: np.ndarray) -> np.ndarray:
        def summary(sums: Array, _: np.ndarray) -> np.ndarray:
            logs, xp = self._log_ratios(sums), sums.__array_namespace__()
            peak = logs.max(axis=0, keepdims=True)
            return peak + xp.log(xp.exp(logs - peak).mean(axis=0, dtype=float))

        return self.predictor("trees").summarise(self.net.bin(X), (1,), summary)[0]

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
        self.check_room(1, len(X))
        logs = self.predictor("trees").summarise(
            self.net.bin(X), (self.count,), lambda sums, _: self._log_ratios(sums)
        )
        return logs.reshape(*self.shape, -1)

    def log_draws(self, X: np.ndarray) -> np.ndarray:
        """Give `(chain, draw, row)` logs of the density."""
        X, base = self._in_box(X)
        logs = self.log_ratios(X)
        logs += base
        return logs

    def interval(self, X: np.ndarray, level: float) -> np.ndarray:
        """Give `(row, 2)` intervals for the density."""
        X, base = self._in_box(X)
        logs = self.predictor("trees").summarise(
            self.net.bin(X),
            (2,),
            lambda sums, _: draw_quantiles(self._log_ratios(sums), central(level)),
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
