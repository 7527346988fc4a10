"""jaxem's other uses of a card. Each is a `Contender` on diagonal Gaussians' data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.gaussian_peers import in_jaxem
from bench.synthetic import Task

Iterate = Callable[[int], float]


def default_fit(task: Task) -> Iterate:
    import jaxem

    model, x, _ = in_jaxem(task)
    return lambda _: float(jaxem.fit(model, x).objective)


def restarts(task: Task) -> Iterate:
    model, x, _ = in_jaxem(task)
    return _passes(model, x, "rows", restarts=16)


def kmeans(task: Task) -> Iterate:
    import jaxem

    start = jaxem.KMeansParams(task.start.means)
    return _passes(jaxem.KMeans(len(start.centers)), in_jaxem(task)[1], start, jaxem.hard_em())


def stepwise(task: Task) -> Iterate:
    import jaxem

    return _passes(*in_jaxem(task), jaxem.stepwise_em())


def hmm(task: Task) -> Iterate:
    import jaxem

    (model, _, (weights, emissions)), n_states = in_jaxem(task), len(task.start.weights)
    start = jaxem.HMMParams(weights, np.tile(weights, (n_states, 1)), emissions)
    return _passes(jaxem.HMM(model.family, n_states), np.split(np.asarray(task.x), len(task.x) // 1000), start)


def streaming(task: Task) -> Iterate:
    import jaxem

    model, _, start = in_jaxem(task)
    return _passes(model, jaxem.Stream(np.array(task.x)), start)


def _passes(model: Any, data: Any, init: Any, algorithm: Any = None, **options: Any) -> Iterate:
    import jaxem

    options |= {"algorithm": algorithm or jaxem.batch_em(), "init": init, "tol": 0}
    return lambda n: float(jaxem.fit(model, data, max_passes=n, **options).objective)
