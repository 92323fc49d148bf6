"""Which parts of a fit are stored under which names. `docs/files.md` defines the format."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, asdict, fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from jaxbart.estimators.archives import read_archive, write_archive
from jaxbart.estimators.integrity import check_checkpoint, check_posterior
from jaxbart.estimators.migrations import upgrade
from jaxbart.estimators.posterior import Posterior
from jaxbart.estimators.runs import Checkpoint, Run
from jaxbart.forest.splitnet import FeatureNet, SplitNet
from jaxbart.tables.cells import measure
from jaxbart.tables.features import Feature
from jaxbart.tables.schema import Schema

FORMAT, VERSION = "jaxbart", 2
# A file from elsewhere must not choose what a later fit runs, where it runs or where it writes.
LOCAL = {"record", "checkpoint", "device", "shards"}

Content = TypeVar("Content", bound=Posterior | Checkpoint)


def write(
    path: str | os.PathLike[str], settings: dict[str, Any], content: Posterior | Checkpoint
) -> None:
    """Write a fitted model or a checkpoint."""
    parts: dict[str, Any] = {"format": FORMAT, "version": VERSION, "estimator": content.estimator}
    parts |= {"settings": plain_settings(settings), **dict(_list_parts(content, ""))}
    arrays: dict[str, Any] = {
        name: x for name, x in parts.items() if isinstance(x, np.ndarray) and x.dtype != object
    }
    header = _plain({name: part for name, part in parts.items() if name not in arrays})
    write_archive(path, header, arrays)


def _list_parts(whole: Any, name: str, kind: Any = None) -> Iterator[tuple[str, Any]]:
    if isinstance(whole, Schema):
        yield name, asdict(whole)
    elif isinstance(whole, SplitNet):
        nets = whole.features
        yield "net/shapes", np.array([net.codes.shape for net in nets])
        yield "net/cutpoints", np.concatenate([net.cutpoints for net in nets])
        yield "net/codes", np.concatenate([net.codes.ravel() for net in nets]).astype(np.uint32)
    elif is_dataclass(whole):
        for field in fields(whole):
            path = f"{name}/{field.name}".lstrip("/")
            if field.metadata.get("saved", True):
                yield from _list_parts(getattr(whole, field.name), path, field.type)
    elif _holds_parts(kind):
        yield name, list(whole)
        for index, part in enumerate(whole.values()):
            yield from _list_parts(part, f"{name}/{index}")
    else:
        yield name, whole


def _holds_parts(kind: Any) -> bool:
    """Say whether a field is a dict of arrays or of dataclasses, and not of plain values."""
    return get_origin(kind) is dict and get_args(kind)[1] is not Any


def plain_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Put an estimator's settings into JSON's types, less those that a file cannot hold."""
    settings = settings.copy()
    if isinstance(settings.get("random_state"), np.random.Generator | np.random.RandomState):
        settings["random_state"] = None  # It has moved on, and would not repeat the fit.
    if isinstance(settings.get("start"), Run):
        settings["start"] = "fork"
    return _plain({k: x for k, x in settings.items() if k not in LOCAL})


def _plain(value: Any) -> Any:
    """Put any setting into JSON's types. Dates become ISO text, and durations seconds."""
    if hasattr(value, "keys"):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.datetime64 | date):
        return str(value)
    if isinstance(value, np.timedelta64 | timedelta | time | Decimal) and (size := measure(value)):
        return size[1]
    if isinstance(value, str | int | float | None):
        return value
    return list(map(_plain, value)) if np.iterable(value) else np.asarray(value).item()


def read(
    path: str | os.PathLike[str], kinds: Iterable[type[Content]], content: bytes | None = None
) -> tuple[dict[str, Any], Content]:
    """Give the settings, and the file as one of `kinds`. Its `content` may be given already."""
    by_name: dict[str, Any] = {kind.estimator: kind for kind in kinds}
    with open(path, "rb") if content is None else io.BytesIO(content) as file:
        try:
            header, arrays = read_archive(file)
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            version, name = header["version"], header["estimator"]
            if version <= VERSION and name in by_name:
                assemble: Any = _checkpoint if name == Checkpoint.estimator else _posterior
                return header["settings"], assemble(by_name[name], upgrade(header), arrays)
        except MemoryError:
            raise
        except Exception as error:  # Damage can trip the readers of zips and arrays in any way.
            raise ValueError(
                f"{path} is not a saved jaxbart model, or is truncated or damaged ({error})."
            ) from error
    if version <= VERSION and name == Checkpoint.estimator:
        raise ValueError(f"{path} is a checkpoint. Repeat the fit that wrote it, and it goes on.")
    if version <= VERSION and Checkpoint.estimator in by_name:
        raise ValueError(f"{path} holds a saved {name}. Give checkpoint a path of its own.")
    raise ValueError(
        f"{path} holds a {name} in format version {version}, and this jaxbart reads "
        f"{', '.join(by_name)} up to version {VERSION}. Upgrade jaxbart to open this newer file."
    )


def _posterior(kind: type[Posterior], header: dict[str, Any], arrays: Any) -> Posterior:
    listed = header["schema"]["features"]
    features = tuple(map(Feature.from_dict, listed))
    shapes = arrays["net/shapes"]
    cutpoints = np.split(arrays["net/cutpoints"], np.cumsum(shapes[:-1, 1] - 2))
    codes = np.split(arrays["net/codes"].astype(int), np.cumsum(shapes[:-1].prod(axis=1)))
    net = SplitNet(tuple(map(FeatureNet, cutpoints, map(np.reshape, codes, shapes))))
    known = {"schema": Schema(features, header["schema"]["is_named"]), "net": net}
    posterior: Posterior = _assemble(kind, header | known, arrays)
    check_posterior(posterior, header | arrays)
    return posterior


def _checkpoint(kind: type[Checkpoint], header: dict[str, Any], arrays: Any) -> Checkpoint:
    checkpoint: Checkpoint = _assemble(kind, header, arrays)
    check_checkpoint(checkpoint)
    return checkpoint


def _assemble(kind: Any, header: dict[str, Any], arrays: Any, name: str = "") -> Any:
    """Undo `_list_parts`. A part with a default may be absent."""
    if _holds_parts(kind):
        inner, keys = get_args(kind)[1], enumerate(header[name])
        return {key: _assemble(inner, header, arrays, f"{name}/{index}") for index, key in keys}
    kind = (*get_args(kind), kind)[0]
    if name in header:
        return np.array(header[name], object) if kind is np.ndarray else header[name]
    if not is_dataclass(kind):
        return arrays[name]
    parts, stored = {}, [f"{key}/" for key in (*header, *arrays)]
    for field in fields(kind):
        path = f"{name}/{field.name}".lstrip("/")
        is_needed = field.default is field.default_factory is MISSING
        if is_needed or any(key.startswith(f"{path}/") for key in stored):
            parts[field.name] = _assemble(field.type, header, arrays, path)
    make: Any = kind
    return make(**parts)
