"""The one posterior class: what any family and terms predict, in the units of y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.families.base import At
from jaxbart.families.calibration import Calibration, Predictor, by_entry
from jaxbart.families.classes import compiled_probabilities, mean_probabilities
from jaxbart.families.mixtures import draw_quantiles
from jaxbart.families.normal import Normal
from jaxbart.files.codec import stored
from jaxbart.files.integrity import check_array, require
from jaxbart.forest.arguments import check_choice
from jaxbart.messages import refuse_rows
from jaxbart.model.loop import Place
from jaxbart.posterior.rows import Rows
from jaxbart.posterior.values import NewLevels, Predictors, add_terms
from jaxbart.tables.inputs import check_columns, read_outcome
from jaxbart.tables.labels import find_classes
from jaxbart.tables.table import Table, match_names, read_table
from jaxbart.terms.trees import TreesTerm


@stored
@dataclass(frozen=True, kw_only=True)
class Posterior(Predictors):
    """Results have the rows on their last axis, and any classes or outcomes on their first.

    Attributes
    ----------
    classes : ndarray or None
        The labels of y.
    entries : tuple
        The names of the columns of y, if it has several.
    propensity : Posterior or None
        A causal model's chance of treatment, unless the user gave it.
    quantity : str or None
        What explanations call the first predictor, if not what the family does.
    """

    classes: np.ndarray | None = None
    entries: tuple[Any, ...] = ()
    propensity: "Posterior | None" = None
    quantity: str | None = None

    def __post_init__(self) -> None:
        if self.propensity:
            object.__setattr__(self, "propensity", replace(self.propensity, device=self.device))

    @property
    def num_classes(self) -> int:
        """The number of labels that y has, if any."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def entry_names(self) -> list[Any]:
        """The classes, or the columns of y."""
        return list(self.entries) if self.classes is None else self.classes.tolist()

    @property
    def outcome_shape(self) -> tuple[int, ...]:
        """The leading axes of y."""
        return np.shape(self.calibration.spread)

    def _mean_shape(self, by_class: bool) -> tuple[int, ...]:
        return (self.num_classes,) if by_class else self.outcome_shape

    def stream(
        self,
        rows: Rows,
        shape: tuple[int, ...],
        summary: Callable[[At, np.ndarray], Any],
        reads: tuple[str, ...] = (),
        new_levels: NewLevels = "drawn",
        seed: int | None = None,
    ) -> np.ndarray:
        """Give the `(*shape, row)` results of `summary(at, index)` on each block of rows.

        It `reads` some of the predictors; by default all.
        """
        terms = self.terms_of(*reads or self.family.predictors)

        def of_block(sums: Any, index: np.ndarray) -> Any:
            return summary(self.at(terms, rows, sums, index, new_levels, seed), index)

        return self.predictor(*self.forests_of(terms)).summarise(rows.bins, shape, of_block)

    def all_draws(self, rows: Rows, shape: tuple[int, ...], *how: Any) -> np.ndarray:
        """Do as `stream`, for a summary that gives `(*shape, draw, row)`."""
        self.check_room(int(np.prod(shape)), rows.bins.num_rows)
        return self.stream(rows, (*shape, self.count), *how)

    def by_chain(self, draws: np.ndarray) -> np.ndarray:
        """Turn `(..., draw, row)` into `(chain, draw, row, ...)`."""
        draws = np.moveaxis(draws, 0, -1) if draws.ndim > 2 else draws
        return draws.reshape(*self.shape, *draws.shape[1:])

    def to_outcome(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        """Put `(..., row)` means or outcomes into the user's units, in place."""
        if self.num_classes:
            return values
        shift = by_entry(self.calibration.shift) + (rows.offset if self.family.is_linear else 0)
        if values.ndim > 2:  # Draws or quantiles lie between the outcomes and the rows.
            shift = shift[:, None]
        values *= by_entry(self.calibration.spread, values.ndim - 1)
        values += shift
        return values

    def _means(self, at: At, by_class: bool) -> Any:
        means = compiled_probabilities(self.family.static, at) if by_class else self.family.mean(at)
        return at[self.family.predictors[0]].__array_namespace__().asarray(means)

    @cached_property
    def mean_arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """The means of the terms' arrays, as one draw."""
        return jax.tree.map(lambda x: x.mean(axis=0, dtype=float, keepdims=True), self.arrays)

    @property
    def is_linear(self) -> bool:
        """Whether the mean of y is that of the mean terms, which is far quicker to work out."""
        return self.family.is_linear and not self.outcome_shape

    def mean(self, rows: Rows, by_class: bool = False) -> np.ndarray:
        """Give the posterior mean of y, or of the chance of each class."""
        if self.is_linear:
            terms = self.terms_of()
            sums = np.array(
                [self.predictor(name).mean(rows.bins) for name in self.forests_of(terms)]
            )
            at = add_terms(terms, {"mean": 0.0}, self.mean_arrays, sums, rows.terms, 1)
            return self.to_outcome(at["mean"][0], rows)

        def summary(at: At, _: np.ndarray) -> Any:
            if by_class:
                return mean_probabilities(self.family.static, at)
            return self._means(at, False).mean(axis=-2, dtype=float)

        means = self.stream(rows, self._mean_shape(by_class), summary, self.family.mean_reads)
        return means / means.sum(axis=0) if by_class else self.to_outcome(means, rows)

    def mean_draws(
        self, rows: Rows, by_class: bool = False, new: NewLevels = "drawn"
    ) -> np.ndarray:
        """Give `(chain, draw, row, ...)` draws of what `mean` averages."""
        shape, reads = self._mean_shape(by_class), self.family.mean_reads
        draws = self.all_draws(rows, shape, lambda at, _: self._means(at, by_class), reads, new)
        if by_class:
            draws /= draws.sum(axis=0)
        return self.by_chain(self.to_outcome(draws, rows))

    def mean_quantiles(self, rows: Rows, shares: np.ndarray, by_class: bool = False) -> np.ndarray:
        """Give the `(..., share, row)` quantiles of those draws."""

        def summary(at: At, _: np.ndarray) -> np.ndarray:
            found = draw_quantiles(self._means(at, by_class), shares)
            if "unknown" in at:  # The effects of new levels act as noise would.
                blurred = self.family.quantiles(shares, at | {"sigma": 1e-9})
                found = np.where(at["unknown"].any(axis=0), blurred, found)
            return np.moveaxis(found, 0, -2)

        shape, reads = (*self._mean_shape(by_class), len(shares)), self.family.mean_reads
        return self.to_outcome(self.stream(rows, shape, summary, reads, "exact"), rows)

    def quantiles(self, rows: Rows, shares: np.ndarray) -> np.ndarray:
        """Give the `(..., share, row)` quantiles of a new observation."""

        def summary(at: At, _: np.ndarray) -> np.ndarray:
            return np.moveaxis(self.family.quantiles(shares, at), 0, -2)

        shape = *self.outcome_shape, len(shares)
        return self.to_outcome(self.stream(rows, shape, summary, (), "exact"), rows)

    def sd(self, rows: Rows) -> np.ndarray:
        """Give the standard deviation of a new observation."""

        def summary(at: At, _: np.ndarray) -> np.ndarray:
            noise = np.asarray(self.family.variance(at)).mean(axis=-2)
            return noise + self._means(at, False).var(axis=-2, dtype=float)

        variances = self.stream(rows, self.outcome_shape, summary, (), "exact")
        return by_entry(self.calibration.spread) * np.sqrt(variances)

    def read_outcome(self, y: Any, table: Table, rows: Rows, matters: Any = True) -> np.ndarray:
        """Give y in the sampler's units. Where a row `matters`, its label must be known."""
        if self.classes is not None:
            labels = find_classes(read_outcome(y, table), self.classes)
            refuse_rows("y holds a class that the fit never saw", (labels < 0) & matters)
            return labels.clip(0)
        values = (
            self.read_columns(y, table) if self.entries else self.family.read(y, table, rows.inputs)
        )
        return self.calibration.to_sampler(values - (rows.offset if self.family.is_linear else 0))

    def read_columns(self, y: Any, table: Table) -> np.ndarray:
        """Give a y with several columns, which are matched by name if both sides have names."""
        values, names = check_columns("y", y, table), list(map(str, read_table(y).names or ()))
        if not names or self.entries == tuple(map(str, range(len(self.entries)))):
            names = list(self.entries) * (len(values) == len(self.entries))
        if len(found := match_names(list(self.entries), names)) < len(self.entries):
            raise ValueError(f"y needs the columns {list(self.entries)}, which the fit had.")
        return values[[found[name] for name in self.entries]]

    def log_densities(self, rows: Rows, y: np.ndarray) -> np.ndarray:
        """Give the `(chain, draw, row)` log densities of what `read_outcome` gave."""
        logs = self.all_draws(
            rows, (), lambda at, i: self.family.log_density(y[..., i], at), (), "exact"
        )
        logs -= self.family.has_density(y) * np.log(self.calibration.spread).sum()
        return self.by_chain(logs)

    def sample(self, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """Give `(chain, draw, row, ...)` new observations. A new level's rows share its effects."""
        seed = int(rng.integers(2**63))

        def summary(at: At, index: np.ndarray) -> np.ndarray:
            return self.family.sample(np.random.default_rng([seed, index[0]]), at)

        samples = self.all_draws(rows, self.outcome_shape, summary, (), "drawn", seed)
        samples = self.by_chain(self.to_outcome(samples, rows))
        return samples if self.classes is None else self.classes[samples.astype(int)]

    def link_draws(self, rows: Rows, name: str, new: NewLevels = "drawn") -> np.ndarray:
        """Give `(chain, draw, row, ...)` draws of one predictor, on the link's scale."""
        predictor = self.calibration.predictors[name]

        def summary(at: At, index: np.ndarray) -> np.ndarray:
            return at[name] + np.zeros((self.count, len(index)), np.float32)

        draws = self.all_draws(rows, np.shape(predictor.centre), summary, (name,), new)
        if self.family.is_linear and predictor is self.calibration.first:
            return self.by_chain(self.to_outcome(draws, rows))
        draws = by_entry(predictor.shift, 2) + by_entry(predictor.unit, 2) * draws
        if predictor.level:
            draws += np.log(self.parameters[predictor.level]).reshape(-1, 1)
        return self.by_chain(draws)

    def part(self, name: str, quantity: str | None = None) -> "Posterior":
        """Give one predictor's terms, or one forest, as the mean of a model of their own.

        It is on the link's scale, and without the column that multiplies such a forest.
        """
        if (name, quantity) not in self._parts:
            self._parts[name, quantity] = self._part(name, quantity)
        return self._parts[name, quantity]

    @cached_property
    def _parts(self) -> dict[tuple[str, str | None], "Posterior"]:
        """Each part keeps its forests arranged for prediction."""
        return {}

    def _part(self, name: str, quantity: str | None) -> "Posterior":
        predictors = {k: x for k, x in self.calibration.predictors.items() if not x.size}
        terms = {x.place.name: x for x in self.terms if x.place.predictor in predictors}
        check_choice("The part", name, [*predictors, *self.forests_of(list(terms.values()))])
        chosen: list[Any]
        if isinstance(term := terms.get(name), TreesTerm):
            whole, chosen = predictors[term.place.predictor], [replace(term, by=None)]
            shift, unit = 0.0, whole.unit / term.by_unit
        else:
            whole, chosen = predictors[name], self.terms_of(name)
            shift, unit = whole.shift + whole.unit * whole.centre, whole.unit
        return replace(
            self,
            family=Normal(),
            calibration=Calibration(
                {"mean": Predictor("", shift=shift, unit=unit)}, shift=shift, spread=unit
            ),
            terms=tuple(replace(x, place=Place(x.place.name, "mean")) for x in chosen),
            parameters={},
            needs=(),
            classes=None,
            quantity=quantity or name,
        )

    def one_draw(self, number: int) -> "Posterior":
        """Keep only the draw with this number, counted through all chains."""

        def take(draws: Any) -> Any:
            if isinstance(draws, ForestDraws):
                return draws.take(np.arange(len(draws)).reshape(self.count, -1)[number])
            return draws[divmod(number, self.shape[1])][None, None]

        draws, parameters = jax.tree.map(take, (self.draws, self.parameters))
        return replace(self, shape=(1, 1), draws=draws, parameters=parameters, state=None)

    def check(self) -> None:
        super().check()
        scales = [self.calibration.shift, self.calibration.spread]
        scales += [
            x for p in self.calibration.predictors.values() for x in (p.centre, p.shift, p.unit)
        ]
        require(all(np.isfinite(x).all() for x in scales), "calibration")
        size = self.calibration.first.size or 2
        require(
            not self.family.has_classes or self.num_classes == size or "gaps" in self.parameters,
            "classes",
        )
        for name, draws in self.parameters.items():
            require(draws.shape[:2] == self.shape and (draws.ndim > 3 or np.all(draws >= 0)), name)
        for term in self.terms:
            name = term.place.name
            term.check(self.schema)
            if term.forest_shape is not None:
                self.check_forest(name, int(np.prod(term.forest_shape)))
            for key, shape in term.shapes.items():
                check_array(self.draws[name][key], (*self.shape, *term.place.shape, *shape), key)
        if self.propensity:
            self.propensity.check()
