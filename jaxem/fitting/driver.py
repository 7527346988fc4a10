"""Calling the loop in slices, which leaves room for progress, a deadline and Ctrl-C."""

import math
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax import Array, lax
from tqdm import tqdm

from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.model import Model
from jaxem.core.numbers import float_type
from jaxem.data import sharding
from jaxem.data.dataset import Dataset
from jaxem.data.feed import Feed
from jaxem.fitting import host_loop
from jaxem.fitting.loop import Limits, Run, advance

T = TypeVar("T")

SLICE_SECONDS = 0.4

NEEDS_THE_HOST = (
    "progress, max_seconds, checkpoint and a Stream need the host, so they cannot be used under jit or vmap."
)


class Driver:
    """The host's side of one fit."""

    def __init__(self, max_seconds: float | None = None, progress: bool = False) -> None:
        self._deadline = math.inf if max_seconds is None else time.monotonic() + max_seconds
        self._progress = progress
        self._bar: Any = None

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def __enter__(self) -> Self:
        if self._progress:
            self._bar = tqdm(bar_format="jaxem: {n:.0f} passes [{elapsed}{postfix}]")
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def run(
        self,
        model: Model,
        algorithm: Algorithm,
        runs: Run,
        data: Dataset | Feed,
        tol: Any,
        max_passes: Any,
        after_slice: Callable[[Run], None] = lambda runs: None,
    ) -> Run:
        """Advance `runs` until they stop, have made `max_passes` passes, or are out of time."""
        limits = Limits(_number(tol), _number(max_passes))
        if trees.is_traced((model, algorithm, runs, data, limits)):
            if self._bar is not None or self._deadline < math.inf or isinstance(data, Feed):
                raise ValueError(NEEDS_THE_HOST)
            return advance(model, algorithm, runs, data, limits, _number(math.inf))[0]
        budget, more = 1.0, True
        if isinstance(data, Dataset):  # The first slice assumes a slow device. Later ones go by the clock.
            runs, budget = sharding.replicate(runs, data.mesh), 1e9 / (data.work(model) + 1e6)
        while more and not self.out_of_time:
            before, started, budget = runs, time.monotonic(), max(1, int(budget))
            if isinstance(data, Feed):
                runs, more = host_loop.advance(model, algorithm, runs, data, limits)
            else:
                runs, unfinished = advance(model, algorithm, runs, data, limits, _number(budget))
                more, now = bool(unfinished), time.monotonic()
                budget *= min(8, min(SLICE_SECONDS, self._deadline - now) / max(now - started, 1e-4))
            self._show(model, before, runs)
            after_slice(runs)
        return runs

    def repeat(self, going: Callable[[T], Any], body: Callable[[T], T], state: T, likely: bool) -> T:
        """`lax.while_loop`, but on the host where it can be, so that `body` is compiled only if it is needed."""
        if trees.is_traced(state):
            return lax.while_loop(going, body, state)
        while going(state) and not self.out_of_time:
            state = body(state)
        return state

    def may_need(self, needed: Array) -> bool:
        """Whether to take a branch that is seldom `needed`. Under `jit`, there is no telling."""
        return trees.is_traced(needed) or bool(needed)

    def _show(self, model: Model, before: Run, after: Run) -> None:
        if self._bar is not None:
            latest, made, earlier = jax.device_get((after.watch.objective, after.passes, before.passes))
            self._bar.set_postfix_str(f"objective {model.reported(latest.max()):.7g}", refresh=False)
            self._bar.update(float((made - earlier).sum()))


def _number(value: Any) -> Any:
    """A scalar in the working precision, so that neither its value nor its type recompiles the loop."""
    return value.astype(float_type()) if isinstance(value, jax.Array) else np.asarray(value, float_type())
