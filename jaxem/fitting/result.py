"""What a fit returns, and how the best restart is chosen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.expectation import elbo
from jaxem.core.model import Model
from jaxem.core.rules import Soft
from jaxem.core.status import Status
from jaxem.data.passes import expect
from jaxem.data.table import Table
from jaxem.fitting.history import History
from jaxem.fitting.loop import Run, for_each, passes_made


class Result(NamedTuple):
    """The outcome of a fit. Every field describes `params`."""

    params: Any
    log_likelihood: Array
    """The weighted total over rows, in nats."""
    objective: Array
    """What the algorithm maximized; for `KMeans`, the inertia."""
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


@jax.jit
def conclude(model: Model, algorithm: Algorithm, runs: Run, table: Table, sample: Table, unfinished: Array) -> Result:
    """Score every run on all rows, and return the best. Those still running get the status `unfinished`."""

    def outcome(run: Run) -> tuple[Result, Array]:
        params = run.state.params
        q = expect(model, params, table, Soft())
        rule = algorithm.scoring_rule
        objective = elbo(model, params, q if isinstance(rule, Soft) else expect(model, params, table, rule))
        ending = jnp.where(run.status == Status.RUNNING, unfinished, run.status)
        flaw = jnp.where(jnp.isfinite(objective), model.diagnose(params, sample), Status.NON_FINITE)
        status = jnp.maximum(ending, flaw).astype(jnp.int32)
        converged = (ending == Status.CONVERGED) & ((flaw == Status.CONVERGED) | (flaw == Status.COLLAPSED))
        passes = passes_made(algorithm, run, table.n_rows)
        result = Result(params, q.bound, model.reported(objective), converged, status, passes, run.recorder.history)
        return result, objective

    outcomes, objectives = for_each(outcome, runs, model, table)
    return trees.take(outcomes, best(outcomes.status_code, objectives))._replace(restarts=outcomes)


def best(status: Array, objective: Array) -> Array:
    """The position of the highest objective among the soundest runs."""
    unsoundness = jnp.maximum(status, Status.COLLAPSED - 1)
    score = jnp.where(jnp.isfinite(objective), objective, jnp.finfo(objective.dtype).min)
    return jnp.argmax(jnp.where(unsoundness == unsoundness.min(), score, -jnp.inf))
