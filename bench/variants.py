"""jaxem against itself: what each variant costs, or saves, beside batch EM."""

import functools
import resource
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import report
from bench.gaussian_peers import in_jaxem
from bench.race import timed, worker
from bench.synthetic import Task, gaussians

Row = tuple[str, str, float, float, str]
"""What is measured, on what, the baseline's figure, the variant's, and their unit."""


def costs(folder: Path) -> str:
    return _table([_minibatches, _restarts, _memory], lambda baseline, variant: variant / baseline, "ratio")


def savings(folder: Path) -> str:
    return _table([_sparse, _lazy, _squarem], lambda baseline, variant: baseline / variant, "saving")


def _table(studies: list[Callable[[], list[Row]]], ratio: Callable[[float, float], float], name: str) -> str:
    lines = []
    for study in studies:
        with worker() as call:
            for what, data, baseline, variant, unit in call(study, timeout=900):
                figures = (f"{report.figure(each)} {unit}" for each in (baseline, variant))
                lines.append([what, data, *figures, f"**{ratio(baseline, variant):.2f}×**"])
    return report.table(["measurement", "data", "baseline", "variant", name], lines)


def _fitter(task: Task, **options: Any) -> Callable[..., Any]:
    import jax

    import jaxem

    model, x, start = in_jaxem(task)
    return lambda **more: jax.block_until_ready(jaxem.fit(model, x, **{"init": start, **options, **more}))


def _medians(functions: list[Callable[[], Any]], rounds: int = 5) -> list[float]:
    """Seconds for each, in turns, after a call that compiles."""
    times = [[timed(function)[0] for function in functions] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def _per_pass(fits: list[Callable[..., Any]], short: int, long: int, rounds: int = 5) -> list[float]:
    times = _medians([functools.partial(fit, tol=0, max_passes=n) for fit in fits for n in (short, long)], rounds)
    return [1e3 * (b - a) / (long - short) for a, b in zip(times[::2], times[1::2], strict=True)]


def _minibatches() -> list[Row]:
    import jaxem

    algorithms = {
        "a pass of `stepwise_em()`": jaxem.stepwise_em(),
        "a pass of `stepwise_em(4096)`": jaxem.stepwise_em(4096),
    }
    rows = []
    for shape in (("full", 2_000_000, 8, 16), ("diag", 1_000_000, 32, 64)):
        task = gaussians(*shape, spread=1.0)
        batch, *others = _per_pass(
            [_fitter(task, algorithm=each) for each in (jaxem.batch_em(), *algorithms.values())], 2, 7
        )
        rows += [(name, report.shape(*shape), batch, each, "ms") for name, each in zip(algorithms, others, strict=True)]
    return rows


def _restarts() -> list[Row]:
    import jaxem

    rows = []
    for shape in (("full", 200_000, 16, 32), ("full", 1000, 2, 3)):
        fit = _fitter(gaussians(*shape), algorithm=jaxem.batch_em(), init="kmeans", tol=0, max_passes=20)
        one, eight = _medians([functools.partial(fit, restarts=n) for n in (1, 8)], 3 if shape[1] > 1000 else 31)
        rows.append(
            ("8 restarts against 1: whole fits of 20 passes", report.shape(*shape), 1e3 * one, 1e3 * eight, "ms")
        )
    return rows


def _memory() -> list[Row]:
    import jaxem

    shape = "diag", 20_000_000, 16, 256
    x = np.empty(shape[1:3], np.float32)
    part = gaussians("diag", 500_000, *shape[2:]).x
    for number, chunk in enumerate(np.split(x, 40)):
        chunk[:] = part + np.float32(1e-3 * number)
    model = jaxem.Mixture(jaxem.Gaussian("diag"), shape[3])
    jaxem.predict(model, jaxem.fit(model, x, max_passes=2).params, x).block_until_ready()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return [
        (
            "peak host memory of `fit` and `predict`, against the data",
            report.shape(*shape),
            x.nbytes / 1e9,
            peak / 1e9,
            "GB",
        )
    ]


def _sparse() -> list[Row]:
    import jaxem

    shape = "diag", 1_000_000, 64, 1024
    task, name = gaussians(*shape), report.shape(*shape)
    fits = [_fitter(task, algorithm=jaxem.batch_em()), _fitter(task, algorithm=jaxem.sparse_em())]
    (dense,), (sparse,) = _per_pass(fits[:1], 1, 3, 1), _per_pass(fits[1:], 9, 39, 1)
    start = jaxem.init_params(*in_jaxem(task)[:2], init="kmeans++")
    (batch_seconds, batch), (sparse_seconds, found) = (timed(lambda fit=fit: fit(init=start, tol=1e-4)) for fit in fits)
    assert abs(batch.log_likelihood - found.log_likelihood) < 1e-3 * shape[1], "The fits disagree."
    return [
        ("a pass of `sparse_em()`", name, dense, sparse, "ms"),
        (
            f"a whole fit by `sparse_em()`, where batch EM takes {batch.passes:.0f} passes",
            name,
            batch_seconds,
            sparse_seconds,
            "s",
        ),
    ]


def _lazy() -> list[Row]:
    import jax

    import jaxem

    shape = "full", 500_000, 16, 32
    task = gaussians(*shape)
    # Well separated, but for one pair of components, which is what keeps EM going.
    model = in_jaxem(task)[0]
    means = task.truth.means.copy()
    means[1] = means[0] + 0.5
    truth = jaxem.MixtureParams(task.truth.weights, jaxem.GaussianParams(means, 2 * np.eye(16)[None].repeat(32, 0)))
    x = np.asarray(jaxem.sample(model, truth, jax.random.key(0), shape[1])[0])
    task = task._replace(
        x=x, start=task.start._replace(means=(task.start.means - task.truth.means + means).astype("f"))
    )
    fits = [_fitter(task, algorithm=each, tol=1e-6) for each in (jaxem.batch_em(), jaxem.lazy_em())]
    assert abs(fits[0]().log_likelihood - fits[1]().log_likelihood) < 1e-5 * shape[1], "The fits disagree."
    return [("a whole fit by `lazy_em()`; two components overlap", report.shape(*shape), *_medians(fits, 2), "s")]


def _squarem() -> list[Row]:
    import jax

    import jaxem

    shape = "full", 4000, 2, 2
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal([2, 4], [3**0.5, 6**0.5], (3000, 2)), rng.normal([0, 0], [2, 5**0.5], (1000, 2))])
    model, passes = jaxem.Mixture(jaxem.Gaussian("full"), 2), []
    with jax.enable_x64(True):
        for seed in range(15):
            fit = functools.partial(jaxem.iterate, model, x, jax.random.key(seed), init="rows", tol=1e-12)
            curves = [
                [float(each.log_likelihood) for each in fit(algorithm=a)] for a in (jaxem.batch_em(), jaxem.squarem())
            ]
            passes.append([1 + np.argmax(np.array([*curve, np.inf]) >= curves[0][-1] - 1e-3) for curve in curves])
    return [
        ("`squarem()` to 1e-3 nats in all: median of 15 starts", report.shape(*shape), *np.median(passes, 0), "passes")
    ]
