"""Fitting a model to data."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm, check_algorithm
from jaxem.core.checks import check_choice, check_number
from jaxem.core.model import Model
from jaxem.core.status import Status
from jaxem.data.dataset import Dataset
from jaxem.data.feed import Feed, receive
from jaxem.fitting import online, programs, seeding
from jaxem.fitting.course import Course
from jaxem.fitting.driver import Driver
from jaxem.fitting.preparation import is_tiny, open_checkpoint, prepare, refuse_gradients
from jaxem.fitting.problem import refuse_impossible
from jaxem.fitting.recipe import Plan, one_method, plan, resumed_plan, textbook_plan
from jaxem.fitting.rehearsal import rehearse
from jaxem.fitting.result import Result

MAX_PASSES = 10_000


def fit(
    model: Model,
    data: Any,
    key: Array | None = None,
    *,
    algorithm: Algorithm | None = None,
    restarts: int | None = None,
    init: Any = None,
    weights: Any = None,
    labels: Any = None,
    fixed: Any = None,
    max_passes: float = MAX_PASSES,
    max_seconds: float | None = None,
    tol: float | None = None,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """Fit `model` to `data`, and return the best restart's `Result`.

    `data` has shape (rows, columns) or (rows,), or is a pair (x, y), a list of sequences or a `Stream`.

    It can be used under `jit` and `vmap`. There, input whose values would raise an error gives a status.

    Args:
        key: A key from `jax.random.key`. Without one, every call makes the same random choices.
        algorithm: A textbook algorithm such as `batch_em()`. The default searches a sample for the best optimum, by
            restarts and split-and-merge moves, and finishes with accelerated EM on all rows.
        restarts: The number of starts. A named algorithm has one unless told otherwise.
        init: `"kmeans"`, `"kmeans++"`, `"rows"`, `"assignments"`, or parameters, which the default only refines.
        weights: One per row. A row of weight 2 counts as two rows.
        labels: The component of each row, or -1 where it is unknown.
        fixed: Parameters of `init` to leave as they are: names such as `"weights"`, or a pytree of masks.
        max_passes: Each restart stops at the first step that brings it to this many passes, which may be fractional.
        max_seconds: A limit on the time, compilation included. It is checked about twice a second, between passes.
        tol: The estimated gain that may remain, in nats a row. The default runs from 1e-7 on small data to 1e-4 on
            large, and is 1e-4 for algorithms with random steps. With 0, exactly `max_passes` passes are made.
        mesh: Devices to spread the rows over. Data that is sharded already stays where it is. If it spans
            several processes, each passes only its own rows.
        checkpoint: A file that the fit is saved to from time to time. If it exists, the fit resumes from it.
        progress: Whether to show progress on standard error.

    Examples:
        >>> model, _, x = example
        >>> result = jaxem.fit(model, x)
        >>> print(result.status, sorted(result.params.components.mean[:, 0].round().tolist()))
        converged [0.0, 4.0]
    """
    *_, result = iterate(**locals(), every=np.inf)
    return result


def iterate(
    model: Model,
    data: Any,
    key: Array | None = None,
    *,
    algorithm: Algorithm | None = None,
    restarts: int | None = None,
    init: Any = None,
    weights: Any = None,
    labels: Any = None,
    fixed: Any = None,
    max_passes: float = MAX_PASSES,
    max_seconds: float | None = None,
    tol: float | None = None,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
    every: float = 1,
) -> Iterator[Result]:
    """As `fit`, but yield a `Result` after each `every` passes. The last one is what `fit` would return.

    Each result is scored on all rows, which costs about half a pass. The default recipe's search precedes the first.

    Examples:
        >>> model, params, x = example
        >>> [float(result.passes) for result in jaxem.iterate(model, x, init=params, tol=0, max_passes=3)]
        [1.0, 2.0, 3.0]
    """
    if algorithm is not None:
        check_algorithm(algorithm)
    check_number("max_passes", max_passes, lambda passes: passes >= 0, "at least 0")
    check_number("every", every, lambda passes: passes > 0, "above 0")
    for name, value in (("max_seconds", max_seconds), ("tol", tol)):
        if value is not None:
            check_number(name, value, lambda value: value >= 0, "at least 0")
    driver, source = Driver(max_seconds, progress), receive(model, data, weights, labels, mesh)
    feed = source if isinstance(source, Feed) else None
    if feed is not None and feed.hosts.count > 1 and (max_seconds is not None or feed.one_shot):
        raise ValueError("Several processes must stop together, so they take neither max_seconds nor an iterator.")
    if feed is not None and feed.one_shot:
        needs = {"restarts": (restarts or 1) > 1, "max_passes": max_passes not in (1, MAX_PASSES), "tol": bool(tol)}
        needs["iterate"] = every < np.inf
        algorithm = online.refuse_second_pass(algorithm, checkpoint=checkpoint is not None, **needs)
        return _once(model, feed, key, algorithm, init, fixed, driver)
    context = programs.context(hasty=algorithm is None and is_tiny(model, source))
    problem, key, init = context.run(prepare, model, source, key, init, restarts, fixed, mesh)
    problem, init, algorithm = refuse_gradients((problem, init, algorithm))
    options = {"algorithm": algorithm, "key": key, "init": init, "restarts": restarts, "tol": tol}
    file = None if checkpoint is None else open_checkpoint(checkpoint, model, problem, source, options)

    def results() -> Iterator[Result]:
        with driver:
            saved = None if file is None else file.read()
            if saved is None:
                if max_seconds is None:
                    rehearse(problem, algorithm, key, init, restarts, feed is not None)
                chosen = _agreed(feed, functools.partial(plan, problem, algorithm, key, init, restarts, driver))
            else:
                chosen = resumed_plan(problem, algorithm, key, init, saved.stage == "opening")
            course, until = Course(problem, chosen, key, driver, tol, feed), every
            if file is not None and not (saved is None and driver.out_of_time):  # A search cut short is not kept.
                course.keep(file, saved)
                until += every * (course.passes // every) if every < np.inf else 0
            while every < np.inf and until < max_passes:
                course.advance(until)
                if course.ended:
                    break
                yield course.result(Status.RUNNING)
                until += every
            course.advance(max_passes)
            result = course.result(Status.MAX_SECONDS if driver.out_of_time else Status.MAX_PASSES)
            yield _unless_failed(result, problem.model, [problem.data] if feed is None else feed.parts())

    return iter(functools.partial(context.run, next, results()), None)


def init_params(
    model: Model,
    data: Any,
    key: Array | None = None,
    *,
    init: str | None = None,
    weights: Any = None,
    labels: Any = None,
) -> Any:
    """The parameters that a named algorithm would start from, given the same `key` and `init`.

    Examples:
        >>> model, _, x = example
        >>> jaxem.init_params(model, x, jax.random.key(0)).weights.shape
        (2,)
    """
    if init is not None:
        check_choice("init", init, seeding.METHODS)
    problem, key, _ = prepare(model, receive(model, data, weights, labels), key, init)
    return trees.take(seeding.seed(problem.model, problem.points, key, init or one_method(problem), 1), 0)


def _agreed(feed: Feed | None, make_plan: Callable[..., Plan]) -> Plan:
    """Rounding may differ between hosts, which must all take the same steps."""
    if feed is None:
        return make_plan()
    own = make_plan(feed.census.n_rows * all(feed.hosts.on_each(lambda: feed.direct)))
    return own._replace(starts=feed.hosts.on_first(lambda: own.starts))


def _once(
    model: Model, feed: Feed, key: Array | None, algorithm: Algorithm, init: Any, fixed: Any, driver: Driver
) -> Iterator[Result]:
    size = algorithm.batch_size if isinstance(algorithm.batch_size, int) else online.AUTO_ROWS
    with driver:
        head, batches = online.peek(model, feed.placed(size))
        problem, key, init = prepare(model, head, key, init, fixed=fixed)
        start = trees.take(textbook_plan(problem, algorithm, key, init, 1).starts, 0)
        yield _unless_failed(online.single_pass(problem, algorithm, start, key, batches, driver), model, [])


def _unless_failed(result: Result, model: Model, parts: Iterable[Dataset]) -> Result:
    if not trees.is_traced(result) and result.status == Status.NON_FINITE:
        for data in parts if model.sequential and model.has_likelihood else ():
            refuse_impossible(model, result.params, data)
        raise FloatingPointError(
            f"Every restart became NaN or infinite, the best of them after {float(result.passes):g} passes. The start "
            "may be too far from the data, a step size too large, or the weights too extreme. Try the default init and "
            "algorithm, rescale the data, or set jax_enable_x64."
        )
    return result
