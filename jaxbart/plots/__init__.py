"""Plots of chains and of explanations. Each takes and returns matplotlib axes."""

from jaxbart.plots.chains import ranks, rhat_by_sweeps, traces
from jaxbart.plots.explanations import dependence, importance, shapley, tree

__all__ = ["dependence", "importance", "ranks", "rhat_by_sweeps", "shapley", "traces", "tree"]
