"""Describing columns, and finding them by name."""

import collections
import difflib
import re
import shlex
import unicodedata
from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from jaxem.cli.tables.cells import gaps, level, mostly_numbers, tidy
from jaxem.cli.tables.options import Options, TableError

Role = Literal["feature", "weight", "label"]


class Column(TypedDict):
    """What became of a column of the file, as plain JSON."""

    name: str
    role: Role | Literal["left out"]
    kind: NotRequired[Literal["number", "category"]]
    levels: NotRequired[list[str]]
    """Of a category: the text for which each code stands, from 0."""
    missing: NotRequired[int]
    """The number of gaps."""
    gap_words: NotRequired[list[str]]
    """Those given by --missing, which hold for later files too."""
    reason: NotRequired[str]
    """Why it was left out."""


def left_out(name: str, reason: str) -> Column:
    return {"name": name, "role": "left out", "reason": reason}


def flag(option: str, value: str) -> str:
    """A flag as the user would type it."""
    if "," in value and option in ("--columns", "--exclude", "--categories"):
        value = '"' + value.replace('"', '""') + '"'
    return f"{option}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"


def name_columns(header: list[str] | None, n_columns: int) -> list[str]:
    """A different name for each column."""
    names: dict[str, None] = {}
    for number, given in enumerate(header or [""] * n_columns, 1):
        name = given or f"column{number}"
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


def choose(names: list[str], header: list[str] | None, head: list[list[str]], options: Options) -> dict[int, Column]:
    """What to do with the column at each position, features first, judging by the cells in `head`."""
    chosen, excluded, categories = (
        locate(names, getattr(options, option), f"--{option}") for option in ("columns", "exclude", "categories")
    )
    absent = gaps(options.missing)
    roles: dict[int, Role] = dict.fromkeys(chosen or range(len(names)), "feature")
    if options.weight is not None:
        roles[locate(names, [options.weight], "--weight")[0]] = "weight"
    if options.label is not None:
        [position] = locate(names, [options.label], "--label")
        if roles.get(position) == "weight":
            raise TableError("--weight and --label must be different columns.")
        roles[position] = "label"

    def decide(position: int) -> Column:
        name, role = names[position], roles.get(position)
        if role is None:
            return left_out(name, "not in --columns")
        if role == "feature" and position in excluded:
            return left_out(name, "in --exclude")
        if role == "feature" and header and not header[position] and position not in chosen + categories:
            return left_out(name, f"no name, as with row numbers; {flag('--columns', name)} would use it")
        values = [cell for cell in head[position] if level(cell) not in absent]
        number = role == "weight" or (role == "feature" and position not in categories and mostly_numbers(values))
        return {"name": name, "role": role, "kind": "number" if number else "category"}

    return {position: decide(position) for position in dict.fromkeys([*roles, *range(len(names))])}


def match(names: list[str], header: list[str] | None, like: Sequence[Column]) -> dict[int, Column]:
    """The position of each feature of `like`, then those of the other columns. If either lacks names, order decides."""
    features = [column for column in like if column["role"] == "feature"]
    wanted = [column["name"] for column in features]
    nameless = header is None or wanted == name_columns(None, len(wanted))
    if nameless and len(names) == len(wanted) and set(names) != set(wanted):
        return dict(enumerate(features))
    found = dict(zip(locate(names, wanted, "the model"), features, strict=True))
    if len(found) < len(wanted):
        raise TableError(f"The model needs a column for each of {', '.join(map(repr, wanted))}.")
    return found | {n: left_out(name, "not used by the model") for n, name in enumerate(names) if n not in found}


def locate(names: list[str], wanted: Sequence[str], purpose: str) -> list[int]:
    """The position of each `wanted` name: as it is spelled, or else without regard to case and spacing."""

    def key(name: str) -> str:
        return re.sub(r"[\s_.()\[\]]", "", unicodedata.normalize("NFKC", name).casefold())

    exact, loose = {name: [position] for position, name in enumerate(names)}, collections.defaultdict(list)
    for position, name in enumerate(names):
        loose[key(name)].append(position)

    def find(name: str) -> int:
        if len(found := exact.get(tidy(name)) or loose[key(name)]) == 1:
            return found[0]
        near = ", ".join(map(repr, difflib.get_close_matches(name, names, 8, cutoff=0)))
        raise TableError(f"There is no column {name!r} for {purpose}. The nearest names are {near}.")

    return [find(name) for name in wanted]
