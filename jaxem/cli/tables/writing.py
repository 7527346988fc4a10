"""Writing results as CSV."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from jaxem.cli.tables.cells import FORMULA
from jaxem.cli.tables.columns import Column
from jaxem.storage.files import replacing


def write_csv(
    path: str | os.PathLike[str] | None, columns: Sequence[str | Column], batches: Iterable[Sequence[Any]]
) -> None:
    """Write to `path`, which changes only once all has been written, or with `None` to standard output.

    Each batch has one array for each of `columns`. A column is a name, or a `Column`, whose codes are written as its
    levels. NaN is an empty cell. Text that a spreadsheet would run gets an apostrophe first, which `read_table` drops.
    """
    import pyarrow as pa
    from pyarrow import csv

    names = [_inert(column if isinstance(column, str) else column["name"]) for column in columns]
    levels = [None if isinstance(column, str) else column.get("levels") for column in columns]

    def cells(values: np.ndarray, levels: list[str] | None) -> Any:
        if levels is not None:
            codes = pa.array(np.fmax(values, 0).astype(int), mask=~(values >= 0))
            return pa.array(map(_inert, levels), pa.string()).take(codes)
        if values.dtype.kind in "biuf":
            return pa.array(values, from_pandas=True)
        return pa.array([_inert(str(value)) for value in values], pa.string())

    with _opened(path) as file:
        csv.write_csv(pa.table([pa.array([], pa.string())] * len(names), names), file)
        for batch in batches:
            arrays = [cells(np.asarray(values), each) for values, each in zip(batch, levels, strict=True)]
            csv.write_csv(pa.table(arrays, names), file, csv.WriteOptions(include_header=False))


def _inert(text: str) -> str:
    return "'" + text if re.match(FORMULA, text) and not re.fullmatch(r"-\d+(\.\d+)?", text) else text


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str] | None) -> Iterator[IO[bytes]]:
    if path is None:
        sys.stdout.flush()
        yield sys.stdout.buffer
    else:
        with replacing(path) as draft, draft.open("wb") as file:
            yield file
