"""The file format: an `.npz` of numbered arrays, with a JSON header that says what they are."""

import json
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxem.storage.files import replacing

VERSION = 1


def write(path: str | os.PathLike[str], kind: str, header: dict[str, Any], arrays: Sequence[Any]) -> None:
    text = json.dumps({"jaxem": kind, "version": VERSION, "n_arrays": len(arrays), **header})
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, *arrays, header=np.frombuffer(text.encode(), np.uint8), allow_pickle=False)
    except OSError as error:
        error.add_note(f"jaxem could not write the {kind} {path}. Any file that was there is unchanged.")
        raise


def read(path: str | os.PathLike[str], kind: str) -> tuple[dict[str, Any], list[np.ndarray]]:
    with Path(path).open("rb") as file:
        try:
            contents = np.lib.npyio.NpzFile(file)
            header = json.loads(contents["header"].tobytes())
            found, version = header["jaxem"], int(header["version"])
            arrays = [contents[f"arr_{number}"] for number in range(header["n_arrays"] if version <= VERSION else 0)]
        except (zipfile.BadZipFile, EOFError, KeyError, NotImplementedError, OSError, TypeError, ValueError):
            raise ValueError(f"{path} is not a jaxem {kind}, or it is cut short or damaged.") from None
    if version > VERSION:
        raise ValueError(f"{path} has format version {version}, and this jaxem reads up to {VERSION}. Upgrade jaxem.")
    if found != kind:
        raise ValueError(f"{path} is a jaxem {found}, not a {kind}.")
    return header, arrays
