"""The chance of treatment given the features, and its place among the baseline's features."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxbart.chains.chunks import Sampler
from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.driver import Schedule, run_sampler
from jaxbart.chains.padding import pad_columns
from jaxbart.chains.placement import Placement
from jaxbart.chains.prediction import Predictor
from jaxbart.estimators.class_posterior import mean_probabilities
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
        cls,
        bins: Bins,
        prior: ForestPrior,
        treatment: np.ndarray,
        placement: Placement,
        progress: bool,
    ) -> "Propensity":
        """Sample the posterior of the chance that `treatment` is 1."""
        offset, signs = np.float32(special.ndtri(treatment.mean())), 2 * treatment - 1
        model = pad_columns(Probit(bins.with_padding(), prior, bins.pad_on_host(signs), offset))
        key = make_key(np.random.default_rng(0))
        return cls(run_sampler(SAMPLER, key, model, SCHEDULE, placement, progress), float(offset))

    def predict(self, bins: Bins, device: str | None) -> np.ndarray:
        """Give the `(row,)` posterior mean."""
        predictor = Predictor(self.forests, device=device)
        return mean_probabilities(predictor, bins, np.array([self.offset], np.float32))[:, 1]
