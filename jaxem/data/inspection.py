"""Finding what is wrong with the values in a table, and saying where."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core.hashing import scramble
from jaxem.core.model import Model
from jaxem.core.numbers import epsilon, float_type, largest_value
from jaxem.core.rows import Block, Survey
from jaxem.core.support import Support
from jaxem.core.trees import is_traced
from jaxem.data.table import Table


class Validity(NamedTuple):
    """Whether each part of a table is valid."""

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
def validate(model: Model, table: Table) -> Validity:
    def count(block: Block) -> Array:
        return jnp.sum(~model.support().admits(block.x), dtype=float_type())

    weight, weights, labels = table.weight(), table.weights, table.labels
    return Validity(
        table.sum(count, table.n_columns) == 0,
        (weight > 0) & jnp.isfinite(weight) & (weights is None or (weights >= 0).all()),
        jnp.asarray(labels is None or ((labels >= -1) & (labels < model.n_components)).all()),
    )


def refuse_invalid(validity: Validity, model: Model, rows: Any, table: Table, first_row: int = 0) -> None:
    """Raise an error that says where the fault is, unless under `jit`. `rows` is `table.x` as the user gave it."""
    if is_traced(validity):
        return
    if not validity.weights:
        raise ValueError("All weights are zero.")
    if not validity.values:
        _refuse_values(model.support(), rows, table, first_row)


def inspect(model: Model, table: Table, sample: Table) -> Report:
    """All that must be known of the data before `model` is fitted to it."""
    n_needed = model.n_components if model.support().continuous else 1
    x = table.x if table.filler is None else table.block().x
    n_distinct = _count_distinct(sample)
    if sample.n_rows < table.n_rows:
        n_distinct = lax.cond(n_distinct < n_needed, lambda: _count_distinct(table), lambda: n_distinct)
    validity, survey = validate(model, table), _survey(x)
    valid = jnp.stack(validity).all() & (n_distinct >= n_needed) & (survey.low <= survey.high).all()
    spread, size = survey.high - survey.low, jnp.maximum(jnp.abs(survey.low), jnp.abs(survey.high))
    # k-means has one variance for all columns, so only the widest must be wide enough.
    narrow = (spread > 0) & ((spread.max() if model.hard else spread) < largest_value() ** -0.8)
    flags = (each & model.support().continuous for each in (narrow, spread <= 64 * epsilon() * size))
    return Report(validity, survey, n_distinct, valid, *flags)


def explain(report: Report, model: Model, rows: Any, table: Table) -> None:
    """Raise an error for the first thing that `report` found."""
    report = jax.device_get(report)
    unobserved = report.survey.low > report.survey.high
    if report.validity.weights and unobserved.any():
        raise ValueError(f"Column {unobserved.argmax()} has no observed value: it is all NaN.")
    refuse_invalid(report.validity, model, rows, table)
    _check_resolution(report, rows, table.weights)
    if not report.fit_for_fitting:
        counted = "" if table.weights is None else " of positive weight"
        raise ValueError(
            f"The data has only {report.n_distinct} distinct rows{counted}, for {model.n_components} components."
        )


def _refuse_values(support: Support, rows: Any, table: Table, first_row: int) -> None:
    bad = ~np.asarray(support.admits(table.x.astype(float_type())))
    if table.weights is not None:
        bad &= np.asarray(table.weights)[:, None] > 0
    row, column = np.unravel_index(bad.argmax(), bad.shape)
    value, place = float(rows[row, column]), f"row {first_row + row}, column {column}"
    if np.isnan(value):
        raise ValueError(f"The data is NaN at {place}, and this model does not take missing values.")
    if np.isinf(value):
        raise ValueError(f"The data is infinite at {place}.")
    if abs(value) > largest_value():
        raise ValueError(
            f"The value {value:g} at {place} overflows {float_type()} when squared. Rescale it, or set jax_enable_x64."
        )
    raise ValueError(f"The value {value:g} at {place} must be {support.description}.")


def _survey(x: Array) -> Survey:
    def extremes(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1])

    x, infinity = lax.stop_gradient(x).astype(float_type()), float_type().type(np.inf)
    return Survey(
        *lax.reduce(
            tuple(jnp.where(jnp.isnan(x), each, x) for each in (infinity, -infinity)),
            (infinity, -infinity),
            extremes,
            (0,),
        )
    )


def _count_distinct(table: Table) -> Array:
    def fingerprints(block: Block) -> Array:
        words = lax.bitcast_convert_type(jnp.where(block.x == 0, 0, block.x), jnp.uint32).reshape(len(block.x), -1)
        return scramble(scramble(0, jnp.arange(words.shape[1]))[None], words).sum(1, dtype=jnp.uint32)

    ordered = jnp.sort(lax.stop_gradient(table).map(fingerprints, table.n_columns))
    return 1 + jnp.sum(ordered[1:] != ordered[:-1])


def _check_resolution(report: Report, rows: Any, weights: Array | None) -> None:
    """Refuse columns whose spread the working precision erases, or cannot square."""
    low, high = (np.asarray(each, np.float64) for each in report.survey)
    remedy = "rescale it" if float_type() == np.float64 else "rescale it, or set jax_enable_x64"
    for column in np.flatnonzero(report.narrow):
        raise ValueError(
            f"Column {column} runs from {low[column]:g} to {high[column]:g}, too narrow for {float_type()} "
            f"to hold its variances; {remedy}."
        )
    for column in np.flatnonzero(report.coarse):
        given = np.asarray(rows[:, column])
        given = given if weights is None else given[np.asarray(weights) > 0]
        given_spread = float(given.max()) - float(given.min())
        if given_spread > 64 * np.finfo(given.dtype if given.dtype.kind == "f" else float).eps * abs(high[column]):
            raise ValueError(
                f"Column {column} varies by only {given_spread:g} around {high[column]:g}, which {float_type()} cannot "
                f"resolve. Subtract an offset from it, {remedy}."
            )
