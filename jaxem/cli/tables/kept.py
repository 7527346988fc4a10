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
    as_text = dict.fromkeys(positions, True)
    batches = (dict(zip(as_text, batch, strict=True)) for batch in source.batches(as_text))

    def joined() -> Iterator[list[np.ndarray]]:
        pending = np.empty((len(positions), 0), object)
        for batch in answers:
            while pending.shape[1] < len(batch[0]):
                cells = next(batches)
                texts = [np.array(cells[n].words, object)[cells[n].places] for n in positions]
                pending = np.concatenate([pending, np.stack(texts)], axis=1)
            now, pending = np.split(pending, [len(batch[0])], axis=1)
            yield [*now, *batch]

    return joined()
