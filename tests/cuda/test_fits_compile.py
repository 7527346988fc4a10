"""Whole fits, compiled for cards that are not there."""

import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxem
from jaxem.data import layout
from tests.cuda.cards import A100, H100, MIB, as_if_on, compile_for, mesh_of, needs_compiler, shaped
from tests.reference import mixture

pytestmark = needs_compiler

BATCH = jaxem.batch_em()


@pytest.fixture(autouse=True)
def complete_rows():
    """A fit outside `jit` sees that no value is missing, and compiles nothing for gaps."""
    with mock.patch.object(layout, "_count_gaps", lambda model, given: 0):
        yield


def gaussians(covariance, n_columns, n_components):
    spread = np.ones((n_components, n_columns))
    spread = spread[:, None] * np.eye(n_columns) if covariance == "full" else spread
    components = jaxem.GaussianParams(np.zeros((n_components, n_columns)), spread)
    return mixture(covariance, n_components), jaxem.MixtureParams(np.full(n_components, 1 / n_components), components)


def compiled_fit(card, model, start, x, count=1, algorithm=BATCH, **options):
    def fit(start, x):
        return jaxem.fit(model, x, algorithm=algorithm, init=start, **options).params

    program = compile_for(card, fit, start, x, count=count)
    assert not program.coarse_products
    return program


@pytest.mark.parametrize(
    ("covariance", "n_rows", "n_columns", "n_components", "kernels", "most_mebibytes"),
    [
        ("full", 10**7, 16, 32, {"tile_sums"}, 512),
        ("diag", 10**6, 32, 32, {"tile_sums"}, 128),
        ("diag", 10**7, 32, 32, {"tile_sums"}, 128),
        ("diag", 10**6, 32, 1024, {"tile_bounds", "tile_sums"}, 2048),
        ("diag", 10**6, 768, 4096, set(), 2048),
    ],
    ids=["full", "million", "many rows", "many components", "embeddings"],
)
def test_the_targets_spill_nothing_and_take_bounded_memory(
    covariance, n_rows, n_columns, n_components, kernels, most_mebibytes
):
    program = compiled_fit(H100, *gaussians(covariance, n_columns, n_components), shaped(n_rows, n_columns))
    assert {kernel.name for kernel in program.kernels} == kernels
    assert all(kernel.spilled_bytes == 0 for kernel in program.kernels)
    assert program.largest_dimension() < n_rows
    assert program.temporary_bytes < most_mebibytes * MIB


def test_eight_cards_exchange_once_a_step():
    mesh = mesh_of(H100, 8)
    x = shaped(8 * 10**6, 32, sharding=jax.NamedSharding(mesh, jax.P("rows")))
    program = compiled_fit(H100, *gaussians("diag", 32, 32), x, count=8, mesh=mesh)
    collective = r"\s(all-[a-z-]+?|reduce-scatter|collective-[a-z]+?)(?:-start)?\("
    assert re.findall(rf'{collective}.*op_name="[^"]*jit\(advance\)[^"]*while/body', program.text) == ["all-reduce"]
    assert program.kernels and program.temporary_bytes < 128 * MIB


def test_rows_that_xla_is_left_to_spread_stay_on_its_path():
    x = shaped(8 * 10**4, 8, sharding=jax.NamedSharding(mesh_of(H100, 8), jax.P("rows")))
    with as_if_on(H100):
        traced = jax.jit(jaxem.e_step).trace(jaxem.KMeans(8), jaxem.KMeansParams(shaped(8, 8)), x)
    assert "fused_sums" not in str(traced.jaxpr)


def test_an_a100_takes_the_xla_path_and_factors_covariances_without_a_loop():
    program = compiled_fit(A100, *gaussians("full", 8, 8), shaped(3 * 10**6, 8), algorithm=jaxem.stepwise_em())
    assert not program.launches and "bf16_bf16_f32_x6" in program.text
    assert not re.search(r'jit\(advance\).*"known_trip_count":{"n":"8"}', program.text)


def test_a_gradient_compiles_without_the_kernel():
    def bound(centers, x):
        return jaxem.e_step(jaxem.KMeans(8), jaxem.KMeansParams(centers), x).bound

    value, gradient = (compile_for(H100, each, shaped(8, 8), shaped(10**5, 8)) for each in (bound, jax.grad(bound)))
    assert (value.launches, gradient.launches) == (1, 0)
    assert not value.count("scatter") and not value.coarse_products and not gradient.coarse_products


@pytest.mark.parametrize("size", [64, 4096])
def test_coarse_products_are_seen(size):
    assert compile_for(A100, jnp.dot, shaped(size, size), shaped(size, size)).coarse_products
