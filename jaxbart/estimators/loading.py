"""Open a saved model as the estimator that wrote it."""

import os
from dataclasses import replace
from typing import Any

from jaxbart.estimators.causal import BARTCausal
from jaxbart.estimators.classifier import BARTClassifier
from jaxbart.estimators.counts import BARTCounts
from jaxbart.estimators.density import BARTDensity
from jaxbart.estimators.heteroscedastic import BARTHeteroscedastic
from jaxbart.estimators.mixed import BARTMixed
from jaxbart.estimators.model import BARTModel
from jaxbart.estimators.regressor import BARTRegressor
from jaxbart.families import Custom
from jaxbart.files import store

PRESETS = BARTRegressor, BARTClassifier, BARTMixed, BARTHeteroscedastic, BARTCounts, BARTCausal
ESTIMATORS: dict[str, Any] = {kind.__name__: kind for kind in (BARTModel, *PRESETS, BARTDensity)}


def load(path: str | os.PathLike[str], *, family: Custom | None = None) -> Any:
    """Open a model written by `save`.

    A file holds no code, and loading runs none. So a model with a `Custom` family needs that
    `family` again.
    """
    name, settings, posterior = store.read(path, list(ESTIMATORS))
    estimator, saved = ESTIMATORS[name], getattr(posterior, "family", None)
    if unknown := sorted(settings.keys() - estimator().get_params().keys()):
        raise ValueError(
            f"{path} has the settings {unknown} of a newer jaxbart. Upgrade to open it."
        )
    if isinstance(saved, Custom):
        if not isinstance(family, Custom) or family.names != saved.names:
            raise ValueError(
                f"{path} has a Custom family with the predictors {saved.names}, whose code no file "
                "holds. Pass it again, as load(path, family=families.Custom(...))."
            )
        settings["family"], posterior = family, replace(posterior, family=family)
    elif family is not None:
        raise ValueError(f"family is only for a Custom one, and {path} holds its own.")
    return estimator(**settings)._adopt(posterior)
