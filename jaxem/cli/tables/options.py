"""What the user can say about a file, and the flags that say it."""

import argparse
import csv
import dataclasses
from collections.abc import Sequence
from typing import Self


class TableError(ValueError):
    """A file cannot be read as asked. The message gives the cause, and the flag that settles it."""


@dataclasses.dataclass(frozen=True)
class Options:
    """One field for each flag of `add_flags`. What is `None` is worked out from the file."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()
    weight: str | None = None
    label: str | None = None
    missing: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip: int | None = None
    header: bool | None = None
    multiline: bool = False
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise TableError(f"--delimiter must be one character, or 'tab', not {self.delimiter!r}.")
        if self.skip is not None and self.skip < 0:
            raise TableError(f"--skip must be at least 0, not {self.skip}.")
        if self.decimal is not None and self.decimal == self.thousands:
            raise TableError("--decimal and --thousands must differ.")

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> Self:
        given = {field.name: getattr(flags, field.name, None) for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in given.items() if value is not None})


def add_flags(parser: argparse.ArgumentParser, *, choose_columns: bool = True) -> None:
    """Give `parser` the reader's flags. A command whose columns come from a saved model does not `choose_columns`."""
    if choose_columns:
        add = parser.add_argument_group("columns").add_argument
        for flag, meaning in {
            "--columns": "the columns to use, in this order (default: all that are usable)",
            "--exclude": "columns to leave out",
            "--categories": "columns to read as categories, whatever they hold",
        }.items():
            add(flag, type=_names, action="extend", metavar="A,B", help=meaning)
        add("--weight", metavar="COLUMN", help="how many times each row counts")
        add("--label", metavar="COLUMN", help="the class of each row, empty where it is unknown")
    else:
        meaning = "columns to copy to the answers, such as an id"
        parser.add_argument("--keep", type=_names, action="extend", default=[], metavar="A,B", help=meaning)
    add = parser.add_argument_group("file format", "Needed only where a message asks for them.").add_argument
    add("--missing", action="append", metavar="WORD", help="one more way to write a gap; may be repeated")
    add("--delimiter", type=lambda text: "\t" if text in ("tab", r"\t") else text, help="one character, or 'tab'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: '.' or ','")
    add("--thousands", choices=[",", ".", " ", "'"], metavar="MARK", help="the mark between groups of digits")
    add("--skip", type=int, metavar="N", help="the number of rows above the header")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--multiline", action="store_true", help="accept quoted text that looks like several rows")
    add("--encoding", choices=["utf-8", "utf-16", "latin-1"], help="default: utf-8")


def _names(text: str) -> list[str]:
    """Names between commas. One that holds a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True), [])
