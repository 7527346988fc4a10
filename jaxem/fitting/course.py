"""A fit under way."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.algorithm import Algorithm
from jaxem.core.status import Status
from jaxem.core.trees import is_traced
from jaxem.fitting.driver import Driver
from jaxem.fitting.loop import Run, begin
from jaxem.fitting.problem import Problem
from jaxem.fitting.recipe import Plan
from jaxem.fitting.result import Result, conclude
from jaxem.fitting.stopping import default_tolerance


class Course:
    """Takes the starts of a plan through its algorithms, as far at a time as it is told."""

    def __init__(self, problem: Problem, plan: Plan, key: Array, driver: Driver, tol: Any) -> None:
        self._problem, self._plan, self._key, self._driver = problem, plan, key, driver
        self._tol = default_tolerance(problem.model, plan.algorithm, problem.n_rows) if tol is None else tol
        self._algorithm = plan.opening or plan.algorithm
        self._runs = self._begin(self._algorithm, plan.starts)

    @property
    def ended(self) -> bool:
        if is_traced(self._runs):
            raise ValueError("iterate yields on the host, so it cannot be used under jit or vmap. Use fit.")
        return self._driver.out_of_time or not np.any(np.asarray(self._runs.status) == Status.RUNNING)

    def advance(self, passes: Any) -> None:
        """Go on until each run has stopped, or has made `passes` passes in all."""
        if self._algorithm is not self._plan.algorithm:
            self._run(jnp.minimum(passes, 1) if isinstance(passes, jax.Array) else min(passes, 1))
            if (not isinstance(passes, jax.Array) and passes <= 1) or self._driver.out_of_time:
                return
            opened, self._algorithm = self._runs, self._plan.algorithm
            runs = self._begin(self._algorithm, opened.state.params)
            self._runs = runs._replace(passes=opened.passes, recorder=opened.recorder)
        self._run(passes)

    def result(self, unfinished: Status) -> Result:
        problem = self._problem
        return conclude(
            problem.model, self._algorithm, self._runs, problem.data, problem.glimpse, np.int32(unfinished)
        ).result

    def _begin(self, algorithm: Algorithm, params: Any) -> Run:
        problem = self._problem
        return begin(problem.model, algorithm, params, self._key, problem.data.n_rows, problem.valid)

    def _run(self, passes: Any) -> None:
        problem = self._problem
        self._runs = self._driver.run(problem.model, self._algorithm, self._runs, problem.data, self._tol, passes)
