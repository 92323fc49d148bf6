"""Coefficients with a weak normal prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbart.files.codec import stored
from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.splitnet import SplitNet
from jaxbart.model.coefficients import Dense, dot, update_coefficients
from jaxbart.model.forms import Form, Gaussian
from jaxbart.model.gibbs import Start
from jaxbart.model.loop import Place
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table
from jaxbart.terms.base import Arrays, Context, Product, Spec, Term, positions
from jaxbart.terms.columns import Columns

COLUMN_LIMIT = 1000
PRIOR_SDS = 2.5  # The prior sd of the effect of one sd of a column, in sds of the predictor.


@stored
@dataclass(frozen=True)
class Linear(Spec):
    """A coefficient for each of `columns`, and an intercept.

    Parameters
    ----------
    columns : list of str or int
        Names or positions of columns with no missing values. A category gets a coefficient for
        each level but its first.
    """

    kind = "linear"

    columns: Any = ()

    def named(self, table: Table) -> list[int]:
        return positions(table, "columns", self.columns)

    def learn(self, place: Place, context: Context) -> "LinearTerm":
        table, schema, X, hosts, predictor, *_ = context
        columns = Columns.learn(schema, X, self.named(table), hosts, COLUMN_LIMIT)
        return LinearTerm(place, columns, PRIOR_SDS * predictor.sd, predictor.level is None)


@stored
@dataclass(frozen=True)
class LinearTerm(Term):
    """The first coefficient is the intercept. It stays 0 where the family has a constant."""

    columns: Columns
    sd: float
    has_intercept: bool

    @property
    def reads(self) -> Sequence[int]:
        return self.columns.features.tolist()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"coefficients": (1 + len(self.columns),)}

    @property
    def _is_free(self) -> np.ndarray:
        return np.append(self.has_intercept, np.ones(len(self.columns), bool))

    def check(self, schema: Schema) -> None:
        self.columns.check()

    def check_rows(self, schema: Schema, matrix: np.ndarray) -> None:
        self.columns.check_rows(schema, matrix)

    def inputs(self, matrix: Any) -> Arrays:
        return {"design": self.columns.rows(matrix).astype(np.float32)}

    def value(self, draws: Arrays, inputs: Arrays) -> Any:
        return dot(draws["coefficients"], inputs["design"])

    def block(self, matrix: np.ndarray, bins: Bins, net: SplitNet) -> "LinearBlock":
        design = bins.pad_on_host(self.inputs(matrix)["design"] * self._is_free[:, None])
        return LinearBlock({"design": design}, np.float32(self.sd), self._is_free)

    def among_groups(self, matrix: np.ndarray, bins: Bins, net: SplitNet, known: np.ndarray) -> Any:
        if not known[self.columns.features].any():
            return None
        is_free = self._is_free & np.append(True, known[self.columns.features])
        block = self.block(np.nan_to_num(matrix), bins, net)
        return replace(
            block, inputs={"design": block.inputs["design"] * is_free[:, None]}, is_free=is_free
        )

    def sample_prior(self, job: Any, net: SplitNet) -> Arrays:
        shape = *job.shape, *self.place.shape, len(self._is_free)
        return {"coefficients": np.float32(job.generator.normal(0, self.sd, shape) * self._is_free)}

    def products(self, draws: Arrays) -> list[Product]:
        def code(matrix: np.ndarray) -> np.ndarray:
            return np.zeros(len(matrix), int)

        tables, columns = np.moveaxis(draws["coefficients"], -1, 0)[..., None], self.columns
        return [
            Product((None, columns.feature(k)), table, code, partial(columns.row, k))
            for k, table in enumerate(tables)
        ]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearBlock:
    """The state is `{"coefficients": ...}`. Those that are not free have a column of zeros."""

    inputs: ByRow
    sd: Any
    is_free: Any

    def init(self, key: Array, bins: Bins, start: Start) -> Arrays:
        return {"coefficients": jnp.zeros(len(self.is_free), jnp.float32)}

    def update(self, key: Array, state: Arrays, bins: Bins, likelihood: Form, left: Any) -> Arrays:
        old, design = state["coefficients"], Dense(self.inputs["design"], bins)
        prior = 0, jnp.eye(len(old), dtype=jnp.float32) / self.sd**2
        new = update_coefficients(key, old, prior, design, likelihood, self.value(state))
        return {"coefficients": jnp.where(self.is_free, new, old)}

    def trade(self, key: Array, state: Any, bins: Bins, of_change: Gaussian, rows: Any) -> Any:
        return trade_by_update(self, key, state, bins, of_change)

    def value(self, state: Arrays) -> Array:
        return dot(state["coefficients"], self.inputs["design"])

    f = value

    def record(self, state: Arrays) -> Arrays:
        return state


def trade_by_update(block: Any, key: Array, state: Any, bins: Bins, of_change: Gaussian) -> Any:
    """Update a term under the likelihood of its change; give its state and that change."""
    before = block.value(state)
    state = block.update(key, state, bins, of_change.less(-before), 0.0)
    return state, block.value(state) - before
