"""Columns that go from a file to the answers about its rows, as text."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxem.cli.tables.columns import locate, name_columns
from jaxem.cli.tables.options import Options


def beside(
    path: str | os.PathLike[str], options: Options, wanted: Sequence[str], answers: Iterable[list[np.ndarray]]
) -> Iterator[list[np.ndarray]]:
    """Each batch of `answers`, after its rows of the `wanted` columns."""
    from jaxem.cli.tables.sources import open_source

    source = open_source(Path(path), options)
    positions = locate(name_columns(source.header, len(source.head)), wanted, "--keep")
    batches = source.batches(dict.fromkeys(positions, True))
    order = [list(dict.fromkeys(positions)).index(position) for position in positions]

    def joined() -> Iterator[list[np.ndarray]]:
        pending = np.empty((len(set(positions)), 0), object)
        for batch in answers:
            while pending.shape[1] < len(batch[0]):
                texts = [np.array(cells.words, object)[cells.places] for cells in next(batches)]
                pending = np.concatenate([pending, np.stack(texts)], axis=1)
            now, pending = np.split(pending, [len(batch[0])], axis=1)
            yield [*now[order], *batch]

    return joined()
