"""Gaussian EM in plain float64 NumPy and SciPy, and data to run it on."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import jaxem
from jaxem.data.dataset import place
from jaxem.data.intake import take_in

COVARIANCES = ["full", "tied", "diag", "spherical"]


class Reference(NamedTuple):
    covariance: str
    weights: np.ndarray
    means: np.ndarray
    matrices: np.ndarray

    def log_joints(self, x):
        densities = [multivariate_normal(*each).logpdf(x) for each in zip(self.means, self.matrices, strict=True)]
        return np.column_stack(densities) + np.log(self.weights)

    def log_prob(self, x):
        return logsumexp(self.log_joints(x), axis=1)

    def posterior(self, x):
        return softmax(self.log_joints(x), axis=1)

    def step(self, x, weights=1.0):
        return maximize(self.covariance, x, self.posterior(x) * np.reshape(weights, (-1, 1)))

    @property
    def packed(self):
        variances = np.einsum("kii->ki", self.matrices)
        shapes = {"full": self.matrices, "tied": self.matrices[0], "diag": variances, "spherical": variances[:, 0]}
        return shapes[self.covariance]

    @property
    def model(self):
        return mixture(self.covariance, len(self.weights))

    @property
    def params(self):
        return jaxem.MixtureParams(jax.numpy.asarray(self.weights), jaxem.GaussianParams(self.means, self.packed))

    def assert_matches(self, params, tolerance):
        """Errors in the means and covariances count in units of each component's deviations."""
        found = from_params(self.covariance, params)
        deviations = np.sqrt(np.einsum("kii->ki", self.matrices))
        np.testing.assert_allclose(found.weights, self.weights, atol=tolerance)
        np.testing.assert_allclose((found.means - self.means) / deviations, 0, atol=tolerance)
        units = deviations[:, :, None] * deviations[:, None, :]
        np.testing.assert_allclose((found.matrices - self.matrices) / units, 0, atol=tolerance)


def mixture(covariance, n_components):
    return jaxem.Mixture(jaxem.Gaussian(covariance), n_components)


def maximize(covariance, x, responsibilities):
    x = np.asarray(x, float)
    counts = responsibilities.sum(0)
    means = responsibilities.T @ x / counts[:, None]
    matrices = np.stack([np.atleast_2d(np.cov(x.T, aweights=each, bias=True)) for each in responsibilities.T])
    identity = np.eye(x.shape[1])
    constrained = {
        "full": matrices,
        "tied": np.average(matrices, 0, counts) + 0 * matrices,
        "diag": matrices * identity,
        "spherical": np.einsum("kii->k", matrices)[:, None, None] * identity / len(identity),
    }
    return Reference(covariance, counts / counts.sum(), means, constrained[covariance])


def from_params(covariance, params):
    weights, means, packed = (np.asarray(each, float) for each in (params.weights, *params.components))
    if covariance in ("diag", "spherical"):
        packed = packed.reshape(len(means), -1, 1) * np.eye(means.shape[1])
    return Reference(
        covariance, weights / weights.sum(), means, np.broadcast_to(packed, (*means.shape, means.shape[1]))
    )


def blobs(n_rows=300, n_columns=2, n_components=3, spread=2.5, seed=0):
    """Rows that float32 holds exactly, sorted by group, and their groups. Neighboring groups are `spread` √2 apart."""
    rng = np.random.default_rng(seed)
    labels = np.sort(rng.integers(n_components, size=n_rows))
    means = rng.normal(0, spread, (n_components, n_columns))
    means[:, :2] = spread * np.column_stack([np.arange(n_components), np.arange(n_components) % 2])[:, :n_columns]
    shapes = np.eye(n_columns) + rng.normal(0, 0.3 / n_columns**0.5, (n_components, n_columns, n_columns))
    x = means[labels] + np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(n_rows, n_columns)))
    return x.astype(np.float32).astype(float), labels


def rough_start(covariance, x, labels, blur=0.3):
    n_components = labels.max() + 1
    return maximize(covariance, x, (1 - blur) * np.eye(n_components)[labels] + blur / n_components)


def as_table(x, weights=None):
    return place(jaxem.KMeans(1), take_in(jaxem.KMeans(1), x, weights)).tables[0]


def same_partition(a, b):
    a, b = np.asarray(a).tolist(), np.asarray(b).tolist()
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))


def public_data(name):
    if "JAXEM_REFERENCE_DATA" not in os.environ:
        pytest.skip("JAXEM_REFERENCE_DATA is not set")
    return pd.read_csv(Path(os.environ["JAXEM_REFERENCE_DATA"]) / name)


@contextlib.contextmanager
def compilations():
    def listen(event, duration, **details):
        compiled.extend([details] * event.endswith("backend_compile_duration"))

    compiled = []
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
