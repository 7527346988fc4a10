"""Turning one column's cells into numbers, a batch at a time."""

from __future__ import annotations

import abc
import contextlib
import re
import unicodedata
from typing import TYPE_CHECKING

import numpy as np

from jaxem.cli.tables.cells import gaps, level, names_a_total
from jaxem.cli.tables.columns import Column, flag, left_out
from jaxem.cli.tables.options import Options, TableError

if TYPE_CHECKING:
    from jaxem.cli.tables.sources import Cells

MOST_LEVELS = 100
"""Text with more is taken for names, dates or prose."""
MOST_LEVELS_ON_REQUEST = 100_000
FEWEST_IDENTIFIERS = 30


class Coder(abc.ABC):
    def __init__(self, column: Column, options: Options) -> None:
        self.column, self.name = column, column["name"]
        self._gap_words = sorted({*column.get("gap_words", ()), *options.missing})
        self._gaps = gaps(self._gap_words)
        self.n_rows = self.n_missing = 0

    def code(self, cells: Cells) -> np.ndarray:
        values = self._code(cells)
        self.n_rows, self.n_missing = self.n_rows + len(values), self.n_missing + int(np.isnan(values).sum())
        return values

    @abc.abstractmethod
    def _code(self, cells: Cells) -> np.ndarray: ...

    def describe(self) -> Column:
        """The column, once all its cells have been seen."""
        column = self.column | {"missing": self.n_missing}
        return column | {"gap_words": self._gap_words} if self._gap_words else column

    def recode(self, values: np.ndarray) -> np.ndarray:
        """The final values for those that `code` gave."""
        return values

    def _refuse(self, where: np.ndarray, found: str, remedy: str) -> TableError:
        return TableError(f"Column {self.name!r} has {found} in data row {self.n_rows + where.argmax() + 1:,}{remedy}")


class Numbers(Coder):
    def __init__(self, column: Column, options: Options, decimal: str, fixed: bool, requested: bool) -> None:
        super().__init__(column, options)
        self._fixed, self._sentinels = fixed or column["role"] == "weight", []
        # The values of a frequency table count up too.
        self._identifies, self._first = not (fixed or requested or options.weight), np.nan
        for word in self._gap_words:
            with contextlib.suppress(ValueError):
                self._sentinels.append(float(word.replace(",", ".") if decimal == "," else word))

    def _code(self, cells: Cells) -> np.ndarray:
        for place, word in enumerate(cells.words):
            if (text := level(word)) not in self._gaps:
                where = cells.places == place
                raise self._refuse(where, repr(word.strip()[:60]), self._remedies(text, self.n_rows + where.argmax()))
        values = np.where(np.isin(cells.numbers, self._sentinels), np.nan, cells.numbers)
        if (bad := np.isinf(values)).any():
            remedy = f". Pass {flag('--missing', str(values[bad][0]))} to read it as a gap."
            raise self._refuse(bad, "an infinite value", remedy)
        if self.column["role"] == "weight" and (bad := ~(values >= 0)).any():
            raise self._refuse(bad, "a gap or a negative number", ", so it cannot be the --weight.")
        self._identifies = self._identifies and self._may_identify(values)
        return values

    def _may_identify(self, values: np.ndarray) -> bool:
        """Whether they are whole numbers that count the rows or, under a name such as user_id, that all differ."""
        if np.any(values != np.floor(values)):
            return False
        if re.search(r"(\b|_)(?i:id)$|[a-z]I[dD]$", self.name):
            return len(np.unique(values)) == len(values)
        self._first = self._first if self.n_rows or not len(values) else values[0]
        return np.array_equal(values, self._first + self.n_rows + np.arange(len(values)))

    def describe(self) -> Column:
        if self._identifies and self.n_rows >= FEWEST_IDENTIFIERS:
            return left_out(
                self.name, f"a number for each row, as an id is; {flag('--columns', self.name)} would use it"
            )
        return super().describe()

    def _remedies(self, word: str, row: int) -> str:
        if names_a_total(word):
            return ". Remove that row, if it sums up the others."
        remedies = [f"{flag('--missing', word[:60])} to read that as a gap"]
        if re.fullmatch(r"[-+]?[0-9]*([.,'\s][0-9]+)+", word):
            remedies = ["--decimal or --thousands to say how numbers are written"]
        elif row < 10:
            remedies.append("--skip N if the header is further down")
        if not self._fixed:
            remedies += [flag("--categories", self.name), flag("--exclude", self.name)]
        return f", where a plain number should be. Mend the cell, or pass {', or '.join(remedies)}."


class KnownLevels(Coder):
    """Categories with the levels of a saved model."""

    def __init__(self, column: Column, options: Options) -> None:
        super().__init__(column, options)
        self._codes = dict.fromkeys(self._gaps, np.nan) | {text: code for code, text in enumerate(column["levels"])}

    def _code(self, cells: Cells) -> np.ndarray:
        texts = [level(word) for word in cells.words]
        for place, text in enumerate(texts):
            if text not in self._codes:
                remedy = f", which the model has never seen. Pass {flag('--missing', text)} to read it as a gap."
                raise self._refuse(cells.places == place, repr(text), remedy)
        return np.array([self._codes[text] for text in texts], float)[cells.places]


class NewLevels(Coder):
    """Categories, numbered as they come and sorted at the end, so that the order of the rows does not matter."""

    def __init__(self, column: Column, options: Options, requested: bool) -> None:
        super().__init__(column, options)
        self._requested, self._most = requested, MOST_LEVELS_ON_REQUEST if requested else MOST_LEVELS
        self._codes: dict[str, int] = {}
        self._n_numbers = 0

    def _code(self, cells: Cells) -> np.ndarray:
        def code(word: str) -> float:
            if len(self._codes) > self._most:  # The column is lost, and only its gaps are still counted.
                return np.nan if word.strip() in self._gaps else 0
            return np.nan if (text := level(word)) in self._gaps else self._codes.setdefault(text, len(self._codes))

        values = np.array([code(word) for word in cells.words], float)[cells.places]
        self._n_numbers += int(np.isfinite(cells.numbers + values).sum())
        return values

    def describe(self) -> Column:
        n_levels, n_values = len(self._codes), self.n_rows - self.n_missing
        insist = flag("--categories", self.name)
        if self._requested and n_levels > self._most:
            raise TableError(f"Column {self.name!r} has over {self._most:,} different values: too many categories.")
        if not self._requested and 2 * self._n_numbers > n_values:
            word = next(iter(self._codes))
            raise TableError(
                f"Column {self.name!r} is mostly numbers, but starts with {word!r}. Pass {flag('--missing', word)} to "
                f"read that as a gap, or {insist}, or {flag('--exclude', self.name)}."
            )
        if not self._requested and n_levels > min(self._most, max(10, n_values / 2)):
            return left_out(self.name, f"text with too many different values; {insist} would use it")
        levels = sorted(self._codes, key=_natural_order)
        self._ranks = np.append(np.argsort([self._codes[text] for text in levels]), np.nan)
        return super().describe() | {"levels": levels}

    def recode(self, values: np.ndarray) -> np.ndarray:
        return self._ranks[np.where(np.isnan(values), -1, values).astype(int)]


def near_duplicates(column: Column) -> list[str]:
    """Notes on levels that may be slips of the hand. They stay apart, since AA and Aa can be two genotypes."""
    seen: dict[str, str] = {}
    return [
        f"Column {column['name']!r} has both {first!r} and {text!r}, which count as different categories."
        for text in column.get("levels", [])
        if (first := seen.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)) != text
    ]


def _natural_order(text: str) -> tuple[float, str]:
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else np.inf, text
