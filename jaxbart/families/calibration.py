"""What a family learns of the outcome's scale before sampling: its units and its priors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxbart.files.codec import stored
from jaxbart.hosts import Hosts
from jaxbart.model.loop import Place
from jaxbart.tables.schema import Schema

SECOND_SHARE = 0.2  # Of the usual number of trees, for a predictor that is not the first.


class Study(NamedTuple):
    """This host's training rows, in the user's units.

    Attributes
    ----------
    y : ndarray, shape (..., row)
        Numbers, or the places of the labels among the `num_classes` classes.
    weights : ndarray, shape (row,)
        The number of observations that each row stands for.
    inputs : dict of ndarray, shape (row,)
        The "precision" or the "trials", if the family has them.
    offset : ndarray, shape (..., row)
        A known part of the first predictor, on the link's scale.
    groups : list of pairs
        For each `Groups` of the first predictor, each row's level and the `(term, row)` design.
    """

    y: np.ndarray
    weights: np.ndarray
    inputs: dict[str, np.ndarray]
    offset: np.ndarray
    schema: Schema
    X: np.ndarray
    hosts: Hosts
    num_classes: int = 0
    groups: Sequence[tuple[np.ndarray, np.ndarray]] = ()

    def mean(self, values: np.ndarray) -> float:
        """Give the weighted mean over the rows of all hosts."""
        return self.hosts.mean(values, self.weights)

    def sd(self, values: np.ndarray) -> float:
        """Give the weighted standard deviation over the rows of all hosts."""
        return self.mean((values - self.mean(values)) ** 2) ** 0.5

    def quantiles(self, values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """Give unweighted quantiles over the rows of all hosts."""
        ranks = np.multiply(shares, self.hosts.sum(len(values)) - 1).round().astype(int)
        return self.hosts.at_ranks(np.sort(values), ranks)

    def only(self, rows: np.ndarray) -> "Study":
        """Keep the chosen rows."""
        y, weights, offset, X = self.y[rows], self.weights[rows], self.offset[rows], self.X[rows]
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return self._replace(y=y, weights=weights, inputs=inputs, offset=offset, X=X, groups=())


@stored
@dataclass(frozen=True)
class Predictor:
    """One predictor. The sampler's value of it is `centre` plus its terms.

    Attributes
    ----------
    form : str
        The form of its likelihood, from `model/forms.py`.
    centre : float, or ndarray of shape (entry,) if it has an entry for each class or outcome
    reach : float
        A forest has the prior standard deviation `reach / k`.
    sd : float
        The scale of the priors of coefficients and of effects by group.
    shift, unit : float, or ndarray like `centre`
        On the link's scale, the predictor is `shift + unit * value`, plus the log of `level`.
    level : str or None
        The family's parameter that serves as its constant.
    tree_share : float
        A forest's usual share of `num_trees`.
    max_scale : float or None
        The most that a sampled `k` raises a forest's prior standard deviation to.
    """

    form: str
    centre: Any = 0.0
    reach: float = 2.0
    sd: float = 1.0
    shift: Any = 0.0
    unit: Any = 1.0
    level: str | None = None
    tree_share: float = 1.0
    max_scale: float | None = None

    @classmethod
    def second(cls, form: str, level: str, unit: float = 1.0, reach: float = 2.0) -> "Predictor":
        """Make a predictor that adds to the log of the parameter `level`."""
        return cls(form, reach=reach, unit=unit, level=level, tree_share=SECOND_SHARE)

    @property
    def size(self) -> int:
        """The number of entries; 0 for a plain predictor."""
        return np.size(self.centre) if np.ndim(self.centre) else 0


@stored
@dataclass(frozen=True)
class Calibration:
    """The sampler sees `(y - shift) / spread`, so that float32 never meets the user's magnitudes.

    Attributes
    ----------
    predictors : dict of Predictor
    log_priors : dict of pairs
        By parameter, the mean and the standard deviation of its log, which is normal. Chains
        start at the median.
    priors : dict of ndarray
        Whatever else the family's sampler needs.
    units : dict
        By parameter or trace, the factor that gives the user's units, if it is not 1.
    precision_unit : float
        The sampler sees precisions divided by this.
    is_easy : bool
        Whether a linear fit leaves little of the variance.
    """

    predictors: dict[str, Predictor]
    log_priors: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    priors: dict[str, Any] = field(default_factory=dict)
    shift: Any = 0.0
    spread: Any = 1.0
    units: dict[str, Any] = field(default_factory=dict)
    precision_unit: float = 1.0
    is_easy: bool = False

    @property
    def first(self) -> Predictor:
        """The predictor that offsets add to."""
        return next(iter(self.predictors.values()))

    def unit_at(self, place: Place) -> Any:
        """Give the unit of a term on the link's scale, for each of its copies if they differ."""
        unit = self.predictors[place.predictor].unit
        return unit[place.index] if np.ndim(unit) and place.index is not None else unit

    def to_sampler(self, y: np.ndarray) -> np.ndarray:
        """Put `(..., row)` outcomes into the sampler's units."""
        return (y - by_entry(self.shift)) / by_entry(self.spread)

    def inputs(self, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Put the rows' precisions or trials into the sampler's units."""
        return {k: x / self.precision_unit if k == "precision" else x for k, x in given.items()}


def by_entry(values: Any, depth: int = 1) -> Any:
    """Let a number for each entry of a predictor broadcast against `depth` further axes."""
    return np.reshape(values, (-1,) + (1,) * depth) if np.ndim(values) else values
