"""What a fit returns, and how the best restart is chosen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, Request, count_batches
from jaxem.core.expectation import Expectation, elbo, gain
from jaxem.core.model import Model
from jaxem.core.numbers import divide
from jaxem.core.rules import Sampled, Soft
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.table import Table
from jaxem.fitting.history import History
from jaxem.fitting.loop import Run, for_each
from jaxem.fitting.programs import program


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


class Scores(NamedTuple):
    """The expectations whose bounds are the likelihood, and the algorithm's own objective."""

    plain: Expectation
    own: Expectation


def score(
    model: Model, algorithm: Algorithm, labeled: bool, expect: Callable[[Request, bool], Expectation], params: Any
) -> Scores:
    """`expect` answers a request, with the labels or without."""
    if not model.has_bound:
        drawn = expect(Request(params, Sampled(16), jax.random.key(0)), labeled)
        return Scores(drawn, drawn)
    plain, rule = expect(Request(params), False), algorithm.scoring_rule
    same = not labeled and (isinstance(rule, Soft) or model.hard)
    return Scores(plain, plain if same else expect(Request(params, rule), labeled))


@program()
def conclude(
    model: Model, algorithm: Algorithm, runs: Run, data: Dataset, glimpse: Table, unfinished: Array
) -> Verdict:
    """Score every run on `data`, and choose the best. Those still running get the status `unfinished`."""

    def expect(request: Request, labeled: bool) -> Expectation:
        return (data if labeled else data.changed(labels=None)).expect(model, *request[:3])

    def scores(params: Any) -> Scores:
        return score(model, algorithm, data.labeled, expect, model.canonical(params))

    scored = for_each(scores, runs.state.params, model, data)
    return choose(model, algorithm, runs, scored, glimpse, unfinished, count_batches(data.n_rows, algorithm.batch_size))


def choose(
    model: Model, algorithm: Algorithm, runs: Run, scored: Scores, glimpse: Table, unfinished: Array, n_batches: int
) -> Verdict:
    def outcome(each: tuple[Run, Scores]) -> tuple[Result, Array, Array]:
        run, (q, own) = each
        params = own.params
        objective, ending = elbo(model, params, own), jnp.where(run.status == Status.RUNNING, unfinished, run.status)
        if algorithm.noisy and model.has_statistics:
            stalled = gain(model, own, model.maximize(own)) > 10 * run.watch.allowed
            ending = jnp.where((ending == Status.CONVERGED) & stalled, Status.STALLED, ending)
        flaw = jnp.where(jnp.isfinite(objective), model.diagnose(params, glimpse), Status.NON_FINITE)
        status = jnp.where((ending == Status.RUNNING) & (flaw < Status.NON_FINITE), ending, jnp.maximum(ending, flaw))
        converged = (ending == Status.CONVERGED) & ((flaw == Status.CONVERGED) | (flaw == Status.COLLAPSED))
        passes, history = run.passes + run.tally.steps / n_batches, run.recorder.history
        likelihood, merit = q.bound if model.has_likelihood else None, model.merit(params, objective)
        if merit is None and len(runs.status) > 1:
            raise ValueError("This model has no objective that could rank restarts. Give it a score, or use one start.")
        result = Result(
            params, likelihood, model.reported(objective), converged, status.astype(jnp.int32), passes, history
        )
        scores = jnp.stack([jnp.maximum(status, flaw), objective if merit is None else merit])
        return result, scores, q.weight * model.nat(q)

    outcomes, scores, units = for_each(outcome, (runs, scored), model, Dataset((glimpse,)))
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
