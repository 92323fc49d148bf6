"""Ordered classes, as intervals of a normal variate."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxbart.families.base import At, Family
from jaxbart.families.calibration import SECOND_SHARE, Calibration, Predictor, Study
from jaxbart.families.classes import PROBIT_REACH, Classes, class_shares, has_few_repeats
from jaxbart.forest.tails import log_below, normal_excess
from jaxbart.forest.variates import to_uniform
from jaxbart.messages import list_some
from jaxbart.model.forms import GAUSSIAN, GENERAL, Form, Gaussian
from jaxbart.model.gibbs import Residuals
from jaxbart.model.observed import Observed
from jaxbart.tables.cells import level_name, level_number
from jaxbart.tables.columns import Labels
from jaxbart.tables.table import Table

ENDLESS = 100.0  # Stands for the outer ends of the first and the last class.
LOG_GAP_SD = 1.5


@dataclass(frozen=True)
class Ordinal(Classes, name="ordinal"):
    """The class is the interval between thresholds that holds `mean` plus standard normal noise.

    The first threshold is 0, and the parameter `gaps` holds the distances to the next ones.
    With `has_scale`, the noise has the standard deviation `exp(scale)`, for a second predictor.
    That lets some rows favour both extremes.
    """

    scale_name: ClassVar = "latent scale"

    has_scale: bool = False

    predictors = mean_reads = property(lambda self: ("mean", "scale")[: 1 + self.has_scale])

    def read_labels(self, y: Any, table: Table) -> Labels:
        labels = super().read_labels(y, table)
        cells = labels.present()[0]
        if labels.kind != "ordered" and any(level_number(level_name(x)) is None for x in cells):
            raise ValueError(
                f"The labels {list_some(map(repr, cells))} of y have no declared order. Pass "
                "whole numbers, or an ordered categorical: pd.Categorical(y, order, ordered=True)."
            )
        return labels

    def calibrate(self, study: Study) -> Calibration:
        if study.num_classes < 3:
            raise ValueError('The ordinal family takes three classes or more. Use "bernoulli".')
        cuts = special.ndtri(np.cumsum(class_shares(study))[:-1])
        form = GAUSSIAN if has_few_repeats(study) else GENERAL
        mean = Predictor(form, float(-cuts[0] - study.mean(study.offset)), PROBIT_REACH)
        gaps = np.log(np.diff(cuts))
        predictors = {"mean": mean, "scale": Predictor(GENERAL, reach=1.0, tree_share=SECOND_SHARE)}
        predictors = {name: predictors[name] for name in self.predictors}
        return Calibration(predictors, {"gaps": (gaps, np.full_like(gaps, LOG_GAP_SD))})

    def _ends(self, y: Array, at: At) -> tuple[Array, Array, Array]:
        """Give the ends of the noise, mirrored where needed to lie mostly below 0, and the sign."""
        low = sum(gap * (y > k) for k, gap in enumerate(at["gaps"], 1)) - at["mean"]
        high = low + sum(gap * (y == k) for k, gap in enumerate(at["gaps"], 1))
        low, high = (end * jnp.exp(-at.get("scale", 0.0)) for end in (low, high))
        low, high = low - ENDLESS * (y == 0), high + ENDLESS * (y > len(at["gaps"]))
        is_above = low + high > 0
        return jnp.where(is_above, -high, low), jnp.where(is_above, -low, high), 1 - 2.0 * is_above

    def log_prob(self, y: Array, at: At) -> Array:
        low, high, _ = self._ends(y, at)
        below = log_below(high)
        return below + jnp.log(-jnp.expm1(jnp.minimum(log_below(low) - below, -1e-7)))

    def probabilities(self, at: At) -> Array:
        labels = jnp.arange(len(at["gaps"]) + 2).reshape(-1, *[1] * jnp.ndim(at["gaps"][0]))
        return jnp.exp(self.log_prob(labels, at))

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        low, high, sign = self._ends(data.y, at)
        beyond = jnp.exp(log_below(low) - log_below(high))
        shares = beyond + (1 - beyond) * to_uniform(jax.random.bits(key, low.shape, jnp.uint32))
        noise = jnp.maximum(high - normal_excess(-high, shares), low)
        sd = jnp.exp(jnp.float32(at.get("scale", 0)))
        return Gaussian(at["mean"] + sign * sd * noise, sd**-2)

    def residuals(self, data: Observed, at: At) -> Residuals:
        return Family.residuals(self, data, at)

    def quantiles(self, shares: np.ndarray, at: At) -> Any:
        below = np.cumsum(np.asarray(self.mean(at)).mean(axis=1)[:-1], axis=0)
        return np.sum(below < shares[:, None, None], axis=1)
