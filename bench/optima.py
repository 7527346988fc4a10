"""How often the default fit finds the best optimum on Fränti's clustering sets."""

from pathlib import Path

import numpy as np

SETS = ("s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2")
MODELS = ("KMeans", "tied", "full", "diag", "spherical")


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(folder / "clusters" / f"{name}.csv.gz", delimiter=",", skiprows=1)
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
        return sum(finds_every_cluster(jax.tree.leaves(fit.params)[-2 if kind == "tied" else 0], x, labels) for fit in fits)
    start = jaxem.m_step(model, jaxem.expectation(model, x, np.eye(n)[labels]))
    reference = jaxem.fit(model, x, algorithm=jaxem.batch_em(), init=start).log_likelihood
    return sum(bool(fit.log_likelihood >= reference - 1e-3 * len(x)) for fit in fits)
