"""The outcomes, as a family's sampler sees them."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbart.forest.bins import Bins, ByRow

COOLING_SHARE, COOLING_FACTOR = 0.8, 1e-4  # Of the warm-up, and of a variance.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Observed:
    """The training rows, in the sampler's units. The padding repeats a true row's outcome.

    Attributes
    ----------
    y : Array, shape (..., row)
    weights : Array, shape () or (row,)
        They multiply the log-likelihood.
    inputs : dict of Array, shape () or (row,)
        The "precision" or the "trials" of each row, if the family has them.
    priors : dict
        The numbers that the family's calibration gave.
    warmup_left : Array, shape ()
        The share of the warm-up that is still to go.
    is_easy : Array, shape ()
        Whether a linear fit leaves little of the variance.
    """

    bins: Bins
    y: ByRow
    weights: ByRow
    inputs: ByRow
    priors: dict[str, Any]
    warmup_left: Any = 0.0
    is_easy: Any = False

    def total(self, terms: Any) -> Array:
        """Give the weighted sum of `(row,)` terms, or of a scalar for each row."""
        return self.bins.sum_rows(jnp.where(self.bins.is_data, self.weights * terms, 0))

    @property
    def heat(self) -> Array:
        """A factor that falls from 1 during the warm-up, and is 0 before its end.

        Families use it to weaken their likelihood at first. Where there is little noise, the
        trees would otherwise freeze in the shapes of their first few sweeps.
        """
        cooled = (1 - self.warmup_left) / COOLING_SHARE
        return jnp.where(cooled < 1, COOLING_FACTOR**cooled, 0)
