"""Timing within a deadline. Programs compile side by side, each in a process of its own, and are then timed in turn."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.race import SHORT, Contender, describe, timed, worker
from bench.synthetic import Task

LONG_ENOUGH_SECONDS = 0.2

_iterate: Callable[[int], Any]


class Job(NamedTuple):
    contender: Contender
    task: Task
    """Its `x` is the path of a .npy file, which spares the pipe to the worker."""
    fused: bool = False
    whole: bool = False
    """Whether to time a whole call, and not an iteration."""


class Timing(NamedTuple):
    problem: str | None = None
    seconds: float = 0.0
    fitted: Any = None
    """After `SHORT` iterations."""


def heat(jobs: dict[Any, Job], deadline: float) -> dict[Any, Timing]:
    """`deadline` is on the clock of `time.monotonic`."""

    def attempt(name: Any, function: Callable[..., Timing]) -> Timing:
        try:
            return calls[name](function, jobs[name], timeout=max(0, deadline - time.monotonic()))
        except multiprocessing.TimeoutError:
            return Timing("out of time")
        except Exception as error:
            return Timing("out of memory" if "out of memory" in str(error).lower() else describe(name, error))

    if time.monotonic() >= deadline:
        return dict.fromkeys(jobs, Timing("out of time"))
    with contextlib.ExitStack() as stack:
        calls = {name: stack.enter_context(worker()) for name in jobs}
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            first = dict(zip(jobs, threads.map(lambda name: attempt(name, _warm_up), jobs), strict=True))
        return {
            name: each if each.problem else attempt(name, _measure)._replace(fitted=each.fitted)
            for name, each in first.items()
        }


def seconds_per_iteration(iterate: Callable[[int], Any]) -> float:
    """From the difference between a long run and a short one, each the better of two."""

    def best(n: int) -> float:
        return min(timed(iterate, n)[0] for _ in range(2))

    short, extra = best(SHORT), 2
    while (difference := best(SHORT + extra) - short) < LONG_ENOUGH_SECONDS and extra < 2048:
        extra *= 4
    return difference / extra


def _warm_up(job: Job) -> Timing:
    global _iterate
    os.environ["JAXEM_FUSED"] = str(int(job.fused))
    _iterate = job.contender(job.task._replace(x=np.load(Path(job.task.x), mmap_mode="c")))
    return Timing(fitted=_iterate(SHORT))


def _measure(job: Job) -> Timing:
    return Timing(seconds=timed(_iterate, SHORT)[0] if job.whole else seconds_per_iteration(_iterate))
