"""A model and its data, checked and ready to fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core import trees
from jaxem.core.checks import check_type
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.data import inspection
from jaxem.data.intake import as_rows, as_table
from jaxem.data.sampling import subsample
from jaxem.data.table import Table
from jaxem.kernels import device

COPIES = 12
"""About how many arrays of the size of the statistics a restart holds at once."""


class Problem(NamedTuple):
    model: Model
    """Adapted to the data."""
    table: Table
    sample: Table
    """Rows to seed and to search on."""
    glimpse: Table
    """Fewer rows still, for measuring units and diagnosing a fit."""
    n_rows: Array
    """Of positive weight."""
    valid: Array


def pose(model: Model, data: Any, weights: Any, labels: Any, restarts: int) -> Problem:
    """Refuse what cannot be fitted. Under `jit`, faults in the values are left in `valid`."""
    check_type("model", model, Model, "a model such as jaxem.Mixture(jaxem.Gaussian(), 3)")
    rows = as_rows(data)
    if len(rows) < model.n_components:
        raise ValueError(f"The data has {len(rows)} rows, fewer than the {model.n_components} components.")
    _check_memory(model, rows.shape[1], restarts)
    table = as_table(rows, weights, labels, model.n_components)
    problem, report = _study(model, table)
    if trees.is_traced(report):
        return problem._replace(table=table, valid=report.valid_under_jit())
    inspection.explain(report, model, rows, table)
    return problem._replace(table=table)


def checked_table(model: Model, data: Any, weights: Any) -> Table:
    rows = as_rows(data)
    table = as_table(rows, weights)
    inspection.refuse_invalid(inspection.validate(model, table), model, rows, table)
    return table


def check_params(model: Model, params: Any, n_columns: int | None) -> tuple[Any, Array]:
    """Refuse invalid parameters. Return them as arrays and, for use under `jit`, whether they are valid."""
    check_type("model", model, Model, "a model such as jaxem.Mixture(jaxem.Gaussian(), 3)")
    params = model.check_shapes(params, n_columns)
    params, faults, valid = _examine(model, params)
    if not trees.is_traced(valid) and not valid:
        message, where = next((message, where) for message, where in faults.items() if np.any(where))
        raise ValueError(message.format(np.argmax(np.asarray(where))))
    return params, valid


@jax.jit
def _examine(model: Model, params: Any) -> tuple[Any, dict[str, Array], Array]:
    faults = model.faults(params)
    return model.canonical(params), faults, ~jnp.concatenate(list(faults.values())).any()


@jax.jit
def _study(model: Model, table: Table) -> tuple[Problem, inspection.Report]:
    sample = subsample(table, _sample_size(model, table.n_columns))
    glimpse = subsample(sample, max(2048, 4 * model.n_components, 2 * table.n_columns))
    report = inspection.inspect(model, table, glimpse)
    n_rows = jnp.asarray(table.n_rows if table.weights is None else jnp.sum(table.weights > 0), float_type())
    adapted = model.adapt(glimpse.block(), report.survey)
    # The table is left out, since returning it would copy it.
    return Problem(adapted, sample, sample, glimpse.aside(glimpse.labels), n_rows, report.fit_for_fitting), report


def _sample_size(model: Model, n_columns: int) -> int:
    """A few rows for each parameter of a component, and more where they are cheap: chance shapes mislead a search."""
    cost = model.row_cost(n_columns)
    ample = 0 if model.hard else min(256 * model.n_components, 2**26 // cost)
    return max(16384, 64 * model.n_components, 8 * cost // n_columns, ample)


def _check_memory(model: Model, n_columns: int, restarts: int) -> None:
    needed, available = COPIES * restarts * model.row_cost(n_columns) * float_type().itemsize, device.memory_bytes()
    if available is not None and needed > available:
        raise MemoryError(
            f"{restarts} start(s) of {model.n_components} components in {n_columns} columns need about "
            f"{needed / 1e9:,.0f} GB, and the device has {available / 1e9:,.0f} GB. Use fewer components or restarts, "
            "or a family with fewer parameters, such as Gaussian('diag')."
        )
