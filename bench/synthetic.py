"""Seeded data for the benchmarks."""

from typing import NamedTuple

import numpy as np


class Gaussians(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


class Task(NamedTuple):
    x: np.ndarray
    truth: Gaussians
    start: Gaussians

    @property
    def covariance(self) -> str:
        return "full" if self.truth.covariances.ndim == 3 else "diag"


def gaussians(
    covariance: str, n_rows: int, n_columns: int, n_components: int, spread: float = 3.0, seed: int = 0
) -> Task:
    """Means N(0, spread²), variances U(0.5, 2) along random axes if full, and weights Dirichlet(4).

    The start has equal weights, covariances of twice the identity, and means about one deviation off.
    """
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(n_components, 4.0))
    means = rng.normal(0, spread, (n_components, n_columns))
    variances = rng.uniform(0.5, 2, (n_components, n_columns))
    labels = rng.choice(n_components, n_rows, p=weights)
    x = rng.standard_normal((n_rows, n_columns), np.float32) * np.sqrt(variances, dtype=np.float32)[labels]
    covariances, unit = variances, np.ones_like(variances)
    if covariance == "full":
        axes = np.linalg.qr(rng.normal(size=(n_components, n_columns, n_columns)))[0]
        covariances, unit = axes * variances[:, None] @ axes.mT, np.eye(n_columns) * unit[:, None]
        for k in range(n_components):
            x[labels == k] = x[labels == k] @ axes[k].T
    x += means.astype(np.float32)[labels]
    start = np.full(n_components, 1 / n_components), means + rng.normal(0, n_columns**-0.5, means.shape), 2 * unit
    return Task(x, Gaussians(weights, means, covariances), Gaussians(*(each.astype(np.float32) for each in start)))


def mean_log_likelihood(x: np.ndarray, fitted: Gaussians) -> float:
    """In float64 NumPy: one judge for every library."""
    x, total = x.astype(float), np.full(len(x), -np.inf)
    for weight, mean, covariance in zip(*(np.asarray(each, float) for each in fitted), strict=True):
        if covariance.ndim == 2:
            factor = np.linalg.cholesky(covariance)
            z, scales = (x - mean) @ np.linalg.inv(factor).T, np.diag(factor)
        else:
            z, scales = (x - mean) / np.sqrt(covariance), np.sqrt(covariance)
        total = np.logaddexp(total, np.log(weight) - np.log(scales).sum() - np.einsum("nd,nd->n", z, z) / 2)
    return float(total.mean() - x.shape[1] * np.log(2 * np.pi) / 2)
