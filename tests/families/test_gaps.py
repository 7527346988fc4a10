import jax
import numpy as np
import pytest
from scipy.special import softmax

import jaxem
from jaxem.data.dataset import place
from jaxem.data.intake import take_in
from tests.families.table import FAMILIES, MATRICES, MEANS

FULL = FAMILIES["full"]


def conditional(row, k):
    """The mean and covariance of a row under component k, given its observed values."""
    seen = ~np.isnan(row)
    gain = np.linalg.solve(MATRICES[k][seen][:, seen], MATRICES[k][seen]).T
    return MEANS[k] + gain @ (row[seen] - MEANS[k, seen]), MATRICES[k] - gain @ MATRICES[k][seen]


def test_the_step_and_the_imputation_are_the_textbook_ones():
    x = FULL.draw(200, missing=0.15)
    posterior = softmax(FULL.log_joints(x), 1)
    means, spreads = (np.array([[conditional(row, k)[part] for k in range(2)] for row in x]) for part in (0, 1))
    filled = jaxem.impute(FULL.model, FULL.params, x)
    np.testing.assert_allclose(filled, np.einsum("nk,nkd->nd", posterior, means), atol=1e-4)
    np.testing.assert_array_equal(filled[~np.isnan(x)], x[~np.isnan(x)])

    shares = posterior / posterior.sum(0)
    mean = np.einsum("nk,nkd->kd", shares, means)
    covariance = np.einsum("nk,nkij->kij", shares, spreads + np.einsum("nki,nkj->nkij", means - mean, means - mean))

    def step(x):
        return jaxem.m_step(FULL.model, jaxem.e_step(FULL.model, FULL.params, x)).components

    for found in (step(x), jax.jit(step)(x)):
        np.testing.assert_allclose(found.mean, mean, atol=1e-5)
        np.testing.assert_allclose(found.covariance, covariance, atol=1e-5)


@pytest.mark.parametrize("name", ["full", "diag"])
def test_large_data_gives_what_its_parts_do(name):
    """It takes the expanded form, and is split by the gaps in each row."""
    case = FAMILIES[name]
    model, params, x = case.model, case.params, case.draw(200, missing=0.15)
    x[20:] = np.where(np.isnan(x[20:]), 1, x[20:])
    many, weights = np.tile(x, (3000, 1)), np.arange(600_000) >= 200
    assert len(place(model, take_in(model, many)).tables) > 1
    np.testing.assert_allclose(jaxem.log_prob(model, params, many)[-200:], jaxem.log_prob(model, params, x), atol=1e-4)
    found = jaxem.m_step(model, jaxem.e_step(model, params, many, weights=weights))
    expected = jaxem.m_step(model, jaxem.e_step(model, params, x))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("name", ["regression", "independent", "categorical"])
def test_impute_changes_only_the_gaps(name):
    case = FAMILIES[name]
    data = case.draw(200, missing=0.15)
    posterior, filled = softmax(case.log_joints(data), 1), jaxem.impute(case.model, case.params, data)
    if name == "regression":
        data, guesses = data[1], np.sum(posterior * (MEANS[:, 3] + data[0] @ MEANS[:, :3].T), axis=1)
    elif name == "categorical":
        guesses = np.einsum("nk,kdc->ndc", posterior, case.components.probs).argmax(2)
    else:
        guesses = posterior @ np.insert(case.components[0].rate, [1, 1], case.components[1].mean, axis=1)
    np.testing.assert_allclose(filled, np.where(np.isnan(data), guesses, data), atol=1e-4)
