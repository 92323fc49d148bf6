"""Regression with effects by group: `target ~ Normal(fit + design @ effects[group], noise)`.

The effects are normal about a mean of their own. The forest could carry that mean too, but it
would trade it with the effects very slowly. Their covariance has the prior of Huang and Wand
(2013): half-t standard deviations, and uniform correlations.

Normal draws are made by least squares, since a precision matrix would not survive float32.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.bins import ByRow
from jaxbart.forest.variates import log_gamma_variates
from jaxbart.models import regression
from jaxbart.models.gibbs import Gibbs, Observation, Residuals, Start
from jaxbart.models.regression import Regression, RegressionState

FREEDOM = 2  # Of the half-t. With 2, each correlation is uniform.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mixed:
    """The data and priors.

    Attributes
    ----------
    groups : Array, shape (row,)
    design : Array, shape (term, row)
    basis : Array, shape (term, row)
    roots : Array, shape (term, term, group)
        A group's rows say as much of its effects `b` as the sums of `basis * residuals` do,
        which are `b @ roots` plus independent noise.
    order, ranks : Array, shape (row,)
        Each shard's rows sorted by group, and their places within it.
    ends : Array, shape (shard * group,)
        Where each group's last row lies in that order; past the end if it has none.
    scale : Array, shape ()
        Of the priors on the effects' means and standard deviations.
    """

    base: Regression
    groups: ByRow
    design: ByRow
    basis: ByRow
    roots: Any
    order: ByRow
    ranks: ByRow
    ends: ByRow
    scale: Any

    @classmethod
    def create(
        cls, base: Regression, groups: np.ndarray, design: np.ndarray, scale: float
    ) -> "Mixed":
        """Take unpadded host arrays. Every group from 0 up must have a row."""
        num_groups, spare = groups.max() + 1, (0, base.bins.width - len(groups))
        weighted = design * np.broadcast_to(base.weights, base.bins.width)[: len(groups)]
        grams = np.array([[np.bincount(groups, a * b) for a in weighted] for b in design]).T
        squares, axes = np.linalg.eigh(grams)
        lengths = np.sqrt(np.where(squares > 1e-12 * squares[:, -1:], squares, 0))
        inverse = axes / np.where(lengths > 0, lengths, np.inf)[:, None]
        basis = sum(x * inverse[groups, k].T for k, x in enumerate(weighted))
        shards = np.split(np.pad(groups, spare, constant_values=num_groups), base.bins.num_shards)
        order, ranks, ends = (
            np.concatenate(parts, dtype=np.int32)
            for parts in zip(*(_sort_rows(shard, num_groups) for shard in shards), strict=True)
        )
        design, basis = (np.pad(x, [(0, 0), spare]).astype(np.float32) for x in (design, basis))
        roots = np.moveaxis(axes * lengths[:, None], 0, -1).astype(np.float32)
        groups = np.pad(groups, spare).astype(np.int32)
        return cls(base, groups, design, basis, roots, order, ranks, ends, np.float32(scale))

    def sum_by_group(self, values: Array) -> Array:
        """Turn `(term, row)` into `(term, group)` by doubling, since a scatter's order varies."""

        def double(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            reach, sums = carry
            return 2 * reach, sums + jnp.where(self.ranks >= reach, jnp.roll(sums, reach, 1), 0)

        start, most = (jnp.int32(1), values[:, self.order]), self.ranks.max()
        sums = lax.while_loop(lambda carry: carry[0] <= most, double, start)[1]
        return self.base.bins.sum_shards([sums.at[:, self.ends].get(mode="fill", fill_value=0)])[0]

    def less(self, effects: Array) -> Regression:
        """Give the regression on what the `effects` leave."""
        terms = jnp.sum(self.design * effects[:, self.groups], axis=0)
        return replace(self.base, target=self.base.target - terms)


def _sort_rows(groups: np.ndarray, num_groups: int) -> tuple[np.ndarray, ...]:
    """Give one shard's order, ranks and ends. Padding has the group `num_groups`."""
    sizes, order = np.bincount(groups, minlength=num_groups + 1), np.argsort(groups, stable=True)
    ranks = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups[order]]
    ends = np.where(sizes > 0, np.cumsum(sizes) - 1, len(groups))
    return order, ranks * (groups[order] < num_groups), ends[:-1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MixedState:
    """`effects` is `(term, group)`, and `root @ root.T` is the inverse of their covariance."""

    base: RegressionState
    effects: Array
    mean: Array
    root: Array


def init(key: Array, model: Mixed, start: Start) -> MixedState:
    """Start a chain, with the effects that the rows would have if there were no forest."""
    forest_key, effect_key = jax.random.split(key)
    size, base = len(model.design), regression.init(forest_key, model.base, start)
    root, mean = jnp.eye(size, dtype=jnp.float32) / model.scale, jnp.zeros(size, jnp.float32)
    return MixedState(base, _draw_effects(effect_key, _pool(base, model), mean, root), mean, root)


def step(key: Array, state: MixedState, model: Mixed) -> MixedState:
    """Update the forest and the noise, and then the effects, their mean and their covariance."""
    forest_key, effect_key, mean_key, root_key, stretch_key = jax.random.split(key, 5)
    base = regression.step(forest_key, state.base, model.less(state.effects))
    evidence = _pool(base, model)
    effects = _draw_effects(effect_key, evidence, state.mean, state.root)
    pooled, from_prior = state.root * effects.shape[1] ** 0.5, jnp.eye(len(effects)) / model.scale
    response = jnp.append(_times(effects.mean(axis=1), pooled), 0 * state.mean)
    mean = _draw_slopes(mean_key, jnp.hstack([pooled, from_prior]), response)
    root = _draw_root(root_key, state.root, effects - mean[:, None], model.scale)
    return _stretch(stretch_key, MixedState(base, effects, mean, root), evidence, model.scale)


def _pool(base: RegressionState, model: Mixed) -> tuple[Array, Array]:
    """Give each group's design and response, with standard normal noise."""
    sums = model.sum_by_group(model.basis * (model.base.target - base.trees.fit))
    return model.roots * lax.rsqrt(base.noise_variance), sums * lax.rsqrt(base.noise_variance)


def _draw_effects(key: Array, evidence: tuple[Array, Array], mean: Array, root: Array) -> Array:
    num_groups = evidence[1].shape[1]
    shared = (jnp.repeat(x[..., None], num_groups, -1) for x in (root, _times(mean, root)))
    return _draw_slopes(key, *(jnp.concatenate(x, -2) for x in zip(evidence, shared, strict=True)))


def _stretch(
    key: Array, state: MixedState, evidence: tuple[Array, Array], scale: Array
) -> MixedState:
    """Multiply one term's deviations and their sd by a factor that the rows propose.

    Where groups are small or alike, each pins the other, and alone they would hardly move.
    """
    term_key, factor_key, accept_key = jax.random.split(key, 3)
    (design, response), size = evidence, len(state.mean)
    term = jax.random.randint(term_key, (), 0, size, jnp.int32)
    deviations = state.effects[term] - state.mean[term]
    misses = response - jnp.sum(state.effects[:, None] * design, axis=0)
    rise = _draw_slopes(factor_key, (deviations * design[term]).reshape(1, -1), misses.ravel())[0]
    stiffness = FREEDOM * jnp.sum((state.root[term] * scale) ** 2)
    cost = (FREEDOM + size) / 2 * jnp.log1p(rise * (2 + rise) / (stiffness + 1))
    rise = jnp.where(cost < jax.random.exponential(accept_key, dtype=jnp.float32), rise, 0)
    effects = state.effects.at[term].set(state.effects[term] + rise * deviations)
    return replace(
        state, effects=effects, root=state.root.at[term].set(state.root[term] / (1 + rise))
    )


def _draw_root(key: Array, root: Array, deviations: Array, scale: Array) -> Array:
    """Draw the prior's mixing variables, and then a Wishart precision by Bartlett's factor."""
    (size, num_groups), (gamma_key, normal_key) = deviations.shape, jax.random.split(key)
    freedoms = [np.full(size, FREEDOM + size), FREEDOM + size - 1 + num_groups - np.arange(size)]
    gammas = jnp.exp(log_gamma_variates(gamma_key, jnp.array(freedoms, jnp.float32) / 2))
    mixing = gammas[0] / (FREEDOM * jnp.sum(root**2, axis=1) + scale**-2)
    scatter = _triangle(jnp.hstack([jnp.diag(jnp.sqrt(2 * FREEDOM * mixing)), deviations]), size)
    normals = jax.random.normal(normal_key, (size, size), jnp.float32)
    return _solve(scatter, jnp.tril(normals, -1) + jnp.diag(jnp.sqrt(2 * gammas[1])))


def _draw_slopes(key: Array, design: Array, response: Array) -> Array:
    """Draw `b` given that `response - b @ design` is standard normal, along any trailing axes."""
    columns = jnp.concatenate([design, response[None]], dtype=jnp.float32)
    triangle = _triangle(columns, len(design))
    noise = jax.random.normal(key, triangle[:, -1].shape, jnp.float32)
    return _solve(triangle, triangle[:, -1] + noise)


def _triangle(columns: Array, size: int) -> Array:
    """Give the first `size` rows of R in a QR factoring, by modified Gram-Schmidt."""
    rows = []
    for k in range(size):
        unit = columns[k] / jnp.linalg.norm(columns[k], axis=0)
        rows.append(jnp.sum(unit * columns, axis=1))
        columns -= rows[-1][:, None] * unit
    return jnp.stack(rows)


def _solve(triangle: Array, right: Array) -> Array:
    solved: dict[int, Array] = {}
    for k in reversed(range(len(right))):
        known = sum(triangle[k, j] * value for j, value in solved.items())
        solved[k] = (right[k] - known) / triangle[k, k]
    return jnp.stack([solved[k] for k in range(len(right))])


def _times(vector: Array, matrix: Array) -> Array:
    return jnp.sum(vector[:, None] * matrix, axis=0)  # A GPU's `@` would round to TF32.


def observe(state: MixedState, model: Mixed) -> Observation:
    """Show the effects, and take for f the mean function of a typical group."""
    scalars = regression.observe(state.base, model.less(state.effects)).scalars
    factor = jnp.linalg.inv(state.root).T
    scalars |= {
        "effects": jnp.column_stack([state.effects, state.mean]),
        "factor": factor,
        "group_sd": jnp.linalg.norm(factor, axis=1),
    }

    def link(sums: Array, design: Array) -> Array:
        return sums + _times(state.mean, design)

    return Observation(state.base.trees, scalars, link, inputs=(model.design,))


def residuals(state: MixedState, model: Mixed) -> Residuals:
    """Show what the forest and the effects leave."""
    return regression.residuals(state.base, model.less(state.effects))


MIXED = Gibbs(init, step, observe, residuals)
