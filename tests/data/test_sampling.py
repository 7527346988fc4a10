import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxem import Minibatch
from jaxem.core.algorithm import count_batches
from jaxem.data.sampling import minibatch, subsample
from tests.reference import as_table


@pytest.mark.parametrize(("n_rows", "batch_size"), [(10, 1), (1001, 100), (10_007, 2048), (70_001, "auto")])
def test_each_pass_visits_every_row_once_in_a_new_order(n_rows, batch_size):
    table, n_batches = as_table(np.arange(n_rows, dtype=np.float32)), count_batches(n_rows, batch_size)
    take = jax.jit(jax.vmap(lambda number: minibatch(table, n_rows, batch_size, Minibatch(number, jnp.uint32(5)))))
    first, second = take(np.arange(n_batches)), take(np.arange(n_batches, 2 * n_batches))
    for batches in (first, second):
        np.testing.assert_array_equal(np.bincount(np.ravel(batches.numbers), np.ravel(batches.weights)), 1)
        np.testing.assert_array_equal(np.asarray(batches.x)[..., 0], batches.numbers)
    assert batch_size == "auto" or first.numbers.shape[1] <= batch_size
    assert not np.array_equal(first.numbers, second.numbers)


def test_a_sample_stands_for_all_rows_and_never_sees_those_without_weight():
    x = np.arange(10_000.0)
    spaced = np.column_stack([np.full_like(x, -1), x]).ravel()
    draw = jax.jit(subsample, static_argnums=1)
    plain, padded = draw(as_table(x), 300), draw(as_table(spaced, spaced >= 0), 300)
    np.testing.assert_array_equal(plain.x, padded.x)
    assert padded.weight() == 10_000
    assert np.average(plain.x[:, 0], weights=plain.weights) == pytest.approx(x.mean(), rel=1e-3)


def test_a_sample_never_misses_a_heavy_row():
    weights = np.ones(10_000)
    weights[[17, 9000]] = 5000
    sample = jax.jit(subsample, static_argnums=1)(as_table(np.arange(10_000.0), weights), 300)
    assert np.asarray(sample.numbers)[np.asarray(sample.weights) == 5000].tolist() == [17, 9000]
    assert sample.weight() == weights.sum()
