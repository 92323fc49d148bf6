"""The chance of treatment given the features, and its place among the baseline's features."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from scipy import special

from jaxbart.chains.chunks import Sampler
from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.driver import Schedule, run_sampler
from jaxbart.chains.padding import pad_columns
from jaxbart.chains.prediction import Predictor
from jaxbart.estimators.jobs import make_key
from jaxbart.forest import sweep
from jaxbart.forest.bins import Bins
from jaxbart.forest.prior import ForestPrior
from jaxbart.models.classification import Probit, step_probit

# Only a mean is wanted. The run is always the same, so that a fork keeps its parent's propensity.
SCHEDULE = Schedule(num_chains=4, num_warmup=500, num_draws=50, thin=10)
SAMPLER = Sampler(
    init=lambda key, model: sweep.init(key, model.prior, model.bins),
    step=step_probit,
    record=lambda state, _: state.forest,
)


@dataclass(frozen=True)
class Propensity:
    """Draws of a probit BART: the chance is `Phi(offset + forest)`."""

    forests: ForestDraws
    offset: float

    @classmethod
    def fit(
        cls, bins: Bins, prior: ForestPrior, treatment: np.ndarray, progress: bool
    ) -> "Propensity":
        """Sample the posterior of the chance that `treatment` is 1."""
        offset, signs = np.float32(special.ndtri(treatment.mean())), 2 * treatment - 1
        model = Probit(
            bins.with_padding(), prior, *jax.device_put((bins.pad_on_host(signs), offset))
        )
        key = make_key(np.random.default_rng(0))
        forests = run_sampler(
            SAMPLER,
            key,
            pad_columns(model),
            SCHEDULE,
            vectorised=bins.accelerated,
            progress=progress,
        )
        return cls(forests, float(offset))

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.forests)

    def predict(self, bins: Bins) -> np.ndarray:
        """Give the `(row,)` posterior mean."""

        def summary(sums: jax.Array) -> np.ndarray:
            return special.ndtr(np.asarray(sums) + self.offset).mean(0, dtype=float, keepdims=True)

        return self._predictor.summarise(bins, 1, summary)[0]
