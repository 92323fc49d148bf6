"""The rows that a density is sampled on, and the integrals that normalise its draws."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxbart.chains.pooling import distinct_rows
from jaxbart.chains.prediction import Predictor
from jaxbart.density.domain import Domain
from jaxbart.density.quadrature import Proposal, all_cells
from jaxbart.density.sampler import Density
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.runs.jobs import Job

NUM_CHECKS = 4  # Fresh sets of nodes that normalise the draws.


@dataclass(frozen=True)
class Integrator:
    """Sums over all cells if `proposal` is None, and otherwise over `num_nodes` random ones."""

    net: SplitNet
    domain: Domain
    proposal: Proposal | None
    num_nodes: int

    def nodes(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give `(node, feature)` cells and their `(node,)` weights."""
        if self.proposal is None:
            return all_cells(self.domain.volumes)
        return self.proposal.nodes(rng, self.domain.volumes, self.num_nodes)

    def model(self, job: Job, prior: ForestPrior, X: np.ndarray, weights: np.ndarray) -> Density:
        """Join the observations `X` to the nodes."""
        cells, volumes = self.nodes(job.generator)
        bins = job.bin(self.net, np.vstack([X, self.domain.points(cells)]))
        counts = np.pad(weights, (0, len(cells)))
        points: np.ndarray | np.floating | None = None
        if self.proposal is None:
            examples, kinds = distinct_rows(bins)
            counts, volumes = (
                np.bincount(kinds, x) for x in (counts, np.pad(volumes, (len(X), 0)))
            )
            bins = job.placement.widen(bins.take(examples))
        else:
            places = self.domain.cells(X), job.generator.random(X.shape)
            at_rows = np.exp(-self.proposal.log_density(self.domain.volumes, *places)) / len(cells)
            volumes = np.concatenate([at_rows, volumes])
            points = np.float32(1)
            if np.any(weights != 1):
                points = bins.pad_on_host(np.append(weights, np.ones(len(cells))), 1)
        rows = bins.pad_on_host(counts), bins.pad_on_host(np.log(volumes), -np.inf), points
        return Density(bins.with_padding(), prior, *rows)

    def log_integrals(
        self, rng: np.random.Generator, predictor: Predictor
    ) -> tuple[np.ndarray, float]:
        """Integrate each draw's exponential; give the standard error of the mean density's too."""
        checks = []
        for _ in range(NUM_CHECKS if self.proposal else 1):
            cells, volumes = self.nodes(rng)
            bins = self.net.bin(self.domain.points(cells))
            checks.append(predictor.log_integrals(bins, volumes))
        logs = special.logsumexp(checks, axis=0, b=1 / len(checks))
        masses = np.exp(checks - logs).mean(axis=1)
        return logs, float(masses.std() / max(len(checks) - 1, 1) ** 0.5)
