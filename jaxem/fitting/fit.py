"""Fitting a model to data."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.checks import check_choice, check_count, check_number, check_type
from jaxem.core.model import Model
from jaxem.core.status import Status
from jaxem.data.intake import Input, take_in
from jaxem.fitting import seeding
from jaxem.fitting.course import Course
from jaxem.fitting.driver import Driver
from jaxem.fitting.problem import Problem, check_params, pose, refuse_impossible
from jaxem.fitting.recipe import Plan, default_plan, one_method, textbook_plan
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
    progress: bool = False,
) -> Result:
    """Fit `model` to `data`, of shape (rows, columns) or (rows,), and return the best restart's `Result`.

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
        mesh: Devices to spread the rows over. Data that is sharded already stays where it is.
        progress: Whether to show progress on standard error.

    >>> model, _, x = example
    >>> result = jaxem.fit(model, x)
    >>> print(result.status, sorted(result.params.components.mean[:, 0].round().tolist()))
    converged [0.0, 4.0]
    """
    *_, result = iterate(
        model,
        data,
        key,
        algorithm=algorithm,
        restarts=restarts,
        init=init,
        weights=weights,
        labels=labels,
        fixed=fixed,
        max_passes=max_passes,
        max_seconds=max_seconds,
        tol=tol,
        mesh=mesh,
        progress=progress,
        every=np.inf,
    )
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
    progress: bool = False,
    every: float = 1,
) -> Iterator[Result]:
    """As `fit`, but yield a `Result` after each `every` passes. The last one is what `fit` would return.

    Each result is scored on all rows, which costs about half a pass. The default recipe's search precedes the first.

    >>> model, params, x = example
    >>> [float(result.passes) for result in jaxem.iterate(model, x, init=params, tol=0, max_passes=3)]
    [1.0, 2.0, 3.0]
    """
    if algorithm is not None:
        check_type("algorithm", algorithm, Algorithm, "an algorithm such as jaxem.batch_em()")
    check_number("max_passes", max_passes, lambda passes: passes >= 0, "at least 0")
    check_number("every", every, lambda passes: passes > 0, "above 0")
    for name, value in (("max_seconds", max_seconds), ("tol", tol)):
        if value is not None:
            check_number(name, value, lambda value: value >= 0, "at least 0")
    driver = Driver(max_seconds, progress)
    problem, key, init = prepare(model, take_in(model, data, weights, labels), key, init, restarts, fixed, mesh)
    problem, init, algorithm = _refuse_gradients((problem, init, algorithm))

    def results() -> Iterator[Result]:
        with driver:
            course, until = (
                Course(problem, plan(problem, algorithm, key, init, restarts, driver), key, driver, tol),
                every,
            )
            while every < np.inf and until < max_passes:
                course.advance(until)
                if course.ended:
                    break
                yield course.result(Status.RUNNING)
                until += every
            course.advance(max_passes)
            result = course.result(Status.MAX_SECONDS if driver.out_of_time else Status.MAX_PASSES)
            yield _unless_failed(result, problem)

    return results()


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

    >>> model, _, x = example
    >>> jaxem.init_params(model, x, jax.random.key(0)).weights.shape
    (2,)
    """
    if init is not None:
        check_choice("init", init, seeding.METHODS)
    problem, key, _ = prepare(model, take_in(model, data, weights, labels), key, init)
    return trees.take(seeding.seed(problem.model, problem.points, key, init or one_method(problem), 1), 0)


def prepare(
    model: Model,
    given: Input,
    key: Array | None,
    init: Any,
    restarts: int | None = None,
    fixed: Any = None,
    mesh: Mesh | None = None,
) -> tuple[Problem, Array, Any]:
    """Check what the user gave, and return the problem, the key and `init` in the forms that planning needs."""
    if restarts is not None:
        check_count("restarts", restarts)
    if isinstance(init, str):
        check_choice("init", init, seeding.METHODS)
    key = jax.random.key(0) if key is None else key
    check_type("key", key, jax.Array | np.ndarray, "a key such as jax.random.key(0)")
    if fixed is not None and (init is None or isinstance(init, str)):
        raise ValueError("fixed needs parameters as init, to hold them at. init_params gives some to edit.")
    problem = pose(model, given, restarts or 1, mesh)
    if init is not None and not isinstance(init, str):
        init, valid = check_params(model, init, given.n_columns)
        problem = problem._replace(model=problem.model.holding(init, fixed))
        if trees.is_traced(valid):
            problem = problem._replace(valid=problem.valid & valid)
    return problem, key, init


def plan(
    problem: Problem, algorithm: Algorithm | None, key: Array, init: Any, restarts: int | None, driver: Driver
) -> Plan:
    if algorithm is None:
        return default_plan(problem, key, init, restarts, driver)
    return textbook_plan(problem, algorithm, key, init, restarts)


def _unless_failed(result: Result, problem: Problem) -> Result:
    if not trees.is_traced(result) and result.status == Status.NON_FINITE:
        if problem.model.sequential and problem.model.has_likelihood:
            refuse_impossible(problem.model, result.params, problem.data)
        raise FloatingPointError(
            f"Every restart became NaN or infinite, the best of them after {float(result.passes):g} passes. The start "
            "may be too far from the data, a step size too large, or the weights too extreme. Try the default init and "
            "algorithm, rescale the data, or set jax_enable_x64."
        )
    return result


def _refuse_gradients(inputs: Any) -> Any:
    return jax.tree.map(lambda leaf: _not_differentiable(leaf) if trees.is_traced(leaf) else leaf, inputs)


@jax.custom_jvp
def _not_differentiable(inputs: Any) -> Any:
    return inputs


@_not_differentiable.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise TypeError(
        "fit cannot be differentiated through its loop. Fit on jax.lax.stop_gradient of the inputs, and pass the "
        "result's params with the inputs themselves to jaxem.fixed_point."
    )
