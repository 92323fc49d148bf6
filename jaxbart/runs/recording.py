"""What is kept of each draw: the forests, a few traces, and whatever the user asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbart.chains.chunks import Sampler
from jaxbart.chains.padding import pad_columns
from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins
from jaxbart.forest.pytrees import list_parts
from jaxbart.forest.sweep import ForestState
from jaxbart.hosts import Hosts
from jaxbart.model.gibbs import Gibbs, Observation, Residuals, Start
from jaxbart.model.warmup import ease

NUM_WATCHED = 32  # Training rows at which f is traced.
STARTS: dict[str, Start] = {"roots": sweep.init, "prior": sweep.sample_prior}

PRIOR_SAMPLER = Sampler(
    init=lambda key, data: sweep.sample_prior(key, *data).forest,
    step=lambda key, _, data: sweep.sample_prior(key, *data).forest,
    record=lambda forest, _: forest,
)

Encoder = Callable[[Any], tuple[Bins, dict[str, Any]]]  # From new rows to bins and terms' inputs.


class Data(NamedTuple):
    """A model's data and priors, the rows to trace and to check, and whether chains are new."""

    model: Any
    watched: Any
    checked: Any = None
    is_new: Any = True

    @classmethod
    def create(cls, model: Any, rows: np.ndarray, hosts: Hosts, is_new: bool) -> "Data":
        """Watch evenly spaced ones among each host's numbered `rows`."""
        sizes, width = hosts.gather(len(rows)), cls(model, rows).bins.width
        places = (2 * np.arange(NUM_WATCHED) + 1) * sum(sizes) // (2 * NUM_WATCHED)
        places -= sum(sizes[: hosts.index])
        mine = hosts.index * width + rows[places[(places >= 0) & (places < len(rows))]]
        watched = np.concatenate(hosts.gather(mine), dtype=np.int32)
        return cls(pad_columns(model), watched, is_new=np.bool(is_new))

    def warm(self, left: Array, is_retry: Array) -> "Data":
        """Tell the model how much warm-up is left. Forked chains have settled already."""
        return self._replace(model=ease(self.model, left * self.is_new, is_retry))

    @property
    def bins(self) -> Bins:
        """The rows, which all the model's forests share."""
        return list_parts(Bins, self.model)[0]


@dataclass(frozen=True)
class Draw:
    """One draw of one chain, as a `record` function sees it. Its numbers are JAX tracers."""

    _observation: Observation
    _units: dict[str, Any]
    _encode: Encoder

    @property
    def state(self) -> ForestState:
        """The forest and its hyperparameters, on the sampler's scale; under logit, by class."""
        if (trees := self._observation.trees) is None:
            raise AttributeError("This model has no forest.")
        # The sampler's bins may have spare columns, which those of new rows lack.
        return replace(trees, forest=replace(trees.forest, num_columns=None))

    @property
    def sigma(self) -> Array:
        """A regressor's noise standard deviation."""
        if "sigma" not in self._observation.scalars:
            raise AttributeError("This model's family has no sigma.")
        return self._convert("sigma", self._observation.scalars["sigma"])

    @property
    def log_likelihood(self) -> Array:
        """The log-likelihood of all training rows."""
        return self._convert("log_likelihood", self._observation.scalars["log_likelihood"])

    def f(self, X: Any) -> Array:
        """Give f at the rows of a table or host array `X`, as in `traces_`."""
        with jax.ensure_compile_time_eval():
            rows = self._encode(X)
        return self._convert("f", self._observation.f_at(*rows).T)

    def _convert(self, name: str, values: Array) -> Array:
        shift, scale = self._units.get(name, (0, 1))
        return np.asarray(shift) + np.asarray(scale) * values.astype(float)


# Each step of the sampler compares by value, so that a second fit finds the first one's program.
@dataclass(frozen=True)
class _Init:
    gibbs: Gibbs
    start: str

    def __call__(self, key: Array, data: Data) -> Any:
        return self.gibbs.init(key, data.model, STARTS[self.start])


@dataclass(frozen=True)
class _Step:
    gibbs: Gibbs

    def __call__(self, key: Array, state: Any, data: Data) -> Any:
        return self.gibbs.step(key, state, data.model)


@dataclass(frozen=True)
class _Inspect:
    gibbs: Gibbs

    def __call__(self, state: Any, data: Data) -> Residuals | None:
        if not self.gibbs.residuals:
            return None
        parts = jnp.broadcast_arrays(*self.gibbs.residuals(state, data.model))
        return Residuals(*data.bins.pick(jnp.stack(parts, dtype=jnp.float32), data.checked))


@dataclass(frozen=True)
class _Record:
    gibbs: Gibbs
    keep_forests: bool
    extra: Callable[[Observation], Any] | None

    def __call__(self, state: Any, data: Data) -> Any:
        seen = self.gibbs.observe(state, data.model)
        totals = seen.trees.move_totals if seen.trees else jnp.zeros(len(sweep.StepInfo._fields))
        traces = {
            **seen.scalars,
            "f": data.bins.pick(seen.f, data.watched).T,
            "move_totals": totals.reshape(-1, totals.shape[-1]).sum(axis=0, dtype=jnp.int32),
        }
        draws = {k: x for k, x in seen.draws.items() if self.keep_forests or "forest" not in x}
        records = {}
        if self.extra:
            trees = seen.trees and replace(seen.trees, fit=data.bins.join(seen.trees.fit))
            records = self.extra(seen._replace(trees=trees))
        return draws, traces, records


def make_sampler(
    gibbs: Gibbs,
    start: str,
    keep_forests: bool,
    record: Callable[[Draw], Mapping[str, Any]] | None,
    units: dict[str, Any],
    encode: Encoder,
) -> Sampler:
    """Make the sampler whose records are the terms' draws, the traces, and those of `record`."""

    def extra(seen: Observation) -> dict[str, Array]:
        kept = record(Draw(seen, units, encode)) if record else {}
        if not isinstance(kept, Mapping) or not all(isinstance(name, str) for name in kept):
            raise ValueError(
                'record must return a dict from names to arrays, such as {"sigma": draw.sigma}; '
                f"got a {type(kept).__name__}."
            )
        return {name: jnp.asarray(value) for name, value in kept.items()}

    keep = _Record(gibbs, keep_forests, record and extra)
    return Sampler(_Init(gibbs, start), _Step(gibbs), keep, Data.warm, _Inspect(gibbs))
