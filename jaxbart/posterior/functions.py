"""A posterior's prediction as a pure JAX function, which is also a pytree."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxbart.families.calibration import by_entry
from jaxbart.forest.bins import Bins
from jaxbart.posterior.posterior import Posterior
from jaxbart.posterior.values import add_terms


class Encoded(NamedTuple):
    """Rows in the form that a model reads: the trees' bins, and by term its other inputs."""

    bins: Bins
    terms: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, rows: Any) -> "Encoded":
        """Put rows on JAX's default device."""
        inputs = {
            name: {k: x for k, x in own.items() if k != "label"} for name, own in rows.terms.items()
        }
        return cls(Bins.create(rows.bins.codes, rows.bins.num_rows), jax.device_put(inputs))


def encode(posterior: Posterior, matrix: Any) -> Encoded:
    """Encode a matrix, which may be traced."""
    bins = posterior.bin(matrix)
    return Encoded.of(Encoded(bins, {x.place.name: x.inputs(matrix) for x in posterior.terms}))


@dataclass(frozen=True, eq=False)
class _Predict:
    """`model` has no draws. They come as arguments, so that `jit` does not copy them into code."""

    model: Posterior
    by_class: bool
    keeps_draws: bool

    def __call__(self, forests: Any, arrays: Any, constants: Any, rows: Any) -> Array:
        model, family = self.model, self.model.family
        terms = model.terms_of(*family.mean_reads)
        if isinstance(rows, Bins):
            if any(term.reads for term in terms):
                raise TypeError("Bins hold no groups or slopes. Pass model.encode(X), or numbers.")
            rows = Encoded(rows, {term.place.name: {} for term in terms})
        elif not isinstance(rows, Encoded):
            rows = encode(
                model, rows if isinstance(rows, jax.core.Tracer) else np.asarray(rows, float)
            )

        def means(sums: Array, inputs: Any) -> Array:
            at = add_terms(terms, constants, arrays, sums, inputs, model.count)
            found = family.probabilities(at) if self.by_class else family.mean(at)  # type: ignore[attr-defined]
            shift, spread = (
                by_entry(x, 2) for x in (model.calibration.shift, model.calibration.spread)
            )
            found = shift + spread * found.astype(float)
            return found if self.keeps_draws else found.mean(axis=-2)

        if model.is_linear and not self.keeps_draws:  # Each mean forest is one of its own.
            sums = [forest.at(rows.bins) for forest in forests] or [jnp.zeros(1)]
            return means(jnp.stack(sums), rows.terms)
        found = forests.at(rows.bins, means, rows.terms)
        found = jnp.moveaxis(found, 0, -1) if found.ndim > 1 + self.keeps_draws else found
        return found.reshape(*model.shape, *found.shape[1:]) if self.keeps_draws else found


def to_jax(posterior: Posterior, draws: bool, by_class: bool = False) -> Partial:
    """Give the mean of y or the chances, or their `draws`, with no offset and one trial a row."""
    names = posterior.forests_of(posterior.terms_of(*posterior.family.mean_reads))
    usual = {"precision": np.full(1, posterior.weighting.usual_noise**-2), "trials": np.ones(1)}
    inputs = posterior.calibration.inputs(
        {k: x for k, x in usual.items() if k in posterior.family.inputs}
    )
    bare, constants = replace(posterior, draws={}, state=None), inputs | posterior.constants
    if posterior.is_linear and not draws:
        forests = [posterior.predictor(name).recorded_mean for name in names]
        parts: Any = forests, posterior.mean_arrays, {"mean": 0.0}
        bare = replace(bare, shape=(1, 1))
    else:
        parts = posterior.predictor(*names).recorded, posterior.arrays, constants
    return Partial(_Predict(bare, by_class, draws), *jax.tree.map(jnp.asarray, parts))
