"""Shorten the steps that a normal stand-in for a likelihood proposes.

A full Newton step is best near the mode of a smooth likelihood. Elsewhere it can be rejected at
every visit, and the chain never moves. So each proposal draws how far to trust the stand-in. That
draw is free of the state, and the way back uses the same one, so it cannot change the posterior.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbart.forest.likelihoods import Sums

LEAST_REACH = 3.0
LEAST_TRUST_IF_CURVED, LEAST_TRUST_IF_KINKED = 3.0, 1.0
STIFF_SHARE, MOST_STIFFENING = 0.2, 1e4


class Caution(NamedTuple):
    """The settings of one proposal. Distances are in its standard deviations.

    Attributes
    ----------
    trust : Array
        A longer step is cut to this or to half its length. Where the likelihood is less curved
        than the stand-in, only half a step gains as much as its way back costs.
    reach : Array
        No step is longer, since far from the mode the curvature changes on the way.
    stiffening : Array
        A factor on the curvature, for a kink that is sharper than the stand-in. It is mostly 1.
    """

    trust: Array
    reach: Array
    stiffening: Array

    @classmethod
    def create(cls, uniforms: Array, is_curved: Array) -> "Caution":
        """Turn `(3, ...)` uniform variates into settings."""
        least_trust = jnp.where(is_curved, LEAST_TRUST_IF_CURVED, LEAST_TRUST_IF_KINKED)
        power = jnp.maximum(1 - uniforms[2] / STIFF_SHARE, 0) ** 2
        trust, reach = least_trust / jnp.sqrt(uniforms[0]), LEAST_REACH / uniforms[1] ** 2
        return cls(trust, reach, MOST_STIFFENING**power)

    def temper(self, sums: Sums, leaf_precision: Array) -> Sums:
        """Turn the curvature and slope of a group of rows into the sums to propose from."""
        # In the tails of a Cauchy, the curvature has the wrong sign and no mode is near.
        weight = jnp.abs(sums.weight) * self.stiffening
        true_share = jnp.where(sums.weight < 0, 0, 1 / self.stiffening)
        # With this slope, a narrower proposal still keeps the normal that the group describes.
        total = sums.total / (1 + jnp.sqrt(1 - true_share))
        unit = jnp.sqrt(weight + leaf_precision)
        most = jnp.clip(jnp.abs(sums.total) / 2, self.trust * unit, self.reach * unit)
        return Sums(weight, jnp.clip(total, -most, most))
