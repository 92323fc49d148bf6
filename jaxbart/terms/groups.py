"""Intercepts and slopes that differ by group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbart.files.codec import stored
from jaxbart.files.integrity import require
from jaxbart.forest.arguments import namespace
from jaxbart.forest.bins import Bins
from jaxbart.forest.splitnet import NUM_ORDERS, SplitNet
from jaxbart.messages import refuse_rows
from jaxbart.model.coefficients import dot
from jaxbart.model.loop import Place
from jaxbart.tables.schema import Schema
from jaxbart.tables.table import Table
from jaxbart.terms.base import Arrays, Context, Product, Spec, Term, positions
from jaxbart.terms.columns import Columns
from jaxbart.terms.groups_block import FREEDOM, GroupsBlock

SLOPE_LIMIT = 8
LEAST_CAPACITY = 32
LEAST_ROWS_PER_LEVEL = 1.5  # With fewer, a category is close to an identifier.
SHARE_BESIDE_TREES = 0.25  # The covariance mixes faster than a forest, so it may wait its turn.
POOLED_SCALE = 0.25  # Most categories matter far less than a grouping that the user names.


@stored
@dataclass(frozen=True)
class Groups(Spec):
    """Random intercepts for the levels of `column`, and random slopes.

    Parameters
    ----------
    column : str or int
        The name or position of a column of labels or whole numbers, with none missing.
    slopes : list of str or int
        Up to 8 columns whose slopes differ by group.
    """

    kind = "groups"

    column: Any
    slopes: Any = ()

    def named(self, table: Table) -> list[int]:
        found = [table.position("group", self.column), *positions(table, "slopes", self.slopes)]
        if found[0] in found[1:]:
            raise ValueError(f"group={self.column!r} and slopes={self.slopes!r} repeat a column.")
        return found

    def design(self, table: Table, schema: Schema, X: np.ndarray, hosts: Any) -> "GroupsTerm":
        """Check the groups and standardise the slopes. The term's place and prior are not set."""
        (feature, *slopes), size = self.named(table), hosts.sum(len(X))
        name, count = schema.names[feature], len(schema.features[feature].levels)
        with hosts.together():
            refuse_rows(f"The group {name!r} is missing", np.isnan(X[:, feature]))
        if count < 2:
            raise ValueError(
                f"Column {name!r} makes {count} group of {size} sample(s). It takes two or more."
            )
        columns = Columns.learn(schema, X, slopes, hosts, SLOPE_LIMIT)
        return GroupsTerm(Place("", ""), feature, count, columns)

    def learn(self, place: Place, context: Context) -> "GroupsTerm":
        found = self.design(*context[:4])
        return GroupsTerm(
            place, found.feature, found.num_levels, found.slopes, context.predictor.sd
        )


def pooled_levels(place: Place, feature: int, context: Context) -> "GroupsTerm | None":
    """Give intercepts to a category with too many levels for the trees to set each one apart."""
    schema, X, hosts = context[1:4]
    if feature >= len(schema.features) or schema.features[feature].kind != "category":
        return None
    has_missing = any(hosts.gather(bool(np.isnan(X[:, feature]).any())))
    count = len(schema.features[feature].levels) + has_missing
    if not NUM_ORDERS < count <= hosts.sum(len(X)) / LEAST_ROWS_PER_LEVEL:
        return None
    none, scale = Columns.learn(schema, X, [], hosts, 0), POOLED_SCALE * context.predictor.sd
    return GroupsTerm(place, feature, count, none, scale, is_implied=True, has_missing=has_missing)


@stored
@dataclass(frozen=True)
class GroupsTerm(Term):
    """The effects are normal about a mean of their own, which a new level gets.

    Attributes
    ----------
    scale : float
        Of the priors on the effects' means and standard deviations.
    is_implied : bool
        Whether it stands beside a category's place in the trees, and the user did not name it.
    has_missing : bool
        Whether missing values are the last level.
    """

    feature: int
    num_levels: int
    slopes: Columns
    scale: float = 1.0
    is_implied: bool = False
    has_missing: bool = False

    @staticmethod
    def capacity(num_levels: int) -> int:
        """Round up to one of 8 sizes per doubling, so that similar tables share compiled code."""
        unit = max(LEAST_CAPACITY, 2 ** (num_levels.bit_length() - 4))
        return -(-num_levels // unit) * unit

    @property
    def reads(self) -> Sequence[int]:
        return [self.feature, *self.slopes.features.tolist()]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        size = 1 + len(self.slopes)
        return {
            "effects": (size, self.capacity(self.num_levels)),
            "mean": (size,),
            "factor": (size, size),
        }

    def check(self, schema: Schema) -> None:
        self.slopes.check()
        count = len(schema.features[self.feature].levels) + self.has_missing
        require(count == self.num_levels, "effects")

    def check_rows(self, schema: Schema, matrix: np.ndarray) -> None:
        self.slopes.check_rows(schema, matrix)

    def levels(self, matrix: Any) -> Any:
        """Give each row's level, or -1 for a new one."""
        xp, values = namespace(matrix), matrix[:, self.feature]
        values = xp.where(xp.isnan(values), self.num_levels - 1 if self.has_missing else -1, values)
        return xp.where((values >= 0) & (values < self.num_levels), values, -1).astype(np.int32)

    def inputs(self, matrix: Any) -> Arrays:
        return {"level": self.levels(matrix), "design": self.slopes.rows(matrix).astype(np.float32)}

    def value(self, draws: Arrays, inputs: Arrays) -> Any:
        level, design = inputs["level"], inputs["design"]
        effects = draws["effects"].take(level.clip(0), axis=-1)
        if namespace(level) is jnp or level.min() < 0:
            effects = effects.__array_namespace__().where(
                level < 0, draws["mean"][..., None], effects
            )
        return reduce(add, (effects[..., k, :] * column for k, column in enumerate(design)))

    def loadings(self, draws: Arrays, inputs: Arrays) -> Any:
        """Give the `(..., term, row)` effects of the standard normals behind a new level."""
        return dot(draws["factor"].mT, inputs["design"] * (inputs["level"] < 0))

    def block(self, matrix: np.ndarray, bins: Bins, net: SplitNet) -> GroupsBlock:
        sizes = self.num_levels, self.capacity(self.num_levels)
        block = GroupsBlock.create(self.inputs(matrix), bins, *sizes, self.scale, self.is_implied)
        return replace(block, share=np.float32(SHARE_BESIDE_TREES if net.num_cuts.any() else 1))

    def among_groups(self, matrix: np.ndarray, bins: Bins, net: SplitNet, known: np.ndarray) -> Any:
        return self.block(matrix, bins, net) if known[self.reads].all() else None

    def sample_prior(self, job: Any, net: SplitNet) -> Arrays:
        rng = job.generator
        shape = (*job.shape, *self.place.shape)
        (size, count) = self.shapes["effects"]
        mixing = rng.gamma(1 / 2, self.scale**2, (*shape, size, 1))
        root = rng.normal(size=(*shape, size, FREEDOM + size - 1)) / np.sqrt(2 * FREEDOM * mixing)
        factor = np.linalg.inv(np.linalg.cholesky(root @ root.mT)).mT.astype(np.float32)
        mean = rng.normal(0, self.scale, (*shape, size)).astype(np.float32)
        effects = mean[..., None] + factor @ rng.standard_normal((*shape, size, count), np.float32)
        return {"effects": effects, "mean": mean, "factor": factor}

    def products(self, draws: Arrays) -> list[Product]:
        parts = draws["effects"][..., : self.num_levels], draws["mean"][..., None]
        tables, slopes = np.moveaxis(np.concatenate(parts, axis=-1), -2, 0), self.slopes

        def code(matrix: np.ndarray) -> np.ndarray:
            return self.levels(matrix) % (self.num_levels + 1)

        return [
            Product((self.feature, slopes.feature(k)), table, code, partial(slopes.row, k))
            for k, table in enumerate(tables)
        ]
