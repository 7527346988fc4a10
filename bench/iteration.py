"""Milliseconds per iteration, beside the peers."""

import functools
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bench import gaussian_peers, report
from bench.race import Outcome, race
from bench.synthetic import Task, gaussians, mean_log_likelihood

SHAPES = [
    ("full", 1_000_000, 2, 8),
    ("full", 200_000, 16, 32),
    ("full", 50_000, 64, 32),
    ("diag", 200_000, 32, 64),
    ("diag", 50_000, 128, 1024),
]
KMEANS_SHAPES = [(1_000_000, 8, 16), (500_000, 64, 256), (200_000, 128, 1024)]
JUDGED_ROWS = 2000


def near(folder: Path) -> str:
    results = {report.shape(*shape): _race_gaussians(gaussians(*shape)) for shape in SHAPES}
    _draw(results, folder / "iteration.png")
    return speed_table(results)


def far(folder: Path) -> str:
    tasks = ((report.shape(*shape), gaussians(*shape, spread=3000)) for shape in SHAPES)
    return speed_table({name: _race_gaussians(task, ("gmmx", "TorchGMM")) for name, task in tasks})


def kmeans(folder: Path) -> str:
    def inertia(x: np.ndarray, centers: np.ndarray) -> float:
        return float(np.log(np.min([np.square(x - center).sum(1) for center in centers.astype(float)], axis=0).mean()))

    results = {}
    for shape in KMEANS_SHAPES:
        task = gaussians("diag", *shape, spread=0.2)  # So blurred that Lloyd's algorithm does not end early.
        results[report.shape("", *shape)] = _judged(
            task, {"jaxem": _jaxem_kmeans, "scikit-learn": _sklearn_kmeans}, inertia
        )
    return speed_table(results)


def _race_gaussians(task: Task, peers: Iterable[str] = gaussian_peers.PEERS) -> dict[str, Outcome]:
    return _judged(
        task,
        {"jaxem": gaussian_peers.jaxem_, **{name: gaussian_peers.PEERS[name] for name in peers}},
        mean_log_likelihood,
    )


def _judged(task: Task, contenders: dict[str, Any], score: Callable[[np.ndarray, Any], float]) -> dict[str, Outcome]:
    outcomes = race(task, contenders)
    ours = outcomes["jaxem"]
    if ours.problem:
        raise RuntimeError("jaxem failed, so there is nothing to compare with.")
    judge = functools.partial(score, task.x[:JUDGED_ROWS])
    expected = judge(ours.fitted)
    for outcome in outcomes.values():
        try:
            with np.errstate(all="ignore"):
                outcome.agrees = outcome.problem is None and abs(judge(outcome.fitted) - expected) < 1e-3
        except np.linalg.LinAlgError:
            outcome.agrees = False
    return outcomes


def speed_table(results: dict[str, dict[str, Outcome]]) -> str:
    rows, ratios = [], []
    for name, outcomes in results.items():
        ours, *peers = outcomes.values()
        cells = [
            each.problem or report.figure(1e3 * each.seconds) + ("" if each.agrees else " †")
            for each in outcomes.values()
        ]
        fastest = min((each for each in peers if not each.problem), key=lambda each: each.seconds, default=None)
        if fastest is not None:
            ratios.append(fastest.seconds / ours.seconds)
        cold = " / ".join(f"{each.cold_seconds:.1f}" for each in (ours, fastest) if each)
        rows.append([name, *cells, f"**{ratios[-1]:.1f}×**" if fastest else "", cold])
    text = report.table(["data", *outcomes, "speed-up", "first fit, s"], rows)
    return text + (
        f"\n\nGeometric mean of the speed-ups: **{statistics.geometric_mean(ratios):.1f}×**." if ratios else ""
    )


def _draw(results: dict[str, dict[str, Outcome]], path: Path) -> None:
    chart, panels = report.new_chart(len(results), (12, 2.6))
    for panel, (name, outcomes) in zip(panels, results.items(), strict=True):
        times = [0 if each.problem else 1e3 * each.seconds for each in outcomes.values()]
        bars = panel.barh(list(outcomes), times, color=["#1f6feb"] + ["#b0b7c0"] * (len(times) - 1))
        panel.bar_label(
            bars,
            [each.problem or report.figure(time) for each, time in zip(outcomes.values(), times, strict=True)],
            padding=3,
        )
        panel.set(xticks=[], xlim=(0, 1.4 * max(times)))
        panel.set_title(name, fontsize=10)
        panel.spines["bottom"].set_visible(False)
    panels[0].invert_yaxis()
    chart.suptitle("Milliseconds per EM iteration (shorter is better)")
    chart.savefig(path, dpi=110)


def _jaxem_kmeans(task: Task) -> Callable[[int], np.ndarray]:
    import jax

    import jaxem

    x, start = jax.device_put(task.x), jaxem.KMeansParams(task.start.means)
    fit = functools.partial(
        jaxem.fit, jaxem.KMeans(len(start.centers)), x, algorithm=jaxem.hard_em(), init=start, tol=0
    )
    return lambda n: np.asarray(fit(max_passes=n).params.centers)


def _sklearn_kmeans(task: Task) -> Callable[[int], np.ndarray]:
    from sklearn.cluster import KMeans

    def iterate(n: int) -> np.ndarray:
        model = KMeans(len(task.start.means), init=task.start.means, n_init=1, max_iter=n, tol=0).fit(task.x)
        assert model.n_iter_ == n, "Lloyd's algorithm ended early."
        return model.cluster_centers_

    return iterate
