"""What a fit knows of its chains: their traces, and all that it takes to go on."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.snapshots import Snapshot
from jaxbart.estimators.misfit import Misfit

# The traces that users see, besides f.
SCALARS = ["sigma", "typical_sigma", "group_sd", "dispersion", "mean_f", "log_likelihood"]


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


@dataclass(frozen=True)
class Checkpoint:
    """A run and its forests so far, with any further forests by name. Dropped ones are empty."""

    estimator: ClassVar[str] = "checkpoint"

    forests: ForestDraws
    run: Run
    others: dict[str, ForestDraws] = field(default_factory=dict)

    def then(self, later: "Checkpoint") -> "Checkpoint":
        """Add the draws of the stage that follows."""
        old, new = self.run, later.run
        if not (old.traces and new.traces):
            kept = later if new.traces else self
            return replace(kept, run=replace(new, traces=kept.run.traces, records=kept.run.records))

        def join(*stages: ForestDraws) -> ForestDraws:
            first, second = (np.arange(len(x)).reshape(old.shape[0], -1) for x in stages)
            return ForestDraws.concatenate(stages).take(np.hstack([first, second + first.size]))

        traces, records = (
            {name: np.concatenate([before[name], after[name]], axis=1) for name in before}
            for before, after in [(old.traces, new.traces), (old.records, new.records)]
        )
        return Checkpoint(
            join(self.forests, later.forests),
            replace(new, traces=traces, records=records),
            {name: join(forests, later.others[name]) for name, forests in self.others.items()},
        )

    def without_draws(self, **changes: Any) -> "Checkpoint":
        """Keep only the states."""
        return Checkpoint(ForestDraws.empty(), replace(self.run, traces={}, records={}, **changes))

    def thinned(self, factor: int) -> "Checkpoint":
        """Keep the draws that a run with `factor` times the `thin` would have kept."""
        run, kept = self.run, np.s_[:, factor - 1 :: factor]
        if run.shape[1] < factor:
            return self.without_draws(thin=run.thin * factor)

        def thin(forests: ForestDraws) -> ForestDraws:
            return forests.take(np.arange(len(forests)).reshape(*run.shape, -1)[kept])

        traces, records = ({k: x[kept] for k, x in d.items()} for d in (run.traces, run.records))
        return Checkpoint(
            thin(self.forests),
            replace(run, thin=run.thin * factor, traces=traces, records=records),
            {name: thin(forests) for name, forests in self.others.items()},
        )
