"""Racing algorithms against batch EM from the same starts."""

import dataclasses
import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxem.algorithms.named import batch_em
from jaxem.analysis.text import tabulate
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, check_algorithm
from jaxem.core.checks import check_number, check_type
from jaxem.core.model import Model
from jaxem.core.status import Status
from jaxem.data.intake import take_in
from jaxem.fitting.course import Course
from jaxem.fitting.driver import Driver
from jaxem.fitting.fit import MAX_PASSES
from jaxem.fitting.preparation import prepare
from jaxem.fitting.problem import Problem, checked_data
from jaxem.fitting.recipe import plan
from jaxem.fitting.steps import e_step

GROWTH = 1.1
"""Runs are scored at passes that grow by this factor, which is the resolution of a comparison."""


class Point(NamedTuple):
    """One run at one moment. Log-likelihoods are exact, and in nats a row."""

    algorithm: str
    start: int
    passes: float
    seconds: float
    log_likelihood: float
    held_out: float | None
    status: str


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The curves of a race. It prints as the table of `summary`."""

    points: list[Point]
    optima: list[float]
    """Batch EM's final log-likelihood a row, from each start."""
    within: float
    nat: float = 1.0
    """What counts as a nat. For `KMeans`, whose log-likelihood is minus half the inertia, the pooled variance."""

    def records(self) -> list[dict[str, Any]]:
        """Every point of every curve, as `pandas.DataFrame` takes them."""
        return [point._asdict() for point in self.points]

    def summary(self) -> list[dict[str, Any]]:
        """For each algorithm, medians over the starts.

        `passes` and `seconds` are those until it first came `within` of batch EM's optimum, and infinite if it never
        did. `reached` counts the starts from which it did. The log-likelihoods are its final ones, and `status` lists
        the ways in which its runs ended.
        """
        return [self._summarize(name) for name in dict.fromkeys(point.algorithm for point in self.points)]

    def _summarize(self, name: str) -> dict[str, Any]:
        curves = [
            [p for p in self.points if (p.algorithm, p.start) == (name, start)] for start in range(len(self.optima))
        ]
        arrivals = [
            next(
                ((p.passes, p.seconds) for p in curve if p.log_likelihood >= optimum - self.within * self.nat),
                (math.inf,) * 2,
            )
            for curve, optimum in zip(curves, self.optima, strict=True)
        ]
        held_out = [curve[-1].held_out for curve in curves if curve[-1].held_out is not None]
        return {
            "algorithm": name,
            "reached": sum(passes < math.inf for passes, _ in arrivals),
            "passes": statistics.median(passes for passes, _ in arrivals),
            "seconds": statistics.median(seconds for _, seconds in arrivals),
            "log_likelihood": statistics.median(curve[-1].log_likelihood for curve in curves),
            "held_out": float(np.median(held_out)) if held_out else None,
            "status": ", ".join(sorted({curve[-1].status for curve in curves})),
        }

    def __repr__(self) -> str:
        rows = [["algorithm", "status", "reached", "passes", "seconds", "log-likelihood", "held out"]]
        for each in self.summary():
            costs = [f"{each[name]:.4g}" if each[name] < math.inf else "never" for name in ("passes", "seconds")]
            scores = [f"{each[name]:.6f}" for name in ("log_likelihood", "held_out") if each[name] is not None]
            rows.append([each["algorithm"], each["status"], f"{each['reached']}/{len(self.optima)}", *costs, *scores])
        return f"To within {self.within:g} nats a row of batch EM's optimum (medians over starts):\n{tabulate(rows)}"


def compare(
    model: Model,
    data: Any,
    algorithms: Mapping[str, Algorithm | None] | Sequence[Algorithm | None],
    key: Array | None = None,
    *,
    restarts: int = 1,
    init: Any = None,
    weights: Any = None,
    labels: Any = None,
    held_out: Any = None,
    within: float = 1e-3,
    max_passes: float = 1000,
    tol: float | None = None,
) -> Comparison:
    """Run each of `algorithms` from the same `restarts` starts, and record its log-likelihood by pass and by second.

    Seeding, compilation and scoring are off the clock, and each start runs alone.

    Args:
        algorithms: By name, or as a list. `None` is the default recipe, which only refines a given start. Batch EM is
            always run, under the name `"batch_em"`.
        held_out: Rows to score as well.
        within: How near batch EM's optimum from the same start counts as reaching it, in nats a row.
        max_passes: For each of `algorithms`. Batch EM may go on until it converges.

    The other arguments are those of `fit`.

    Examples:
        >>> model, _, x = example
        >>> race = jaxem.compare(model, x, {"squarem": jaxem.squarem()})
        >>> [(row["algorithm"], row["reached"]) for row in race.summary()]
        [('batch_em', 1), ('squarem', 1)]
    """
    check_number("within", within, lambda nats: nats > 0, "above 0")
    check_number("max_passes", max_passes, lambda passes: passes > 0, "above 0")
    if tol is not None:
        check_number("tol", tol, lambda nats: nats >= 0, "at least 0")
    named = _by_name(algorithms)
    if isinstance(model, Model) and not (model.has_likelihood and model.closed_form):
        raise TypeError("compare measures likelihoods against batch EM's, so it needs those, and a closed-form M step.")
    if held_out is not None:
        checked_data(model, take_in(model, held_out))
    problem, key, init = prepare(model, take_in(model, data, weights, labels), key, init, restarts)
    stacked = plan(problem, batch_em(), key, init, restarts, Driver()).starts
    starts = [(trees.take(stacked, number), jax.random.fold_in(key, number)) for number in range(restarts)]
    weight, points = float(problem.data.weight()), []

    def race(name: str, algorithm: Algorithm | None, tol: float | None, max_passes: float) -> Any:
        for _ in _trace(problem, algorithm, *starts[0], tol, min(2, max_passes)):  # Compiles.
            pass
        for number, start in enumerate(starts):
            for result, seconds in _trace(problem, algorithm, *start, tol, max_passes):
                q = None if held_out is None else e_step(model, result.params, held_out)
                unseen = None if q is None else float(q.bound / q.weight)
                seen = float(result.log_likelihood) / weight
                points.append(Point(name, number, float(result.passes), seconds, seen, unseen, str(result.status)))
        return result.params

    last = race("batch_em", batch_em(), min(within / 100, 1e-6), max(max_passes, MAX_PASSES))
    optima = list({point.start: point.log_likelihood for point in points}.values())
    for name, algorithm in named.items():
        race(name, algorithm, tol, max_passes)
    return Comparison(
        points, optima, within, float(model.nat(e_step(model, last, data, weights=weights))) if model.hard else 1.0
    )


def _trace(
    problem: Problem, algorithm: Algorithm | None, start: Any, key: Array, tol: float | None, max_passes: float
) -> Iterator[tuple[Any, float]]:
    driver = Driver()
    course = Course(problem, plan(problem, algorithm, key, start, 1, driver), key, driver, tol)
    least = 1 if algorithm is None or algorithm.batch_size is None else 0.05
    passes = seconds = 0.0
    while True:
        result = jax.block_until_ready(course.result(Status.RUNNING if passes < max_passes else Status.MAX_PASSES))
        yield result, seconds
        if result.status != Status.RUNNING:
            return
        passes = min(max_passes, float(result.passes) + least * max(1, int((GROWTH - 1) * passes / least)))
        started = time.perf_counter()
        course.advance(passes)
        seconds += time.perf_counter() - started


def _by_name(algorithms: Any) -> dict[str, Algorithm | None]:
    check_type("algorithms", algorithms, Mapping | Sequence, "a dictionary or a list of algorithms")
    if not isinstance(algorithms, Mapping):
        algorithms = {f"algorithm {number}": each for number, each in enumerate(algorithms, 1)}
    for name, each in algorithms.items():
        if each is not None:
            check_algorithm(each, f"algorithms[{name!r}]")
        if name == "batch_em" and each != batch_em():
            raise ValueError("The name 'batch_em' is kept for batch EM itself.")
    return {str(name): each for name, each in algorithms.items() if name != "batch_em"}
