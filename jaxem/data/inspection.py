"""Finding what is wrong with the values in a table, and saying where."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core.hashing import scramble
from jaxem.core.numbers import epsilon, float_type
from jaxem.core.rows import Block, Survey
from jaxem.data.table import Table


class Report(NamedTuple):
    survey: Survey
    in_range: Array
    weights_valid: Array
    n_distinct: Array
    """Exact if it is less than the number that was asked for."""

    def valid(self, n_needed: int) -> Array:
        return self.in_range & self.weights_valid & (self.n_distinct >= n_needed)


def inspect(table: Table, sample: Table, n_needed: int) -> Report:
    x = table.x if table.weights is None else jnp.where(table.weights[:, None] > 0, table.x, table.filler[None])
    n_distinct = _count_distinct(sample)
    if sample.n_rows < table.n_rows:
        n_distinct = lax.cond(n_distinct < n_needed, lambda: _count_distinct(table), lambda: n_distinct)
    survey = _survey(x)
    weight = table.weight()
    weights_valid = (weight > 0) & jnp.isfinite(weight) & (table.weights is None or (table.weights >= 0).all())
    return Report(survey, (jnp.abs(jnp.stack(survey)) <= largest_value()).all(), weights_valid, n_distinct)


def explain(report: Report, rows: Any, table: Table, n_needed: int) -> None:
    """Raise an error for the first thing that `report` found. `rows` is the table's `x` as the user gave it."""
    report = jax.device_get(report)
    if not report.weights_valid:
        _refuse_weights(np.asarray(table.weights))
    if not report.in_range:
        refuse_out_of_range(rows, table.weights)
    _check_resolution(report.survey, rows, table.weights)
    if report.n_distinct < n_needed:
        counted = "" if table.weights is None else " of positive weight"
        raise ValueError(
            f"The data has only {report.n_distinct} distinct rows{counted}, too few for {n_needed} components."
        )


def largest_value() -> float:
    """Beyond this, sums of squares could overflow."""
    return float(np.finfo(float_type()).max) ** 0.4


def in_range(table: Table) -> Array:
    def count(block: Block) -> Array:
        return jnp.sum(~(jnp.abs(block.x) <= largest_value()), dtype=float_type())

    return table.sum(count, table.n_columns) == 0


def refuse_out_of_range(rows: Any, weights: Array | None = None, first_row: int = 0) -> None:
    rows = np.asarray(rows)
    bad = ~(np.abs(rows) <= np.float64(largest_value()))
    if weights is not None:
        bad &= np.asarray(weights)[:, None] > 0
    row, column = np.unravel_index(bad.argmax(), bad.shape)
    value, place = float(rows[row, column]), f"row {first_row + row}, column {column}"
    if np.isnan(rows[:, column]).all() and len(rows) > 1:
        raise ValueError(f"Column {column} has no observed value: it is all NaN.")
    if np.isnan(value):
        raise ValueError(f"The data is NaN at {place}, and this model does not take missing values.")
    if np.isinf(value):
        raise ValueError(f"The data is infinite at {place}.")
    raise ValueError(
        f"The value {value:g} at {place} overflows {float_type()} when squared. Rescale it, or set jax_enable_x64."
    )


def _survey(x: Array) -> Survey:
    def extremes(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1])

    x, infinity = lax.stop_gradient(x).astype(float_type()), float_type().type(np.inf)
    return Survey(*lax.reduce((x, x), (infinity, -infinity), extremes, (0,)))


def _count_distinct(table: Table) -> Array:
    def fingerprints(block: Block) -> Array:
        words = lax.bitcast_convert_type(jnp.where(block.x == 0, 0, block.x), jnp.uint32).reshape(len(block.x), -1)
        return scramble(scramble(0, jnp.arange(words.shape[1]))[None], words).sum(1, dtype=jnp.uint32)

    ordered = jnp.sort(lax.stop_gradient(table).map(fingerprints, table.n_columns))
    return 1 + jnp.sum(ordered[1:] != ordered[:-1])


def _refuse_weights(weights: np.ndarray) -> None:
    bad = ~np.isfinite(weights) | (weights < 0)
    if bad.any():
        raise ValueError(f"weights must be finite and not negative, but row {bad.argmax()} has {weights[bad][0]}.")
    raise ValueError("The weights' sum overflows; rescale them." if weights.any() else "All weights are zero.")


def _check_resolution(survey: Survey, rows: Any, weights: Array | None) -> None:
    """Refuse columns whose spread the working precision erases, or cannot square."""
    low, high = (np.asarray(each, np.float64) for each in survey)
    spread, size = high - low, np.maximum(np.abs(low), np.abs(high))
    remedy = "rescale it" if float_type() == np.float64 else "rescale it, or set jax_enable_x64"
    for column in np.flatnonzero((spread > 0) & (spread < largest_value() ** -0.8)):
        raise ValueError(
            f"Column {column} runs from {low[column]:g} to {high[column]:g}, too narrow for {float_type()} "
            f"to hold its variances; {remedy}."
        )
    for column in np.flatnonzero(spread <= 64 * epsilon() * size):
        given = np.asarray(rows[:, column])
        given = given if weights is None else given[np.asarray(weights) > 0]
        given_spread = float(given.max()) - float(given.min())
        if given_spread > 64 * np.finfo(given.dtype if given.dtype.kind == "f" else float).eps * size[column]:
            raise ValueError(
                f"Column {column} varies by only {given_spread:g} around {high[column]:g}, which {float_type()} cannot "
                f"resolve. Subtract an offset from it, {remedy}."
            )
