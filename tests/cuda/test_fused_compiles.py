import functools

import jax
import pytest

from jaxem.kernels import fused
from jaxem.kernels.fused import Levels, Linear, Products, SquaredNorm, Squares, fused_sums
from jaxem.kernels.fused.tiles import MULTIPROCESSORS
from tests.cuda.cards import H100, MIB, compile_for, mesh_of, needs_compiler, shaped

pytestmark = needs_compiler


def shapes(features, n_rows, n_columns, n_components, *restarts):
    coefficients = shaped(*restarts, n_components, features.count(n_columns))
    return shaped(n_rows, n_columns), shaped(n_rows), shaped(*restarts, n_columns), coefficients


def compiled(features, *sizes, hard=False):
    return compile_for(H100, functools.partial(fused_sums, features=features, hard=hard), *shapes(features, *sizes))


@pytest.mark.parametrize(
    ("features", "n_columns", "n_components", "hard"),
    [
        (Squares(), 32, 32, False),
        (Squares(), 32, 1024, False),
        (Products(), 16, 32, False),
        (SquaredNorm(), 32, 32, True),
    ],
    ids=str,
)
def test_with_weights_the_targets_fill_the_card_and_stay_in_registers(features, n_columns, n_components, hard):
    program = compiled(features, 10**8 + 1, n_columns, n_components, hard=hard)
    resident = fused.default_tiles(n_columns, n_components, features).programs // MULTIPROCESSORS
    launches, memory = (1, 10 * MIB) if n_components <= 64 else (2, 70 * MIB)
    assert len(program.kernels) == program.launches == launches
    assert all(kernel.spilled_bytes == 0 for kernel in program.kernels)
    assert all(resident * 128 * kernel.registers <= 2**16 for kernel in program.kernels)
    assert program.temporary_bytes < memory  # Less than a byte a row.


@pytest.mark.parametrize(
    "problem",
    [
        (Linear(), 1, 1, 1),
        (Products(), 10**5 + 1, 32, 32),
        (Squares(), 10**5 + 1, 128, 4096),
        (SquaredNorm(), 10**5 + 1, 256, 16),
        (Levels((2,) * 100), 10**5 + 1, 100, 10),
    ],
    ids=lambda problem: type(problem[0]).__name__,
)
def test_the_extreme_shapes_fit_on_the_chip(problem):
    assert compiled(*problem).kernels


def test_spills_are_seen():
    function = functools.partial(fused_sums, features=Linear(), tiles=fused.Tiles(64, 1))
    (kernel,) = compile_for(H100, function, *shapes(Linear(), 10**5, 256, 64)).kernels
    assert kernel.spilled_bytes > 0


@pytest.mark.parametrize(("n_components", "launches"), [(32, 1), (200, 2)])
def test_restarts_on_eight_cards_share_their_launches_and_one_all_reduce(n_components, launches):
    mesh, by_rows = mesh_of(H100, 8), jax.P("rows")
    restarts = jax.vmap(functools.partial(fused_sums, features=Squares()), (None, None, 0, 0))

    @jax.shard_map(mesh=mesh, in_specs=(by_rows, by_rows, jax.P(), jax.P()), out_specs=jax.P())
    def function(*arguments):
        return jax.lax.psum(restarts(*arguments), "rows")

    x, weights, *parameters = shapes(Squares(), 8 * 10**7, 32, n_components, 3)
    rows = [shaped(*each.shape, sharding=jax.NamedSharding(mesh, by_rows)) for each in (x, weights)]
    program = compile_for(H100, function, *rows, *parameters, count=8)
    assert (program.launches, program.count("all-reduce"), program.count("all-gather")) == (launches, 1, 0)
    assert program.temporary_bytes < 128 * MIB
