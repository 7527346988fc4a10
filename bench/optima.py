"""How often the default fit finds the best optimum on Fränti's clustering sets."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench import report
from bench.race import describe, timed, worker

N_SEEDS = 20
SETS = ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2")
MODELS = ("full", "tied", "diag", "spherical", "KMeans")


def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(report.reference_data(f"clusters/{name}.csv.gz"), delimiter=",", skiprows=1)
    return table[:, :2].astype(np.float32), np.unique(table[:, 2], return_inverse=True)[1]


def finds_every_cluster(centers: np.ndarray, x: np.ndarray, labels: np.ndarray) -> bool:
    """Whether matching each center and each label's mean to its nearest in the other set leaves none unmatched."""
    means = np.stack([x[labels == label].mean(0) for label in range(labels.max() + 1)])
    distances = np.square(np.asarray(centers)[:, None] - means[None]).sum(-1)
    return len(set(distances.argmin(0))) == len(set(distances.argmin(1))) == len(means)


def successes(kind: str, x: np.ndarray, labels: np.ndarray, n_seeds: int) -> int:
    """Where the most likely fit need not be the labelled one, a fit succeeds by its likelihood."""
    import jax

    import jaxem

    n = int(labels.max()) + 1
    model = jaxem.KMeans(n) if kind == "KMeans" else jaxem.Mixture(jaxem.Gaussian(kind), n)
    fits = [jaxem.fit(model, x, jax.random.key(seed)) for seed in range(n_seeds)]
    if kind in ("KMeans", "tied"):
        centers = [fit.params.centers if kind == "KMeans" else fit.params.components.mean for fit in fits]
        return sum(finds_every_cluster(each, x, labels) for each in centers)
    start = jaxem.m_step(model, jaxem.expectation(model, x, np.eye(n)[labels]))
    reference = jaxem.fit(model, x, init=start, tol=1e-7).log_likelihood
    return sum(bool(fit.log_likelihood >= reference - 1e-3 * len(x)) for fit in fits)


def optima(folder: Path) -> str:
    sets = [load(name) for name in SETS]

    def row(kind: str) -> list[object]:
        with worker() as call:
            counts = [kind, *(call(successes, kind, *each, N_SEEDS, timeout=600) for each in sets)]
        print(*counts, flush=True)
        return counts

    with ThreadPoolExecutor(2) as threads:  # Nothing here is timed.
        return report.table(["model", *SETS], list(threads.map(row, MODELS)))


def birch(folder: Path) -> str:
    with worker() as call:
        rows = [[name, *call(_against_bkmeans, *load(name))] for name in SETS[-2:]]
    return report.table(["set", "jaxem", "bkmeans"], rows)


def _against_bkmeans(x: np.ndarray, labels: np.ndarray) -> list[str]:
    import jax

    import jaxem

    n = int(labels.max()) + 1

    def ours(seed: int) -> None:
        jax.block_until_ready(jaxem.fit(jaxem.KMeans(n), x, jax.random.key(seed)))

    def theirs(seed: int) -> None:
        from bkmeans import BKMeans

        BKMeans(n_clusters=n, random_state=seed).fit(x)

    cells = []
    for name, fit in (("jaxem", ours), ("bkmeans", theirs)):
        try:
            cells.append(f"{np.median([timed(fit, seed)[0] for seed in range(6)][1:]):.2f}")
        except Exception as error:
            cells.append(describe(name, error))
    return cells
