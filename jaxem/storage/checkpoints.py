"""The state of a fit, saved from time to time so that it can resume."""

import dataclasses
import os
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxem.core.trees import named_leaves
from jaxem.data.hosts import Hosts
from jaxem.storage import archive
from jaxem.storage.files import remove_leftovers

LEAST_SECONDS = 2.0
PATIENCE = 50
"""The time between two saves is at least so many times that of the last one."""


class Saved(NamedTuple):
    stage: str
    leaves: dict[str, np.ndarray]
    """Of the runs, which are stacked."""

    def restore(self, like: Any) -> Any:
        """In the structure of the runs `like`, however many those are."""

        def revive(name: str, shape: Any) -> Any:
            leaf: Any = self.leaves.get(name)
            if leaf is not None and _is_key(shape):
                leaf = jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(shape))
            if leaf is None or (leaf.shape[1:], leaf.dtype) != (shape.shape[1:], shape.dtype):
                raise ValueError(f"The checkpoint is for another model or algorithm: its {name} differs.")
            return jax.device_put(leaf)

        return jax.tree.unflatten(jax.tree.structure(like), [revive(".".join(at), s) for at, s in named_leaves(like)])


class Checkpoint:
    """One fit's file. `identity` names all that the fit depends on. Of several hosts, only the first uses the disk."""

    def __init__(self, path: str | os.PathLike[str], identity: dict[str, Any], hosts: Hosts) -> None:
        self._path, self._hosts = Path(path), hosts
        self._identity = {name: _describe(value) for name, value in identity.items()}
        self._due = 0.0

    def read(self) -> Saved | None:
        return self._hosts.on_first(self._read)

    def offer(self, stage: str, runs: Any, last: bool = False) -> None:
        """Save `runs` if that is due, or if they are the `last`."""
        self._hosts.on_first(lambda: self._write(stage, runs) if last or time.monotonic() >= self._due else None)

    def _read(self) -> Saved | None:
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint needs a folder {self._path.parent}, and there is none.")
        saved = None
        if self._path.exists():
            header, arrays = archive.read(self._path, "checkpoint")
            for name in (name for name, value in self._identity.items() if header["identity"].get(name) != value):
                raise ValueError(
                    f"The checkpoint {self._path} is of a fit that differs in its {name}, and was left as it is. "
                    "Choose another path, or delete it."
                )
            saved = Saved(header["stage"], dict(zip(header["names"], arrays, strict=True)))
        remove_leftovers(self._path)
        return saved

    def _write(self, stage: str, runs: Any) -> None:
        leaves = {".".join(at): _plain(leaf) for at, leaf in named_leaves(runs)}
        started, header = time.monotonic(), {"identity": self._identity, "stage": stage, "names": list(leaves)}
        archive.write(self._path, "checkpoint", header, list(leaves.values()))
        self._due = time.monotonic() + max(LEAST_SECONDS, PATIENCE * (time.monotonic() - started))


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _describe(node: Any) -> Any:
    """As JSON that is the same in every process. Functions are known only by their names."""
    if node is None or isinstance(node, str | int | float):
        return node
    if isinstance(node, jax.Array | np.ndarray | np.generic):
        return [list(node.shape), zlib.crc32(_plain(node).tobytes())]
    if dataclasses.is_dataclass(node):
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return [type(node).__name__, {name: _describe(each) for name, each in fields.items() if each is not None}]
    if callable(node):
        return getattr(node, "__name__", type(node).__name__)
    if isinstance(node, list | tuple):
        return [_describe(each) for each in node]
    return [type(node).__name__ if each is node else _describe(each) for each in jax.tree.leaves(node)]
