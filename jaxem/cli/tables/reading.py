"""From a file to memory maps: one parse into a spool of codes, then one copy of the columns that proved usable."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jaxem.cli.tables.cells import names_a_total
from jaxem.cli.tables.coders import Coder, KnownLevels, NewLevels, Numbers, near_duplicates
from jaxem.cli.tables.columns import Column, choose, left_out, locate, match, name_columns
from jaxem.cli.tables.options import Options, TableError

if TYPE_CHECKING:
    from jaxem.cli.tables.sources import Source

CHUNK_VALUES = 2**19


class Table(NamedTuple):
    x: np.memmap
    """(rows, features), with NaN for gaps and codes from 0 for categories. float64, unless the file's are narrower."""
    weights: np.memmap | None
    labels: np.memmap | None
    """Codes from 0, and -1 where unknown."""
    columns: list[Column]
    """Every column of the file. The features are in the order of `x`."""
    notes: list[str]
    """Sentences for the user, on what was skipped or assumed."""

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column["role"] == "feature"]

    @property
    def arrays(self) -> dict[str, np.memmap]:
        """Under the names that `jaxem.fit` has for them."""
        arrays = {"data": self.x, "weights": self.weights, "labels": self.labels}
        return {name: array for name, array in arrays.items() if array is not None}

    def chunks(self, extra_columns: int = 0) -> Iterator[dict[str, np.ndarray]]:
        """Copies of parts of `arrays`, which leave room for so many columns of answers."""
        from jaxem.cli.tables.sources import chunks

        size = CHUNK_VALUES // (self.x.shape[1] + extra_columns) + 1
        for parts in zip(*(chunks(array.filename, size) for array in self.arrays.values()), strict=True):
            yield dict(zip(self.arrays, parts, strict=True))


@contextlib.contextmanager
def read_table(
    path: str | os.PathLike[str],
    options: Options = Options(),
    *,
    like: Sequence[Column] | None = None,
    progress: bool = False,
) -> Iterator[Table]:
    """Read a CSV, TSV, Parquet or .npy file of any size, or raise `TableError`.

    The arrays map .npy files in a temporary folder, which is removed when the `with` block ends. Given the `columns` of
    another table as `like`, this one gets the same features and codes, and no weights or labels.
    """
    from jaxem.cli.tables.sources import FAULTS, open_source

    with tempfile.TemporaryDirectory(prefix="jaxem-", ignore_cleanup_errors=True) as folder:
        try:
            with progress_bar("reading", progress) as bar:
                table = _read(open_source(Path(path), options), options, like, Path(folder), bar)
        except (TableError, *FAULTS) as error:
            raise TableError(f"{path}: {_explain(error, options)}") from error
        yield table


def progress_bar(activity: str, shown: bool, n_rows: int | None = None) -> tqdm:
    return tqdm(
        None, f"jaxem: {activity}", n_rows, unit=" rows", unit_scale=True, delay=1, leave=False, disable=not shown
    )


def _read(source: Source, options: Options, like: Sequence[Column] | None, folder: Path, bar: tqdm) -> Table:
    names = name_columns(source.header, len(source.head))
    plan = choose(names, source.header, source.head, options) if like is None else match(names, source.header, like)
    chosen, categories = (set(locate(names, each, "")) for each in (options.columns, options.categories))

    def coder(position: int, column: Column) -> Coder:
        if column["kind"] == "number":
            return Numbers(column, options, source.decimal, fixed=like is not None, requested=position in chosen)
        if like is not None:
            return KnownLevels(column, options)
        return NewLevels(column, options, requested=position in categories or column["role"] == "label")

    coders = {position: coder(position, column) for position, column in plan.items() if column["role"] != "left out"}
    _require_features(plan)
    with tempfile.TemporaryFile(dir=folder) as spool:
        sizes: list[int] = []
        last_row: list[str] = []
        for batch in source.batches({position: plan[position]["kind"] == "category" for position in coders}):
            spool.write(np.stack([each.code(cells) for each, cells in zip(coders.values(), batch, strict=True)]).data)
            sizes.append(len(batch[0].numbers))
            bar.update(sizes[-1])
            last_row = [cells.words[cells.places[-1]] for cells in batch] if sizes[-1] else last_row
        if sum(sizes) == 0:
            raise TableError("The table has no rows of data.")
        for position, each in coders.items():
            empty = like is None and plan[position]["role"] == "feature" and each.n_missing == each.n_rows
            plan[position] = left_out(each.name, "no values") if empty else each.describe()
            if position in chosen and plan[position]["role"] == "left out":
                raise TableError(f"Column {each.name!r} is in --columns, but has {plan[position]['reason']}.")
        _require_features(plan)

        def gather(role: str, dtype: Any) -> np.memmap | None:
            wanted = {row: each for row, (n, each) in enumerate(coders.items()) if plan[n]["role"] == role}
            batches, shape = _replay(spool, sizes, len(coders)), (sum(sizes), len(wanted))[: 1 + (role == "feature")]
            return _save(folder / f"{role}s.npy", batches, wanted, shape, dtype) if wanted else None

        single = all(source.single[n] or plan[n]["kind"] == "category" for n in coders if plan[n]["role"] == "feature")
        x = gather("feature", np.float32 if single and any(source.single) else np.float64)
        weights, labels = gather("weight", np.float64), gather("label", np.int32)
    assert x is not None
    notes = source.notes + [note for column in plan.values() for note in near_duplicates(column)]
    notes += [f"The last row says {word!r}, and was read as data." for word in filter(names_a_total, last_row)]
    return Table(x, weights, labels, list(plan.values()), notes)


def _require_features(plan: dict[int, Column]) -> None:
    if not any(column["role"] == "feature" for column in plan.values()):
        fates = "; ".join(f"{each['name']!r}: {each.get('reason', each['role'])}" for each in list(plan.values())[:8])
        advice = " If the file should have several columns, pass --delimiter." if len(plan) == 1 else ""
        raise TableError(f"No column is left to fit ({fates}).{advice}")


def _replay(spool: IO[bytes], sizes: list[int], n_columns: int) -> Iterator[np.ndarray]:
    spool.seek(0)
    for size in sizes:
        yield np.frombuffer(spool.read(8 * n_columns * size)).reshape(n_columns, size)


def _save(
    path: Path, batches: Iterator[np.ndarray], coders: dict[int, Coder], shape: tuple[int, ...], dtype: Any
) -> np.memmap:
    """Written as a stream: pages written through a map would count as this process's memory."""
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            values = np.stack([coder.recode(batch[row]) for row, coder in coders.items()], axis=1)
            file.write(np.where(np.isnan(values) & (dtype == np.int32), -1, values).astype(dtype).tobytes())
    return np.load(path, mmap_mode="r")


def _explain(error: Exception, options: Options) -> str:
    if isinstance(error, TableError):
        return str(error)
    if isinstance(error, UnicodeError) or re.search(r"is not \S+ encoded", str(error)):
        return f"The text is not {options.encoding}. Save it as UTF-8, or pass --encoding latin-1 or --encoding utf-16."
    return " ".join(str(error).split("\n\n")[0].split("Possible ")[0].split())[:300]
