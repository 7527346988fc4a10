"""jaxem predict."""

import argparse
import sys
from collections.abc import Iterator

import numpy as np

import jaxem
from jaxem.cli import task
from jaxem.cli.fitted import Fitted
from jaxem.cli.tables import Column, Options, Table, beside, progress_bar, write_csv


def run(flags: argparse.Namespace) -> None:
    fitted = Fitted.load(flags.model)
    columns: list[str | Column] = [*flags.keep, fitted.latent, "probability"]
    columns += ["log_density"] * (not fitted.model.sequential)
    columns += [f"probability_{name}" for name in fitted.classes] * flags.probabilities
    with task.open_table(flags, like=fitted.features) as table:
        batches = (
            [
                chosen,
                probabilities[np.arange(len(chosen)), chosen],
                *more,
                *(probabilities.T if flags.probabilities else ()),
            ]
            for chosen, probabilities, *more in (_steps if fitted.model.sequential else _rows)(fitted, table)
        )
        kept = beside(flags.file, Options.from_flags(flags), flags.keep, batches) if flags.keep else batches
        write_csv(flags.output, columns, kept)


def _rows(fitted: Fitted, table: Table) -> Iterator[tuple[np.ndarray, ...]]:
    (model, params, _), done = fitted, 0
    with progress_bar("predicting", sys.stderr.isatty(), len(table.x)) as bar:
        for chunk in table.chunks(model.n_components):
            with task.naming_places(table, done):
                probabilities = np.asarray(jaxem.posterior(model, params, chunk["data"]))
            yield probabilities.argmax(1), probabilities, np.asarray(jaxem.log_prob(model, params, chunk["data"]))
            done += len(probabilities)
            bar.update(len(probabilities))


def _steps(fitted: Fitted, table: Table) -> Iterator[tuple[np.ndarray, ...]]:
    """The most probable path, which need not pass through each step's most probable state."""
    with task.naming_places(table):
        answers = [ask(fitted.model, fitted.params, [table.x])[0] for ask in (jaxem.predict, jaxem.posterior)]
    yield tuple(map(np.asarray, answers))
