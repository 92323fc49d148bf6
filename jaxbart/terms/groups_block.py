"""The sampler of effects by group.

The effects are normal about a mean of their own. A forest could carry that mean too, but it would
trade it with the effects very slowly. Their covariance has the prior of Huang and Wand (2013):
half-t standard deviations, and uniform correlations.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.sweep import only_if
from jaxbart.forest.variates import log_gamma_variates
from jaxbart.model.coefficients import Dense, Root, dot, draw_wishart_root, update_coefficients
from jaxbart.model.forms import Form, Gaussian
from jaxbart.model.gibbs import Start
from jaxbart.terms.linear import trade_by_update

FREEDOM = 2  # Of the half-t. With 2, each correlation is uniform.


class GroupsState(NamedTuple):
    """`effects` is `(term, level)`, and `root @ root.T` is the inverse of their covariance."""

    effects: Array
    mean: Array
    root: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GroupsBlock:
    """The rows' levels and design, and the prior.

    Attributes
    ----------
    inputs : dict
        The "level" of each row, and the `(term, row)` "design", which is 0 on the padding.
    order, ranks : Array, shape (row,)
        Each shard's rows sorted by level, and their places within it.
    ends : Array, shape (shard * level,)
        Where each level's last row lies in that order; past the end if it has none.
    grams : Array, shape (pair of terms, shard * level)
        The sums of the design's products, which save a pass where all precisions are equal.
    is_level : Array, shape (level,)
        False for the spare levels that round up their number.
    is_traced : Array, shape ()
        Whether f includes each row's own effects, and not those of a typical level.
    share : Array, shape ()
        Of the steps, which also update the effects' mean and covariance.
    """

    inputs: ByRow
    order: ByRow
    ranks: ByRow
    ends: ByRow
    grams: ByRow
    is_level: Any
    scale: Any
    is_traced: Any
    share: Any = 1.0

    @classmethod
    def create(
        cls, inputs: dict[str, Any], bins: Bins, count: int, size: int, scale: float, traced: bool
    ) -> "GroupsBlock":
        """Take unpadded host arrays with `count` levels, and leave room for `size`."""
        spare = 0, bins.width - bins.num_rows
        level, design = np.pad(inputs["level"], spare), bins.pad_on_host(inputs["design"])
        levels = np.split(np.pad(inputs["level"], spare, constant_values=size), bins.local_shards)
        shards = map(partial(_sort_rows, size), levels, np.split(design, len(levels), axis=1))
        order, ranks, ends, grams = (np.concatenate(x, axis=-1) for x in zip(*shards, strict=True))
        prior = np.arange(size) < count, np.float32(scale), np.bool(traced)
        return cls({"level": level, "design": design}, order, ranks, ends, grams, *prior)

    def init(self, key: Array, bins: Bins, start: Start) -> GroupsState:
        size = len(self.inputs["design"])
        effects = jnp.zeros((size, len(self.is_level)), jnp.float32)
        root = jnp.eye(size, dtype=jnp.float32)
        return GroupsState(effects, effects[:, 0], root / self.scale)

    def update(
        self, key: Array, state: GroupsState, bins: Bins, likelihood: Form, left: Any
    ) -> GroupsState:
        """Update the effects, and in a `share` of the steps their distribution."""
        effect_key, due_key, rest_key = jax.random.split(key, 3)
        prior, design = (state.mean, dot(state.root, state.root.T)), _ByLevel(self, bins)
        effects = update_coefficients(
            effect_key, state.effects.T, prior, design, likelihood, self.value(state)
        )
        is_due = jax.random.uniform(due_key, dtype=jnp.float32) < self.share
        rest = partial(self._update_distribution, rest_key, bins, likelihood)
        return only_if(is_due, rest, state._replace(effects=effects.T))

    def _update_distribution(
        self, key: Array, bins: Bins, likelihood: Form, state: GroupsState
    ) -> GroupsState:
        mean_key, root_key, stretch_key = jax.random.split(key, 3)
        effects, precision = state.effects, dot(state.root, state.root.T)
        count = self.is_level.sum(dtype=jnp.float32)
        from_prior = jnp.eye(len(precision), dtype=jnp.float32) / self.scale**2
        pull = dot(precision, self._deviations(effects, state.mean).sum(axis=1))
        normals = jax.random.normal(mean_key, pull.shape, jnp.float32)
        score = pull - state.mean / self.scale**2
        mean = state.mean + Root.of(count * precision + from_prior).draw(score, normals)
        root = self._draw_root(root_key, precision, self._deviations(effects, mean), count)
        return self._stretch(stretch_key, GroupsState(effects, mean, root), bins, likelihood)

    def _deviations(self, effects: Array, mean: Array) -> Array:
        return jnp.where(self.is_level, effects - mean[:, None], 0)

    def _draw_root(self, key: Array, precision: Array, deviations: Array, count: Array) -> Array:
        """Draw the prior's mixing variables, given which the precision is Wishart."""
        (gamma_key, root_key), size = jax.random.split(key), len(precision)
        gammas = jnp.exp(
            log_gamma_variates(gamma_key, jnp.full(size, (FREEDOM + size) / 2, jnp.float32))
        )
        mixing = gammas / (FREEDOM * jnp.diag(precision) + self.scale**-2)
        # A QR factoring, since float32 could not hold the scatter of nearly collinear effects.
        rows = jnp.vstack([jnp.diag(jnp.sqrt(2 * FREEDOM * mixing)), deviations.T])
        return draw_wishart_root(root_key, jnp.linalg.qr(rows, "r"), FREEDOM + size - 1 + count)

    def _stretch(self, key: Array, state: GroupsState, bins: Bins, likelihood: Form) -> GroupsState:
        """Update one term's mean and sd, with its standardised deviations held fixed.

        Where groups are small or alike, the effects and their sd pin each other, and alone they
        would hardly move. Given the deviations, the two are coefficients of a regression. The sd,
        with a sign, has a t prior, which is normal given a gamma precision.
        """
        term_key, gamma_key, move_key = jax.random.split(key, 3)
        size = len(state.mean)
        term = jax.random.randint(term_key, (), 0, size, jnp.int32) if size > 1 else 0
        sd = lax.rsqrt(FREEDOM * jnp.sum((state.root[term] * self.scale) ** 2))
        scores, column = (state.effects[term] - state.mean[term]) / sd, self.inputs["design"][term]
        gamma = jnp.exp(log_gamma_variates(gamma_key, jnp.float32((FREEDOM + size) / 2)))
        prior = 0, jnp.diag(jnp.stack([self.scale**-2, 2 * gamma / (1 + sd**2)]))
        design = Dense(jnp.stack([column, column * scores[self.inputs["level"]]]), bins)
        old = jnp.stack([state.mean[term], sd])
        new = update_coefficients(move_key, old, prior, design, likelihood, self.value(state))
        return GroupsState(
            state.effects.at[term].set(
                state.effects[term] + (new - old)[0] + (new - old)[1] * scores
            ),
            state.mean.at[term].set(new[0]),
            state.root.at[term].set(state.root[term] * sd / new[1]),
        )

    def trade(self, key: Array, state: Any, bins: Bins, of_change: Gaussian, rows: Any) -> Any:
        return trade_by_update(self, key, state, bins, of_change)

    def value(self, state: GroupsState) -> Array:
        return jnp.sum(state.effects[..., self.inputs["level"]] * self.inputs["design"], axis=-2)

    def f(self, state: GroupsState) -> Array:
        level = self.inputs["level"]
        is_own = self.is_traced & (level >= 0)
        effects = jnp.where(is_own, state.effects[..., level], state.mean[..., None])
        return jnp.sum(effects * self.inputs["design"], axis=-2)

    def record(self, state: GroupsState) -> dict[str, Array]:
        """`factor @ factor.T` is the covariance."""
        factor = 1 / state.root if state.root.shape[-1] == 1 else jnp.linalg.inv(state.root).mT
        return {"effects": state.effects, "mean": state.mean, "factor": factor}

    def trace(self, draws: dict[str, Array]) -> Array:
        """Give the standard deviations."""
        return jnp.linalg.norm(draws["factor"], axis=-1)


class _ByLevel(NamedTuple):
    """The design under which each level has `(level, term)` coefficients of its own."""

    block: GroupsBlock
    bins: Bins

    def change(self, coefficients: Array) -> Array:
        inputs = self.block.inputs
        return jnp.sum(coefficients.T[:, inputs["level"]] * inputs["design"], axis=0)

    def moments(self, curvature: Array, slope: Array) -> tuple[Array, Array]:
        design = self.block.inputs["design"]
        size, (first, second) = len(design), np.triu_indices(len(design))
        if jnp.ndim(curvature):
            products = design[first] * design[second] * curvature
            score, grams = jnp.split(self._sums(jnp.vstack([design * slope, products])), [size])
        else:
            score, [grams] = self._sums(design * slope), self.bins.sum_shards([self.block.grams])
            grams *= curvature
        places = np.empty((size, size), int)
        places[first, second] = places[second, first] = np.arange(len(first))
        return grams.T[:, places], score.T

    def total(self, rows: Array) -> Array:
        return self._sums(rows[None])[0]

    def _sums(self, values: Array) -> Array:
        """Turn `(sum, row)` into `(sum, level)` by doubling, since a scatter's order varies."""
        block = self.block

        def double(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            reach, sums = carry
            return 2 * reach, sums + jnp.where(block.ranks >= reach, jnp.roll(sums, reach, 1), 0)

        start, most = (jnp.int32(1), values[:, block.order]), block.ranks.max()
        sums = lax.while_loop(lambda carry: carry[0] <= most, double, start)[1]
        return self.bins.sum_shards([sums.at[:, block.ends].get(mode="fill", fill_value=0)])[0]


def _sort_rows(count: int, levels: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, ...]:
    """Give one shard's order, ranks, ends and grams. Padding has the level `count`."""
    sizes, order = np.bincount(levels, minlength=count + 1), np.argsort(levels, stable=True)
    ranks = np.arange(len(levels)) - (np.cumsum(sizes) - sizes)[levels[order]]
    ends = np.where(sizes > 0, np.cumsum(sizes) - 1, len(levels))
    pairs = zip(*np.triu_indices(len(design)), strict=True)
    grams = [np.bincount(levels, design[i] * design[j], count + 1)[:-1] for i, j in pairs]
    numbers = order, ranks * (levels[order] < count), ends[:-1]
    return *(x.astype(np.int32) for x in numbers), np.array(grams, np.float32)
