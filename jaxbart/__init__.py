"""Bayesian additive regression trees in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxbart.chains.running import run_chains
from jaxbart.forest.autodiff import step_given
from jaxbart.forest.bins import Bins
from jaxbart.forest.evaluation import evaluate
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.recorded import RecordedForests
from jaxbart.forest.splitnet import SplitNet
from jaxbart.forest.sweep import ForestState, StepInfo, init, sample_prior, step, step_counts
from jaxbart.forest.trees import Forest

if TYPE_CHECKING:
    from jaxbart.estimators.causal import BARTCausal
    from jaxbart.estimators.classifier import BARTClassifier
    from jaxbart.estimators.counts import BARTCounts
    from jaxbart.estimators.density import BARTDensity
    from jaxbart.estimators.heteroscedastic import BARTHeteroscedastic
    from jaxbart.estimators.loading import load
    from jaxbart.estimators.mixed import BARTMixed
    from jaxbart.estimators.model import BARTModel
    from jaxbart.estimators.regressor import BARTRegressor

_ESTIMATOR_MODULES = {
    "BARTClassifier": "classifier",
    "BARTCausal": "causal",
    "BARTCounts": "counts",
    "BARTDensity": "density",
    "BARTHeteroscedastic": "heteroscedastic",
    "BARTMixed": "mixed",
    "BARTModel": "model",
    "BARTRegressor": "regressor",
    "load": "loading",
}

__all__ = [
    "BARTCausal",
    "BARTClassifier",
    "BARTCounts",
    "BARTDensity",
    "BARTHeteroscedastic",
    "BARTMixed",
    "BARTModel",
    "BARTRegressor",
    "Bins",
    "Forest",
    "ForestPrior",
    "ForestState",
    "RecordedForests",
    "SplitNet",
    "StepInfo",
    "evaluate",
    "init",
    "load",
    "run_chains",
    "sample_prior",
    "step",
    "step_counts",
    "step_given",
]


def __getattr__(name: str) -> Any:
    """Import the estimators on first use, so that the core alone does not load scikit-learn."""
    if name in _ESTIMATOR_MODULES:
        return getattr(import_module(f"jaxbart.estimators.{_ESTIMATOR_MODULES[name]}"), name)
    if name in ("families", "terms"):
        return import_module(f"jaxbart.{name}")
    raise AttributeError(f"module 'jaxbart' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
