"""A forest's sweep in turn with BlackJAX's NUTS, as one sampling algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import blackjax
import jax
from jax import Array, lax

from jaxbart.adapters.finite import require_finite
from jaxbart.adapters.stacks import check_shape, start_stack, step_stack
from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.sweep import ForestState, StepInfo

NUM_ROUNDS = 3  # Of tuning. The posterior of the position narrows as the forest comes to fit.


class GibbsState(NamedTuple):
    """The parameters, the forest, and the `step_size` and `inverse_mass_matrix` of NUTS."""

    position: Any
    trees: ForestState
    tuning: dict[str, Any]


class GibbsInfo(NamedTuple):
    """What the two halves of a step report."""

    nuts: Any
    forest: StepInfo


def forest_nuts(
    log_density: Callable[[Any, Array], Array],
    prior: ForestPrior,
    bins: Bins,
    num_warmup: int = 1000,
    shape: tuple[int, ...] = (),
) -> blackjax.base.SamplingAlgorithm:
    """Make the algorithm whose `init(position, rng_key)` warms up and tunes one chain.

    Parameters
    ----------
    log_density : callable
        `log_density(position, fit)` is the log-likelihood plus the log prior of `position`, which
        is any pytree of unconstrained arrays. JAX must be able to differentiate it in both.
    prior : ForestPrior
    bins : Bins
    num_warmup : int
        Sweeps that `init` makes. It also spends half as many steps of NUTS on tuning.
    shape : tuple of int
        The model has this many independent forests, and `fit` is `(*shape, row)`.

    Returns
    -------
    blackjax.base.SamplingAlgorithm
        Its `step(rng_key, state)` gives a `GibbsState` and a `GibbsInfo`.
    """

    def step(rng_key: Array, state: GibbsState) -> tuple[GibbsState, GibbsInfo]:
        forest_key, nuts_key = jax.random.split(rng_key)
        trees, moves = step_stack(
            forest_key, state.trees, prior, bins, lambda fit: log_density(state.position, fit)
        )
        # A state of NUTS holds its log density, which the new fit has made stale.
        nuts = blackjax.nuts(lambda position: log_density(position, trees.fit), **state.tuning)
        moved, info = nuts.step(nuts_key, nuts.init(state.position))
        require_finite("the position or its log density", (moved.position, moved.logdensity))
        return GibbsState(moved.position, trees, state.tuning), GibbsInfo(info, moves)

    def tune_and_run(state: GibbsState, key: Array) -> tuple[GibbsState, None]:
        tune_key, run_key = jax.random.split(key)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, lambda position: log_density(position, state.trees.fit)
        )
        (tuned, tuning), _ = adaptation.run(tune_key, state.position, max(length // 2, 20))
        start, keys = (
            GibbsState(tuned.position, state.trees, tuning),
            jax.random.split(run_key, length),
        )
        return lax.scan(lambda state, key: (step(key, state)[0], None), start, keys)

    def init(position: Any, rng_key: Array) -> GibbsState:
        position = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf, float), position)
        trees = start_stack(sweep.init, rng_key, prior, bins, check_shape(shape))
        start = GibbsState(position, trees, {})
        like = jax.eval_shape(tune_and_run, start, rng_key)[0].tuning
        start = start._replace(tuning=jax.tree.map(jax.numpy.zeros_like, like))
        return lax.scan(tune_and_run, start, jax.random.split(rng_key, NUM_ROUNDS))[0]

    length = -(-num_warmup // NUM_ROUNDS)
    return blackjax.base.SamplingAlgorithm(init, step)
