"""A model and its data, checked and ready to fit."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxem.core import trees
from jaxem.core.model import Model, check_model
from jaxem.core.numbers import as_floats, float_type
from jaxem.core.rows import Survey
from jaxem.data import inspection, sharding
from jaxem.data.dataset import Dataset, place
from jaxem.data.feed import Feed
from jaxem.data.input import Input
from jaxem.data.sampling import as_points, draw_sample, subsample
from jaxem.data.survey import survey_of
from jaxem.data.table import Table
from jaxem.fitting.programs import program
from jaxem.kernels import device

COPIES = 12
"""About how many arrays of the size of the statistics a restart holds at once."""
GROWTH = 8
"""How much larger a second sample is, where the first cannot tell two optima apart or has missed a cluster."""


class Problem(NamedTuple):
    model: Model
    """Adapted to the data."""
    data: Dataset
    sample: Dataset
    """Rows to search on."""
    points: Table
    """The sample's rows, or its single steps, to seed and to move components on."""
    glimpse: Table
    """Fewer points still, for measuring units and diagnosing a fit."""
    n_rows: Array
    """The rows, or the steps, of positive weight."""
    valid: Array


def pose(model: Model, source: Input | Feed, restarts: int = 1, mesh: Mesh | None = None) -> Problem:
    """Refuse what cannot be fitted. Under `jit`, faults in the values are left in `valid`.

    The problem of a feed holds a random sample of it, as large as the largest that a search would draw.
    """
    if not isinstance(source, Feed):
        return _pose(model, source, restarts, mesh)
    pool, survey = source.study(lambda n_columns: larger_size(model, n_columns))
    return _pose(model, pool, restarts, None, survey)._replace(n_rows=as_floats(float(source.census.n_counted)))


def _pose(model: Model, given: Input, restarts: int, mesh: Mesh | None, survey: Survey | None = None) -> Problem:
    size = len(given.values) if given.sequential else given.n_rows
    if size < model.n_components and (model.support().continuous or not model.sequential):
        unit = "steps" if given.sequential else "rows"
        raise ValueError(f"The data has {size} {unit}, fewer than the {model.n_components} components.")
    _check_memory(model, given.n_columns, restarts)
    data = place(model, given, mesh)
    problem, report = sharding.gather(_study(model, data, survey), data.mesh)
    if trees.is_traced(report):
        return problem._replace(data=data, valid=report.valid_under_jit())
    inspection.explain(report, model, given)
    return problem._replace(data=data)


def checked_data(model: Model, given: Input) -> Dataset:
    data = place(model, given)
    inspection.refuse_invalid(inspection.validate(model, data), model, given)
    return data


def check_params(model: Model, params: Any, n_columns: int | None) -> tuple[Any, Array]:
    """Refuse invalid parameters. Return them as arrays and, for use under `jit`, whether they are valid."""
    check_model(model)
    params = model.check_shapes(params, n_columns)
    params, faults, valid = _examine(model, params)
    if not trees.is_traced(valid) and not valid:
        message, where = next((message, where) for message, where in faults.items() if np.any(where))
        raise ValueError(message.format(np.argmax(np.asarray(where))))
    return params, valid


def refuse_impossible(model: Model, params: Any, data: Dataset) -> None:
    """Name the sequences that zeros among the parameters rule out."""
    found = np.sort(np.concatenate(jax.device_get(_impossible(model, params, data))))
    if len(found := found[found >= 0]):
        others = f" (as do {len(found) - 1} more)" * (len(found) > 1)
        raise ValueError(
            f"Sequence {found[0]} has probability 0{others}: the model cannot derive it, and zeros among its "
            "parameters stay zero. log_prob gives such sequences -inf. Give them weight 0, or change the start."
        )


@program()
def _impossible(model: Model, params: Any, data: Dataset) -> tuple[Array, ...]:
    def numbers(table: Table, model: Model, params: Any) -> Array:
        block = table.block()
        return jnp.where((model.log_prob(params, table) == -jnp.inf) & (block.weights > 0), block.numbers, -1)

    return data.each(numbers, model, params)


@program()
def _examine(model: Model, params: Any) -> tuple[Any, dict[str, Array], Array]:
    faults = model.faults(params)
    return model.canonical(params), faults, ~jnp.concatenate(list(faults.values())).any()


@program()
def _study(model: Model, data: Dataset, survey: Survey | None) -> tuple[Problem, inspection.Report]:
    size = sample_size(model, data.n_columns)
    sample, survey = draw_sample(data, size), survey or survey_of(data)
    points = as_points(sample, size)
    glimpse = subsample(points, max(2048, 4 * model.n_components, 2 * points.x.shape[-1]))
    report = inspection.inspect(model, data, glimpse, survey)
    n_rows = data.total(lambda table: dataclasses.replace(table, weights=_counted(table.weights)).weight())
    adapted, glimpse = model.adapt(glimpse.block(), survey), glimpse.aside(glimpse.labels)
    # The data is left out, since returning it would copy it.
    return Problem(adapted, sample, sample, points, glimpse, n_rows, report.fit_for_fitting), report


def _counted(weights: Array | None) -> Array | None:
    return None if weights is None else (weights > 0).astype(float_type())


def sample_size(model: Model, n_columns: int) -> int:
    """A few rows for each parameter of a component, and more where they are cheap: chance shapes mislead a search."""
    cost = model.row_cost(n_columns)
    ample = 0 if model.hard else min(256 * model.n_components, 2**26 // cost)
    return max(16384, 64 * model.n_components, 8 * cost // n_columns, ample)


def larger_size(model: Model, n_columns: int) -> int:
    """That of a second sample."""
    size = sample_size(model, n_columns)
    return max(size, min(GROWTH * size, 2**25 // n_columns))


def _check_memory(model: Model, n_columns: int, restarts: int) -> None:
    needed, available = COPIES * restarts * model.row_cost(n_columns) * float_type().itemsize, device.memory_bytes()
    if available is not None and needed > available:
        raise MemoryError(
            f"{restarts} start(s) of {model.n_components} components in {n_columns} columns need about "
            f"{needed / 1e9:,.0f} GB, and the device has {available / 1e9:,.0f} GB. Use fewer components or restarts, "
            "or a family with fewer parameters, such as Gaussian('diag')."
        )
