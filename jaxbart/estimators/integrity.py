"""Check that the parts of a saved model agree, since a wrong one would predict in silence."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.estimators.posterior import Posterior
from jaxbart.estimators.runs import Checkpoint, Run

# The axes of the stored arrays that not every model has. Axes of one name have one length.
AXES = {
    "sigma": "chain draw",
    "dispersion": "chain draw",
    "effects": "chain draw term level_or_new",
    "factor": "chain draw term term",
    "terms/slopes": "slope",
    "terms/centres": "slope",
    "terms/units": "slope",
    "domain/edges": "feature cell",
    "domain/missing": "feature",
    "proposal/margins": "feature cell",
    "proposal/weights": "component",
    "proposal/means": "component feature",
    "proposal/factors": "component feature feature",
}
FINITE = {*AXES, "offset", "spread", "offsets", "signs", "log_integrals"} - {"sigma", "dispersion"}


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"its part {part!r} does not fit the others")


def check_posterior(posterior: Posterior, parts: Mapping[str, Any]) -> None:
    """Check a `posterior` that was assembled from the stored `parts`."""
    _check_net(posterior)
    _check_axes(posterior, parts)
    for name in FINITE & parts.keys():
        _require(np.isfinite(parts[name]).all(), name)
    if "sigma" in parts and not len(parts.get("classes", ())):
        _require(np.all(parts["sigma"] >= 0), "sigma")
    if "offsets" in parts:
        _require(len(parts["classes"]) == max(len(parts["offsets"]), 2), "classes")

    count = math.prod(posterior.shape) * posterior.forests_per_draw
    count = count if len(posterior.forests) or not posterior.state else 0  # A study dropped them.
    num_cuts = np.append(posterior.net.num_cuts, len(parts.get("propensity_cuts", ())))
    for name, forests in {"forests": posterior.forests, **posterior.others}.items():
        _require(len(forests) == count, name)
        _check_forests(forests, name, num_cuts[: posterior.num_columns])
    if propensity := getattr(posterior, "propensity", None):
        _check_forests(propensity.forests, "propensity", posterior.net.num_cuts)
    if run := posterior.state:
        _require(not count or run.shape == posterior.shape, "state")
        _check_run(run)


def check_checkpoint(checkpoint: Checkpoint) -> None:
    """Check a checkpoint, as far as one can without the data."""
    _check_run(checkpoint.run)
    for name, forests in {"forests": checkpoint.forests, **checkpoint.others}.items():
        _require(len(forests) % max(math.prod(checkpoint.run.shape), 1) == 0, name)
        _check_forests(forests, name)


def _check_net(posterior: Posterior) -> None:
    _require(len(posterior.net.features) == len(posterior.schema.features), "schema")
    for feature, net in zip(posterior.schema.features, posterior.net.features, strict=True):
        cuts = net.cutpoints
        _require(np.isfinite(cuts).all() and np.all(cuts[1:] > cuts[:-1]), "net/cutpoints")
        _require(net.codes.shape[1] == len(cuts) + 2, "net/cutpoints")
        _require(np.all((net.codes >= 1) & (net.codes <= len(cuts) + 2)), "net/codes")
        if feature.kind == "category" and len(cuts):
            _require(len(feature.levels) == len(cuts) + 1, "schema")


def _check_axes(posterior: Posterior, parts: Mapping[str, Any]) -> None:
    features = posterior.schema.features
    sizes = dict(zip(["chain", "draw"], posterior.shape, strict=True), feature=len(features))
    if "terms/group" in parts:
        sizes["level_or_new"] = len(features[parts["terms/group"]].levels) + 1
        sizes["term"] = len(parts["terms/slopes"]) + 1
    for name in sorted(AXES.keys() & parts.keys()):
        for axis, size in zip(AXES[name].split(), np.shape(parts[name]), strict=True):
            _require(sizes.setdefault(axis, size) == size, name)


def _check_forests(forests: ForestDraws, name: str, num_cuts: np.ndarray | None = None) -> None:
    num_splits, num_nodes = len(forests.cut), len(forests.is_split)
    _require(forests.is_split.dtype == bool and np.isfinite(forests.value).all(), name)
    _require(len(forests.column) == num_splits == num_nodes - len(forests.value), name)
    if not len(forests):
        return _require(not num_nodes, name)
    sizes = forests.num_trees + 2 * forests.num_splits.astype(np.int64)
    _require(forests.num_trees > 0 and forests.num_splits.min() >= 0, name)
    _require(sizes.sum() == num_nodes, name)
    starts, splits = np.cumsum(sizes) - sizes, np.flatnonzero(forests.is_split)
    first_splits = np.cumsum(forests.num_splits) - forests.num_splits
    _require(len(splits) == num_splits, name)
    _require(np.array_equal(np.searchsorted(splits, starts), first_splits), name)
    # Each split comes before its own children, or no root would lead to it.
    before_roots = np.repeat(starts + forests.num_trees - 2 * first_splits, forests.num_splits)
    _require(np.all(splits < before_roots + 2 * np.arange(num_splits)), name)
    _require(forests.cut.min(initial=1) >= 1 and forests.column.min(initial=0) >= 0, name)
    if num_cuts is not None:
        _require(np.all(forests.cut <= num_cuts[forests.column]), name)


def _check_run(run: Run) -> None:
    num_chains = run.snapshot.num_chains
    _require(run.thin > 0 and run.num_groups > 0 and num_chains % run.num_groups == 0, "state")
    for name, draws in (run.traces | run.records).items():
        _require(draws.shape[:2] == run.shape, name)
    for name, array in run.snapshot.arrays.items():
        _require(len(array) == num_chains, name)
    for name, forests in run.snapshot.forests.items():
        _require(len(forests) and len(forests) % num_chains == 0, name)
        _check_forests(forests, name)
