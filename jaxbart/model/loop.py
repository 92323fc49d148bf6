"""The one Gibbs loop: update each term given the others, and then the family's parameters.

The loop knows a family by the JAX methods of `families.Family`, and a term by `Block`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxbart.forest.bins import Bins, ByRow
from jaxbart.forest.evaluation import evaluate
from jaxbart.forest.pytrees import list_parts, map_parts
from jaxbart.forest.sweep import ForestState
from jaxbart.model.forms import GENERAL, Form, General
from jaxbart.model.gibbs import Gibbs, Observation, Residuals, Start
from jaxbart.model.observed import Observed


class Block(Protocol):
    """The data and the prior of one term. `value`, `f` and `record` allow for leading axes."""

    @property
    def inputs(self) -> dict[str, Array]:
        """The `(..., row)` arrays that the term reads besides the bins."""

    def init(self, key: Array, bins: Bins, start: Start) -> Any:
        """Give a first state."""

    def update(self, key: Array, state: Any, bins: Bins, likelihood: Form, left: Any) -> Any:
        """Update it under the `likelihood` of its value, with `left` of the warm-up to go."""

    def value(self, state: Any) -> Array:
        """Give what the term adds to its predictor in each row."""

    def f(self, state: Any) -> Array:
        """Give the part of that which belongs to the traced function f."""

    def record(self, state: Any) -> dict[str, Any]:
        """Give the forest or the arrays to keep of a draw."""


@dataclass(frozen=True)
class Place:
    """Where a term enters.

    A predictor may have `size` entries, such as classes. The term then belongs to the entry
    `index`, or without one has a copy of its state for each entry. With a name in `trace`, the
    term adds a trace of its own.
    """

    name: str
    predictor: str
    size: int = 0
    index: int | None = None
    trace: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes of the term's state."""
        return (self.size,) if self.size and self.index is None else ()

    def spread(self, value: Any) -> Any:
        """Turn the term's `(..., row)` value into its share of the predictor."""
        if self.index is None:
            return value
        return value[..., None, :] * (np.arange(self.size) == self.index)[:, None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """The data and the priors.

    Attributes
    ----------
    centres : dict of Array, shape () or (entry, 1)
        By predictor, its value without any term.
    known : dict of Array, shape (..., row)
        Where there is an offset by row, the centre plus that.
    start : dict of Array
        The first values of the family's parameters.
    trades : tuple
        Moves between two terms that can explain the same differences.
    forms : tuple of pairs
        The form of the likelihood of each predictor.
    focus : str or None
        A term whose forest is traced as f, in place of the first predictor.
    """

    data: Observed
    centres: dict[str, Any]
    known: ByRow
    start: dict[str, Any]
    blocks: dict[str, Block]
    trades: tuple[Any, ...]
    family: Any = field(metadata={"static": True})
    forms: tuple[tuple[str, str], ...] = field(metadata={"static": True})
    places: tuple[Place, ...] = field(metadata={"static": True})
    focus: str | None = field(default=None, metadata={"static": True})

    def total(self, predictor: str, terms: dict[str, Any], less: Iterable[Place] = ()) -> Array:
        """Give the value of a predictor, without the terms at the places `less`."""
        total = self.known.get(predictor, self.centres[predictor])
        for place in self.places:
            if place.predictor == predictor and place not in less:
                total += place.spread(self.blocks[place.name].value(terms[place.name]))
        return total

    def at(self, state: "State") -> dict[str, Array]:
        """Give all that the family needs to know of each row, by name."""
        predictors = {name: self.total(name, state.terms) for name in self.centres}
        return self.data.inputs | beside_rows(state.parameters) | predictors


class State(NamedTuple):
    """The state of one chain. It holds no latent variables, since each step draws its own."""

    parameters: dict[str, Array]
    terms: dict[str, Any]


def beside_rows(parameters: dict[str, Array]) -> dict[str, Array]:
    """Give the parameters that are not scalars a last axis, to broadcast against the rows."""
    return {name: x[..., None] if jnp.ndim(x) else x for name, x in parameters.items()}


def for_each(count: int, bins: Bins, function: Callable[..., Any], key: Array, *rest: Any) -> Any:
    """Apply `function(key, *rest)` along a leading axis of length `count`; once if that is 0."""
    if not count:
        return function(key, *rest)
    arguments = jax.random.split(key, count), *rest
    if bins.accelerated:
        return jax.vmap(function)(*arguments)
    return lax.map(lambda of_copy: function(*of_copy), arguments)


def init(key: Array, model: Model, start: Start) -> State:
    """Start a chain."""
    bins, terms = model.data.bins, {}
    for place, own in zip(model.places, jax.random.split(key, len(model.places)), strict=True):
        first = partial(model.blocks[place.name].init, bins=bins, start=start)
        terms[place.name] = for_each(sum(place.shape), bins, first, own)
    return State(jax.tree.map(jnp.asarray, model.start), terms)


def step(key: Array, state: State, model: Model) -> State:
    """Update every term and parameter once."""
    keys = iter(jax.random.split(key, len(model.trades) + 2 * len(model.places) + 1))
    data, family, terms = model.data, model.family, dict(state.terms)
    # Trades come first, since a saved state needs a forest's sweep to be the last to touch it.
    for trade in model.trades:
        terms |= trade.update(next(keys), terms, model)

    for predictor, places in groupby(model.places, lambda place: place.predictor):
        at = model.at(State(state.parameters, terms))
        if dict(model.forms)[predictor] == GENERAL:
            of_rows = data.y, data.weights, at
            form = General(Partial(_LogProb(family, predictor), *of_rows))
        else:
            form = family.likelihood(data.bins.own_key(next(keys)), predictor, data, at)
        for _, alike in groupby(places, partial(_kind, model, state.terms)):
            terms |= _update_terms(next(keys), list(alike), terms, model, form)

    at = model.at(State(state.parameters, terms))
    return State(family.update(next(keys), state.parameters, data, at), terms)


@dataclass(frozen=True)
class _LogProb:
    family: Any
    predictor: str

    def __call__(self, y: Array, weights: Array, at: dict[str, Array], value: Array) -> Array:
        return weights * self.family.log_prob(y, at | {self.predictor: value})


def _kind(model: Model, terms: dict[str, Any], place: Place) -> Any:
    """Small terms of one kind share a loop, so that a table of many categories compiles it once."""
    if list_parts(ForestState, terms[place.name]):
        return place
    leaves, structure = jax.tree.flatten((model.blocks[place.name], terms[place.name]))
    return place.index, structure, [jnp.shape(leaf) for leaf in leaves]


def _update_terms(
    key: Array, places: list[Place], terms: dict[str, Any], model: Model, form: Form
) -> dict[str, Any]:
    first, data = places[0], model.data

    def update(key: Array, block: Block, state: Any, rest: Array) -> Any:
        likelihood = form.less(rest)
        if first.index is not None:
            likelihood = jax.tree.map(lambda rows: rows[first.index], likelihood)

        def of_copy(key: Array, state: Any, likelihood: Form) -> Any:
            return block.update(key, state, data.bins, likelihood, data.warmup_left)

        return for_each(sum(first.shape), data.bins, of_copy, key, state, likelihood)

    if len(places) == 1:
        rest = model.total(first.predictor, terms, less=places)
        return {first.name: update(key, model.blocks[first.name], terms[first.name], rest)}

    def turn(total: Array, of_term: tuple[Any, ...]) -> tuple[Array, Any]:
        key, block, state = of_term
        rest = total - first.spread(block.value(state))
        state = update(key, block, state, rest)
        return rest + first.spread(block.value(state)), state

    pairs = [(model.blocks[place.name], terms[place.name]) for place in places]
    stacked = jax.random.split(key, len(places)), *jax.tree.map(lambda *x: jnp.stack(x), *pairs)
    states = lax.scan(turn, model.total(first.predictor, terms), stacked)[1]
    return {x.name: jax.tree.map(lambda a, i=i: a[i], states) for i, x in enumerate(places)}


def _f(state: State, model: Model, blocks: dict[str, Any]) -> Array:
    if model.focus:
        return blocks[model.focus].shown(state.terms[model.focus]).fit
    at = beside_rows(state.parameters) | model.centres
    for place in model.places:
        at[place.predictor] += place.spread(blocks[place.name].f(state.terms[place.name]))
    return model.family.f(at)


def observe(state: State, model: Model) -> Observation:
    """Show the draws of the terms, the parameters, the log-likelihood and f."""
    data, at, blocks = model.data, model.at(state), dict[str, Any](model.blocks)
    draws = {name: block.record(state.terms[name]) for name, block in blocks.items()}
    scalars = state.parameters | model.family.traces(data, at)
    scalars["log_likelihood"] = data.total(model.family.log_prob(data.y, at))
    for place in model.places:
        if place.trace:
            scalars[place.trace] = blocks[place.name].trace(draws[place.name])
    f = _f(state, model, blocks)
    if model.focus:
        scalars["mean_f"] = data.total(f) / data.total(1)

    def f_at(bins: Bins, inputs: dict[str, Any]) -> Array:
        def refit(trees: ForestState) -> ForestState:
            # The sampler's bins may have spare columns, which those of new rows lack.
            return replace(trees, fit=evaluate(replace(trees.forest, num_columns=None), bins))

        moved = {name: replace(x, inputs=inputs.get(name, x.inputs)) for name, x in blocks.items()}
        return _f(map_parts(ForestState, refit, state), model, moved)

    names = [x.name for x in model.places if "forest" in draws[x.name]]
    main = model.focus or next(iter(names), None)
    trees = blocks[main].shown(state.terms[main]) if main else None
    return Observation(draws, scalars, f, f_at, trees)


def residuals(state: State, model: Model) -> Residuals:
    """Show how far the model misses each row."""
    return model.family.residuals(model.data, model.at(state))


GIBBS = Gibbs(init, step, observe, residuals)
