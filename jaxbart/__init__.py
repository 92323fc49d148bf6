"""Bayesian additive regression trees in JAX."""

from typing import TYPE_CHECKING, Any

from jaxbart.forest.bins import Bins
from jaxbart.forest.evaluation import evaluate
from jaxbart.forest.prior import ForestPrior
from jaxbart.forest.splitnet import SplitNet
from jaxbart.forest.sweep import ForestState, StepInfo, init, sample_prior, step, step_counts
from jaxbart.forest.trees import Forest

if TYPE_CHECKING:
    from jaxbart.estimators.regressor import BARTRegressor, load

__all__ = [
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
    """Import the estimator on first use, so that the core alone does not load scikit-learn."""
    if name in ("BARTRegressor", "load"):
        from jaxbart.estimators import regressor

        return getattr(regressor, name)
    raise AttributeError(f"module 'jaxbart' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
