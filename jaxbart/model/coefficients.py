"""Update coefficients that have a normal prior, under any form of likelihood."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxbart.forest.bins import Bins
from jaxbart.forest.variates import log_gamma_variates, to_normal, to_uniform
from jaxbart.model.forms import Form, Gaussian

RIDGE = 1e-6  # Times the diagonal, for each coefficient. Less would be lost in float32.
DAMPED_SHARE, LEAST_DAMPING = 0.3, 1e-3


def dot(left: Any, right: Any) -> Any:
    """Multiply matrices of NumPy or of JAX. A GPU's `@` would round them to TF32."""
    if isinstance(left, jax.Array) or isinstance(right, jax.Array):
        return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)
    return left @ right


class Design(Protocol):
    """How `(..., coefficient)` arrays act on the rows. Leading axes own separate rows."""

    def change(self, coefficients: Array) -> Array:
        """Give what they add to each row."""

    def moments(self, curvature: Array, slope: Array) -> tuple[Array, Array]:
        """Turn the rows' derivatives into those of the coefficients."""

    def total(self, rows: Array) -> Array:
        """Sum each owner's rows."""


class Dense(NamedTuple):
    """One set of coefficients on `(coefficient, row)` columns, which are 0 on the padding."""

    columns: Array
    bins: Bins

    def change(self, coefficients: Array) -> Array:
        return dot(coefficients, self.columns)

    def moments(self, curvature: Array, slope: Array) -> tuple[Array, Array]:
        gram, score = dot(self.columns * curvature, self.columns.T), dot(self.columns, slope)
        gram, score = self.bins.sum_shards([gram, score])
        return gram, score

    def total(self, rows: Array) -> Array:
        return self.bins.sum_rows(rows)


class Root(NamedTuple):
    """The lower Cholesky factors of `(..., size, size)` precisions.

    LAPACK is called once for each matrix, which is slow with many groups. So an intercept with up
    to one slope, the common case, has closed forms.
    """

    lower: Array

    @classmethod
    def of(cls, precision: Array) -> "Root":
        if precision.shape[-1] > 2:
            return cls(jnp.linalg.cholesky(precision))
        first = precision[..., :1] * lax.rsqrt(precision[..., :1, :1])
        last = jnp.sqrt(precision[..., -1:, -1:] - first[..., -1:, :] ** 2)
        columns, rows = np.arange(precision.shape[-1]), np.arange(precision.shape[-1])[:, None]
        return cls(jnp.where(columns == 0, first, jnp.where(rows == 1, last, 0)))

    def solve(self, vectors: Array, transposed: bool = False) -> Array:
        if vectors.shape[-1] > 2:
            return solve_triangular(self.lower, vectors[..., None], int(transposed), True)[..., 0]
        diagonal = jnp.diagonal(self.lower, axis1=-2, axis2=-1)
        if vectors.shape[-1] == 2:
            is_later = np.array([transposed, not transposed])
            vectors -= is_later * self.lower[..., 1, :1] * (vectors / diagonal)[..., ::-1]
        return vectors / diagonal

    def draw(self, score: Array, normals: Array) -> Array:
        """Draw from the normal with this precision, whose log density has slope `score` at 0."""
        return self.solve(self.solve(score) + normals, transposed=True)


def update_coefficients(
    key: Array,
    current: Array,
    prior: tuple[Any, Array],
    design: Design,
    likelihood: Form,
    value: Array,
) -> Array:
    """Give the next `(..., coefficient)` array. `prior` is a mean and a precision matrix.

    `value` is where the `likelihood` stands now. Under a normal one this is a Gibbs step. Under
    any other, a Newton step proposes, and each owner of rows accepts or rejects on its own.
    """
    size, (mean, precision) = current.shape[-1], prior
    uniforms = to_uniform(jax.random.bits(key, (3, *current.shape), jnp.uint32))
    normals = to_normal(uniforms[0])

    def expand(coefficients: Array, value: Array) -> tuple[Root, Array, Array]:
        gram, score = design.moments(*likelihood.pull(value))
        ridge = RIDGE * (size + 8) * jnp.diagonal(gram, axis1=-2, axis2=-1)
        root = Root.of(gram + precision + ridge[..., None] * jnp.eye(size, dtype=jnp.float32))
        return root, score - dot(coefficients - mean, precision), ridge

    root, score, ridge = expand(current, value)
    if isinstance(likelihood, Gaussian):
        # The ridge stands for an auxiliary normal draw about `current`, so the step stays exact.
        return current + root.draw(score + jnp.sqrt(ridge) * to_normal(uniforms[1]), normals)

    # Far from the mode a whole step is always rejected, so some proposals take a part of one.
    part = LEAST_DAMPING ** jnp.maximum(1 - uniforms[1, ..., :1] / DAMPED_SHARE, 0)
    noise = jnp.sqrt(part * (2 - part))
    step = root.draw(part * score, noise * normals)
    change = design.change(step)
    back, back_score, _ = expand(current + step, value + change)
    back_normals = (
        jnp.sum(back.lower * step[..., None], -2) + part * back.solve(back_score)
    ) / noise
    stretch = jnp.diagonal(back.lower / root.lower, axis1=-2, axis2=-1)
    of_proposal = jnp.log(stretch) + (normals**2 - back_normals**2) / 2
    of_prior = -step * dot(current + step / 2 - mean, precision)
    gain = design.total(likelihood.gain(value, change)) + jnp.sum(of_proposal + of_prior, axis=-1)
    is_accepted = (gain > jnp.log(uniforms[2, ..., 0])) & jnp.isfinite(gain)
    return jnp.where(is_accepted[..., None], current + step, current)


def draw_wishart_root(key: Array, upper: Array, freedom: Array) -> Array:
    """Draw a root of a Wishart precision, given the triangular root of its scatter matrix.

    The precision is `root @ root.T`, and the scatter `upper.T @ upper`. This is Bartlett's way.
    """
    gamma_key, normal_key = jax.random.split(key)
    shapes = (freedom - jnp.arange(len(upper), dtype=jnp.float32)) / 2
    lengths = jnp.sqrt(2 * jnp.exp(log_gamma_variates(gamma_key, shapes)))
    normals = jax.random.normal(normal_key, upper.shape, jnp.float32)
    return solve_triangular(upper, jnp.tril(normals, -1) + jnp.diag(lengths))
