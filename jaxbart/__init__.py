"""Bayesian additive regression trees in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxbart.forest.bins import Bins
from jaxbart.forest.evaluation import evaluate
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.forest.sweep import ForestState, StepInfo, init, sample_prior, step, step_counts
from jaxbart.forest.trees import Forest

if TYPE_CHECKING:
    from jaxbart.estimators.classifier import BARTClassifier
    from jaxbart.estimators.density import BARTDensity
    from jaxbart.estimators.loading import load
    from jaxbart.estimators.regressor import BARTRegressor

_ESTIMATOR_MODULES = {
    "BARTClassifier": "classifier",
    "BARTDensity": "density",
    "BARTRegressor": "regressor",
    "load": "loading",
}

__all__ = [
    "BARTClassifier",
    "BARTDensity",
    "BARTRegressor",
    "Bins",
    "Forest",
    "ForestPrior",
    "ForestState",
    "SplitNet",
    "StepInfo",
    "evaluate",
    "init",
    "load",
    "sample_prior",
    "step",
    "step_counts",
]


def __getattr__(name: str) -> Any:
    """Import the estimators on first use, so that the core alone does not load scikit-learn."""
    if name in _ESTIMATOR_MODULES:
        return getattr(import_module(f"jaxbart.estimators.{_ESTIMATOR_MODULES[name]}"), name)
    raise AttributeError(f"module 'jaxbart' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
