"""What a fit returns, and how the best restart is chosen."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.expectation import elbo, gain
from jaxem.core.model import Model
from jaxem.core.numbers import divide
from jaxem.core.rules import Soft
from jaxem.core.status import Status
from jaxem.data.table import Table
from jaxem.fitting.history import History
from jaxem.fitting.loop import Run, for_each, passes_made


class Result(NamedTuple):
    """The outcome of a fit. Every field describes `params`."""

    params: Any
    log_likelihood: Array
    """The weighted total over rows, in nats, without regard to their labels."""
    objective: Array
    """What the algorithm maximized, labels included; for `KMeans`, the inertia."""
    converged: Array
    status_code: Array
    passes: Array
    """Rows visited, in units of the data. Seeding and the final scoring are left out."""
    history: History
    restarts: "Result | None" = None
    """The outcome of each restart, stacked along a leading axis."""

    @property
    def status(self) -> Status | Array:
        """A `Status`. Under `jit`, and for stacked results, an integer array that compares equal to one."""
        single = not trees.is_traced(self.status_code) and self.status_code.ndim == 0
        return Status(int(self.status_code)) if single else self.status_code

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!s}" for name in ("status", "log_likelihood", "passes"))
        return f"Result({fields}, params={self.params!r})"


class Verdict(NamedTuple):
    result: Result
    winner: Array
    """Its position among the restarts."""
    shortfalls: Array
    """By how many nats a row each restart falls short of it."""
    objective: Array
    """The winner's, with the sign that makes higher better."""
    unit: Array
    """The objective's worth of one nat in every row."""


@jax.jit
def conclude(model: Model, algorithm: Algorithm, runs: Run, table: Table, glimpse: Table, unfinished: Array) -> Verdict:
    """Score every run on `table`, and choose the best. Those still running get the status `unfinished`."""

    def outcome(run: Run) -> tuple[Result, Array, Array]:
        params, rule = model.canonical(run.state.params), algorithm.scoring_rule
        q = dataclasses.replace(table, labels=None).expect(model, params, Soft())
        same = table.labels is None and (isinstance(rule, Soft) or model.hard)
        own = q if same else table.expect(model, params, rule)
        objective, ending = elbo(model, params, own), jnp.where(run.status == Status.RUNNING, unfinished, run.status)
        if algorithm.noisy:
            stalled = gain(model, own, model.maximize(own)) > 10 * run.watch.allowed
            ending = jnp.where((ending == Status.CONVERGED) & stalled, Status.STALLED, ending)
        flaw = jnp.where(jnp.isfinite(objective), model.diagnose(params, glimpse), Status.NON_FINITE)
        status = jnp.where((ending == Status.RUNNING) & (flaw < Status.NON_FINITE), ending, jnp.maximum(ending, flaw))
        converged = (ending == Status.CONVERGED) & ((flaw == Status.CONVERGED) | (flaw == Status.COLLAPSED))
        passes, history = passes_made(algorithm, run, table.n_rows), run.recorder.history
        result = Result(
            params, q.bound, model.reported(objective), converged, status.astype(jnp.int32), passes, history
        )
        return result, jnp.stack([jnp.maximum(status, flaw), objective]), q.weight * model.nat(q)

    outcomes, scores, units = for_each(outcome, runs, model, table)
    winner, objectives = best(*scores.T), scores[:, 1]
    result = trees.take(outcomes, winner)._replace(restarts=outcomes)
    return Verdict(
        result, winner, divide(objectives[winner] - objectives, units[winner]), objectives[winner], units[winner]
    )


def best(status: Array, objective: Array) -> Array:
    """The position of the highest objective among the soundest runs."""
    unsoundness = jnp.maximum(status, Status.COLLAPSED - 1)
    score = jnp.where(jnp.isfinite(objective), objective, jnp.finfo(objective.dtype).min)
    return jnp.argmax(jnp.where(unsoundness == unsoundness.min(), score, -jnp.inf))
