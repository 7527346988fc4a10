"""Tables for a terminal."""

from collections.abc import Sequence


def tabulate(rows: Sequence[Sequence[str]]) -> str:
    """Names on the left and numbers on the right, in the columns that every row has."""
    columns = list(zip(*rows, strict=False))
    widths = [max(map(len, column)) for column in columns]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in zip(*columns, strict=True))
    return "\n".join("  ".join(line).rstrip() for line in lines)
