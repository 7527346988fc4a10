import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxem
from jaxem.data.arrays import narrowed, on_device
from tests.reference import blobs, mixture

MODEL, X = mixture("diag", 3), np.round(5 * blobs()[0])


def fit(x, **options):
    return jaxem.fit(MODEL, x, algorithm=jaxem.batch_em(), **options)


def test_every_container_gives_the_fit_of_floats(tmp_path):
    np.save(tmp_path / "x.npy", X)
    expected = fit(X).params.components.mean
    frame = pd.DataFrame({"a": X[:, 0].astype(int), "b": pd.array(X[:, 1], "Float64")})
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for x in (X.astype(int), X.astype(">f4"), X.tolist(), np.asfortranarray(X), mapped, frame, jnp.bfloat16(X)):
        np.testing.assert_allclose(fit(x).params.components.mean, expected, rtol=1e-5)
    np.testing.assert_allclose(fit(X.astype(int) * 10**10).params.components.mean, 1e10 * expected, rtol=1e-4)


def test_booleans_and_single_columns():
    centers = jaxem.init_params(jaxem.KMeans(2), [True, False, True, True]).centers
    assert sorted(np.asarray(centers).tolist()) == [[0.0], [1.0]]


def spoiled(value, row=7, column=1):
    x = X.copy()
    x[row, column] = value
    return x


@pytest.mark.parametrize(
    ("x", "weights", "message"),
    [
        (X[:0], None, "no rows"),
        (X[:, :0], None, "no columns"),
        (X[:2], None, "2 rows, fewer than the 3 components"),
        (X[None], None, r"shape \(rows, columns\)"),
        ([[1, 2], [3]], None, "rectangular"),
        (pd.DataFrame({"a": ["x", "y", "z"]}), None, "numbers.*'x'"),
        (X + 1j, None, "real numbers"),
        (spoiled(np.inf), None, "infinite at row 7, column 1"),
        (spoiled(np.nan, slice(None)), None, "Column 1 has no observed value"),
        (spoiled(1e300), None, "row 7, column 1 overflows float32"),
        (X * [1, 1e20], None, "column 1 overflows float32"),
        (X * [1e-25, 1], None, "Column 0 runs from"),
        (X + np.array([0, 1.7e9]), None, "Column 1 varies by only.*Subtract an offset"),
        ((X + np.array([0, 1.7e9])).astype(np.int32), None, "Column 1 varies by only"),
        (X, spoiled(-1)[:, 1] ** 3 * (np.arange(300) == 7), "row 7 has -1"),
        (X, np.full(300, np.nan), "row 0 has nan"),
        (X, np.full(300, 1e-50), "1e-50, is too extreme"),
        (X, np.zeros(300), "All weights are zero"),
        (X, np.ones(299), r"weights has shape \(299,\)"),
        (X, np.arange(300) < 2, "only 2 distinct rows of positive weight"),
    ],
)
def test_bad_data_is_refused_with_its_cause(x, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(x, weights=weights)


@pytest.mark.parametrize("model", [mixture("full", 10), jaxem.KMeans(10)])
def test_too_few_distinct_rows(model):
    with pytest.raises(ValueError, match="only 9 distinct rows"):
        jaxem.fit(model, np.arange(17) % 9)


def test_rare_distinct_rows_count_although_a_sample_misses_them():
    x = np.zeros(50_000)
    x[[123, 45_678]] = 1, 2
    assert jaxem.fit(jaxem.KMeans(3), x, algorithm=jaxem.hard_em()).objective == 0


@pytest.mark.parametrize("x", [spoiled(np.nan), np.ma.masked_equal(spoiled(-999), -999)])
def test_a_model_that_takes_no_gaps_says_so(x):
    with pytest.raises(ValueError, match="NaN at row 7, column 1, and this model does not take missing values"):
        jaxem.fit(jaxem.KMeans(3), x)


def test_distinct_rows_are_counted_among_too_many_to_sort():
    x = np.zeros(2**20 + 5, np.float32)
    x[[7, 600_000, 600_001, -1]] = 1, 2, 1, 3
    with pytest.raises(ValueError, match="only 4 distinct rows"):
        jaxem.init_params(jaxem.KMeans(5), x)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32, ">f4", np.float64, jnp.bfloat16])
def test_a_large_array_reaches_the_device_unchanged(dtype):
    x = np.random.default_rng(0).integers(-3, 4, (2**21 + 1, 4)).astype(dtype)[1:, ::-1]
    np.testing.assert_array_equal(np.asarray(on_device(narrowed(x)), np.float32), x.astype(np.float32))
