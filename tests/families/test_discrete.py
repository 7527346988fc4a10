import numpy as np
import pytest
import scipy.sparse

import jaxem
from tests.reference import same_partition


def test_a_worked_example_of_one_step():
    x, counts, model = [[0, 0], [0, 1], [1, 0], [1, 1]], [6, 1, 1, 4], jaxem.Mixture(jaxem.Bernoulli(), 2)
    start = jaxem.MixtureParams([0.4, 0.6], jaxem.BernoulliParams([[0.55, 0.43], [0.61, 0.52]]))
    np.testing.assert_allclose(jaxem.posterior(model, start, x)[:, 0], [0.48, 0.39, 0.42, 0.33], atol=0.005)
    weights, (probs,) = jaxem.m_step(model, jaxem.e_step(model, start, x, weights=counts))
    np.testing.assert_allclose([weights[0], *probs.T.ravel()], [0.42, 0.35, 0.46, 0.34, 0.47], atol=0.005)


def test_two_thousand_columns_and_a_value_never_seen():
    rng, groups = np.random.default_rng(0), np.arange(200) % 2
    x = rng.uniform(size=(200, 2000)) < rng.uniform(0.2, 0.8, (2, 2000))[groups]
    x[:, 0], model = False, jaxem.Mixture(jaxem.Bernoulli(), 2)
    params = jaxem.fit(model, x, algorithm=jaxem.batch_em()).params
    x[:, 0] = True
    assert np.isfinite(jaxem.log_prob(model, params, x)).all()
    assert np.mean(jaxem.predict(model, params, x) == groups) in (0, 1)


def documents():
    """A few are long, and one is empty."""
    rng, topics = np.random.default_rng(0), np.arange(3000) % 3
    lengths = np.where(np.arange(3000) % 100 == 1, 3000, 40) * (np.arange(3000) > 0)
    return rng.multinomial(lengths, rng.dirichlet(np.full(500, 0.2), 3)[topics]), topics


def test_sparse_documents_give_what_dense_ones_do():
    (x, topics), model = documents(), jaxem.Mixture(jaxem.Multinomial(), 3)
    sparse = scipy.sparse.coo_array(x)
    params = jaxem.fit(model, sparse, algorithm=jaxem.batch_em()).params
    assert same_partition(jaxem.predict(model, params, sparse)[1:], topics[1:])
    np.testing.assert_allclose(jaxem.log_prob(model, params, sparse), jaxem.log_prob(model, params, x), atol=0.02)
    found, expected = (jaxem.m_step(model, jaxem.e_step(model, params, each)) for each in (sparse, x))
    np.testing.assert_allclose(found.components.probs, expected.components.probs, atol=1e-6)


def test_faults_in_sparse_matrices_are_named():
    x = scipy.sparse.lil_array(np.eye(6))
    with pytest.raises(TypeError, match="Only a Mixture of Multinomial"):
        jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 2), x)
    x[3, 5] = -2
    with pytest.raises(ValueError, match="-2 at row 3, column 5 must be a whole number"):
        jaxem.fit(jaxem.Mixture(jaxem.Multinomial(), 2), x)
