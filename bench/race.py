"""Timing several libraries on one task, in turns, each in a process of its own."""

import contextlib
import dataclasses
import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

Contender = Callable[[Any], Callable[[int], Any]]
"""From a task, a function that makes so many iterations and returns what it fitted, on the host."""

ROUNDS = 5
SHORT = 2
TIMEOUT_SECONDS = 120
PATIENCE_SECONDS = 8
"""A contender sits out the remaining rounds once it has been timed for this long."""

_iterate: Callable[[int], Any]


@dataclasses.dataclass
class Outcome:
    problem: str | None = None
    """Why there is no figure."""
    cold_seconds: float = 0.0
    """The first fit, of `SHORT` iterations, compilation included."""
    fitted: Any = None
    agrees: bool = True
    """Whether that fit scores as jaxem's does."""
    samples: list[float] = dataclasses.field(default_factory=list)
    extra: int = 0
    spent: float = 0.0

    @property
    def seconds(self) -> float:
        """Per iteration: the median difference between a long and a short fit."""
        return statistics.median(self.samples)


def race(task: Any, contenders: dict[str, Contender]) -> dict[str, Outcome]:
    outcomes = {name: Outcome() for name in contenders}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(worker()) for name in contenders}
        for turn in range(ROUNDS + 1):
            for name, outcome in outcomes.items():
                if outcome.problem or outcome.spent > PATIENCE_SECONDS:
                    continue
                try:
                    if turn == 0:
                        outcome.cold_seconds, outcome.fitted = workers[name](_enter, contenders[name], task)
                    else:
                        _take_turn(workers[name], outcome)
                except Exception as error:
                    outcome.problem = describe(name, error)
    return outcomes


@contextlib.contextmanager
def worker() -> Iterator[Callable[..., Any]]:
    """A fresh process, as a function that calls another there. A call that hangs, or whose process dies, times out."""
    with multiprocessing.get_context("spawn").Pool(1, warnings.simplefilter, ("ignore",)) as pool:
        yield lambda function, *arguments, timeout=TIMEOUT_SECONDS: pool.apply_async(function, arguments).get(timeout)


def describe(name: str, error: Exception) -> str:
    print(f"{name}: {type(error).__name__}: {error}")
    return "not installed" if isinstance(error, ModuleNotFoundError) else "failed"


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    value = function(*arguments)
    return time.perf_counter() - started, value


def _take_turn(call: Callable[..., Any], outcome: Outcome) -> None:
    if outcome.cold_seconds > 2 * PATIENCE_SECONDS:  # So slow that its start-up does not matter.
        outcome.samples, outcome.spent = [outcome.cold_seconds / SHORT], outcome.cold_seconds
        return
    short = call(_time, SHORT)
    if not outcome.extra:
        outcome.extra = max(2, min(30, round(2 / short)))
        if outcome.cold_seconds > 1.2 * short:  # A library that compiles may do so for each number of iterations.
            call(_time, SHORT + outcome.extra)
    long = call(_time, SHORT + outcome.extra)
    outcome.samples.append((long - short) / outcome.extra)
    outcome.spent += short + long


def _enter(contender: Contender, task: Any) -> tuple[float, Any]:
    global _iterate
    _iterate = contender(task)
    return timed(_iterate, SHORT)


def _time(n_iterations: int) -> float:
    return timed(_iterate, n_iterations)[0]
