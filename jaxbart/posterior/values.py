"""Add up a model's terms at new rows. Effects of new levels are integrated out over the draws."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np
from scipy import special

from jaxbart.chains.boxes import Boxes
from jaxbart.families.base import At, Family
from jaxbart.families.calibration import Calibration, by_entry
from jaxbart.families.normal import Normal
from jaxbart.posterior.draws import Draws
from jaxbart.posterior.rows import ByRow, Rows, number_labels
from jaxbart.tables.table import Table
from jaxbart.terms.base import Term
from jaxbart.terms.groups import GroupsTerm

# What a new level gets: the mean effect, or an effect that differs from draw to draw. "exact" is
# the latter, except that a normal mean carries the variance of its effect as "unknown".
NewLevels = Literal["typical", "drawn", "exact"]


def add_terms(
    terms: list[Any], start: At, arrays: Any, sums: Any, inputs: Any, count: int
) -> dict[str, Any]:
    """Add the `terms` to their predictors, in NumPy or in JAX.

    `arrays` holds each term's `(draw, ...)` arrays, and `sums` their `(forest, row)` sums in turn.
    """
    at, used = dict(start), 0
    for term in terms:
        name, predictor, draws = term.place.name, term.place.predictor, arrays.get(term.place.name)
        if term.forest_shape is not None:
            size = count * int(np.prod(term.forest_shape))
            draws = {"sums": sums[used : used + size].reshape(count, *term.forest_shape, -1)}
            used += size
        at[predictor] = _plus(at[predictor], term, term.value(draws, inputs[name]))
    return at


def _plus(total: Any, term: Term, value: Any) -> Any:
    value = term.place.spread(value)
    value = value.swapaxes(0, 1) if term.place.size else value
    return value if isinstance(total, float) and not total else total + value


@dataclass(frozen=True, kw_only=True)
class Predictors(Draws):
    """The draws of a family and terms, as far as the values of the predictors.

    Attributes
    ----------
    parameters : dict of ndarray, shape (chain, draw, ...)
        The family's, in the user's units.
    needs : tuple of str
        Which of "offset", "exposure" and "trials" the fit had.
    """

    family: Family
    calibration: Calibration
    terms: tuple[Term, ...]
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    needs: tuple[str, ...] = ()

    def terms_of(self, *predictors: str) -> list[Term]:
        """List the terms of some predictors; by default of the first."""
        wanted = predictors or self.family.predictors[:1]
        return [term for term in self.terms if term.place.predictor in wanted]

    def forests_of(self, terms: list[Term]) -> list[str]:
        """Name those of the `terms` that are forests."""
        return [term.place.name for term in terms if term.forest_shape is not None]

    @property
    def main_forests(self) -> list[str]:
        return self.forests_of(self.terms_of())

    @cached_property
    def boxes(self) -> Boxes:
        """The forests of the first predictor, arranged for explanations."""
        return Boxes.of(self.predictor(*self.main_forests).forests, self.net.feature_of_column)

    def rows(
        self, table: Table, noise: Any = None, matrix: np.ndarray | None = None, **given: Any
    ) -> Rows:
        """Read new rows, whose `noise` is in units of sigma. Their `matrix` may be at hand."""
        by_row = ByRow.read(self.family, table, given, self.needs)
        matrix, inputs = self.read(table) if matrix is None else matrix, {}
        for term in self.terms:
            term.check_rows(self.schema, matrix)
            inputs[term.place.name] = own = term.inputs(matrix)
            if isinstance(term, GroupsTerm):
                own |= self._new_labels(term, table, matrix, own["level"])
        noise = np.full(len(matrix), self.weighting.usual_noise) if noise is None else noise
        own = self.calibration.inputs(by_row.inputs(self.family, noise**-2))
        return Rows(self.bin(matrix[:, : len(self.net.features)]), inputs, own, by_row.known)

    def _new_labels(
        self, term: GroupsTerm, table: Table, matrix: np.ndarray, levels: np.ndarray
    ) -> At:
        """Tell new levels from missing values, which the matrix does not."""
        is_lost, labels = np.isnan(matrix[:, term.feature]), np.full(len(matrix), -1)
        if not is_lost.any():
            return {}
        column = table.column(self.schema.locate(table, self.estimator)[term.feature])
        labels[is_lost] = number_labels(column.take(is_lost))
        return {"label": labels, "level": np.where(labels < 0, levels, -1)}

    @cached_property
    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """The arrays of the terms that are no forests, with one axis of draws."""
        kept = {name: draws for name, draws in self.draws.items() if "forest" not in draws}
        return jax.tree.map(lambda x: x.reshape(self.count, *x.shape[2:]), kept)

    @cached_property
    def _dtype(self) -> type:
        """A mean on a log scale may be too large or too small for float32."""
        return np.float64 if self.family.is_positive else np.float32

    @cached_property
    def constants(self) -> At:
        """The parameters, and the predictors without their terms, in the sampler's units."""
        at = {
            name: by_entry(x.centre, 2).astype(self._dtype) if x.size else float(x.centre)
            for name, x in self.calibration.predictors.items()
        }
        for name, draws in self.parameters.items():
            draws = draws / self.calibration.units.get(name, 1)
            at[name] = np.moveaxis(draws.reshape(self.count, *draws.shape[2:]), 0, -1)[..., None]
        return at

    def at(
        self,
        terms: list[Term],
        rows: Rows,
        sums: Any,
        index: np.ndarray,
        new_levels: NewLevels,
        seed: int | None = None,
    ) -> At:
        """Give all that the family knows of the rows at `index`, where the forests have `sums`."""
        inputs, own, offset = jax.tree.map(lambda x: x[..., index], rows[1:])
        start, first = self.constants | own, self.family.predictors[0]
        if not self.family.is_linear:
            known = (offset / self.calibration.first.unit).astype(self._dtype)
            start[first] = start[first] + (known[:, None] if known.ndim > 1 else known)
        at = add_terms(terms, start, self.arrays, sums, inputs, self.count)
        for term in terms if new_levels != "typical" else ():
            name, predictor = term.place.name, term.place.predictor
            if not isinstance(term, GroupsTerm) or inputs[name]["level"].min() >= 0:
                continue
            loadings, labels = term.loadings(self.arrays[name], inputs[name]), inputs[name]["label"]
            if new_levels == "exact" and predictor == first and isinstance(self.family, Normal):
                at["unknown"] = at.get("unknown", 0) + np.square(loadings).sum(axis=-2)
                continue
            if seed is not None:  # In a sample, each row with no label is a group of its own.
                labels = np.where(labels < 0, -1 - index, labels)
            key = [zlib.crc32(name.encode(errors="replace")), seed or 0]
            effects = np.sum(loadings * _normals(key, labels, loadings.shape[:-1]), axis=-2)
            effects -= effects.mean(axis=0) if seed is None else 0
            at[predictor] = _plus(at[predictor], term, effects)
        return at


def _normals(key: list[int], labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Give `(draw, ..., row)` standard normals, which are the same for rows with one label.

    Along the draws they are evenly spread, so a mean over the draws integrates them out well.
    """
    scores = special.ndtri((np.arange(shape[0], dtype=np.float32) + 0.5) / shape[0])
    ordered = np.broadcast_to(scores, (*shape[1:], shape[0]))
    distinct, places = np.unique(labels, return_inverse=True)
    tables = [
        np.random.default_rng([*key, label % 2**40]).permuted(ordered, axis=-1)
        for label in distinct
    ]
    return np.moveaxis(np.stack(tables, axis=-1), -2, 0)[..., places]
