"""Open a saved model as the estimator that wrote it."""

import os
from typing import Any

from jaxbart.estimators import files
from jaxbart.estimators.causal import BARTCausal
from jaxbart.estimators.causal_posterior import CausalPosterior
from jaxbart.estimators.class_posterior import ClassPosterior
from jaxbart.estimators.classifier import BARTClassifier
from jaxbart.estimators.count_posterior import CountPosterior
from jaxbart.estimators.counts import BARTCounts
from jaxbart.estimators.density import BARTDensity
from jaxbart.estimators.density_posterior import DensityPosterior
from jaxbart.estimators.heteroscedastic import BARTHeteroscedastic, HeteroscedasticPosterior
from jaxbart.estimators.mixed import BARTMixed
from jaxbart.estimators.mixed_posterior import MixedPosterior
from jaxbart.estimators.regression_posterior import RegressionPosterior
from jaxbart.estimators.regressor import BARTRegressor

ESTIMATORS: dict[Any, Any] = {
    RegressionPosterior: BARTRegressor,
    ClassPosterior: BARTClassifier,
    DensityPosterior: BARTDensity,
    MixedPosterior: BARTMixed,
    HeteroscedasticPosterior: BARTHeteroscedastic,
    CountPosterior: BARTCounts,
    CausalPosterior: BARTCausal,
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model written by `save`. Loading runs no code from the file."""
    settings, posterior = files.read(path, ESTIMATORS)
    estimator = ESTIMATORS[type(posterior)]
    if "weight_type" not in settings and hasattr(posterior, "weighting"):
        # In format 1, each model's weights had one meaning, whatever their values.
        settings["weight_type"] = posterior.weighting.kind
    if unknown := sorted(settings.keys() - estimator().get_params().keys()):
        raise ValueError(
            f"{path} has the settings {unknown} of a newer jaxbart. Upgrade to open it."
        )
    return estimator(**settings)._adopt(posterior)
