"""A forest as a site of a NumPyro model, sampled in turn with NUTS."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions import Distribution, constraints
from numpyro.infer import MCMC, Gibbs
from numpyro.infer.gibbs import conditioned, prototype_trace
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import log_density

from jaxbart.adapters.finite import require_finite
from jaxbart.chains.chunks import Layout
from jaxbart.chains.draws import ForestDraws, to_recorded
from jaxbart.forest.autodiff import step_given
from jaxbart.forest.bins import Bins
from jaxbart.forest.packing import PackedForest
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.recorded import RecordedForests
from jaxbart.forest.sweep import ForestState, sample_prior
from jaxbart.programs import compiled


class _Fits(constraints.ParameterFreeConstraint):
    """Trees are discrete. Saying so makes NUTS refuse a forest, which it would take for flat."""

    is_discrete = True
    event_dim = 1

    def __call__(self, value: Array) -> Array:
        return jnp.isfinite(value).all(axis=-1)


@compiled
def _prior_fits(keys: Array, prior: ForestPrior, bins: Bins) -> Array:
    return jax.lax.map(lambda key: sample_prior(key, prior, bins).fit, keys)


class BART(Distribution):
    """The `(row,)` sum of a forest at `bins`. Use it outside any plate, under `ForestGibbs`.

    `prior` and `bins` must not depend on other sites. For a scale that does, multiply the sum.
    """

    support = _Fits()
    pytree_data_fields = ("prior", "bins")

    def __init__(self, prior: ForestPrior, bins: Bins) -> None:
        self.prior, self.bins = prior, bins
        super().__init__(event_shape=(bins.num_rows,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw from the prior."""
        fits = _prior_fits(jax.random.split(key, math.prod(sample_shape)), self.prior, self.bins)
        return fits.reshape(*sample_shape, -1)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Give 0, since the prior is constant wherever another kernel needs it."""
        return jnp.zeros(jnp.shape(value)[:-1])


_pack = compiled(Layout.pack, num_static=1)


class _BlockState(NamedTuple):
    z: dict[str, Array]
    trees: ForestState
    packed: PackedForest
    rng_key: Array


class _Block(MCMCKernel):
    """The update of one forest, given the other sites."""

    sample_field = "z"

    def __init__(self, model: Callable[..., Any], site: str, room: int) -> None:
        self._model, self._site = conditioned(model), site
        self._layout = Layout(vectorised=False, cores_are_busy=False, room=room)

    def _forest(self, model_args: Any, model_kwargs: Any, fit: Array) -> BART:
        model = handlers.substitute(self._model, {self._site: fit})
        trace = prototype_trace(model, jax.random.key(0), model_args, model_kwargs)
        forest = trace[self._site]["fn"]
        if not isinstance(forest, BART):
            raise ValueError(f"The site {self._site!r} must be a BART, and outside any plate.")
        return forest

    def _state(self, trees: ForestState, key: Array) -> _BlockState:
        return _BlockState({self._site: trees.fit}, trees, _pack(self._layout, trees.forest), key)

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> _BlockState:
        forest = self._forest(model_args, model_kwargs, init_params[self._site])
        start_key, next_key = jax.random.split(rng_key)
        return self._state(sample_prior(start_key, forest.prior, forest.bins), next_key)

    def sample(self, state: _BlockState, model_args: Any, model_kwargs: Any) -> _BlockState:
        forest = self._forest(model_args, model_kwargs, state.trees.fit)
        step_key, next_key = jax.random.split(state.rng_key)

        def given_fit(fit: Array) -> Array:
            return log_density(self._model, model_args, model_kwargs, {self._site: fit})[0]

        trees, _ = step_given(step_key, state.trees, forest.prior, forest.bins, given_fit)
        require_finite(f"the site {self._site!r}", trees.fit)
        return self._state(trees, next_key)

    def refresh(self, state: _BlockState, model_args: Any, model_kwargs: Any) -> _BlockState:
        return state


class ForestGibbs(Gibbs):
    """Sample the `BART` sites of a model by sweeps, and all its other sites by `kernel`.

    Given the other sites, each forest must have one of the forms that `step_given` takes.

    Parameters
    ----------
    kernel : MCMCKernel
        Such as `NUTS(model)`.
    *sites : str
        The names of the forests.
    room : int
        Each draw keeps `room` times 16 nodes per tree, or times 2,048 in all if that is more.
    """

    def __init__(self, kernel: MCMCKernel, *sites: str, room: int = 1) -> None:
        model: Any = getattr(kernel, "model", None)
        blocks: list[Any] = [(_Block(model, site, room), [site]) for site in sites]
        super().__init__([*blocks, (kernel, None)])
        self._fields = {site: f"block_states.{i}.packed" for i, site in enumerate(sites)}

    @property
    def default_fields(self) -> tuple[str, ...]:
        """What `MCMC` collects."""
        return "z", *self._fields.values()

    def sample(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        """Sweep each forest, and then step the other sites."""
        state = super().sample(state, model_args, model_kwargs)
        # NUTS only stands still where the density is NaN, so its sites would look sound.
        energy = getattr(state.block_states[-1], "potential_energy", None)
        require_finite("the other sites or their log density", (state.z, energy))
        return state

    def forests(self, mcmc: MCMC, site: str) -> RecordedForests:
        """Give the `(chain, draw)` forests of `site`, which `evaluate` takes to any rows."""
        packed = jax.device_get(mcmc.get_extra_fields(group_by_chain=True)[self._fields[site]])
        if not packed.fits:
            raise ValueError(f"The trees of {site!r} outgrew their record. Raise room, and rerun.")
        recorded = to_recorded(ForestDraws.from_packed(packed), shape=packed.size.shape)
        return jax.device_put(replace(recorded, num_columns=packed.num_columns))
