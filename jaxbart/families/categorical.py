"""Any number of classes with no order."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from jaxbart.families.base import At
from jaxbart.families.calibration import Calibration, Predictor, Study
from jaxbart.families.classes import LOGIT_REACH, Classes, class_shares, count_by_kind
from jaxbart.forest.arguments import check_number
from jaxbart.forest.variates import log_gamma_variates
from jaxbart.model.forms import POISSON, Form, Poisson
from jaxbart.model.observed import Observed
from jaxbart.tables.inputs import check_columns
from jaxbart.tables.table import Table


@dataclass(frozen=True)
class Categorical(Classes, name="categorical"):
    """Each class has a predictor, and their softmax gives the chances.

    `offset` lists their prior means. The sampler's y holds each class's share of a row's weight.
    """

    offset: Any = None

    def check_settings(self) -> None:
        for offset in [] if self.offset is None else np.array(self.offset, object).flat:
            check_number("offset", offset, -40, 40)

    @property
    def static(self) -> "Categorical":
        return Categorical()

    def read_offset(self, offset: Any, table: Table) -> np.ndarray:
        return check_columns("offset", offset, table)

    def calibrate(self, study: Study) -> Calibration:
        centres = np.log(class_shares(study))
        if self.offset is not None and np.shape(self.offset) != centres.shape:
            raise ValueError(
                "offset must be one number for two classes, and otherwise one per class; y has "
                f"{study.num_classes} classes, and offset is {self.offset!r}."
            )
        centres = centres if self.offset is None else np.array(self.offset, float)
        # The log odds of two classes are the difference of two predictors.
        mean = Predictor(POISSON, centres, LOGIT_REACH / 2**0.5, tree_share=0.5)
        return Calibration({"mean": mean})

    def to_sampler(self, y: np.ndarray, num_classes: int) -> np.ndarray:
        return 1.0 * (y == np.arange(num_classes)[:, None])

    def pool(
        self, y: np.ndarray, weights: np.ndarray, kinds: np.ndarray, size: int, repeats: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = count_by_kind(y, weights, kinds, size)
        return np.arange(counts.shape[1]), counts / counts.sum(axis=0), counts.sum(axis=0)

    def log_prob(self, y: Array, at: At) -> Array:
        return jnp.sum(y * jax.nn.log_softmax(at["mean"], axis=0), axis=0)

    def log_density(self, y: np.ndarray, at: At) -> Any:
        return super().log_density(self.to_sampler(y, len(at["mean"]))[:, None], at)

    def probabilities(self, at: At) -> Array:
        return jax.nn.softmax(at["mean"], axis=0)

    def quantiles(self, shares: np.ndarray, at: At) -> Any:
        raise ValueError(
            'Classes with no order have no quantiles. Use kind="mean" for their chances.'
        )

    def likelihood(self, key: Array, predictor: str, data: Observed, at: At) -> Form:
        """Given a gamma exposure for each row, the classes are Poisson (Murray 2021)."""
        totals = jnp.broadcast_to(data.weights, data.y.shape[1:])
        log_exposure = log_gamma_variates(key, jnp.where(totals > 0, totals, 1))
        log_exposure = jnp.where(totals > 0, log_exposure - logsumexp(at["mean"], 0), -jnp.inf)
        return Poisson(totals * data.y, jnp.broadcast_to(log_exposure, data.y.shape))
