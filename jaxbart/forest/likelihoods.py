"""The likelihoods of a sweep: those for which two sums per leaf are enough, and a general one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest.bins import Bins, padded_size

LEAST_FACTOR = 1e-37  # Float32 would round a smaller one to 0, whose log is lost for good.
STRAIGHT_SHARE = 0.05  # Rounding can take the curvature from a few rows of a smooth likelihood.


class Sums(NamedTuple):
    """The two statistics of a row or of a set of rows, at their current leaf values."""

    weight: Array
    total: Array


class Likelihood(Protocol):
    """All that the sweep knows of a model. Its rows include the padding.

    Every quantity is relative to the current fit. That keeps log ratios small, so that float32
    holds them at any number of rows and any ratio of signal to noise.
    """

    def to_working(self, fit: Array) -> Any:
        """Turn the fit into the per-row quantity that the sweep keeps up to date."""

    def to_fit(self, working: Any) -> Array:
        """Undo `to_working`."""

    def increment(self, change: Array) -> Array:
        """Put a rise in the fit into the form that `advance` takes."""

    def advance(self, working: Any, increment: Array) -> Any:
        """Update the working rows after their fit rises."""

    def row_sums(self, working: Any) -> Sums:
        """Give each row's statistics."""

    def stiffness(self, sums: Sums, value: Array) -> Array:
        """Rank groups of rows, now at leaf `value`, by the cost of moving them to another."""

    def recentre(self, sums: Sums, change: Array) -> tuple[Sums, Array]:
        """Give the sums, and the gain in log-likelihood, if the rows' fit rose by `change`."""

    def gain(self, bins: Bins, working: Any, advanced: Any, change: Array) -> Array:
        """Give the gain in log-likelihood of a `change` by row, which leads to `advanced`."""


class _Conjugate:
    """A likelihood that its rows' sums describe exactly."""

    def gain(self: Any, bins: Bins, working: Array, advanced: Array, change: Array) -> Array:
        return bins.sum_rows(self.recentre(self.row_sums(working), change)[1])


class _Parabola:
    """Sums that are a log-likelihood's curvature, with the sign of a precision, and its slope."""

    def increment(self, change: Array) -> Array:
        return change

    def stiffness(self, sums: Sums, value: Array) -> Array:
        return sums.weight

    def recentre(self, sums: Sums, change: Array) -> tuple[Sums, Array]:
        pull = sums.weight * change
        return Sums(sums.weight, sums.total - pull), change * (sums.total - pull / 2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Additive(_Parabola, _Conjugate):
    """`target ~ Normal(fit, 1 / precision)`. The working rows are residuals.

    `target` is `(row,)` and `precision` is a scalar or `(row,)`.
    """

    target: Array
    precision: Array

    def to_working(self, fit: Array) -> Array:
        return self.target - fit

    def to_fit(self, working: Array) -> Array:
        return self.target - working

    def advance(self, working: Array, increment: Array) -> Array:
        return working - increment

    def row_sums(self, working: Array) -> Sums:
        return Sums(self.precision, self.precision * working)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Quadratic(_Parabola, _Conjugate):
    """A log-likelihood that is a parabola in each row's fit, with `slope` at the fit `start`.

    All arrays are `(row,)`, and the working rows are the rise since `start`. Unlike `Additive`, it
    holds a row whose curvature is 0 or tiny, where a target would be infinite or huge.
    """

    slope: Array
    curvature: Array
    start: Array

    def to_working(self, fit: Array) -> Array:
        return fit - self.start

    def to_fit(self, working: Array) -> Array:
        return self.start + working

    def advance(self, working: Array, increment: Array) -> Array:
        return working + increment

    def row_sums(self, working: Array) -> Sums:
        return Sums(self.curvature, self.slope - self.curvature * working)

    def stiffness(self, sums: Sums, value: Array) -> Array:
        return jnp.abs(sums.weight)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Multiplicative(_Conjugate):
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


class Point(NamedTuple):
    """A fit, with the terms of the log-likelihood there and each row's normal stand-in."""

    fit: Array
    terms: list[Array]
    stand_in: Sums


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class General(_Parabola):
    """Any log-likelihood. Its sums only describe a stand-in, so a sweep tests each visit.

    `terms(fit)` takes the first `num_rows` rows, and gives an array or a list of arrays whose total
    is the log-likelihood. It must be a pytree, such as `jax.tree_util.Partial(log_prob, y)`. With
    shards of rows, it gives the terms of one shard. The working rows are a `Point`.
    """

    terms: Callable[[Array], Any]
    num_rows: int = field(metadata={"static": True})

    def to_working(self, fit: Array) -> Point:
        terms, slope, curvature = derivatives(self.terms, fit[: self.num_rows])
        # A check loss has all its curvature in a kink, which derivatives miss. Where the model is
        # right, the squared slope has the same mean as the curvature, kinks included.
        rows = jnp.where(curvature != 0, curvature, slope**2), slope
        sums = (_pad(jnp.where(jnp.isfinite(x), x, 0), len(fit)) for x in rows)
        return Point(fit, [term.ravel() for term in terms], Sums(*sums))

    def to_fit(self, working: Point) -> Array:
        return working.fit

    def advance(self, working: Point, increment: Array) -> Point:
        return self.to_working(working.fit + increment)

    def row_sums(self, working: Point) -> Sums:
        return working.stand_in

    def gain(self, bins: Bins, working: Point, advanced: Point, change: Array) -> Array:
        pairs = zip(advanced.terms, working.terms, strict=True)
        rises = ((new - old).astype(jnp.float32) for new, old in pairs)
        return jnp.asarray(sum(bins.sum_rows(_pad(x, padded_size(len(x)))) for x in rises))

    def is_curved(self, bins: Bins) -> Array:
        """Say whether nearly all rows with a slope have a curvature too.

        It asks at a fit of 0, so that what a sweep does about it is free of the sweep's state.
        """
        _, slope, curvature = derivatives(self.terms, jnp.zeros(self.num_rows, jnp.float32))
        return bins.count((slope != 0) & (curvature == 0)) <= STRAIGHT_SHARE * bins.count(
            slope != 0
        )

    def is_finite(self, bins: Bins, working: Point) -> Array:
        """Say whether the log-likelihood is finite. If not, no move could be weighed against it."""
        return sum(bins.count(~jnp.isfinite(term)) for term in working.terms) == jnp.float32(0)


def derivatives(terms: Callable[[Array], Any], fit: Array) -> tuple[list[Array], Array, Array]:
    """Give the list of `terms(fit)`, and by row the slope and minus the curvature of their total.

    Where rows are coupled, the last is a row sum of the Hessian.
    """

    def total(fit: Array) -> tuple[Array, list[Array]]:
        parts = jax.tree.leaves(terms(fit))
        return jnp.asarray(sum(part.sum() for part in parts), float), parts

    gradient = jax.grad(total, has_aux=True)
    slope, curvature, parts = jax.jvp(gradient, (fit,), (jnp.ones_like(fit),), has_aux=True)
    return parts, slope, -curvature


def _pad(array: Array, size: int) -> Array:
    return jnp.pad(array, (0, size - len(array)))
