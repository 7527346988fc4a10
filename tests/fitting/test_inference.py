import jax
import numpy as np
import pytest

import jaxem
from jaxem.fitting import inference, simulation
from tests.reference import COVARIANCES, blobs, rough_start

X, LABELS = blobs(5000)
FITTED = rough_start("full", X, LABELS)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_answers_match_scipy_even_far_from_every_component(covariance):
    x = np.r_[X[:-1], [[3e4, -2e4]]]
    fitted = rough_start(covariance, X, LABELS)
    arguments = fitted.model, fitted.params, x
    np.testing.assert_allclose(jaxem.log_prob(*arguments), fitted.log_prob(x), rtol=2e-6)
    np.testing.assert_allclose(jaxem.posterior(*arguments), fitted.posterior(x), atol=2e-6)
    np.testing.assert_array_equal(jaxem.predict(*arguments), fitted.posterior(x).argmax(1))


def test_top_components_written_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "CHUNK_VALUES", 9000)
    out = np.lib.format.open_memmap(tmp_path / "p.npy", "w+", np.float32, (5000, 2)), np.zeros((5000, 2), np.uint8)
    assert jaxem.posterior(FITTED.model, FITTED.params, X, top=2, out=out) is out
    np.testing.assert_allclose(out[0], -np.sort(-FITTED.posterior(X))[:, :2], atol=2e-6)
    np.testing.assert_array_equal(out[1], np.argsort(-FITTED.posterior(X))[:, :2])
    with pytest.raises(ValueError, match="infinite at row 4999, column 0"):
        jaxem.posterior(FITTED.model, FITTED.params, np.r_[X[:-1], [[np.inf, 0]]], top=2, out=out)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[:, :1], {}, "1 columns, but the parameters are for 2"),
        (np.r_[X[:-1], [[0, np.inf]]], {}, "infinite at row 4999, column 1"),
        (np.r_[X[:-1], [[0, 1e25]]], {}, "row 4999, column 1 overflows"),
        (X, {"top": 4}, "only 3 components"),
        (X, {"out": np.zeros((4, 3))}, r"out has shape \(4, 3\)"),
        (X, {"out": np.zeros((5000, 3), int)}, "cannot hold"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(ValueError, match=message):
        jaxem.posterior(FITTED.model, FITTED.params, x, **options)


def test_rows_drawn_in_blocks_are_distinct_and_follow_their_components():
    x, z = map(np.asarray, jaxem.sample(FITTED.model, FITTED.params, jax.random.key(0), simulation.AT_ONCE + 1001))
    assert len(np.unique(x, axis=0)) == len(x)
    np.testing.assert_allclose(np.bincount(z) / len(z), FITTED.params.weights, atol=0.005)
    for k, covariance in enumerate(FITTED.params.components.covariance):
        np.testing.assert_allclose(x[z == k].mean(0), FITTED.params.components.mean[k], atol=0.02)
        np.testing.assert_allclose(np.cov(x[z == k].T), covariance, rtol=0.03, atol=0.02)
