"""From a file and flags to what `jaxem.fit` takes."""

import argparse
import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

import jaxem
from jaxem.cli.tables import Column, Options, Table, flag, read_table

IN_MEMORY_BYTES = 2**28
"""Larger tables are streamed from the reader's temporary file."""
FEW_VALUES = 5


@contextlib.contextmanager
def open_table(flags: argparse.Namespace, like: Sequence[Column] | None = None) -> Iterator[Table]:
    """The table, once its notes are printed."""
    with read_table(flags.file, Options.from_flags(flags), like=like, progress=sys.stderr.isatty()) as table:
        if like is None and flags.family != "poisson":
            table.notes.extend(_likely_codes(table))
        for note in table.notes:
            print(f"jaxem: {note}", file=sys.stderr)
        yield table


@contextlib.contextmanager
def naming_places(table: Table, first_row: int = 0) -> Iterator[None]:
    """The library's refusals count rows and columns from 0, and say nothing of flags."""
    try:
        yield
    except (ValueError, FloatingPointError) as error:
        text = re.sub(r"\brow (\d+)", lambda match: f"data row {first_row + int(match[1]) + 1:,}", str(error))
        text = re.sub(
            r"\b([Cc]olumn) (\d+)", lambda match: f"{match[1]} {table.features[int(match[2])]['name']!r}", text
        )
        raise ValueError(text.replace("set jax_enable_x64", "use --dtype float64")) from error


def candidates(table: Table, flags: argparse.Namespace) -> list[Any]:
    """A model for each size and covariance type that the flags name."""
    n_classes = len(classes(table.columns))
    if flags.k is None and not n_classes:
        raise ValueError("Say how many components, as in -k 3.")
    sizes = flags.k or [n_classes]
    if sizes[0] < n_classes:
        raise ValueError(f"--label has {n_classes} classes, so -k must be at least that.")
    if flags.covariance and flags.family not in ("gaussian", "student"):
        raise ValueError(f"--family {flags.family} has no --covariance.")
    families = dict.fromkeys(_family(table.features, flags.family, each) for each in flags.covariance or ["full"])
    return [(jaxem.HMM if flags.hmm else jaxem.Mixture)(family, size) for family in families for size in sizes]


def inputs(table: Table, flags: argparse.Namespace, *, may_stream: bool) -> dict[str, Any]:
    """The arguments that `fit`, `select` and `compare` share."""
    data: dict[str, Any] = table.arrays
    if flags.hmm:
        if table.weights is not None:
            raise ValueError("With --hmm the rows are steps of one sequence, which have no --weight.")
        data = {name: [array] for name, array in data.items()}
    elif may_stream and table.x.nbytes > IN_MEMORY_BYTES:
        # Given the memory maps, a stream would keep all their pages, and job schedulers kill by that count.
        data = {"data": jaxem.Stream(table.chunks)}
    limits = {name: value for name in ("restarts", "max_passes") if (value := getattr(flags, name)) is not None}
    return {**data, **limits, "key": jax.random.key(flags.seed)}


def facts(table: Table, flags: argparse.Namespace) -> dict[str, Any]:
    return {"file": flags.file.name, "rows": len(table.x), "columns": table.columns, "notes": table.notes}


def algorithm(name: str) -> jaxem.Algorithm | None:
    return None if name == "default" else getattr(jaxem, name)()


def classes(columns: Sequence[Column]) -> list[str]:
    return next((column["levels"] for column in columns if column["role"] == "label"), [])


def _family(features: Sequence[Column], name: str, covariance: str) -> Any:
    numbers, categories = (
        [n for n, each in enumerate(features) if each["kind"] == kind] for kind in ("number", "category")
    )
    of_numbers = {
        "gaussian": jaxem.Gaussian(covariance),
        "student": jaxem.StudentT(covariance),
        "poisson": jaxem.Poisson(),
        "gamma": jaxem.Gamma(),
    }[name]
    if not categories:
        return of_numbers
    of_categories = jaxem.Categorical([len(features[n]["levels"]) for n in categories])
    return jaxem.Independent([of_numbers, of_categories], [numbers, categories]) if numbers else of_categories


def _likely_codes(table: Table) -> list[str]:
    """A component can collapse on one value of a column that has few."""
    head = table.x[: max(100, 2**20 // table.x.shape[1])]
    seen = {
        each["name"]: values[~np.isnan(values)]
        for each, values in zip(table.features, head.T, strict=True)
        if each["kind"] == "number"
    }
    return [
        f"Column {name!r} has few different values, and was read as numbers. "
        f"If they are codes, pass {flag('--categories', name)}."
        for name, values in seen.items()
        if 1 < len(np.unique(values)) <= min(FEW_VALUES, len(values) / 4)
    ]
