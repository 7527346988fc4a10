"""When a run has converged. The rule is applied once a pass."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, Info
from jaxem.core.model import Model
from jaxem.core.numbers import as_floats, epsilon
from jaxem.core.status import Status
from jaxem.fitting.programs import program

PATIENCE = 16
"""Passes without a new peak that end a collapsed run."""


class Watch(NamedTuple):
    seen: Array
    objective: Array
    checked_at: Array
    checked_objective: Array
    streak: Array
    """Checks passed in a row."""
    peak: Array
    allowed: Array
    """The tolerance, in the units of the objective."""


def new_watch() -> Watch:
    zero, lowest = jnp.int32(0), as_floats(-jnp.inf)
    return Watch(zero, as_floats(0), zero, lowest, zero, lowest, as_floats(0))


@program()
def default_tolerance(model: Model, algorithm: Algorithm, n_rows: Array, starts: Any) -> Array:
    """In nats a row: close to rounding on small data, where passes are cheap and totals get compared."""
    if not model.has_bound:
        # Without its entropy the objective has a slope, and moves this far as a parameter does by 0.1 standard errors.
        return 0.1 / jnp.sqrt(n_rows)
    # With a vocabulary's worth of parameters, EM crawls for thousands of passes as it fits single rare words.
    size = sum(leaf[0].size for leaf in jax.tree.leaves(starts)) if model.sequential else 0
    return jnp.clip(1e-11 * n_rows + 1e-13 * size**2, 1e-4 if algorithm.noisy else 1e-7, 1e-4)


def judge(
    model: Model, algorithm: Algorithm, params: Any, watch: Watch, info: Info, tol: Array, unit: Array
) -> tuple[Watch, Array]:
    """The next watch and the run's status. `unit` is the objective's worth of one nat in every row."""
    seen = watch.seen + 1
    # A noisy objective is averaged over the passes since the last check.
    mean = trees.blend(watch.objective, info.objective, 1 / as_floats(seen - watch.checked_at))
    objective = mean if algorithm.noisy else info.objective
    allowed, rounding = tol * unit, 4 * epsilon() * (jnp.abs(objective) + unit)
    change = objective - watch.checked_objective
    # A collapsed component is so narrow that the rounding of its rows shakes the objective by more than any tolerance.
    shaking = model.collapsed(params) & (objective <= watch.peak) & jnp.isfinite(info.remaining)
    if algorithm.estimates_remaining:
        due, level, patience = jnp.asarray(True), change >= -(allowed + 64 * rounding), PATIENCE
    else:
        # Over a window that grows with the run, the gain just made is about the gain that remains, even at a rate 1/t.
        due, level, patience = 2 * seen >= 3 * watch.checked_at, jnp.abs(change) <= allowed + rounding, 2
        # Short windows would take any slow climb for a level, and an early dip for noise.
        level, shaking = level & (seen >= 5), shaking & (seen >= PATIENCE)
    settled = level & (info.remaining <= allowed)
    streak = jnp.where((settled | shaking) & (tol > 0), watch.streak + 1, 0)
    peak = jnp.where(jnp.isfinite(info.remaining), jnp.maximum(watch.peak, objective), -jnp.inf)
    watch = watch._replace(seen=seen, objective=objective)
    watch = trees.select(due, Watch(seen, objective, seen, objective, streak, peak, allowed), watch)
    fell = model.has_bound & (objective < peak - (1e-3 * unit + 100 * allowed + 64 * rounding))
    running = (watch.streak < jnp.where(settled, 2, patience)) | info.provisional
    return watch, jnp.where(running, Status.RUNNING, jnp.where(fell, Status.DECREASED, Status.CONVERGED))
