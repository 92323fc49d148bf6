"""Stop a chain that is no longer finite, also from inside a compiled loop."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest.sweep import only_if


def require_finite(name: str, values: Any) -> None:
    """Raise an error that gives `name` if the pytree `values` holds a NaN or an infinity."""
    is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(values)]).all()
    refuse = partial(_refuse, name)
    if isinstance(is_finite, jax.core.Tracer):
        # Only a chain that has failed calls the host, so a sound one never waits for it.
        only_if(~is_finite, lambda _: jax.debug.callback(refuse, is_finite), None)
    else:
        refuse(is_finite)


def _refuse(name: str, is_finite: Array) -> None:
    # Under `vmap`, the sound chains come here together with the one that failed.
    if not is_finite:
        raise ValueError(
            f"The chain stopped being finite in {name}. Look for NaN or infinity in the data, and "
            "for values at which the log density or its gradient is not finite, such as a scale "
            "of 0. With an optimiser, try a lower learning rate."
        )
