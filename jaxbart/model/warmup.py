"""What a warm-up does differently, so that chains find the signal. Kept draws never see it.

Where no single split shows anything, as in a parity, the first trees find nothing. The sampled
scale of the leaves then collapses and the proportions settle on idle features, after which no
tree can find anything. So both are held for a while. Where a linear fit explains nearly all, they
are not: the idle splits made meanwhile would outlast the cooling.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.pytrees import list_parts, map_parts
from jaxbart.model.observed import Observed

# The shares of the warm-up for which the proportions stand still, and the scale cannot fall.
HELD_PROPORTIONS, HELD_SCALE = 0.2, 0.4
# Meanwhile, a bold warm-up raises each chance of a split to this power, and has larger leaves.
BOLD_POWER, BOLD_LOG_STRETCH = 0.25, 1.0


def ease(model: Any, left: Array, is_bold: Array) -> Any:
    """Give the model that a sweep sees, when the share `left` of the warm-up is still to go."""
    is_easy = jnp.any(jnp.array([data.is_easy for data in list_parts(Observed, model)]))
    left_of_hold = jnp.where(is_easy & ~is_bold, 0, left)
    is_early = left_of_hold > 1 - HELD_SCALE

    def ease_prior(prior: ForestPrior) -> ForestPrior:
        chances, (low, high) = prior.split_probs, prior.stretch_bounds
        deep = jnp.maximum(chances, jnp.minimum(chances**BOLD_POWER, 0.99))
        least = jnp.minimum(jnp.where(is_bold, jnp.float32(BOLD_LOG_STRETCH), 0), high)
        return replace(
            prior,
            split_probs=jnp.where(is_early & is_bold, deep, chances),
            stretch_bounds=(jnp.where(is_early, least, low), high),
            holds_proportions=left_of_hold > 1 - HELD_PROPORTIONS,
        )

    model = map_parts(Observed, lambda data: replace(data, warmup_left=left), model)
    return map_parts(ForestPrior, ease_prior, model)
