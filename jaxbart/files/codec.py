"""Turn nested dataclasses into JSON and named arrays, and back. Only listed classes are made."""

from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.snapshots import Snapshot
from jaxbart.forest.splitnet import FeatureNet, SplitNet
from jaxbart.model.loop import Place
from jaxbart.tables.features import Feature
from jaxbart.tables.novelty import Extent
from jaxbart.tables.schema import Schema
from jaxbart.tables.weights import Weighting

Kind = TypeVar("Kind", bound=type)

TAG = "@"
KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Extent, Feature, ForestDraws, Place, Schema, Snapshot, Weighting)
}
UNSAVED = {"saved": False}  # The metadata of a field that a file leaves out.


def stored(kind: Kind) -> Kind:
    """Let files hold a dataclass, under its name and those of its fields."""
    KINDS[kind.__name__] = kind
    return kind


def saved_fields(value: Any) -> dict[str, Any]:
    """Give what a file holds of a stored dataclass."""
    return {x.name: getattr(value, x.name) for x in fields(value) if x.metadata.get("saved", True)}


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Give `value` in JSON's types, and put its arrays into `arrays`."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == object:
            return {TAG: "objects", "items": value.tolist()}
        arrays[name := str(len(arrays))] = np.asarray(value)
        return {TAG: "array", "name": name}
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {TAG: "tuple", "items": encode(list(value), arrays)}
    if isinstance(value, dict):
        return {TAG: "dict", "items": {key: encode(x, arrays) for key, x in value.items()}}
    if isinstance(value, SplitNet):  # Joined, since there may be a million features.
        parts = {
            "shapes": np.array([net.codes.shape for net in value.features]),
            "cutpoints": np.concatenate(value.cutpoints),
            "codes": np.concatenate([x.codes.ravel() for x in value.features]).astype(np.uint32),
        }
    else:
        parts = saved_fields(value)
    return {TAG: type(value).__name__} | {name: encode(x, arrays) for name, x in parts.items()}


def decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Undo `encode`."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value[TAG]
    if kind == "array":
        return arrays[value["name"]]
    if kind == "objects":
        return np.array(value["items"], object)
    if kind == "tuple":
        return tuple(decode(value["items"], arrays))
    if kind == "dict":
        return {key: decode(item, arrays) for key, item in value["items"].items()}
    parts = {name: decode(part, arrays) for name, part in value.items() if name != TAG}
    return make(kind, **parts)


def make(kind: str, /, **parts: Any) -> Any:
    """Make an instance of the stored class with this name."""
    if kind != "SplitNet":
        if kind not in KINDS:
            raise LookupError(f"it holds a {kind}, which is not defined here")
        return KINDS[kind](**parts)
    shapes = parts["shapes"]
    cutpoints = np.split(parts["cutpoints"], np.cumsum(shapes[:-1, 1] - 2))
    codes = np.split(parts["codes"].astype(int), np.cumsum(shapes[:-1].prod(axis=1)))
    return SplitNet(tuple(map(FeatureNet, cutpoints, map(np.reshape, codes, shapes))))
