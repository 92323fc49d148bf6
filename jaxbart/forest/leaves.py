"""Leaf families: all that the sweep knows of a model."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array


class Sums(NamedTuple):
    """The two statistics of a row or of a set of rows, at their current leaf values."""

    weight: Array
    total: Array


class LeafFamily(Protocol):
    """A likelihood with a prior on leaves, which two sums per leaf are enough to update.

    Every quantity is relative to the current fit. That keeps log ratios small, so that float32
    holds them at any number of rows and any ratio of signal to noise.
    """

    def to_working(self, fit: Array) -> Array:
        """Turn the fit into the per-row quantity that the sweep keeps up to date."""

    def to_fit(self, working: Array) -> Array:
        """Undo `to_working`."""

    def advance(self, working: Array, change: Array) -> Array:
        """Update the working rows after their fit rises by `change`."""

    def row_sums(self, working: Array) -> Sums:
        """Give each row's statistics."""

    def recentre(self, sums: Sums, change: Array) -> tuple[Sums, Array]:
        """Give the sums, and the gain in log-likelihood, if the rows' fit rose by `change`."""

    def log_marginal(self, sums: Sums, value: Array) -> Array:
        """Integrate a leaf over its prior, relative to the likelihood at its current `value`."""

    def randomness(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draw what `draw` needs for `shape` leaves, ahead of the loop over trees."""

    def draw(self, randomness: Array, sums: Sums, value: Array) -> Array:
        """Draw a leaf, now at `value`, from its conditional posterior."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GaussianLeaves:
    """Normal leaves under `target ~ Normal(fit, 1 / precision)`; the working rows are residuals.

    `target` is `(row,)` and `precision` is a scalar or `(row,)`.
    """

    target: Array
    precision: Array
    leaf_precision: Array

    def to_working(self, fit: Array) -> Array:
        return self.target - fit

    def to_fit(self, working: Array) -> Array:
        return self.target - working

    def advance(self, working: Array, change: Array) -> Array:
        return working - change

    def row_sums(self, working: Array) -> Sums:
        return Sums(self.precision, self.precision * working)

    def recentre(self, sums: Sums, change: Array) -> tuple[Sums, Array]:
        pull = sums.weight * change
        return Sums(sums.weight, sums.total - pull), change * (sums.total - pull / 2)

    def log_marginal(self, sums: Sums, value: Array) -> Array:
        precision, shrinkage = sums.weight + self.leaf_precision, value * self.leaf_precision
        from_data = sums.total / precision * (sums.total / 2 - shrinkage)
        from_prior = sums.weight / precision * shrinkage * value / 2
        return from_data - from_prior - jnp.log(precision / self.leaf_precision) / 2

    def randomness(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape, jnp.float32)

    def draw(self, randomness: Array, sums: Sums, value: Array) -> Array:
        precision = sums.weight + self.leaf_precision
        pull = sums.total - value * self.leaf_precision
        return value + (pull + randomness * jnp.sqrt(precision)) / precision
