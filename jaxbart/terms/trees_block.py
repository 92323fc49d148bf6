"""The samplers of a forest: alone, as the difference of two, and times a column."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxbart.forest import likelihoods, sweep
from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.partial import sweep_columns
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState
from jaxbart.forest.variates import log_gamma_variates
from jaxbart.model.coefficients import Dense, update_coefficients
from jaxbart.model.forms import Form, Gaussian, General, Logistic, Poisson, times
from jaxbart.model.gibbs import Start
from jaxbart.model.loop import for_each

# The share of the warm-up in which a forest that multiplies a column stands still. It would
# otherwise take up what the other terms have yet to learn, and keep that for thousands of sweeps.
HEAD_START = 0.2
TRADED_SHARE = 0.25  # Of the steps, since a trade costs a sweep over the groups.


def _sweep(key: Array, trees: ForestState, prior: ForestPrior, bins: Bins, form: Form) -> Any:
    if isinstance(form, Gaussian):
        return sweep.step(key, trees, prior, bins, *form)[0]
    if isinstance(form, Poisson) and prior.leaf_kind == "log-gamma":
        return sweep.step_counts(key, trees, prior, bins, *form)[0]
    if not isinstance(form, General):
        form = times(form, jnp.float32(1), trees.fit)
    terms = likelihoods.General(Partial(_log_prob, form), bins.num_rows)
    return sweep.sweep(key, trees, prior, bins, terms)[0]


def _log_prob(form: General, fit: Array) -> Array:
    return form.log_prob(form.offset + fit)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TreesBlock:
    """One forest. `is_allowed` marks the columns that a trade may move."""

    inputs: ByRow
    prior: ForestPrior
    is_allowed: Any = None

    def init(self, key: Array, bins: Bins, start: Start) -> ForestState:
        return start(key, self.prior, bins)

    def update(self, key: Array, state: Any, bins: Bins, likelihood: Form, left: Any) -> Any:
        return _sweep(key, state, self.prior, bins, likelihood)

    def trade(self, key: Array, state: Any, bins: Bins, of_change: Gaussian, rows: Any) -> Any:
        """Move what reads only features of the groups. `rows` spreads a change over their rows."""
        due_key, move_key = jax.random.split(key)
        likelihood: Any = likelihoods.Additive(*of_change)
        if self.prior.leaf_kind == "log-gamma":
            terms = Partial(Gaussian.gain, of_change, jnp.zeros_like(of_change.target))
            likelihood = likelihoods.General(terms, bins.width)

        def move(carry: tuple[ForestState, Array]) -> tuple[ForestState, Array]:
            trees = carry[0]
            forest, change = sweep_columns(
                move_key, trees, self.prior, bins, likelihood, self.is_allowed
            )
            return replace(trees, forest=forest, fit=trees.fit + rows(change)), change

        is_due = jax.random.uniform(due_key, dtype=jnp.float32) < TRADED_SHARE
        return sweep.only_if(is_due, move, (state, jnp.zeros_like(of_change.target)))

    def value(self, state: ForestState) -> Array:
        return state.fit

    def f(self, state: Any) -> Array:
        return self.value(state)

    def shown(self, state: Any) -> ForestState:
        """Give the forest as a draw keeps it."""
        return state

    def record(self, state: Any) -> dict[str, Any]:
        return {"forest": self.shown(state).forest}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PairBlock(TreesBlock):
    """Log odds as a second forest less a first, each of which then has a conjugate update.

    The second mixes well where successes are the fewer, and the first where failures are.
    """

    def init(self, key: Array, bins: Bins, start: Start) -> ForestState:
        return jax.vmap(start, (0, None, None))(jax.random.split(key), self.prior, bins)

    def update(self, key: Array, state: Any, bins: Bins, likelihood: Form, left: Any) -> Any:
        """Given a gamma exposure for each row, both counts are Poisson (Murray 2021)."""
        assert isinstance(likelihood, Logistic)
        (row_key, forest_key), (successes, failures, offset) = jax.random.split(key), likelihood
        totals, log_odds = successes + failures, offset + self.value(state)
        exposure = log_gamma_variates(bins.own_key(row_key), jnp.where(totals > 0, totals, 1))
        exposure = jnp.where(totals > 0, exposure, -jnp.inf)
        logs = exposure + jax.nn.log_sigmoid(jnp.stack([-log_odds, log_odds])) - state.fit

        def update(key: Array, trees: ForestState, form: Poisson) -> ForestState:
            return _sweep(key, trees, self.prior, bins, form)

        forms = Poisson(jnp.stack([failures, successes]), logs)
        return for_each(2, bins, update, forest_key, state, forms)

    def trade(self, key: Array, state: Any, bins: Bins, of_change: Gaussian, rows: Any) -> Any:
        def turn(total: Array, of_forest: tuple[Array, ForestState, Array]) -> tuple[Array, Any]:
            key, trees, sign = of_forest
            own = Gaussian(sign * (of_change.target - total), of_change.precision)
            trees, change = TreesBlock.trade(self, key, trees, bins, own, rows)
            return total + sign * change, trees

        forests = jax.random.split(key), state, jnp.float32([-1, 1])
        return lax.scan(turn, jnp.zeros_like(of_change.target), forests)[::-1]

    def value(self, state: ForestState) -> Array:
        return state.fit[..., 1, :] - state.fit[..., 0, :]


class VaryingState(NamedTuple):
    """A forest, and the constant that is added to it."""

    trees: ForestState
    constant: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class VaryingBlock:
    """The input "by" times a constant plus a forest."""

    inputs: ByRow
    prior: ForestPrior
    constant_sd: Any

    def init(self, key: Array, bins: Bins, start: Start) -> VaryingState:
        return VaryingState(start(key, self.prior, bins), jnp.float32(0))

    def update(self, key: Array, state: Any, bins: Bins, likelihood: Form, left: Any) -> Any:
        (forest_key, constant_key), by = jax.random.split(key), self.inputs["by"]
        form = times(likelihood, by, self.value(state)).less(state.constant)
        trees = sweep.only_if(
            jnp.less(left, 1 - HEAD_START),
            lambda trees: _sweep(forest_key, trees, self.prior, bins, form),
            state.trees,
        )
        # All forests must recompute their fits at the same sweeps, which are those that are saved.
        state = state._replace(trees=replace(trees, num_sweeps=state.trees.num_sweeps + 1))
        prior, design = (0, (self.constant_sd**-2).reshape(1, 1)), Dense(by[None], bins)
        [constant] = update_coefficients(
            constant_key, state.constant[None], prior, design, likelihood, self.value(state)
        )
        return state._replace(constant=constant)

    def value(self, state: VaryingState) -> Array:
        return self.inputs["by"] * (state.trees.fit + state.constant[..., None])

    f = value

    def shown(self, state: VaryingState) -> ForestState:
        """Spread the constant over the trees."""
        (trees, constant), forest = state, state.trees.forest
        forest = replace(forest, value=forest.value + constant[..., None, None] / forest.num_trees)
        return replace(trees, forest=forest, fit=trees.fit + constant[..., None])

    def record(self, state: VaryingState) -> dict[str, Any]:
        return {"forest": self.shown(state).forest}
