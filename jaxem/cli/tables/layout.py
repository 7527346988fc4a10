"""Where the table lies in a text file, judged from the first rows.

DuckDB's own sniffer takes a title for a header and a leading # for a comment, and says nothing of either.
"""

import collections
import csv
import itertools
from typing import NamedTuple

from jaxem.cli.tables.cells import gaps, looks_numeric, mostly_numbers, tidy
from jaxem.cli.tables.options import Options, TableError

DELIMITERS = "\t;|,"
"""The comma loses ties, since decimal commas also split every row alike."""

Row = list[str]


class Layout(NamedTuple):
    delimiter: str
    skip: int
    """The rows before the first one of data."""
    n_fields: int
    """In a row. Those beyond `n_columns` are empty, and come from delimiters at its end."""
    n_columns: int
    header: Row | None
    rows: list[Row]
    """The first ones of data."""
    titles: list[str]
    """What stands above the header."""


def find_layout(lines: list[str], options: Options) -> Layout:
    splits = {each: _split(lines, each)[options.skip :] for each in options.delimiter or DELIMITERS}
    delimiter = max(splits, key=lambda each: _regularity(splits[each]))
    rows = [[tidy(cell) for cell in row] for row in splits[delimiter]]
    if not any(map(any, rows)):
        raise TableError("The file is empty." if not options.skip else f"Nothing is left after --skip {options.skip}.")
    n_fields = _usual_length(rows)
    n_columns = max(_filled(row) for row in rows if len(row) == n_fields)

    def is_title(row: Row) -> bool:
        return len(row) < n_columns or _filled(row) <= min(2, n_columns - 1)

    may_have_title = options.skip is None and options.header is not False
    start = next(number for number, row in enumerate(rows) if any(row) and not (may_have_title and is_title(row)))
    titles = [" ".join(filter(None, row)) for row in rows[:start] if any(row)]
    first, *rest = (row for row in rows[start:] if any(row))
    rest = [row[:n_columns] for row in rest if len(row) >= n_columns]
    has_header = _is_header(first, rest, gaps(options.missing)) if options.header is None else options.header
    if titles and not has_header:
        raise TableError(
            f"The file starts with {titles[0]!r}, which is neither a header nor a full row when split at "
            f"{delimiter!r}. Pass --skip {start} to ignore what is above the data, --no-header if it is data, or "
            "another --delimiter."
        )
    skip = (options.skip or 0) + start
    if not has_header:
        return Layout(delimiter, skip, n_fields, n_columns, None, [first[:n_columns], *rest], titles)
    if not n_columns <= len(first) or _filled(first) > n_fields:
        raise TableError(
            f"The header has {len(first)} names, but the rows have {n_fields} fields when split at {delimiter!r}. "
            "Mend the file, or pass --skip or --delimiter."
        )
    return Layout(delimiter, skip + 1, n_fields, n_columns, first[:n_columns], rest, titles)


def _split(lines: list[str], delimiter: str) -> list[Row]:
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "))


def _usual_length(rows: list[Row]) -> int:
    lengths = collections.Counter(len(row) for row in rows if any(row))
    return max(lengths, key=lambda length: (lengths[length], length), default=0)


def _regularity(rows: list[Row]) -> int:
    """How many rows split into the usual number of fields, if that is more than one."""
    usual = _usual_length(rows)
    return sum(len(row) == usual for row in rows if any(row)) if usual > 1 else 0


def _filled(row: Row) -> int:
    """The length of `row` without the empty cells at its end."""
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def _is_header(first: Row, rest: list[Row], absent: frozenset[str]) -> bool:
    """Each cell of `first` votes, by whether it is like those below it."""
    names, values, numbers = [], [], []
    for cell, *column in zip(first, *rest, strict=False):
        below = [value for value in column if value not in absent]
        if cell in absent:
            continue
        if looks_numeric(cell):
            numbers.append((cell, cell in below))
        if looks_numeric(cell) or cell in below:
            values.append(cell)
        elif below and (mostly_numbers(below) or 4 * len(set(below)) <= len(below)):
            names.append(cell)
    # Years, and the 0, 1, 2 of a data frame without names.
    run = [int(cell) for cell, _ in numbers if cell.isdecimal()]
    counts_up = len(run) == len(numbers) > 1 and all(b == a + 1 for a, b in itertools.pairwise(run))
    if values and (names or (counts_up and not all(recurs for _, recurs in numbers))):
        raise TableError(
            f"The first row could be names or data: it has {(names or values)[0]!r} and {values[-1]!r}. Pass --header "
            "or --no-header, and --skip if a title comes first."
        )
    return not values
