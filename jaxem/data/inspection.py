"""Finding what is wrong with the values in the data, and saying where."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, epsilon, float_type, largest_value
from jaxem.core.rows import Block, Survey
from jaxem.core.support import Support
from jaxem.data.arrays import narrowed
from jaxem.data.dataset import Dataset
from jaxem.data.input import Input
from jaxem.data.survey import count_distinct
from jaxem.data.table import Table


class Validity(NamedTuple):
    """Whether each part of the data is valid."""

    values: Array
    weights: Array
    labels: Array


class Report(NamedTuple):
    validity: Validity
    survey: Survey
    n_distinct: Array
    """Exact if it is less than the model needs."""
    fit_for_fitting: Array
    narrow: Array
    """The columns whose variances would underflow."""
    coarse: Array
    """The columns that span only a few representable numbers."""

    def valid_under_jit(self) -> Array:
        """There, a column that the cast has made constant cannot be told from one that was."""
        return self.fit_for_fitting & ~self.narrow.any() & ~(self.coarse & (self.survey.high > self.survey.low)).any()


@jax.jit
def validate(model: Model, data: Dataset) -> Validity:
    def count(table: Table) -> Array:
        def bad_values(block: Block) -> Array:
            return jnp.sum(~model.support().admits(block.x[:, :, 1] if table.sparse else block.x), dtype=float_type())

        steps = table.steps()
        weights, labels = table.weights, steps.labels
        counts = [
            steps.sum(bad_values, steps.x[0].size),
            0 if weights is None else jnp.sum(~(weights >= 0)),
            0 if labels is None else jnp.sum((labels < -1) | (labels >= model.n_components), where=_counted(steps)),
        ]
        return jnp.stack(as_floats(counts))

    values, weights, labels = data.total(count) == 0
    return Validity(values, weights & (data.weight() > 0) & jnp.isfinite(data.weight()), labels)


def refuse_invalid(validity: Validity, model: Model, given: Input) -> None:
    """Raise an error that says where the fault is, unless under `jit`."""
    if trees.is_traced(validity):
        return
    if not validity.weights:
        raise ValueError("All weights are zero.")
    if not validity.values:
        refuse_values(model.support(), given)


def inspect(model: Model, data: Dataset, points: Table, survey: Survey) -> Report:
    """All that must be known of the data before `model` is fitted to it."""
    n_needed = model.n_components if model.support().continuous else 1
    n_distinct = count_distinct(Dataset((points,)), n_needed) if n_needed > 1 else jnp.asarray(1)
    if points.n_rows < data.size and n_needed > 1:
        n_distinct = lax.cond(n_distinct < n_needed, lambda: count_distinct(data, n_needed), lambda: n_distinct)
    validity = validate(model, data)
    valid = jnp.stack(validity).all() & (n_distinct >= n_needed) & (survey.low <= survey.high).all()
    spread, size = survey.high - survey.low, jnp.maximum(jnp.abs(survey.low), jnp.abs(survey.high))
    # k-means has one variance for all columns, so only the widest must be wide enough.
    narrow = (spread > 0) & ((spread.max() if model.hard else spread) < largest_value() ** -0.8)
    flags = (each & model.support().continuous for each in (narrow, spread <= 64 * epsilon() * size))
    return Report(validity, survey, n_distinct, valid, *flags)


def explain(report: Report, model: Model, given: Input) -> None:
    """Raise an error for the first thing that `report` found."""
    report = jax.device_get(report)
    unobserved = report.survey.low > report.survey.high
    if report.validity.weights and unobserved.any():
        raise ValueError(f"Column {unobserved.argmax()} has no observed value: it is all NaN.")
    refuse_invalid(report.validity, model, given)
    _check_resolution(report, given)
    if not report.fit_for_fitting:
        counted = ("steps" if given.sequential else "rows") + ("" if given.weights is None else " of positive weight")
        raise ValueError(
            f"The data has only {report.n_distinct} distinct {counted}, for {model.n_components} components."
        )


def refuse_values(support: Support, given: Input) -> None:
    """Raise an error for the first value that cannot be scored."""
    values, counted = given.values[:, 1:] if given.sparse else given.values, given.counted()
    size = max(1, 2**22 // values.shape[1])
    for start in range(0, len(values), size):
        chunk = np.asarray(narrowed(values[start : start + size]), float_type())
        bad = ~np.asarray(support.admits(jnp.asarray(chunk)))
        if given.sequential:
            bad &= ~np.isnan(chunk).all(1, keepdims=True)
        if counted is not None:
            bad &= counted[start : start + size, None]
        if bad.any():
            position, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
            value, place = float(values[start + position, column]), given.place(start + position, column)
            raise ValueError(_fault(value, place, support.describe(column)))
    raise ValueError("The data has no observed value: it is all NaN.")


def _fault(value: float, place: str, requirement: str) -> str:
    if np.isnan(value):
        return f"The data is NaN at {place}, and this model does not take missing values there."
    if np.isinf(value):
        return f"The data is infinite at {place}."
    if abs(value) > largest_value():
        return (
            f"The value {value:g} at {place} overflows {float_type()} when squared. Rescale it, or set jax_enable_x64."
        )
    return f"The value {value:g} at {place} must be {requirement}."


def _counted(table: Table) -> Array | None:
    return None if table.weights is None else table.weights > 0


def _check_resolution(report: Report, given: Input) -> None:
    """Refuse columns whose spread the working precision erases, or cannot square."""
    low, high = (np.asarray(each, np.float64) for each in report.survey)
    remedy = "rescale it" if float_type() == np.float64 else "rescale it, or set jax_enable_x64"
    for column in np.flatnonzero(report.narrow):
        raise ValueError(
            f"Column {column} runs from {low[column]:g} to {high[column]:g}, too narrow for {float_type()} "
            f"to hold its variances; {remedy}."
        )
    for column in np.flatnonzero(report.coarse):
        values, counted = np.asarray(given.values[:, column]), given.counted()
        values = values if counted is None else values[counted]
        given_spread = float(np.nanmax(values)) - float(np.nanmin(values))
        if given_spread > 64 * np.finfo(values.dtype if values.dtype.kind == "f" else float).eps * abs(high[column]):
            raise ValueError(
                f"Column {column} varies by only {given_spread:g} around {high[column]:g}, which {float_type()} cannot "
                f"resolve. Subtract an offset from it, {remedy}."
            )
