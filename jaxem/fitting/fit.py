"""Fitting a model to data."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.algorithms.named import batch_em
from jaxem.core import trees
from jaxem.core.algorithm import Algorithm
from jaxem.core.checks import check_choice, check_count, check_number, check_type
from jaxem.core.model import Model
from jaxem.core.status import Status
from jaxem.fitting import seeding
from jaxem.fitting.driver import Driver
from jaxem.fitting.loop import Run, begin, for_each
from jaxem.fitting.problem import Problem, check_params, pose
from jaxem.fitting.result import Result, conclude
from jaxem.fitting.stopping import default_tolerance


def fit(model, data, key=None, *, algorithm=None, restarts=None, init=None, weights=None, max_passes=10000, max_seconds=None, tol=None, progress=False):
    restarts = restarts or 1
    algorithm = algorithm or batch_em()
    problem = pose(model, data, weights, restarts)
    if init is None or isinstance(init, str):
        runs, default = _start(problem, algorithm, None, key, init or "kmeans", restarts)
    else:
        runs, default = _start(problem, algorithm, check_params(model, init, problem.table.n_columns)[0], key, None, restarts)
    runs = Driver(max_seconds, progress).run(problem.model, algorithm, runs, problem.table, default if tol is None else tol, max_passes)
    return conclude(problem.model, algorithm, runs, problem.table, problem.glimpse, np.int32(Status.MAX_PASSES))


@functools.partial(jax.jit, static_argnames=("method", "restarts"))
def _start(problem, algorithm, params, key, method, restarts):
    def one(key):
        return begin(problem.model, algorithm, seeding.seed(problem.model, method, problem.sample, key) if method else params, key, problem.table.n_rows)
    return for_each(one, jax.random.split(jax.random.key(0) if key is None else key, restarts), problem.model, problem.sample), default_tolerance(algorithm, problem.n_rows)
