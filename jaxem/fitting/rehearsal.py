"""Going through a fit on shapes alone, so that its programs compile at once and not each in its turn."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array

from jaxem.core.algorithm import Algorithm
from jaxem.core.status import Status
from jaxem.core.trees import is_traced
from jaxem.fitting.course import Course
from jaxem.fitting.driver import Driver
from jaxem.fitting.problem import Problem
from jaxem.fitting.programs import compiling_ahead
from jaxem.fitting.recipe import plan

T = TypeVar("T")


class Understudy(Driver):
    """Takes only the turns that a fit is likely to take."""

    def repeat(self, going: Callable[[T], Any], body: Callable[[T], T], state: T, likely: bool) -> T:
        return body(state) if likely else state

    def may_need(self, needed: Array) -> bool:
        return False


def rehearse(
    problem: Problem, algorithm: Algorithm | None, key: Array, init: Any, restarts: int | None, fed: bool
) -> None:
    """Of a `fed` fit, only the planning. It does nothing for shapes that it has seen."""
    method, params = (init, None) if isinstance(init, str) else (None, init)
    arguments = problem, algorithm, key, params
    # JAX keeps a program for arrays that are tied to a device apart from one for mere shapes.
    if not (is_traced(arguments) or any(getattr(leaf, "committed", False) for leaf in jax.tree.leaves(arguments))):
        _rehearse(*arguments, method, restarts, fed)


@functools.partial(jax.jit, static_argnames=("method", "restarts", "fed"))
def _rehearse(
    problem: Problem,
    algorithm: Algorithm | None,
    key: Array,
    params: Any,
    method: str | None,
    restarts: int | None,
    fed: bool,
) -> None:
    with compiling_ahead():
        chosen = plan(problem, algorithm, key, method or params, restarts, Understudy())
        if not fed:
            course = Course(problem, chosen, key, Understudy(), None)
            course.advance(2)
            course.result(Status.MAX_PASSES)
