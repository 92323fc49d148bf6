"""The draws of a regression with effects by group."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxbart.estimators.posterior import Posterior
from jaxbart.estimators.regression_posterior import RegressionPosterior, Rows
from jaxbart.forest.bins import Bins
from jaxbart.messages import refuse_rows
from jaxbart.tables.schema import Schema


@dataclass(frozen=True)
class Terms:
    """The position of the group's feature, and those of the features with slopes by group.

    A term is 1, for the intercept, or `(feature - centre) / unit`.
    """

    group: int
    slopes: np.ndarray
    centres: np.ndarray
    units: np.ndarray

    @classmethod
    def create(cls, schema: Schema, X: np.ndarray, group: int, slopes: list[int]) -> "Terms":
        """Standardise the features with slopes."""
        name = schema.features[group].name
        refuse_rows(f"The group {name!r} is missing", np.isnan(X[:, group]))
        if not 1 < len(schema.features[group].levels) < len(X):
            raise ValueError(
                f"Column {name!r} makes {len(schema.features[group].levels)} group(s) of {len(X)} "
                "sample(s). It takes two groups or more, and some with several rows."
            )
        columns = np.array(slopes, int)
        values = _slope_values(schema, X, columns)
        for column, spread in zip(columns, np.ptp(values, axis=0), strict=True):
            if not spread:
                raise ValueError(f"Column {schema.features[column].name!r} is constant: no slope.")
        return cls(group, columns, values.mean(axis=0), values.std(axis=0))

    def design(self, schema: Schema, X: np.ndarray) -> np.ndarray:
        """Give the `(row, term)` terms."""
        values = (_slope_values(schema, X, self.slopes) - self.centres) / self.units
        return np.column_stack([np.ones(len(X)), values])

    def per_unit(self, spread: float) -> np.ndarray:
        """Give the factors that take each term's effect to the user's units."""
        return spread / np.append(1, self.units)


def _slope_values(schema: Schema, X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    for column in columns:
        feature = schema.features[column]
        if len(feature.levels) > 2:
            raise ValueError(f"A slope needs numbers or two labels, but {feature.name!r} has more.")
        fault = f"Column {feature.name!r} has a slope, but is missing, new or infinite"
        refuse_rows(fault, ~np.isfinite(X[:, column]))
    return X[:, columns]


@dataclass(frozen=True)
class MixedPosterior(RegressionPosterior):
    """The effects are in the forest's units, and go with standardised terms.

    Attributes
    ----------
    effects : ndarray, shape (chain, draw, term, group + 1)
        The last entry is the mean of the effects, which new groups get.
    factor : ndarray, shape (chain, draw, term, term)
        Times its transpose, it is their covariance.
    """

    estimator = "BARTMixed"
    scores = Posterior.scores  # The trees hold only part of the mean.

    terms: Terms
    effects: np.ndarray
    factor: np.ndarray

    @cached_property
    def _mean_effects(self) -> np.ndarray:
        return self.effects.mean(axis=(0, 1), dtype=float)

    def rows(self, matrix: np.ndarray, offsets: np.ndarray) -> Rows:
        groups = np.nan_to_num(matrix[:, self.terms.group], nan=-1).astype(int)
        extras = groups, self.terms.design(self.schema, matrix)
        return Rows(self.net.bin(matrix), offsets, extras)

    def _means(self, sums: Array, *extras: np.ndarray) -> Any:
        groups, design = extras
        terms = np.einsum("cdkr,rk->cdr", self.effects[..., groups], design.astype(np.float32))
        return sums + terms.reshape(sums.shape)

    def _sds(self, sums: Array, scale: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        groups, design = extras
        unknown = (design * (groups < 0)[:, None]).astype(scale.dtype) @ self.factor
        variance = np.einsum("cdrk,cdrk->cdr", unknown, unknown).reshape(sums.shape)
        return np.sqrt(variance + super()._sds(sums, scale) ** 2)

    def mean(self, rows: Rows) -> np.ndarray:
        groups, design = rows.extras
        terms = np.einsum("kr,rk->r", self._mean_effects[:, groups], design)
        return super().mean(rows) + self.spread * terms

    def mean_interval(self, rows: Rows, level: float) -> np.ndarray:
        ends, new = super().mean_interval(rows, level), np.flatnonzero(rows.extras[0] < 0)
        if len(new):  # Their effects are unknown, and act as noise would.
            some = Rows(rows.bins.take(new), rows.offsets[new], tuple(x[new] for x in rows.extras))
            ends[new] = self.interval(some, level, np.zeros(len(new)))
        return ends

    def observations_in(
        self, rows: Rows, labels: np.ndarray, scale: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Give new observations. Rows of a new group share its effects, by their `labels`."""
        groups, design = rows.extras
        new = np.flatnonzero(groups < 0)
        distinct, index = np.unique(labels[new], return_inverse=True, equal_nan=False)
        # A design of zeros keeps the new groups' effects out of the noise, so they are added here.
        known = rows._replace(extras=(groups, design * (groups >= 0)[:, None]))
        samples = self.observations(known, scale, rng)
        for draw in np.ndindex(self.shape):
            normals = rng.standard_normal((design.shape[1], len(distinct)))
            effects = self.effects[draw][:, -1:] + self.factor[draw] @ normals
            samples[draw][new] += self.spread * np.sum(effects[:, index].T * design[new], axis=1)
        return samples

    def to_jax(self, draws: bool) -> Partial:
        effects = self.effects if draws else self._mean_effects
        effects = effects * self.terms.per_unit(self.spread)[:, None]
        return Partial(partial(_add_effects, self.terms), super().to_jax(draws), effects)


def _add_effects(terms: Terms, forest: Partial, effects: Array, rows: Any) -> Array:
    if isinstance(rows, Bins):
        raise TypeError(
            "Bins hold neither groups nor slopes. Pass numbers, with each row's position in "
            "groups_ for its group, or NaN for a new one."
        )
    rows = jnp.asarray(rows, float)
    groups = jnp.nan_to_num(rows[:, terms.group], nan=-1).astype(int)
    is_known = (groups >= 0) & (groups < effects.shape[-1])
    design = jnp.column_stack([jnp.ones(len(rows)), rows[:, terms.slopes] - terms.centres])
    chosen = jnp.asarray(effects)[..., jnp.where(is_known, groups, -1)]
    return forest(rows) + jnp.sum(chosen * design.T, axis=-2)
