"""The file format: a zip of NumPy arrays with a JSON header. `docs/files.md` defines it."""

import json
import math
import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, get_args

import numpy as np

from jaxbart.estimators.cells import measure
from jaxbart.estimators.posterior import Posterior
from jaxbart.estimators.schema import Feature, Schema
from jaxbart.forest.splitnet import FeatureNet, SplitNet

FORMAT, VERSION = "jaxbart", 1


def write(path: str | os.PathLike[str], settings: dict[str, Any], posterior: Posterior) -> None:
    """Write beside `path` and then rename, so that a failure leaves an earlier file whole."""
    parts = dict(_list_parts(posterior))
    is_array = {name: isinstance(x, np.ndarray) and x.dtype != object for name, x in parts.items()}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": posterior.estimator,
        "settings": settings,
        "schema": asdict(posterior.schema),
        **{name: part for name, part in parts.items() if not is_array[name]},
    }
    text = json.dumps(_plain(header))
    nets = posterior.net.features
    arrays: dict[str, Any] = {
        "header": np.frombuffer(text.encode(), np.uint8),
        "net/shapes": np.array([net.codes.shape for net in nets]),
        "net/cutpoints": np.concatenate([net.cutpoints for net in nets]),
        "net/codes": np.concatenate([net.codes.ravel() for net in nets]).astype(np.uint32),
        **{name: part for name, part in parts.items() if is_array[name]},
    }
    path = Path(path).resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _list_parts(whole: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields(whole):
        part = getattr(whole, field.name)
        if not is_dataclass(part):
            yield prefix + field.name, part
        elif not isinstance(part, Schema | SplitNet):
            yield from _list_parts(part, f"{prefix}{field.name}/")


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
    path: str | os.PathLike[str], kinds: Iterable[type[Posterior]]
) -> tuple[dict[str, Any], Posterior]:
    """Give the settings, and the posterior as one of `kinds`. No stored code is run."""
    by_name = {kind.estimator: kind for kind in kinds}
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                version, name = header["version"], header["estimator"]
                if version <= VERSION and name in by_name:
                    return header["settings"], _posterior(by_name[name], header, arrays)
        except (
            zipfile.BadZipFile,
            LookupError,
            TypeError,
            ValueError,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise ValueError(
                f"{path} is not a saved jaxbart model, or is truncated or damaged ({error})."
            ) from error
    raise ValueError(
        f"{path} holds a {name} in format version {version}, and this jaxbart reads "
        f"{', '.join(by_name)} up to version {VERSION}. Upgrade jaxbart to open this newer file."
    )


def _posterior(kind: type[Posterior], header: dict[str, Any], arrays: Any) -> Posterior:
    listed = header["schema"]["features"]
    features = tuple(Feature(f["name"], f["kind"], tuple(f["levels"])) for f in listed)
    shapes = arrays["net/shapes"]
    cutpoints = np.split(arrays["net/cutpoints"], np.cumsum(shapes[:-1, 1] - 2))
    codes = np.split(arrays["net/codes"].astype(int), np.cumsum(shapes[:-1].prod(axis=1)))
    net = SplitNet(tuple(map(FeatureNet, cutpoints, map(np.reshape, codes, shapes))))
    known = {"schema": Schema(features, header["schema"]["is_named"]), "net": net}
    posterior: Posterior = _assemble(kind, "", header | known, arrays)
    forests = posterior.forests
    num_splits = {
        len(forests.cut),
        len(forests.column),
        forests.is_split.sum(),
        forests.num_splits.sum(),
    }
    if (
        len(num_splits) > 1
        or len(features) != len(shapes)
        or math.prod(posterior.shape) * posterior.forests_per_draw != len(forests)
        or len(forests.is_split) != len(forests.cut) + len(forests.value)
        or np.any(forests.column >= len(net.num_cuts))
    ):
        raise ValueError("its parts do not fit together")
    return posterior


def _assemble(kind: Any, prefix: str, header: dict[str, Any], arrays: Any) -> Any:
    """Undo `_list_parts`."""
    parts = []
    for field in fields(kind):
        name, part_kind = prefix + field.name, (*get_args(field.type), field.type)[0]
        if name in header:
            parts.append(
                np.array(header[name], object) if part_kind is np.ndarray else header[name]
            )
        elif is_dataclass(part_kind):
            parts.append(_assemble(part_kind, name + "/", header, arrays))
        else:
            parts.append(arrays[name])
    return kind(*parts)
