"""What a fit returns, and how the best restart is chosen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.expectation import Expectation, elbo, gain
from jaxem.core.model import Model
from jaxem.core.numbers import divide
from jaxem.core.rules import Sampled, Soft
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.table import Table
from jaxem.fitting.history import History
from jaxem.fitting.loop import Run, for_each, passes_made


class Result(NamedTuple):
    """The outcome of a fit. Every field describes `params`."""

    params: Any
    log_likelihood: Any
    """The weighted total over rows, in nats, without regard to their labels. None where it cannot be computed."""
    objective: Array
    """What the algorithm maximized, with priors and labels; for `KMeans`, the inertia."""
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
def conclude(
    model: Model, algorithm: Algorithm, runs: Run, data: Dataset, glimpse: Table, unfinished: Array
) -> Verdict:
    """Score every run on `data`, and choose the best. Those still running get the status `unfinished`."""

    def outcome(run: Run) -> tuple[Result, Array, Array]:
        params = model.canonical(run.state.params)
        q, own = _score(model, algorithm, params, data)
        objective, ending = elbo(model, params, own), jnp.where(run.status == Status.RUNNING, unfinished, run.status)
        if algorithm.noisy and model.has_statistics:
            stalled = gain(model, own, model.maximize(own)) > 10 * run.watch.allowed
            ending = jnp.where((ending == Status.CONVERGED) & stalled, Status.STALLED, ending)
        flaw = jnp.where(jnp.isfinite(objective), model.diagnose(params, glimpse), Status.NON_FINITE)
        status = jnp.where((ending == Status.RUNNING) & (flaw < Status.NON_FINITE), ending, jnp.maximum(ending, flaw))
        converged = (ending == Status.CONVERGED) & ((flaw == Status.CONVERGED) | (flaw == Status.COLLAPSED))
        passes, history = passes_made(algorithm, run, data.n_rows), run.recorder.history
        likelihood, merit = q.bound if model.has_likelihood else None, model.merit(params, objective)
        if merit is None and len(runs.status) > 1:
            raise ValueError("This model has no objective that could rank restarts. Give it a score, or use one start.")
        result = Result(
            params, likelihood, model.reported(objective), converged, status.astype(jnp.int32), passes, history
        )
        scores = jnp.stack([jnp.maximum(status, flaw), objective if merit is None else merit])
        return result, scores, q.weight * model.nat(q)

    outcomes, scores, units = for_each(outcome, runs, model, data)
    winner, objectives = best(*scores.T), scores[:, 1]
    result = trees.take(outcomes, winner)._replace(restarts=outcomes)
    return Verdict(
        result, winner, divide(objectives[winner] - objectives, units[winner]), objectives[winner], units[winner]
    )


def _score(model: Model, algorithm: Algorithm, params: Any, data: Dataset) -> tuple[Expectation, Expectation]:
    """The expectations whose bounds are the likelihood, and the algorithm's own objective."""
    if not model.has_bound:
        return (data.expect(model, params, Sampled(16), jax.random.key(0)),) * 2
    q, rule = data.changed(labels=None).expect(model, params, Soft()), algorithm.scoring_rule
    same = not data.labeled and (isinstance(rule, Soft) or model.hard)
    return q, q if same else data.expect(model, params, rule)


def best(status: Array, objective: Array) -> Array:
    """The position of the highest objective among the soundest runs."""
    unsoundness = jnp.maximum(status, Status.COLLAPSED - 1)
    score = jnp.where(jnp.isfinite(objective), objective, jnp.finfo(objective.dtype).min)
    return jnp.argmax(jnp.where(unsoundness == unsoundness.min(), score, -jnp.inf))
