"""jaxem sample."""

import argparse
from collections.abc import Iterator

import jax
import numpy as np

import jaxem
from jaxem.cli.fitted import Fitted
from jaxem.cli.tables import write_csv

BATCH_VALUES = 2**20


def run(flags: argparse.Namespace) -> None:
    fitted = Fitted.load(flags.model)
    model, params, _ = fitted
    # One sequence cannot be drawn in independent parts.
    size = flags.n if model.sequential else min(flags.n, max(1, BATCH_VALUES // len(fitted.features)))

    def batches() -> Iterator[list[np.ndarray]]:
        for number, start in enumerate(range(0, flags.n, size)):
            key = jax.random.fold_in(jax.random.key(flags.seed), number)
            x, components = (np.asarray(each)[: flags.n - start] for each in jaxem.sample(model, params, key, size))
            yield [*x.T, components]

    write_csv(flags.output, [*fitted.features, fitted.latent], batches())
