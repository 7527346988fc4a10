"""The kinds of file, each as batches of cells. SQL sees columns only by position, and all else as bound values."""

import abc
import csv
import glob
import gzip
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from jaxem.cli.tables.cells import find_marks, tidy
from jaxem.cli.tables.layout import find_layout
from jaxem.cli.tables.options import Options, TableError

BATCH_CELLS = 2**19
FAULTS = (duckdb.Error, csv.Error, OSError, EOFError, UnicodeError)
"""What the libraries raise for a damaged file."""

_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")


class Cells(NamedTuple):
    """One column of a batch."""

    numbers: np.ndarray
    """NaN where a cell is no number."""
    words: list[str]
    """The distinct texts of the cells that are no numbers or, if asked for as text, of all."""
    places: np.ndarray
    """Each cell's place among `words`."""


class Source(abc.ABC):
    header: list[str] | None = None
    head: list[list[str]]
    """The first cells of each column, or none if its type is a number."""
    single: list[bool]
    """Whether each column is stored as float32, or less."""
    notes: list[str]
    decimal = "."

    @abc.abstractmethod
    def batches(self, as_text: dict[int, bool]) -> Iterator[list[Cells]]:
        """The cells of the columns at these positions."""


def open_source(path: Path, options: Options) -> Source:
    if not path.is_file():
        raise TableError("It is not a regular file." if path.exists() else "There is no such file.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".npz", ".zip"):
        raise TableError(f"{suffix} files cannot be read. Save the table as CSV, TSV, Parquet or .npy.")
    if suffix == ".npy":
        return Array(path)
    return Parquet(path, options) if suffix in (".parquet", ".pq") else Text(path, options)


def chunks(path: Any, size: int) -> Iterator[np.ndarray]:
    """Of a .npy file. A map that stayed open would keep every page that it has read in this process's memory."""
    for start in range(0, len(np.load(path, mmap_mode="r")), size):
        yield np.array(np.load(path, mmap_mode="r")[start : start + size])


class Array(Source):
    def __init__(self, path: Path) -> None:
        try:
            array = np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise TableError(f"It is not a whole .npy file of numbers: {error}") from None
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
            raise TableError(f"It must hold numbers as (rows, columns), not {array.dtype} in the shape {array.shape}.")
        self._path, self.notes = path, []
        self.head = [[]] * (array.shape[1] if array.ndim == 2 else 1)
        self.single = [bool(np.can_cast(array.dtype, np.float32))] * len(self.head)

    def batches(self, as_text: dict[int, bool]) -> Iterator[list[Cells]]:
        for rows in chunks(self._path, max(256, BATCH_CELLS // len(self.head))):
            columns = np.array(rows.reshape(len(rows), -1).T, float, order="C")
            yield [self._cells(columns[position], text) for position, text in as_text.items()]

    @staticmethod
    def _cells(numbers: np.ndarray, as_text: bool) -> Cells:
        if not as_text:
            return Cells(numbers, [""], np.zeros(len(numbers), int))
        values, places = np.unique(numbers, return_inverse=True)
        return Cells(numbers, [str(value) for value in values], places)


class Query(Source):
    """A file that DuckDB reads, as the columns c0, c1 and so on."""

    def __init__(self, path: Path) -> None:
        self.notes = []
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1, "temp_directory": ""}
        self._database = duckdb.connect(config=settings)
        self._database.execute("SET enable_progress_bar = false; SET enable_external_file_cache = false")
        self._bind(path=glob.escape(str(path.resolve())))

    def _bind(self, **values: Any) -> None:
        """As variables: given parameters of its own, a query would hold its whole result in memory."""
        for name, value in values.items():
            self._database.execute(f'SET VARIABLE "{name}" = ?', [value])

    def _find_marks(self, delimiter: str | None, options: Options) -> None:
        self.decimal, self._thousands = find_marks(itertools.chain(*self.head), delimiter, options)

    def _select(self, position: int) -> str:
        """A column as numbers, where its cells are any, and as text."""
        value = text = f"c{position}::VARCHAR"
        if self._thousands:
            mark = {",": ",", ".": r"\.", " ": r"\pZ", "'": "''"}[self._thousands]
            value = rf"regexp_replace({value}, '{mark}(\d\d\d)\b', '\1', 'g')"
        if self.decimal == ",":  # A point must then spoil the number, since it might stand between thousands.
            value = f"replace(replace({value}, '.', '?'), ',', '.')"
        return f"try_cast({value} AS DOUBLE), {text}"

    def _stream(self, query: str) -> Iterator[list[Any]]:
        with self._database:
            for batch in self._database.sql(query).to_arrow_reader(BATCH_CELLS // len(self.head) + 256):
                yield batch.columns


class Parquet(Query):
    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path)
        self._table = "read_parquet(getvariable('path'), hive_partitioning = false)"
        described = self._fetch(f"DESCRIBE FROM {self._table}")
        self._table += f" AS file({', '.join(f'c{position}' for position in range(len(described)))})"
        self.header = [tidy(name) for name, *_ in described]
        self.single = [kind == "FLOAT" for _, kind, *_ in described]
        self._typed = [bool(_NUMERIC_TYPE.fullmatch(kind)) for _, kind, *_ in described]
        rows = self._fetch(f"SELECT COLUMNS(*)::VARCHAR FROM {self._table} LIMIT {2**15 // len(described) + 50}")
        self.head = [[] if typed else [tidy(row[n] or "") for row in rows] for n, typed in enumerate(self._typed)]
        self._find_marks(None, options)

    def batches(self, as_text: dict[int, bool]) -> Iterator[list[Cells]]:
        def select(position: int) -> str:
            text = f"c{position}" if as_text[position] else "NULL"
            return f"c{position}::DOUBLE, {text}::VARCHAR" if self._typed[position] else self._select(position)

        for columns in self._stream(f"SELECT {', '.join(map(select, as_text))} FROM {self._table}"):
            yield list(map(_as_cells, columns[::2], columns[1::2], as_text.values()))

    def _fetch(self, query: str) -> list[Any]:
        return self._database.execute(query).fetchall()


class Text(Query):
    def __init__(self, path: Path, options: Options) -> None:
        super().__init__(path)
        self._multiline, zipped = options.multiline, path.suffix.lower() == ".gz"
        opener: Any = gzip.open if zipped else open
        with opener(path, "rt", encoding=options.encoding.replace("utf-8", "utf-8-sig"), newline="") as file:
            lines = [*itertools.islice(file, (options.skip or 0) + 50), *file.readlines(2**16)]
        layout = self._layout = find_layout(lines, options)
        self.header, self.single = layout.header, [False] * layout.n_columns
        self.head = [[row[n] for row in layout.rows if n < len(row)] for n in range(layout.n_columns)]
        self._find_marks(layout.delimiter, options)
        # DuckDB keeps the text that it has read until it nears its limit, which must hold some rows of every column.
        self._database.execute(f"SET memory_limit = '{256 + layout.n_fields // 4}MB'")
        self._bind(delimiter=layout.delimiter, encoding=options.encoding, compression="gzip" if zipped else "none")
        self.notes += [f"Skipped {title!r}, above the header." for title in layout.titles]
        if layout.header is None:
            self.notes.append("The file has no header, so its columns are named column1, column2 and so on.")
        if self.decimal == ",":
            self.notes.append("Commas in numbers were read as decimal marks.")

    def batches(self, as_text: dict[int, bool]) -> Iterator[list[Cells]]:
        layout, n_rows, n_blank = self._layout, 0, 0
        # DuckDB is set to pass every row on: it pads a short one with NULL, and a long one fills a spare column.
        fields = [f"c{position}" for position in range(layout.n_fields + 1)]
        whole, spare = f"concat({', '.join(fields)})", f"concat({', '.join(fields[layout.n_columns :])})"
        pieces = f"len(string_split({whole}, getvariable('delimiter')))"
        swallows = f"(contains({whole}, chr(10)) OR contains({whole}, chr(13))) AND {pieces} >= {layout.n_columns}"
        query = f"""
            SELECT CASE
                WHEN regexp_full_match(c0, '\\s*') AND regexp_full_match({whole}, '\\s*') THEN 'blank'
                WHEN {"false" if self._multiline else swallows} THEN 'quote'
                WHEN {fields[layout.n_columns - 1]} IS NULL THEN 'fewer'
                WHEN {fields[-1]} IS NOT NULL OR trim({spare}) <> '' THEN 'more'
            END AS fault,
            CASE WHEN fault IS NOT NULL THEN concat_ws(getvariable('delimiter'), {", ".join(fields)})[:60] END,
            {", ".join(map(self._select, as_text))}
            FROM read_csv(
                getvariable('path'), delim = getvariable('delimiter'), skip = {layout.skip:d},
                encoding = getvariable('encoding'), compression = getvariable('compression'),
                columns = {{{", ".join(f"{field}: 'VARCHAR'" for field in fields)}}},
                auto_detect = false, header = false, hive_partitioning = false, quote = '"', escape = '"', comment = '',
                strict_mode = false, null_padding = true, nullstr = chr(10), allow_quoted_nulls = false,
                parallel = false
            )"""
        for faults, texts, *columns in self._stream(query):
            if faults.null_count < len(faults):
                kinds = faults.to_pylist()
                for row, kind in enumerate(kinds):
                    if kind not in (None, "blank"):
                        raise TableError(self._explain(kind, n_rows + kinds[:row].count(None) + 1, texts[row].as_py()))
                columns = [column.filter(faults.is_null()) for column in columns]
            n_rows, n_blank = n_rows + faults.null_count, n_blank + len(faults) - faults.null_count
            yield list(map(_as_cells, columns[::2], columns[1::2], as_text.values()))
        if n_blank:
            self.notes.append(f"Skipped {n_blank:,} row(s) without any value.")

    def _explain(self, fault: str, row: int, text: str) -> str:
        if fault == "quote":
            return (
                f"Data row {row:,} opens a quotation mark that runs over other rows: {text!r}. Close it, or pass "
                "--multiline if that is all one cell."
            )
        return (
            f"Data row {row:,} has {fault} fields than the table's {self._layout.n_columns}: {text!r}. Mend the row, "
            "or pass --skip or --delimiter if the table starts later or is split another way."
        )


def _as_cells(numbers: Any, texts: Any, as_text: bool) -> Cells:
    """From Arrow arrays. Their own `to_numpy` would import pandas, which takes longer than reading a small file."""
    values = np.frombuffer(numbers.buffers()[1], float, len(numbers), 8 * numbers.offset)
    places = np.zeros(len(values), np.int32)
    if not (numbers.null_count or as_text):
        return Cells(values, [""], places)
    unparsed = np.from_dlpack(numbers.is_null().cast("uint8")).view(bool)
    coded = (texts if as_text else texts.filter(numbers.is_null())).dictionary_encode(null_encoding="encode")
    places[unparsed | as_text] = np.from_dlpack(coded.indices) + 1
    return Cells(
        np.where(unparsed, np.nan, values), ["", *(word or "" for word in coded.dictionary.to_pylist())], places
    )
