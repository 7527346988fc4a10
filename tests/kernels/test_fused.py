import dataclasses
import functools
import subprocess
import sys
from typing import NamedTuple

import jax
import numpy as np
import pytest

from jaxem.kernels import fused
from jaxem.kernels.fused import ROUNDING, Levels, Linear, Products, SquaredNorm, Squares, Tiles, fused_sums
from tests.cuda.cards import needs_hopper, needs_pallas
from tests.cuda.emulation import interpreter, rounded_sums

# The first sweep scores rows of weight 0 as they are, and the interpreter does so in NumPy.
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in matmul:RuntimeWarning")

FEATURES = [Linear(), SquaredNorm(), Squares(), Products(), Levels((2, 5, 1, 3, 2)), Levels((2, 5, 1, 3, 2), 1)]


def expand(features, y):
    ones = np.ones((len(y), 1))
    match features:
        case Linear():
            return np.c_[ones, y]
        case SquaredNorm():
            return np.c_[ones, y, (y**2).sum(1)]
        case Squares():
            return np.c_[ones, y, y**2]
        case Products():
            y = np.c_[ones, y]
            return np.concatenate([y[:, i, None] * y[:, i:] for i in range(y.shape[1])], axis=1)
        case Levels(sizes, first):
            return np.hstack([ones, *(y[:, i, None] == np.arange(first, size) for i, size in enumerate(sizes))])


class Problem(NamedTuple):
    x: np.ndarray
    weights: np.ndarray | None
    center: np.ndarray | None
    coefficients: np.ndarray
    features: fused.Features

    def scored(self):
        """In float64, the rows' weights, features and scores."""
        weights = np.ones(len(self.x)) if self.weights is None else np.float64(self.weights)
        y = np.float64(self.x) - (0 if self.center is None else self.center)
        values = expand(self.features, np.where(weights[:, None] == 0, 0, y))
        return weights, values, values @ np.float64(self.coefficients).T

    def without_near_ties(self):
        best = np.sort(self.scored()[2], 1)[:, -2:]
        clear = best[:, 1] - best[:, 0] > 1e-3
        return self._replace(x=self.x[clear], weights=None if self.weights is None else self.weights[clear])

    def assert_matches(self, result, hard=False):
        weights, values, scores = self.scored()
        bounds = scores.max(1) if hard else np.logaddexp.reduce(scores, 1)
        q = scores.argmax(1)[:, None] == np.arange(scores.shape[1]) if hard else np.exp(scores - bounds[:, None])
        shares = (q * weights[:, None]).T
        # A term's own rounding makes up to 3 of these, and that of a score of a few nats the rest.
        allowed = (3 if hard else 6) * ROUNDING * (shares @ np.abs(values))
        assert result[0].shape == allowed.shape
        np.testing.assert_array_less(np.abs(result[0] - shares @ values), allowed + 1e-30)
        assert abs(float(result[1]) - weights @ bounds) <= ROUNDING * (weights @ (1 + np.abs(bounds)))


def draw(features, n_rows, n_columns, n_components, weighted=True, seed=0):
    """Scores of about a nat, so that every component has a share of every row."""
    rng = np.random.default_rng(seed)
    if isinstance(features, Levels):
        x, center = np.float32(rng.integers(features.sizes, size=(n_rows, n_columns))), None
        x[rng.random(x.shape) < 0.1] = np.nan
    else:
        center = np.float32(5 * rng.normal(size=n_columns))
        x = np.float32(center + rng.normal(size=(n_rows, n_columns)))
    sizes = np.abs(expand(features, x[:1000] - (0 if center is None else center))).mean(0) + 0.5
    coefficients = np.float32(rng.normal(size=(n_components, len(sizes))) / sizes / len(sizes) ** 0.5)
    weights = None
    if weighted:
        weights = np.float32(rng.exponential(size=n_rows) * (np.arange(n_rows) % 5 != 3))
        x[weights == 0] = rng.choice([np.nan, np.inf, -3e38], size=(np.sum(weights == 0), n_columns))
    return Problem(x, weights, center, coefficients, features)


def few_programs(problem, **sizes):
    tiles = fused.default_tiles(problem.x.shape[1], len(problem.coefficients), problem.features)
    return dataclasses.replace(tiles, **{"programs": 2, **sizes})


@pytest.fixture
def interpreted(capsys):
    def run(x, weights, center, coefficients, features, hard=False, **sizes):
        problem = Problem(x, weights, center, coefficients, features)
        return fused_sums(*problem, hard=hard, tiles=few_programs(problem, **sizes), interpret=interpreter())

    yield run
    jax.effects_barrier()
    assert "RACE DETECTED" not in capsys.readouterr().out


@pytest.mark.parametrize("features", FEATURES, ids=repr)
def test_plain_features_are_as_described(features):
    x = draw(features, 20, 5, 1, weighted=False).x
    expected = expand(features, np.float64(x))
    np.testing.assert_allclose(features(jax.numpy.asarray(x)), expected, rtol=1e-6)
    assert features.count(5) == expected.shape[1]


CASES = {
    "whole blocks": (Squares(), 256, 32, 32, False, {}),
    "a ragged block, and more blocks than stages": (Squares(), 421, 32, 20, True, {}),
    "repeated rows without weights": (Linear(), 130, 8, 3, False, {}),
    "one row and one column": (Squares(), 1, 1, 2, False, {}),
    "one component": (SquaredNorm(), 70, 3, 1, True, {}),
    "several runs": (Linear(), 600, 72, 50, True, {"run": 2, "stages": 1}),
    "several segments": (SquaredNorm(), 301, 5, 7, False, {"segment": 1000}),
    "a norm in a chunk of its own": (SquaredNorm(), 100, 128, 17, True, {}),
    "chunks built twice": (Squares(), 100, 100, 40, True, {"held": 2}),
    "full": (Products(), 200, 16, 32, True, {}),
    "full and wide": (Products(), 70, 32, 9, True, {}),
    "two sweeps": (Products(), 400, 3, 37, True, {"components": 16, "programs": 6, "segment": 2400, "stages": 1}),
    "levels": (Levels((2, 256, 3, *[2] * 15), 1), 100, 18, 5, True, {}),
}
QUICK = [("a ragged block, and more blocks than stages", False), ("two sweeps", True)]
SLOW = [(each, False) for each in CASES if (each, False) not in QUICK] + [("several segments", True)]


@needs_pallas
@pytest.mark.parametrize(("case", "hard"), [*QUICK, *(pytest.param(*each, marks=pytest.mark.slow) for each in SLOW)])
def test_the_kernel_follows_float64(interpreted, case, hard):
    *arguments, sizes = CASES[case]
    problem = draw(*arguments)
    problem.assert_matches(interpreted(*problem, hard, **sizes), hard)


@needs_pallas
@pytest.mark.slow
def test_thousands_of_components(interpreted):
    problem = draw(Squares(), 60, 4, 4096)
    problem.assert_matches(interpreted(*problem))


@needs_pallas
@pytest.mark.slow
@pytest.mark.parametrize("hard", [False, True])
def test_ties_dead_components_and_nan(interpreted, hard):
    run = functools.partial(interpreted, hard=hard, components=16)
    problem = draw(Squares(), 100, 8, 40)
    problem.coefficients[:16, 0] = -np.inf  # A whole tile.
    problem.coefficients[16, 0] = np.finfo(np.float32).min / 4
    problem.coefficients[17, 0] = 3
    problem.coefficients[[22, 35]] = problem.coefficients[17]  # In the same tile, and in another.
    sums, bound = run(*problem)
    problem.assert_matches((sums, bound), hard)
    assert sums[17, 0] > 10

    sums, bound = run(*problem._replace(weights=0 * problem.weights))
    assert not sums.any() and bound == 0

    problem.x[0, 0] = np.nan
    assert np.isnan(run(*problem)[1])


@needs_pallas
@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jax.numpy.bfloat16, np.int8])
def test_rows_of_other_types(interpreted, dtype):
    problem = draw(Squares(), 64, 8, 4, weighted=False)
    problem = problem._replace(x=problem.x.astype(dtype))
    problem.assert_matches(interpreted(*problem))


@needs_pallas
@pytest.mark.slow
@pytest.mark.parametrize("n_components", [5, 20])
def test_restarts_under_vmap_and_shard_map(interpreted, n_components):
    first, other = (draw(Squares(), 70, 8, n_components, seed=seed) for seed in (0, 1))
    second = first._replace(center=first.center + np.float32(0.5), coefficients=other.coefficients)
    restarts = jax.vmap(functools.partial(interpreted, features=Squares(), components=16), (None, None, 0, 0))

    def shard(*arguments):
        results = restarts(*arguments)
        assert all(jax.typeof(each).manual_axis_type.varying == {"rows"} for each in results)
        return jax.lax.psum(results, "rows")

    # The interpreter cannot run this kernel on several devices at once.
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("rows",))
    sharded = jax.shard_map(shard, mesh=mesh, in_specs=(jax.P("rows"),) * 2 + (jax.P(),) * 2, out_specs=jax.P())
    sums, bounds = jax.jit(sharded)(*first[:2], *map(np.stack, zip(first[2:4], second[2:4], strict=True)))
    first.assert_matches((sums[0], bounds[0]))
    second.assert_matches((sums[1], bounds[1]))


@needs_pallas
@pytest.mark.slow
def test_the_bound_is_free_of_the_coefficients_rounding(interpreted):
    slope = np.float32(1 + 2**-9 + 2**-19)  # Two halves cannot hold the last bit.
    _, bound = interpreted(np.ones((64, 8), np.float32), None, None, np.float32([[-8, *[slope] * 8]]), Linear())
    np.testing.assert_allclose(bound, 64 * 8 * (np.float64(slope) - 1), rtol=1e-6)


@needs_pallas
@pytest.mark.slow
@pytest.mark.parametrize("features", [Squares(), Products()], ids=repr)
def test_the_stated_rounding_is_the_kernels_and_the_emulations(interpreted, features):
    problem = draw(features, 64, 8, 64, weighted=False)
    problem = problem._replace(center=None, weights=np.float32(np.arange(64) == 0) / 3)
    problem.coefficients[:, 1:] = 0
    sums, _ = interpreted(*problem)
    terms = np.float64(sums[:, :1]) * problem.scored()[1][:1]
    error = np.abs(sums / terms - 1).max()
    assert ROUNDING / 2 < error < 3 * ROUNDING
    assert np.abs(rounded_sums(*problem)[0] / sums - 1).mean() < ROUNDING / 20


@needs_pallas
@pytest.mark.slow
def test_the_counts_round_as_the_sums_do(interpreted):
    weights = np.full(64, 1 + 2**-9 + 2**-19, np.float32)  # Two halves cannot hold the last bit.
    sums, _ = interpreted(np.ones((64, 8), np.float32), weights, None, np.zeros((1, 9), np.float32), Linear())
    assert sums[0, 0] == sums[0, 1]


@pytest.mark.parametrize("hard", [False, True])
def test_the_emulation_follows_float64(hard):
    problem = draw(Products(), 300, 5, 7)
    problem.assert_matches(rounded_sums(*problem, hard=hard), hard)


def test_no_rows_add_nothing():
    sums, bound = fused_sums(np.zeros((0, 3), np.float32), None, None, np.ones((2, 4), np.float32), Linear())
    assert sums.shape == (2, 4) and not sums.any() and bound == 0


def test_what_the_kernel_cannot_take_is_refused():
    problem = draw(Squares(), 10, 3, 2)
    with pytest.raises(ValueError, match="10 rows"):
        fused_sums(*problem._replace(weights=problem.weights[1:]))
    with pytest.raises(ValueError, match="4 features"):
        fused_sums(*problem._replace(features=Linear()))
    with pytest.raises(TypeError, match="float16"):
        fused_sums(*problem._replace(coefficients=np.float16(problem.coefficients)))
    with pytest.raises(ValueError, match="does not fit"):
        fused_sums(*problem, tiles=Tiles(16, 1, stages=1000))
    with pytest.raises(ValueError, match="16, 32 or 64"):
        Tiles(48, 1)


def test_which_shapes_fit():
    for features, widest in [(Linear(), 256), (SquaredNorm(), 256), (Squares(), 256), (Products(), 32)]:
        assert all(fused.fits(n, k, features) for n in range(1, widest + 1) for k in (1, 33, 4096))
    assert not fused.fits(768, 4096, Squares())
    assert not fused.fits(64, 8, Products())
    assert not fused.fits(1, 8, Levels((257,)))


def test_pallas_is_not_imported_until_it_is_needed():
    code = "import sys, jaxem.kernels.fused; sys.exit('jax.experimental.pallas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.gpu
@needs_hopper
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        (Squares(), 1_000_003, 32, 32, False),
        (Squares(), 50_001, 32, 1024, True),
        (Squares(), 10_001, 128, 4096, True),
        (Products(), 200_001, 16, 32, True),
        (Products(), 50_001, 32, 40, True),
        (SquaredNorm(), 3_000_001, 3, 5, True),
        (Linear(), 100_001, 200, 64, True),
        (Levels((2, 7, 3) * 10), 100_001, 30, 20, True),
        (Squares(), 5, 2, 2, True),
    ],
    ids=lambda arguments: "-".join(map(str, [type(arguments[0]).__name__, *arguments[1:4]])),
)
def test_the_card_follows_float64(arguments, hard):
    problem = draw(*arguments).without_near_ties()
    result = fused_sums(*problem, hard=hard)
    problem.assert_matches(result, hard)
    # The order of every sum is fixed, so any difference is a race.
    np.testing.assert_array_equal(fused_sums(*problem, hard=hard)[0], result[0])


@pytest.mark.gpu
@needs_hopper
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_card_on_cases_small_enough_for_a_sanitizer(case, hard):
    *arguments, sizes = CASES[case]
    problem = draw(*arguments).without_near_ties() if hard and arguments[3] > 1 else draw(*arguments)
    problem.assert_matches(fused_sums(*problem, hard=hard, tiles=few_programs(problem, **sizes)), hard)


@pytest.mark.gpu
@needs_hopper
def test_the_card_runs_restarts_in_several_runs():
    problem = draw(Squares(), 200_001, 32, 32)
    run = functools.partial(fused_sums, *problem[:3], features=Squares(), tiles=Tiles(32, 1, run=5))
    each = np.stack([problem.coefficients, -problem.coefficients])
    for coefficients, *result in zip(each, *jax.vmap(run)(each), strict=True):
        problem._replace(coefficients=coefficients).assert_matches(result)
