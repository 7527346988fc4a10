import jax
import numpy as np
import pytest

import jaxem
from jaxem.data.intake import take_in
from jaxem.data.pool import Pool
from tests.reference import blobs, rough_start, same_partition

X, GROUPS = blobs(6000, spread=6)
START = rough_start("diag", X, GROUPS)
MODEL = START.model
BATCH = {"algorithm": jaxem.batch_em(), "init": START.params}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("jaxem.kernels.device.chunk_values", lambda: 2000)


def chunks(x=X):
    """Of uneven sizes, one of them empty, and all in the same buffer."""
    buffer = np.empty_like(x)
    for part in np.split(x, [7, 7, 2500, 2600]):
        buffer[: len(part)] = part
        yield buffer[: len(part)]


def test_shards_with_weights_and_labels_give_the_fit_in_memory(tmp_path):
    weights, labels = np.arange(6000) // 1000 % 3, np.where(np.arange(6000) % 7, -1, GROUPS)
    files = {}
    for name, array in {"x": X, "weights": weights, "labels": labels}.items():
        files[name] = [tmp_path / f"{name}{number}.npy" for number in range(2)]
        for path, part in zip(files[name], np.split(array, [1234]), strict=True):
            np.save(path, part)
    found = jaxem.fit(MODEL, jaxem.Stream(files.pop("x"), **files), **BATCH)
    expected = jaxem.fit(MODEL, X, weights=weights, labels=labels, **BATCH)
    for ours, theirs in zip(jax.tree.leaves(found[:3]), jax.tree.leaves(expected[:3]), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_answers_stream_too(tmp_path):
    stream, out = jaxem.Stream(chunks), np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, (6000, 3))
    np.testing.assert_allclose(jaxem.log_prob(MODEL, START.params, stream), START.log_prob(X), rtol=1e-5)
    np.testing.assert_allclose(jaxem.posterior(MODEL, START.params, stream, out=out), START.posterior(X), atol=1e-5)
    np.testing.assert_allclose(jaxem.bic(MODEL, START.params, stream), jaxem.bic(MODEL, START.params, X), rtol=1e-6)
    for size in (5999, 6001):
        with pytest.raises(ValueError, match="out has shape"):
            jaxem.log_prob(MODEL, START.params, stream, out=np.empty(size))


def test_an_array_too_large_for_the_device_is_streamed(monkeypatch):
    monkeypatch.setattr("jaxem.kernels.device.memory_bytes", lambda: 100_000)
    assert isinstance(jaxem.log_prob(MODEL, START.params, X), np.ndarray)
    np.testing.assert_allclose(jaxem.e_step(MODEL, START.params, X).bound, START.log_prob(X).sum(), rtol=1e-6)


def test_minibatches_of_a_sorted_source_mix_its_chunks():
    options = {"algorithm": jaxem.stepwise_em(1000), "init": START.params, "max_passes": 1}
    found, shuffled = jaxem.Stream(chunks), np.random.default_rng(0).permutation(X)
    assert jaxem.fit(MODEL, found, **options).log_likelihood > jaxem.fit(MODEL, shuffled, **options).log_likelihood - 6


@pytest.mark.slow
def test_the_default_fit_sees_the_end_of_a_sorted_source(monkeypatch):
    monkeypatch.undo()
    x, groups = blobs(400_000, spread=12)
    result = jaxem.fit(MODEL, jaxem.Stream(np.array_split(x, 7)))
    assert result.converged
    assert same_partition(jaxem.predict(MODEL, result.params, x), groups)


def test_the_pool_stands_for_all_rows_and_keeps_the_few_with_labels():
    pool, weights = Pool(lambda _: 2000, 0), 1 + 9 * (GROUPS == 2)
    for rows in np.split(np.arange(6000), 6):
        pool.add(take_in(MODEL, X[rows], weights[rows], np.where(rows == 5000, 1, -1)))
    kept = pool.rows()
    assert (kept.n_rows, np.sum(kept.labels == 1)) == (2001, 1)
    np.testing.assert_allclose(kept.weights.sum(), weights.sum(), rtol=0.03)
    np.testing.assert_allclose(np.average(kept.values, 0, kept.weights), np.average(X, 0, weights), atol=0.2)


def test_an_iterator_serves_one_stepwise_pass():
    stream = jaxem.Stream(chunks(np.random.default_rng(0).permutation(X)))
    for options in ({}, {"algorithm": jaxem.incremental_em()}, {"algorithm": jaxem.stepwise_em(), "max_passes": 2}):
        with pytest.raises(ValueError, match="can be read only once"):
            jaxem.fit(MODEL, stream, **options)
    result = jaxem.fit(MODEL, stream, algorithm=jaxem.stepwise_em(200))
    assert (result.log_likelihood, result.passes) == (None, 1)
    assert jaxem.log_prob(MODEL, result.params, X).sum() > jaxem.fit(MODEL, X, **BATCH).log_likelihood - 30
    with pytest.raises(ValueError, match="has been read"):
        jaxem.predict(MODEL, result.params, stream)


def broken():
    yield X
    raise OSError("The disk is gone.")


def spent(rows=iter([X])):
    return rows


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (broken, "The disk is gone"),
        (lambda: [X, X[:, :1]], "chunk from row 6000 has 1 columns, and those before it have 2"),
        (lambda: [X, np.where(np.arange(6000)[:, None] == 4321, np.inf, X)], "infinite at row 10321, column 0"),
        (lambda: [X, {"data": X, "weights": -np.ones(6000)}], "row 6000 has -1"),
        (lambda: [{"x": X}], "keys must be 'data'"),
        (spent, "must give a new iterator"),
        (lambda sizes=iter([6000, 5000]): [X[: next(sizes)]], "6,000 rows on its first pass, and 5,000 on a later one"),
    ],
)
def test_faults_deep_in_a_stream_are_named(source, message):
    with pytest.raises((OSError, ValueError), match=message):
        jaxem.fit(MODEL, jaxem.Stream(source), **BATCH)


@pytest.mark.slow
@pytest.mark.large
def test_more_rows_than_32_bits_can_count(monkeypatch):
    monkeypatch.undo()
    n_rows, model = 2**31 + 2**23, jaxem.Mixture(jaxem.Bernoulli(), 1)
    zeros, last = np.broadcast_to(np.uint8(0), (2**31, 1)), np.ones((2**23, 1), np.uint8)
    params = jaxem.MixtureParams([1.0], jaxem.BernoulliParams([[0.5]]))
    q = jaxem.e_step(model, params, jaxem.Stream([zeros, last]))
    assert float(q.weight) == n_rows
    np.testing.assert_allclose(jaxem.m_step(model, q).components.probs, 2**23 / n_rows, rtol=1e-6)
    last[5] = 2
    with pytest.raises(ValueError, match=f"row {2**31 + 5}, column 0"):
        jaxem.e_step(model, params, jaxem.Stream([zeros, last]))
