import functools

import jax
import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import jaxem
from tests.reference import mixture

X = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0, 0], [5, 5], [10, 0]], 200, axis=0)
MODELS = [mixture("diag", k) for k in range(1, 6)]


def test_scores_are_those_of_each_model_alone_and_one_compilation_serves_all(caplog):
    jaxem.select(MODELS[3:], X)
    with jax.log_compiles():
        selection = jaxem.select(MODELS, X)
    assert "Compiling" not in caplog.text
    assert selection.model is MODELS[2]
    assert str(selection).splitlines()[3].endswith("best")
    for record, candidate in zip(selection.records()[:3], selection.candidates, strict=False):
        weights, (means, variances) = jax.tree.map(np.float64, candidate.result.params)
        model = functools.partial(GaussianMixture, len(weights), covariance_type="diag", tol=1e-7, random_state=0)
        from_ours = model(weights_init=weights / weights.sum(), means_init=means, precisions_init=1 / variances)
        np.testing.assert_allclose(record["bic"], from_ours.fit(X).bic(X), atol=0.02)
        assert record["bic"] < model().fit(X).bic(X) + 0.02
        assert candidate.result.restarts.params.weights.shape[1] == record["n_components"]
    np.testing.assert_allclose(jaxem.bic(selection.model, selection.params, X), selection.best.score, rtol=1e-6)


def test_held_out_rows():
    unseen = X + 0.1
    selection = jaxem.select(MODELS, X, held_out=unseen)
    expected = -2 * jaxem.log_prob(selection.model, selection.params, unseen).sum()
    np.testing.assert_allclose(selection.best.score, expected, rtol=1e-5)


def test_a_collapsed_fit_is_not_chosen():
    selection = jaxem.select(MODELS, np.where(np.arange(600)[:, None] < 200, 30.0, X))
    assert min(selection.candidates, key=lambda each: each.score).result.status == jaxem.Status.COLLAPSED
    assert selection.best.result.status < jaxem.Status.COLLAPSED


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (MODELS[0], {}, "models must be a list"),
        ([jaxem.KMeans(2)], {}, "KMeans has none"),
        (MODELS, {"criterion": "held_out"}, "Give held_out data"),
    ],
)
def test_refusals(models, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxem.select(models, X, **options)
