"""What the scikit-learn estimators cost, beside `fit` and beside scikit-learn's own."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import gaussian_peers, report
from bench.race import race, timed, worker
from bench.synthetic import Task, gaussians

SHAPES = [("full", 1_000_000, 2, 8), ("full", 100_000, 16, 32), ("diag", 100_000, 32, 64)]
ITERATIONS = 30
ROUNDS = 4


def estimators(folder: Path) -> str:
    rows = []
    for shape in SHAPES:
        task = gaussians(*shape)
        with worker() as call:
            direct, wrapped = call(_whole_fits, task)
        task = task._replace(x=task.x.astype(float), start=type(task.start)(*map(_as_float64, task.start)))
        ours, theirs = race(task, {"jaxem": _estimator, "scikit-learn": gaussian_peers.scikit_learn}).values()
        if ours.problem or theirs.problem or not np.allclose(ours.fitted, theirs.fitted.means, atol=1e-4):
            raise RuntimeError("The two estimators did not make the same iterations.")
        single = [report.figure(1e3 * direct), report.figure(1e3 * wrapped), f"**{wrapped / direct - 1:+.0%}**"]
        double = [report.figure(1e3 * each.seconds) for each in (ours, theirs)]
        rows.append([report.shape(*shape), *single, *double, f"**{theirs.seconds / ours.seconds:.1f}×**"])
    header = ["data", "`fit`", "estimator", "extra", "jaxem", "scikit-learn", "speed-up"]
    return (
        f"{report.table(header, rows)}\n\nIn milliseconds: on the left, a whole fit of {ITERATIONS} iterations to a "
        "float32 NumPy array; on the right, one iteration of `GaussianMixture` in float64."
    )


def _as_float64(values: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 in float32 may miss it by more than scikit-learn allows in float64."""
    return values.astype(float) / (values.sum(dtype=float) if values.ndim == 1 else 1)


def _estimator(task: Task) -> Callable[[int], np.ndarray]:
    from jaxem.sklearn import GaussianMixture

    weights, means, covariances = task.start
    precisions = np.linalg.inv(covariances) if task.covariance == "full" else 1 / covariances
    start = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
    model = GaussianMixture(len(weights), covariance_type=task.covariance, tol=0, algorithm="batch", **start)
    return lambda n: model.set_params(max_iter=n).fit(task.x).means_


def _whole_fits(task: Task) -> Any:
    """The best seconds of `fit` and of the estimator, which take turns."""
    import jaxem

    model, _, start = gaussian_peers.in_jaxem(task)
    fit = functools.partial(jaxem.fit, model, task.x, algorithm=jaxem.batch_em(), init=start, tol=0)
    contenders = lambda n: np.asarray(fit(max_passes=n).params.components.mean), _estimator(task)
    return np.min([[timed(each, ITERATIONS)[0] for each in contenders] for _ in range(ROUNDS)], axis=0)
