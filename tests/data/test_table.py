import jax
import numpy as np
import pytest

import jaxem
from tests.reference import as_table, blobs, rough_start


@pytest.mark.parametrize("n_rows", [1, 129, 4097, 300_001])
@pytest.mark.parametrize("width", [1, 10**6])
def test_every_row_is_read_once(n_rows, width):
    x = np.random.default_rng(0).integers(10, size=n_rows).astype(np.int8)

    @jax.jit
    def read(table):
        total = table.sum(lambda block: (block.weights * block.x[:, 0]).sum(), width)
        return total, table.map(lambda block: (block.x[:, 0], block.numbers), width)

    total, (values, index) = read(as_table(x))
    assert total == x.sum(dtype=int)
    np.testing.assert_array_equal(values, x)
    np.testing.assert_array_equal(index, np.arange(n_rows))


def test_thirty_million_rows_lose_nothing():
    x, labels = blobs(3000, 1, 2, spread=8)
    start = rough_start("full", x, labels, blur=0.01)
    q = jaxem.e_step(start.model, start.params, np.tile(x.astype(np.float32), (10_000, 1)))
    np.testing.assert_allclose(q.bound, 10_000 * start.log_prob(x).sum(), rtol=1e-6)
    start.step(x).assert_matches(jaxem.m_step(start.model, q), 5e-5)


def test_no_array_of_rows_by_components_exists():
    start = rough_start("diag", *blobs(3000, 4, 64))
    model, x = start.model, jax.ShapeDtypeStruct((2_000_000, 4), np.float32)
    programs = [
        lambda params, x: jaxem.fit(model, x, algorithm=jaxem.batch_em(), init=params).params,
        lambda params, x: jaxem.predict(model, params, x),
        jax.grad(lambda params, x: jaxem.e_step(model, params, x).bound),
    ]
    for program in programs:
        compiled = jax.jit(program).lower(start.params, x).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < 2_000_000 * 64 * 4 / 5
