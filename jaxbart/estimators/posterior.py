"""What every fit leaves behind. Each model adds its own fields, and all fields are saved."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxbart.chains.boxes import Boxes
from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.prediction import Predictor
from jaxbart.estimators.runs import Run
from jaxbart.forest.bins import Bins
from jaxbart.forest.recorded import RecordedForests
from jaxbart.forest.splitnet import SplitNet
from jaxbart.limits import check_memory
from jaxbart.tables.schema import Schema


class Score(NamedTuple):
    """A prediction that is linear in a draw's forests: `offset + unit * signs @ forests`."""

    name: str
    offset: float
    unit: float = 1.0
    signs: np.ndarray = np.ones(1)

    def to_units(self, sums: Any) -> Any:
        """Convert sums of the signed forests."""
        return self.offset + self.unit * sums


@dataclass(frozen=True)
class Posterior(ABC):
    """Drawn forests, chain after chain and draw after draw, and how to read rows for them.

    Draws from the prior have no `state`, and a study may have kept no forests. `others` holds a
    model's further forests, by name.
    """

    estimator: ClassVar[str]
    is_linear: ClassVar[bool] = False  # Whether the link of the mean forest is the mean.

    schema: Schema
    net: SplitNet
    forests: ForestDraws
    state: Run | None = field(default=None, kw_only=True)
    others: dict[str, ForestDraws] = field(default_factory=dict, kw_only=True)
    device: str | None = field(default=None, kw_only=True, metadata={"saved": False})

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is derived."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws."""

    @property
    def forests_per_draw(self) -> int:
        """The number of forests that make up one draw."""
        return 1

    @property
    def num_columns(self) -> int:
        """The number of columns that the forests may split."""
        return len(self.net.num_cuts)

    @property
    def kept_forests(self) -> ForestDraws:
        """The forests, which must not have been dropped."""
        if not len(self.forests):
            raise ValueError(
                "This fit dropped its forests. Its results are in traces_ and records_; to "
                "predict or count splits, fit with keep_forests=True."
            )
        return self.forests

    @cached_property
    def predictor(self) -> Predictor:
        """The forests, arranged for new rows."""
        return Predictor(self.kept_forests, device=self.device)

    @cached_property
    def joint_predictor(self) -> Predictor:
        """The forests and then the others, end to end."""
        if not self.others:
            return self.predictor
        return Predictor(self.kept_forests, *self.others.values(), device=self.device)

    @cached_property
    def boxes(self) -> Boxes:
        """The forests, arranged for explanations."""
        return Boxes.of(self.kept_forests, self.net.feature_of_column)

    def scores(self) -> dict[Any, Score]:
        """Give what explanations are about: one score under None, or one for each class."""
        raise ValueError(f"{self.estimator} predicts no plain sum of trees, which this needs.")

    @property
    @abstractmethod
    def link(self) -> Partial:
        """The JAX function from `(forest, row)` sums to `(draw, ..., row)` predictions."""

    def to_jax(self, draws: bool) -> Partial:
        """Give a pure function of raw or binned rows: the mean of `link`, or its draws."""
        predict = partial(_predict, self.net, self.shape if draws else None)
        if draws or not self.is_linear:
            return Partial(predict, self.predictor.recorded, self.link)
        return Partial(predict, replace(self.predictor.recorded_mean, shape=(1,)), self.link)

    def _all_draws(
        self,
        bins: Bins,
        per_draw: int,
        transform: Callable[..., Any],
        *rows: np.ndarray,
        joint: bool = False,
    ) -> np.ndarray:
        """Give `(chain, draw, per_draw, row)` results of `transform` on `(forest, row)` sums."""
        size = math.prod(self.shape) * per_draw
        check_memory(
            8 * size * bins.num_rows,
            f"An array of {size:,} draws at {bins.num_rows:,} rows",
            "Pass fewer rows at a time, or use the means and intervals, which stream.",
        )
        predictor = self.joint_predictor if joint else self.predictor
        draws = predictor.summarise(bins, size, transform, *rows)
        return draws.reshape(*self.shape, per_draw, -1)

    def _draw_and_feature(self) -> np.ndarray:
        """Give each stored split's index in a flat `(chain, draw, feature)` array."""
        draw = self.kept_forests.forest_of_split // self.forests_per_draw
        return draw * len(self.net.features) + self.net.feature_of_column[self.forests.column]

    def split_counts(self) -> np.ndarray:
        """Give the `(chain, draw, feature)` numbers of splits."""
        size = math.prod(self.shape) * len(self.net.features)
        check_memory(8 * size, "split_counts_", "Use inclusion_probabilities_, or fewer draws.")
        return np.bincount(self._draw_and_feature(), minlength=size).reshape(*self.shape, -1)

    def inclusion_probabilities(self) -> np.ndarray:
        """Give the `(feature,)` shares of draws that split on each feature."""
        used = np.unique(self._draw_and_feature()) % len(self.net.features)
        return np.bincount(used, minlength=len(self.net.features)) / math.prod(self.shape)


def _predict(
    net: SplitNet, shape: tuple[int, ...] | None, forests: RecordedForests, link: Partial, rows: Any
) -> Array:
    bins = rows if isinstance(rows, Bins) else net.encode(rows)
    if shape is None:
        return jnp.moveaxis(forests.at(bins, lambda sums: link(sums).mean(axis=0)), -1, 0)
    draws = jnp.moveaxis(forests.at(bins, link), -1, 1)
    return draws.reshape(*shape, *draws.shape[1:])


def affine(shift: Array, scale: Array, sums: Array) -> Array:
    """The link of a model whose predictions are linear in the sums."""
    return shift + scale * sums.astype(float)


def central_quantiles(draws: Any, level: float) -> np.ndarray:
    """Give the `(2, column)` ends of the central interval of `(draw, column)` values."""
    xp = draws.__array_namespace__()
    shares = xp.asarray([(1 - level) / 2, (1 + level) / 2])
    return np.asarray(xp.quantile(xp.sort(draws.T), shares, axis=1))
