"""A fit under way."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.core.algorithm import Algorithm
from jaxem.core.status import Status
from jaxem.core.trees import is_traced
from jaxem.data import sharding
from jaxem.data.feed import Feed
from jaxem.fitting import host_loop
from jaxem.fitting.driver import Driver
from jaxem.fitting.loop import Run, begin
from jaxem.fitting.problem import Problem
from jaxem.fitting.recipe import Plan
from jaxem.fitting.result import Result, conclude
from jaxem.fitting.stopping import default_tolerance
from jaxem.storage.checkpoints import Checkpoint, Saved


class Course:
    """Takes the starts of a plan through its algorithms, as far at a time as it is told.

    With a `feed`, the problem's own data is only a sample of it.
    """

    def __init__(
        self, problem: Problem, plan: Plan, key: Array, driver: Driver, tol: Any, feed: Feed | None = None
    ) -> None:
        self._problem, self._plan, self._key, self._driver, self._feed = problem, plan, key, driver, feed
        self._tol = (
            default_tolerance(problem.model, plan.algorithm, problem.n_rows, plan.starts) if tol is None else tol
        )
        self._algorithm = plan.opening or plan.algorithm
        self._runs = self._begin(self._algorithm, plan.starts)
        self._checkpoint: Checkpoint | None = None

    @property
    def ended(self) -> bool:
        if is_traced(self._runs):
            raise ValueError("iterate yields on the host, so it cannot be used under jit or vmap. Use fit.")
        return self._driver.out_of_time or not np.any(np.asarray(self._runs.status) == Status.RUNNING)

    @property
    def passes(self) -> float:
        """The most whole passes that any run has made."""
        return float(np.max(self._runs.passes))

    def keep(self, checkpoint: Checkpoint, saved: Saved | None) -> None:
        """Go on from `saved`, if there is any, and save to `checkpoint` from now on."""
        self._checkpoint = checkpoint
        if saved is not None:
            self._runs = saved.restore(self._runs)
        self._save(self._runs)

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
        model, data, glimpse = self._problem.model, self._problem.data, self._problem.glimpse
        self._save(self._runs, last=unfinished != Status.RUNNING)
        if self._feed is not None:
            return host_loop.conclude(
                model, self._algorithm, self._runs, self._feed, glimpse, np.int32(unfinished)
            ).result
        result = conclude(model, self._algorithm, self._runs, data, glimpse, np.int32(unfinished)).result
        return sharding.gather(result, data.mesh)

    def _begin(self, algorithm: Algorithm, params: Any) -> Run:
        problem = self._problem
        n_rows = problem.data.n_rows if self._feed is None else self._feed.census.n_rows
        return begin(problem.model, algorithm, params, self._key, n_rows, problem.valid)

    def _run(self, passes: Any) -> None:
        model, data = self._problem.model, self._feed or self._problem.data
        self._runs = self._driver.run(model, self._algorithm, self._runs, data, self._tol, passes, self._save)

    def _save(self, runs: Run, last: bool = False) -> None:
        if self._checkpoint is not None:
            self._checkpoint.offer("finish" if self._algorithm is self._plan.algorithm else "opening", runs, last)
