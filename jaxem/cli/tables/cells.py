"""What the text in a cell means."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from jaxem.cli.tables.options import Options, TableError

GAPS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
FORMULA = r"\s*[=+\-@]|[\t\r]"
"""How text starts that a spreadsheet would run."""

_NUMERIC = re.compile(r"[<>~(]?[-+−]?[$€£¥]?\s?[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?([%$€£¥)]|\s[^\W\d]{1,3}|°[CF]?)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Marks(NamedTuple):
    decimal: str
    thousands: str | None


def tidy(text: str) -> str:
    """`text` without what no reader sees: outer spaces, the way accents are stored, and a guard against formulas."""
    return unicodedata.normalize("NFC", re.sub(f"^'(?={FORMULA})", "", text).replace("\0", "").strip())


def level(text: str) -> str:
    """The category that `text` stands for. Programs differ on whether to write 12 or 12.0."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", tidy(text))


def gaps(more: Iterable[str]) -> frozenset[str]:
    return GAPS | {level(word) for word in more}


def looks_numeric(text: str) -> bool:
    """Whether a person would call `text` a number, even if a program would not, as with $1,200, 45% or 3 kg."""
    return _NUMERIC.fullmatch(text) is not None


def names_a_total(text: str) -> bool:
    return re.fullmatch(r"((grand )?totals?|sum|mean|average):?", text.strip(), re.IGNORECASE) is not None


def mostly_numbers(values: list[str]) -> bool:
    """By cells or by distinct values: one word such as 'unknown' may fill most of a column of measurements."""
    numbers = [value for value in values if looks_numeric(value)]
    return 2 * len(numbers) >= len(values) or 2 * len(set(numbers)) > len(set(values))


def find_marks(cells: Iterable[str], delimiter: str | None, options: Options) -> Marks:
    """The decimal mark that most of `cells` use, unless it could as well stand between thousands."""
    if options.decimal or options.thousands:
        return Marks(options.decimal or ("," if options.thousands == "." else "."), options.thousands)
    marked: dict[str, list[str]] = {".": [], ",": []}
    for cell in cells:
        if match := re.fullmatch(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?", cell):
            marked[match[1]].append(cell)
    clear = {mark: sum(not _GROUPED.fullmatch(cell) for cell in each) for mark, each in marked.items()}
    if any(clear.values()):
        return Marks(max(clear, key=clear.__getitem__), None)
    # Semicolons come from the countries that write a thousand as 1.000.
    for mark in ",." if delimiter == ";" else ",":
        for cell in marked[mark]:
            raise TableError(
                f"{cell} could be a fraction or a number in the thousands. Pass --decimal '{mark}' or "
                f"--thousands '{mark}'."
            )
    return Marks(".", None)
