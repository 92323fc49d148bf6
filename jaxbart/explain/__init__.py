"""Ask a fitted model why. `docs/explanation.md` defines each answer."""

from jaxbart.explain.dependence import individual_curves, partial_dependence
from jaxbart.explain.importance import (
    inclusion_probabilities,
    interactions,
    permutation_importance,
    split_shares,
)
from jaxbart.explain.selection import select_features
from jaxbart.explain.shapley import shapley_values
from jaxbart.explain.trees import tree

__all__ = [
    "inclusion_probabilities",
    "individual_curves",
    "interactions",
    "partial_dependence",
    "permutation_importance",
    "select_features",
    "shapley_values",
    "split_shares",
    "tree",
]
