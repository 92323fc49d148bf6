"""What a fit knows of its chains: their traces, and all that it takes to go on."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.snapshots import Snapshot
from jaxbart.files.codec import stored
from jaxbart.files.integrity import check_forests, require
from jaxbart.runs.misfit import Misfit

HIDDEN_TRACES = {"move_totals", "log_rate"}


@stored
@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The chains of one fit.

    Attributes
    ----------
    recipe : dict
        The settings that the draws depend on, under "data" a digest of the data, and under
        "weighted" whether it had weights.
    seed : list of int
    num_groups : int
        The number of independent starts, which forked chains share.
    num_warmup, thin : int
        As they turned out, after any time limit or target.
    units : dict
        The shift and scale that take a trace to the user's units.
    traces, records : dict of ndarray, shape (chain, draw, ...)
        What every fit keeps, and what the user's `record` gave.
    num_observations : float
        That the log-likelihood sums over; 0 if a file of format 1 does not say.
    warm_from : int
        The sweep at which the last warm-up began to ease the model.
    starts : list of int
        Which start each chain stems from, if some were restarted.
    num_columns : int
        Of the split-net; 0 if a checkpoint of format 1 does not say.
    """

    recipe: dict[str, Any]
    seed: list[int]
    num_groups: int
    num_warmup: int
    thin: int
    units: dict[str, Any]
    traces: dict[str, np.ndarray]
    records: dict[str, np.ndarray]
    snapshot: Snapshot
    num_observations: float = 0.0
    misfit: Misfit = field(default_factory=Misfit)
    warm_from: int = 0
    starts: list[int] = field(default_factory=list)
    num_columns: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws."""
        return self.snapshot.num_chains, self.traces["f"].shape[1] if self.traces else 0

    @property
    def is_forked(self) -> bool:
        """Whether some chains share a start."""
        return self.num_groups < self.snapshot.num_chains

    @property
    def num_sweeps(self) -> int:
        """The length of each chain, up to its last draw."""
        return self.num_warmup + self.shape[1] * self.thin

    @property
    def origins(self) -> np.ndarray:
        """A number for each chain, which those that stem from one start share."""
        forked = np.arange(self.shape[0]) * self.num_groups // self.shape[0]
        return np.array(self.starts) if self.starts else forked

    def __repr__(self) -> str:
        return f"<the states of {self.shape[0]} chains>"

    def trace(self, name: str) -> np.ndarray:
        """Give a trace in the user's units."""
        shift, scale = self.units.get(name, (0, 1))
        values = np.multiply(self.traces[name], scale, dtype=float)
        values += shift
        return values

    def shown_traces(self) -> dict[str, np.ndarray]:
        """Give the traces that users see, with the log-likelihood and f last."""
        names = sorted(self.traces.keys() - HIDDEN_TRACES - {"log_likelihood", "f"})
        return {name: self.trace(name) for name in (*names, "log_likelihood", "f")}

    def error(self, draws: np.ndarray | None = None) -> float:
        """Give the Monte Carlo error of the mean of f, or of `draws`, over the posterior sd.

        Independent starts show it by how they differ. A drift that they all share is a bias of
        at least half the change between their halves, and no number of chains averages it away.
        """
        draws = rescale(self.traces["f"] if draws is None else draws)
        if draws.shape[:2] == (1, 1):
            return 1.0
        if not draws.any():
            return 0.0
        squares = [drift(draws) ** 2 / 4]
        if len(draws) > 1:
            origins = self.origins if np.ptp(self.origins) else np.arange(len(draws))
            members = origins == np.unique(origins)[:, None]
            sizes, means = members.sum(axis=1), draws.mean(axis=1).reshape(len(draws), -1)
            between = np.var(members @ means / sizes[:, None], axis=0, ddof=1).mean()
            squares.append(
                sizes @ sizes / len(draws) ** 2 * between / draws.var(axis=(0, 1)).mean()
            )
        return float(max(squares) ** 0.5)


def rescale(draws: np.ndarray) -> np.ndarray:
    """Bring draws near 1, where their squares neither overflow nor cancel."""
    draws = draws - draws[0, 0]
    draws /= np.ptp(draws) or 1
    return draws


def drift(draws: np.ndarray) -> float:
    """Give the change in mean and sd from the chains' first halves to their last, over the sd."""
    draws = rescale(draws)
    half, variance = draws.shape[1] // 2, draws.var(axis=(0, 1)).mean()
    if not (half and variance):
        return 0.0
    first, last = (
        (x.mean(axis=(0, 1)), x.std(axis=(0, 1))) for x in (draws[:, :half], draws[:, -half:])
    )
    return float(np.sqrt(np.square(np.subtract(first, last)).sum(axis=0).mean() / variance))


@stored
@dataclass(frozen=True)
class Checkpoint:
    """A run so far, and by term its drawn forests and `(chain, draw, ...)` arrays."""

    draws: dict[str, dict[str, Any]]
    run: Run

    def then(self, later: "Checkpoint") -> "Checkpoint":
        """Add the draws of the stage that follows."""
        old, new = self.run, later.run
        if not (old.traces and new.traces):
            return later._with(*(later if new.traces else self)._kept)

        def join(*stages: Any) -> Any:
            if not isinstance(stages[0], ForestDraws):
                return np.concatenate(stages, axis=1)
            first, second = (np.arange(len(x)).reshape(old.shape[0], -1) for x in stages)
            return ForestDraws.concatenate(stages).take(np.hstack([first, second + first.size]))

        return later._with(*jax.tree.map(join, self._kept, later._kept))

    @property
    def _kept(self) -> tuple[Any, Any, Any]:
        return self.draws, self.run.traces, self.run.records

    def _with(self, draws: Any, traces: Any, records: Any, **changes: Any) -> "Checkpoint":
        return Checkpoint(draws, replace(self.run, traces=traces, records=records, **changes))

    def without_draws(self, **changes: Any) -> "Checkpoint":
        """Keep only the states."""
        return self._with({}, {}, {}, **changes)

    def thinned(self, factor: int) -> "Checkpoint":
        """Keep the draws that a run with `factor` times the `thin` would have kept."""
        run, kept = self.run, np.s_[:, factor - 1 :: factor]
        if run.shape[1] < factor:
            return self.without_draws(thin=run.thin * factor)

        def thin(draws: Any) -> Any:
            if not isinstance(draws, ForestDraws):
                return draws[kept]
            return draws.take(np.arange(len(draws)).reshape(*run.shape, -1)[kept])

        return self._with(*jax.tree.map(thin, self._kept), thin=run.thin * factor)

    def check(self) -> None:
        """Check a checkpoint from a file, as far as one can without the data."""
        run, count = self.run, self.run.snapshot.num_chains
        require(run.thin > 0 and run.num_groups > 0 and count % run.num_groups == 0, "state")
        for part in jax.tree.leaves(self._kept):
            if isinstance(part, ForestDraws):
                require(len(part) % math.prod(run.shape) == 0, "forests")
                check_forests(part, "forests")
            else:
                require(part.shape[:2] == run.shape, "traces")
        for name, array in run.snapshot.arrays.items():
            require(len(array) == count, name)
        for name, forests in run.snapshot.forests.items():
            require(len(forests) and len(forests) % count == 0, name)
            check_forests(forests, name)
