"""The file format: a zip of NumPy arrays with a JSON header. `docs/files.md` defines it."""

import json
import os
import uuid
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from jaxbart.chains.draws import ForestDraws
from jaxbart.chains.prediction import Predictor
from jaxbart.estimators.posterior import Posterior
from jaxbart.estimators.schema import Feature, Schema
from jaxbart.forest.splitnet import FeatureNet, SplitNet

FORMAT, VERSION = "jaxbart", 1
SCALARS = "offset", "spread", "has_row_offset"


def write(
    path: str | os.PathLike[str], estimator: str, settings: dict[str, Any], posterior: Posterior
) -> None:
    """Write beside `path` and then rename, so that a failure leaves an earlier file whole."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": estimator,
        "settings": settings,
        "schema": asdict(posterior.schema),
        **{name: getattr(posterior, name) for name in SCALARS},
    }
    text = json.dumps(header, default=lambda value: np.asarray(value).tolist())
    nets = posterior.net.features
    arrays: dict[str, Any] = {
        "header": np.frombuffer(text.encode(), np.uint8),
        "sigma": posterior.sigma,
        "net/shapes": np.array([net.codes.shape for net in nets]),
        "net/cutpoints": np.concatenate([net.cutpoints for net in nets]),
        "net/codes": np.concatenate([net.codes.ravel() for net in nets]).astype(np.uint32),
        **{f"forests/{name}": array for name, array in vars(posterior.forests).items()},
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


def read(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any], Posterior]:
    """Give the estimator's class name, its settings and its posterior. No stored code is run."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= VERSION:
                    return header["estimator"], header["settings"], _posterior(header, arrays)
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
        f"{path} has format version {header['version']}, and this jaxbart reads up to {VERSION}. "
        "Upgrade jaxbart to open this newer file."
    )


def _posterior(header: dict[str, Any], arrays: Any) -> Posterior:
    listed = header["schema"]["features"]
    features = tuple(Feature(f["name"], f["kind"], tuple(f["levels"])) for f in listed)
    shapes = arrays["net/shapes"]
    cutpoints = np.split(arrays["net/cutpoints"], np.cumsum(shapes[:-1, 1] - 2))
    codes = np.split(arrays["net/codes"].astype(int), np.cumsum(shapes[:-1].prod(axis=1)))
    net = SplitNet(tuple(map(FeatureNet, cutpoints, map(np.reshape, codes, shapes))))
    forests = ForestDraws(*(arrays[f"forests/{name}"] for name in ForestDraws.__annotations__))
    sigma = arrays["sigma"]
    num_splits = {
        len(forests.cut),
        len(forests.column),
        forests.is_split.sum(),
        forests.num_splits.sum(),
    }
    if (
        len(num_splits) > 1
        or (len(features), sigma.size) != (len(shapes), len(forests))
        or len(forests.is_split) != len(forests.cut) + len(forests.value)
        or np.any(forests.column >= len(net.num_cuts))
    ):
        raise ValueError("its parts do not fit together")
    schema = Schema(features, header["schema"]["is_named"])
    return Posterior(schema, net, Predictor(forests), sigma, *(header[name] for name in SCALARS))
