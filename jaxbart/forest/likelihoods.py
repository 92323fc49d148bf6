"""The two forms of likelihood for which two sums per leaf are enough."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

LEAST_FACTOR = 1e-37  # Float32 would round a smaller one to 0, whose log is lost for good.


class Sums(NamedTuple):
    """The two statistics of a row or of a set of rows, at their current leaf values."""

    weight: Array
    total: Array


class Likelihood(Protocol):
    """All that the sweep knows of a model. Its rows include the padding.

    Every quantity is relative to the current fit. That keeps log ratios small, so that float32
    holds them at any number of rows and any ratio of signal to noise.
    """

    def to_working(self, fit: Array) -> Array:
        """Turn the fit into the per-row quantity that the sweep keeps up to date."""

    def to_fit(self, working: Array) -> Array:
        """Undo `to_working`."""

    def increment(self, change: Array) -> Array:
        """Put a rise in the fit into the form that `advance` takes."""

    def advance(self, working: Array, increment: Array) -> Array:
        """Update the working rows after their fit rises."""

    def row_sums(self, working: Array) -> Sums:
        """Give each row's statistics."""

    def stiffness(self, sums: Sums, value: Array) -> Array:
        """Rank groups of rows, now at leaf `value`, by the cost of moving them to another."""

    def recentre(self, sums: Sums, change: Array) -> tuple[Sums, Array]:
        """Give the sums, and the gain in log-likelihood, if the rows' fit rose by `change`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Additive:
    """`target ~ Normal(fit, 1 / precision)`. The working rows are residuals.

    `target` is `(row,)` and `precision` is a scalar or `(row,)`.
    """

    target: Array
    precision: Array

    def to_working(self, fit: Array) -> Array:
        return self.target - fit

    def to_fit(self, working: Array) -> Array:
        return self.target - working

    def increment(self, change: Array) -> Array:
        return change

    def advance(self, working: Array, increment: Array) -> Array:
        return working - increment

    def row_sums(self, working: Array) -> Sums:
        return Sums(self.precision, self.precision * working)

    def stiffness(self, sums: Sums, value: Array) -> Array:
        return sums.weight

    def recentre(self, sums: Sums, change: Array) -> tuple[Sums, Array]:
        pull = sums.weight * change
        return Sums(sums.weight, sums.total - pull), change * (sums.total - pull / 2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Multiplicative:
    """`counts ~ Poisson(expected * exp(fit - start))`, where counts need not be whole.

    All arrays are `(row,)`. The working rows are the last factor, which stays near 1 and so
    within float32 however large the fit is.
    """

    counts: Array
    expected: Array
    start: Array

    def to_working(self, fit: Array) -> Array:
        return jnp.exp(fit - self.start)

    def to_fit(self, working: Array) -> Array:
        return self.start + jnp.log(jnp.maximum(working, LEAST_FACTOR))

    def increment(self, change: Array) -> Array:
        return jnp.exp(change)

    def advance(self, working: Array, increment: Array) -> Array:
        return working * increment

    def row_sums(self, working: Array) -> Sums:
        return Sums(self.counts, self.expected * working)

    def stiffness(self, sums: Sums, value: Array) -> Array:
        return sums.total * jnp.exp(-value)

    def recentre(self, sums: Sums, change: Array) -> tuple[Sums, Array]:
        rise = sums.total * jnp.expm1(change)
        return Sums(sums.weight, sums.total + rise), sums.weight * change - rise
