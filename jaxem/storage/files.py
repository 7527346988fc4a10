"""Writing a file whole or not at all."""

import contextlib
import glob
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` unless the block raises."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file)
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Of writers that were killed."""
    target = path.resolve()
    for partial in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial*"):
        partial.unlink(missing_ok=True)
