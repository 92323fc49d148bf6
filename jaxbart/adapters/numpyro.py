"""Forests as sites of a NumPyro model, sampled in turn with the other sites."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.infer import MCMC, Gibbs
from numpyro.infer.gibbs import GIBBS_SITES_KWARG, conditioned, prototype_trace, with_conditioning
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import log_density

from jaxbart.adapters.distributions import BART, LeafTallies
from jaxbart.adapters.finite import require_finite
from jaxbart.adapters.stacks import start_stack, step_stack
from jaxbart.chains.chunks import Layout
from jaxbart.chains.draws import ForestDraws, to_recorded
from jaxbart.forest.forms import Constant, read_forms
from jaxbart.forest.packing import PackedForest
from jaxbart.forest.recorded import RecordedForests
from jaxbart.forest.sweep import ForestState, sample_prior
from jaxbart.programs import compiled

__all__ = ["BART", "ForestGibbs"]

_pack = compiled(Layout.pack, num_static=1)


def _tallies_of(site: str) -> str:
    return f"{site}/leaves"


def _with_tallies(
    sites: tuple[str, ...], model: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Run `model`, and then a site for each forest's leaves, by which its scale learns of them."""
    with handlers.trace() as trace:
        result = model(*args, **kwargs)
    for site in sites:
        forests = trace.get(site, {}).get("fn")
        if not isinstance(forests, BART):
            raise ValueError(f"The site {site!r} must be a BART of the model, outside any plate.")
        numpyro.sample(_tallies_of(site), LeafTallies(forests))
    return result


class _BlockState(NamedTuple):
    z: dict[str, Array]
    trees: ForestState
    packed: tuple[PackedForest]  # ArviZ takes a collected field for an array, unless it is a tuple.
    rng_key: Array


class _Block(MCMCKernel):
    """The update of one `BART` site, given the other sites."""

    sample_field = "z"

    def __init__(self, model: Callable[..., Any], site: str, room: int) -> None:
        self._model, self._site = conditioned(model), site
        self._layout = Layout(vectorised=False, cores_are_busy=False, room=room)

    def _forests(self, model_args: Any, model_kwargs: Any, z: dict[str, Array]) -> BART:
        given = with_conditioning(model_kwargs, z)
        return prototype_trace(self._model, jax.random.key(0), model_args, given)[self._site]["fn"]

    def _state(self, trees: ForestState, forests: BART, key: Array) -> _BlockState:
        z = {self._site: trees.fit, _tallies_of(self._site): LeafTallies.of(trees, forests.prior)}
        return _BlockState(z, trees, (_pack(self._layout, trees.forest),), key)

    def _check_settings(self, model_args: Any, model_kwargs: Any, z: dict[str, Array]) -> None:
        """Refuse what depends on another site, unless the other kernel can learn of it."""

        def settings(others: dict[str, Array]) -> dict[str, Any]:
            forests = self._forests(model_args, model_kwargs, others | z)
            prior = forests.prior
            free = {"scale"} if prior.leaf_kind == "truncated" else {"scale", "leaf_bound"}
            names = [x.name for x in fields(prior) if x.name not in free and not x.metadata]
            return {"bins": forests.bins.codes} | {name: getattr(prior, name) for name in names}

        traced, result = jax.make_jaxpr(settings, return_shape=True)(
            model_kwargs[GIBBS_SITES_KWARG]
        )
        forms = read_forms(traced, [None] * len(traced.jaxpr.invars))
        for (path, _), form in zip(jax.tree.leaves_with_path(result), forms, strict=True):
            if not isinstance(form, Constant):
                raise ValueError(
                    f"In the site {self._site!r}, {path[0].key} depends on another site, which "
                    "only the prior's scale may do. Give it a fixed value."
                )

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> _BlockState:
        self._check_settings(model_args, model_kwargs, init_params)
        forests = self._forests(model_args, model_kwargs, init_params)
        start_key, next_key = jax.random.split(rng_key)
        shape = forests.event_shape[:-1]
        trees = start_stack(sample_prior, start_key, forests.prior, forests.bins, shape)
        return self._state(trees, forests, next_key)

    def sample(self, state: _BlockState, model_args: Any, model_kwargs: Any) -> _BlockState:
        forests = self._forests(model_args, model_kwargs, state.z)
        step_key, next_key = jax.random.split(state.rng_key)

        def given(fit: Array) -> Array:
            return log_density(self._model, model_args, model_kwargs, state.z | {self._site: fit})[
                0
            ]

        name = f"the site {self._site!r}"
        trees, _ = step_stack(step_key, state.trees, forests.prior, forests.bins, given, name)
        return self._state(trees, forests, next_key)

    def refresh(self, state: _BlockState, model_args: Any, model_kwargs: Any) -> _BlockState:
        return state


class _State(NamedTuple):
    """NumPyro's state of a Gibbs kernel, which also shows the fields of the last block's state."""

    z: dict[str, Array]
    block_states: tuple[Any, ...]
    rng_key: Array

    @property
    def diverging(self) -> Array:
        """Whether any kernel of the other sites diverged, however nested, or a site is NaN."""
        states = jax.tree.leaves(self.block_states, lambda state: hasattr(state, "diverging"))
        flags = [getattr(state, "diverging", False) for state in states]
        # A first value that all chains shared would make NumPyro warn of its buffer under `vmap`.
        return jnp.array([*flags, *(jnp.isnan(value).any() for value in self.z.values())]).any()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.block_states[-1], name)


class ForestGibbs(Gibbs):
    """Sample the `BART` sites of a model by sweeps, and all its other sites by `kernel`.

    `MCMC` collects `diverging`, and its `extra_fields` may name any field of `kernel`'s state.

    Parameters
    ----------
    kernel : MCMCKernel
        Such as `NUTS(model)`. It must be one that NumPyro's `Gibbs` takes as a block.
    *sites : str
        The names of the forests.
    room : int
        Each draw keeps `room` times 16 nodes per tree, or times 2,048 in all if that is more.
    """

    def __init__(self, kernel: MCMCKernel, *sites: str, room: int = 1) -> None:
        self._own_model = getattr(kernel, "model", None)
        if self._own_model is None or type(kernel).refresh is MCMCKernel.refresh:
            raise ValueError(
                f"This {type(kernel).__name__} cannot take turns with a forest. That needs a "
                "kernel built on a model and with a `refresh` method, such as NUTS(model)."
            )
        kernel = kernel.wrap_model(lambda model: partial(_with_tallies, sites, model))
        model: Any = getattr(kernel, "model", None)
        blocks: list[Any] = [(_Block(model, x, room), [x, _tallies_of(x)]) for x in sites]
        super().__init__([*blocks, (kernel, None)])
        self._fields = {site: f"block_states.{i}.packed" for i, site in enumerate(sites)}

    @property
    def model(self) -> Any:
        """The model as the user wrote it."""
        return self._own_model

    @property
    def default_fields(self) -> tuple[str, ...]:
        """What `MCMC` collects."""
        return "z", "diverging", *self._fields.values()

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> Any:
        """Start the forests from their prior, and the other sites as `kernel` does."""
        return _State(*super().init(rng_key, num_warmup, init_params, model_args, model_kwargs))

    def sample(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        """Sweep each forest, and then step the other sites."""
        state = super().sample(state, model_args, model_kwargs)
        # NUTS only stands still where the density is NaN, so its sites would look sound.
        energy = getattr(state, "potential_energy", None)
        require_finite("the other sites or their log density", (state.z, energy))
        return state

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Any:
        """Give the function from a state's values to a draw of the user's own sites."""
        constrain = super().postprocess_fn(model_args, model_kwargs)
        added = set(map(_tallies_of, self._fields))
        return lambda z: {site: x for site, x in constrain(z).items() if site not in added}

    def forests(self, mcmc: MCMC, site: str) -> RecordedForests:
        """Give the `(chain, draw, *shape)` forests of `site`, for `evaluate` at any rows."""
        [packed] = jax.device_get(mcmc.get_extra_fields(group_by_chain=True)[self._fields[site]])
        if not packed.fits:
            raise ValueError(f"The trees of {site!r} outgrew their record. Raise room, and rerun.")
        recorded = to_recorded(ForestDraws.from_packed(packed), shape=packed.size.shape)
        return jax.device_put(replace(recorded, num_columns=packed.num_columns))
