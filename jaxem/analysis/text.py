"""Names and tables for a terminal."""

from collections.abc import Sequence
from typing import Any


def tabulate(rows: Sequence[Sequence[str]]) -> str:
    """Names on the left and numbers on the right, in the columns that every row has."""
    columns = list(zip(*rows, strict=False))
    widths = [max(map(len, column)) for column in columns]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in zip(*columns, strict=True))
    return "\n".join("  ".join(line).rstrip() for line in lines)


def model_name(model: Any) -> str:
    return type(model).__name__ + (f" of {_family_name(model.family)}" if hasattr(model, "family") else "")


def _family_name(family: Any) -> str:
    if hasattr(family, "families"):
        return " and ".join(map(_family_name, family.families))
    detail = getattr(family, "covariance", getattr(family, "rank", None))
    return type(family).__name__ + ("" if detail is None else f"({detail!r})")
