"""How soon a whole default fit comes near the best optimum, seeding included."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from bench import gaussian_peers, report
from bench.race import describe, timed, worker
from bench.synthetic import Gaussians, Task, gaussians, mean_log_likelihood

CASES = [(("full", 2_000_000, 8, 16), 1.5), (("diag", 1_000_000, 24, 48), 0.8), (("full", 500_000, 5, 10), 2.5)]
PEERS = ["gmmx"]
"""The fastest per iteration on these shapes."""
WITHIN = 1e-3
JUDGED_ROWS = 100_000
PEER_SECONDS = 45
STRIDE = 4
"""A peer is scored after every so many iterations."""
N_SEEDS = 5


def time_to_optimum(folder: Path) -> str:
    rows = []
    for shape, spread in CASES:
        task = gaussians(*shape, spread=spread)
        with worker() as call:
            cold, goal, arrivals, whole = call(_ours, task, timeout=600)
        peers = {}
        for name in PEERS:
            try:
                with worker() as call:
                    peers[name] = call(_peer, gaussian_peers.PEERS[name], task, goal, timeout=5 * PEER_SECONDS)
            except Exception as error:
                peers[name] = describe(name, error)
        ours, times = statistics.median(arrivals), [each for each in peers.values() if not isinstance(each, str)]
        ratio = f"**{'' if min(times)[1] else 'over '}{min(times)[0] / ours:.0f}×**" if times and ours < np.inf else ""
        cells = [
            each if isinstance(each, str) else f"{'' if each[1] else 'over '}{each[0]:.1f}" for each in peers.values()
        ]
        reached = f"{np.isfinite(arrivals).sum()}/{N_SEEDS}"
        arrived = f"{ours:.2f}" if ours < np.inf else "never"
        rows.append([report.shape(*shape), reached, arrived, f"{whole:.2f}", f"{cold:.1f}", *cells, ratio])
    return report.table(
        ["data", "seeds that get there", "jaxem", "to convergence", "first fit", *peers, "speed-up"], rows
    )


def _ours(task: Task) -> tuple[float, float, list[float], float]:
    import jax

    import jaxem

    model, x, _ = gaussian_peers.in_jaxem(task)

    def fit(seed: int, **options: object) -> jaxem.Result:
        return jax.block_until_ready(jaxem.fit(model, x, jax.random.key(seed), **options))

    cold, _ = timed(fit, 0)
    truth = jaxem.MixtureParams(task.truth.weights, jaxem.GaussianParams(*task.truth[1:]))
    runs = [timed(fit, seed) for seed in range(N_SEEDS)]
    best = max(
        [fit(0, init=truth, tol=1e-6), *(result for _, result in runs)], key=lambda result: result.log_likelihood
    )

    def arrival(seed: int) -> float:
        for passes in (0.5, 1, 2, 4, 8, 16, 32):
            seconds, result = timed(lambda passes=passes: fit(seed, max_passes=passes))
            if best.log_likelihood - result.log_likelihood <= WITHIN * len(x):
                return seconds
        return np.inf

    goal = mean_log_likelihood(task.x[:JUDGED_ROWS], Gaussians(best.params.weights, *best.params.components)) - WITHIN
    return cold, goal, [arrival(seed) for seed in range(N_SEEDS)], statistics.median(seconds for seconds, _ in runs)


def _peer(peer: Callable[[Task], gaussian_peers.Iterate], task: Task, goal: float) -> tuple[float, bool]:
    """Seconds spent, and whether they were enough. Like its users, a peer that settles too low starts again."""
    peer(task)(STRIDE)  # Compiles.
    spent = 0.0
    for seed in range(1000):
        previous = -np.inf
        for seconds, fitted in _from_kmeans(peer, task, seed):
            spent += seconds
            score = mean_log_likelihood(task.x[:JUDGED_ROWS], fitted)
            if score >= goal or spent > PEER_SECONDS:
                return spent, score >= goal
            if score - previous < WITHIN / 10:
                break
            previous = score
    return spent, False


def _from_kmeans(
    peer: Callable[[Task], gaussian_peers.Iterate], task: Task, seed: int
) -> Iterator[tuple[float, Gaussians]]:
    """Peers seed by scikit-learn's k-means on all rows, and an M step."""
    from sklearn.mixture import GaussianMixture

    started = time.perf_counter()
    model = GaussianMixture(
        len(task.start.weights), covariance_type=task.covariance, max_iter=0, random_state=seed
    ).fit(task.x)
    fitted = Gaussians(model.weights_, model.means_, model.covariances_)
    yield time.perf_counter() - started, fitted
    while True:
        seconds, fitted = timed(peer(task._replace(start=fitted)), STRIDE)
        yield seconds, fitted
