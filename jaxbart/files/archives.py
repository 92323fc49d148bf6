"""A zip of NumPy arrays with a JSON header, written whole or not at all, and read with checks."""

import io
import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np


def write_archive(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]
) -> None:
    """Write beside `path` and then rename, so that a failure leaves an earlier file whole."""
    arrays = arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    check_folder(path)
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


def check_folder(path: str | os.PathLike[str]) -> None:
    """Refuse a path whose folder does not exist."""
    if not (folder := Path(path).resolve().parent).is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {folder}. Create it.")


def read_archive(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Give the header and the arrays. No stored code is run."""
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            # Only a member that is read to its end has its CRC checked. NumPy would stop where the
            # array's own header says, which may be the damaged part.
            content = io.BytesIO(archive.read(member))
            if member.filename.endswith(".npy"):
                name = member.filename.removesuffix(".npy")
                arrays[name] = np.lib.format.read_array(content, allow_pickle=False)
                if content.read(1):
                    raise ValueError(f"{name} is longer than its shape says")
    return json.loads(arrays.pop("header").tobytes()), arrays
