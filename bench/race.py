"""Timing several libraries on one task, in turns, each in a process of its own."""

import contextlib
import dataclasses
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

Contender = Callable[[Any], Callable[[int], Any]]
"""From a task, a function that makes so many iterations and returns what it fitted, on the host."""

ROUNDS = 3
SHORT = 2
TIMEOUT_SECONDS = 120
HOPELESS_SECONDS = 20
"""A contender whose first fit takes this long is timed by that fit alone."""
PATIENCE_SECONDS = 4
"""A contender sits out the remaining rounds once timed for this long, or for three times as long in its first."""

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
    short: list[float] = dataclasses.field(default_factory=list)
    long: list[float] = dataclasses.field(default_factory=list)
    extra: int = 0
    """The iterations by which a long fit exceeds a short one."""

    @property
    def seconds(self) -> float:
        """Per iteration. The best times are used, since fresh memory can make any one fit several times slower."""
        return (min(self.long) - min(self.short)) / self.extra if self.long else self.cold_seconds / SHORT

    @property
    def done(self) -> bool:
        measured = sum(self.short + self.long) > PATIENCE_SECONDS * (1 if len(self.long) > 1 else 3)
        return bool(self.problem) or measured or self.cold_seconds > HOPELESS_SECONDS


def race(task: Any, contenders: dict[str, Contender]) -> dict[str, Outcome]:
    outcomes = {name: Outcome() for name in contenders}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(worker()) for name in contenders}
        for turn in range(ROUNDS + 1):
            for name, outcome in outcomes.items():
                if outcome.done:
                    continue
                try:
                    if turn == 0:
                        outcome.cold_seconds, outcome.fitted = workers[name](_enter, contenders[name], task)
                    else:
                        _take_turn(workers[name], outcome)
                except Exception as error:
                    outcome.problem = describe(name, error)
    for outcome in outcomes.values():
        if not outcome.problem and outcome.seconds <= 0:
            outcome.problem = "too noisy"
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
    # The first fit of a turn pays for the memory that the others took, so a short one comes last as well.
    outcome.short.append(call(_time, SHORT))
    outcome.extra = outcome.extra or max(3, min(30, round(2 / outcome.short[0])))
    outcome.long.append(call(_time, SHORT + outcome.extra))
    outcome.short.append(call(_time, SHORT))


def _enter(contender: Contender, task: Any) -> tuple[float, Any]:
    global _iterate
    _iterate = contender(task)
    return timed(_iterate, SHORT)


def _time(n_iterations: int) -> float:
    return timed(_iterate, n_iterations)[0]
