"""Bring the header of an older file up to the present format."""

from typing import Any

# A checkpoint of format 1 does not name its model, but each model has a setting of its own.
OWNERS = {
    "group": "BARTMixed",
    "num_noise_trees": "BARTHeteroscedastic",
    "num_effect_trees": "BARTCausal",
    "family": "BARTCounts",
    "link": "BARTClassifier",
    "bounds": "BARTDensity",
    "leaves": "BARTRegressor",
}
# Newer settings, with the values that give the models of format 1.
ADDED = {"BARTCounts": {"max_scale": None}}


def upgrade(header: dict[str, Any]) -> dict[str, Any]:
    """Give the header that the present format would have."""
    if header["version"] == 1:
        for name in header.keys() & {"state/recipe", "run/recipe"}:
            model = next(owner for setting, owner in OWNERS.items() if setting in header[name])
            header = header | {name: header[name] | {"model": model} | ADDED.get(model, {})}
        header = header | {"settings": header["settings"] | ADDED.get(header["estimator"], {})}
    return header
