"""Write and read the one file layout, which holds a fitted model or a checkpoint."""

import io
import os
from typing import Any

from jaxbart.files import format1
from jaxbart.files.archives import read_archive, write_archive
from jaxbart.files.codec import decode, encode
from jaxbart.files.settings import plain_settings, revive

FORMAT, VERSION = "jaxbart", 2
CHECKPOINT = "checkpoint"

Path = str | os.PathLike[str]


def write(path: Path, estimator: str, settings: dict[str, Any], content: Any) -> None:
    """Write the posterior of an `estimator`, or a checkpoint."""
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, "estimator": estimator}
    header |= {"settings": plain_settings(settings), "content": encode(content, arrays)}
    write_archive(path, header, arrays)


def read(path: Path, names: list[str], content: bytes | None = None) -> tuple[str, Any, Any]:
    """Give the estimator, which is one of `names`, its settings, and the checked content.

    The bytes of the file may be given already.
    """
    with open(path, "rb") if content is None else io.BytesIO(content) as file:
        try:
            header, arrays = read_archive(file)
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            version, name = header["version"], header["estimator"]
            if version <= VERSION and name in names:
                if version == 1:
                    settings, found = format1.upgrade(header | arrays)
                else:
                    settings, found = revive(header["settings"]), decode(header["content"], arrays)
                found.check()
                return name, settings, found
        except MemoryError:
            raise
        except Exception as error:  # Damage can trip the readers of zips and arrays in any way.
            raise ValueError(
                f"{path} is not a saved jaxbart model, or is truncated or damaged ({error})."
            ) from error
    if version <= VERSION and name == CHECKPOINT:
        raise ValueError(f"{path} is a checkpoint. Repeat the fit that wrote it, and it goes on.")
    if version <= VERSION and CHECKPOINT in names:
        raise ValueError(f"{path} holds a saved {name}. Give checkpoint a path of its own.")
    raise ValueError(
        f"{path} holds a {name} in format version {version}, and this jaxbart reads "
        f"{', '.join(names)} up to version {VERSION}. Upgrade jaxbart to open this newer file."
    )
