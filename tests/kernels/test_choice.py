"""Models on the fused path, with the kernel's rounding emulated."""

import functools
from unittest import mock

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxem
from jaxem.core.rules import Hard, Tempered
from jaxem.kernels.fused import choice, fused_sums
from tests.cuda.cards import A100, H100, as_if_on, needs_pallas
from tests.cuda.emulation import in_place_of_the_kernel, interpreter, rounded_sums
from tests.families.table import FAMILIES
from tests.reference import blobs, maximize, mixture, rough_start


@pytest.fixture
def _verdicts():
    seen, escalate = [], choice.escalate

    def watched(refused, branches):
        jax.debug.callback(lambda value: seen.append(not value), refused)
        return escalate(refused, branches)

    with in_place_of_the_kernel(rounded_sums), mock.patch.object(choice, "escalate", watched):
        yield seen


@pytest.fixture
def step(_verdicts):
    """One step of EM. Returns the parameters, the bound, and whether the kernel's sums were used."""

    def run(model, params, x, **options):
        _verdicts.clear()
        q = jaxem.e_step(model, params, x, **options)
        jax.block_until_ready(q)
        jax.effects_barrier()
        return jaxem.m_step(model, q), float(q.bound), any(_verdicts)

    return run


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("covariance", "n_columns"), [("diag", 16), slow("full", 3), slow("spherical", 3)])
def test_variances_hold_to_a_thousandth_at_any_distance(step, covariance, n_columns):
    groups, weights = np.repeat([0, 1], 500), np.full(1000, 1 / 3)
    noise = np.random.default_rng(0).normal(size=(1000, n_columns))
    used = {}
    for distance in (1, 10, 20, 30, 34, 55, 100, 10_000):
        for unit in (1e-6, 1, 1e12):
            x = np.float64(np.float32(unit * (noise + distance * np.outer(groups, np.arange(n_columns) == 0))))
            start = maximize(covariance, x, np.eye(2)[groups])
            params, bound, used[distance] = step(start.model, start.params, x, weights=weights)
            start.step(x).assert_matches(params, 1e-3)
            assert bound / weights.sum() == pytest.approx(start.log_prob(x).mean(), abs=1e-3)
    assert [distance for distance in used if used[distance]] == [1, 10, 20, 30, 34]


@pytest.mark.slow
def test_a_thin_tilted_component_is_left_to_xla(step):
    noise = np.random.default_rng(0).normal(size=(1000, 3))
    x = np.float64(np.float32(noise * [1, 0.04, 1] + noise[:, :1] * [0, 1, 0]))
    start = maximize("full", x, np.eye(2)[np.arange(1000) % 2])
    params, _, used = step(start.model, start.params, x, weights=np.ones(1000))
    assert not used
    start.step(x).assert_matches(params, 1e-3)


@pytest.mark.slow
def test_thirty_million_rows(step):
    x, labels = blobs(3000, 1, 2, spread=8)
    start = rough_start("diag", x, labels, blur=0)
    with mock.patch.object(choice, "fused_sums", in_blocks):
        _, bound, used = step(start.model, start.params, np.tile(np.float32(x), (10_000, 1)))
    assert used and bound == pytest.approx(10_000 * start.log_prob(x).sum(), rel=1e-6)


def in_blocks(x, weights, *arguments, **options):
    parts = jax.lax.map(lambda block: rounded_sums(block, None, *arguments, **options), x.reshape(-1, 3200, 1))
    return jax.tree.map(lambda each: each.reshape(75, -1, *each.shape[1:]).sum(1).sum(0), parts)


def test_kmeans_follows_lloyd_at_any_distance(step):
    used = {}
    for spread in (2, 1e4):
        x, labels = blobs(1000, 5, 4, spread)
        start = np.float32([x[labels == k][0] for k in range(4)])
        squares = np.square(x[:, None] - start[None]).sum(2)
        params, bound, used[spread] = step(jaxem.KMeans(4), jaxem.KMeansParams(start), x)
        expected = [x[squares.argmin(1) == k].mean(0) for k in range(4)]
        np.testing.assert_allclose(params.centers, expected, atol=1e-4, rtol=1e-7)
        assert bound == pytest.approx(-squares.min(1).sum() / 2, rel=1e-5)
    assert used == {2: True, 1e4: False}


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "gaps"), [((2, 2, 2), False), ((3, 1, 4), False), ((3, 1, 4), True)])
def test_categories(step, sizes, gaps):
    rng = np.random.default_rng(0)
    x = np.where(gaps * rng.random((300, 3)) > 0.9, np.nan, rng.integers(sizes, size=(300, 3)))
    probs = rng.uniform(0.1, 1, (2, 3, max(sizes))) * (np.arange(max(sizes)) < np.array(sizes)[:, None])
    probs /= probs.sum(2, keepdims=True)
    marks = x[:, :, None] == np.arange(max(sizes))
    scores = np.einsum("ndc,kdc->nk", marks, np.log(probs + (probs == 0))) + np.log(0.5)
    tallies = np.einsum("nk,ndc->kdc", special.softmax(scores, 1), marks)
    start = jaxem.MixtureParams(np.full(2, 0.5), jaxem.CategoricalParams(probs))
    params, bound, used = step(jaxem.Mixture(jaxem.Categorical(sizes), 2), start, x)
    assert used and bound == pytest.approx(special.logsumexp(scores, 1).sum(), rel=1e-5)
    np.testing.assert_allclose(params.components.probs, tallies / tallies.sum(2, keepdims=True), atol=1e-5)


@pytest.mark.slow
def test_features_that_xla_builds(step):
    rate = np.array([[2.0, 9.0, 4.0], [6.0, 3.0, 4.0]])
    x = np.random.default_rng(0).poisson(rate[np.arange(300) % 2])
    scores = stats.poisson.logpmf(x[:, None], rate[None]).sum(2) + np.log(0.5)
    q, start = special.softmax(scores, 1), jaxem.MixtureParams(np.full(2, 0.5), jaxem.PoissonParams(rate))
    params, bound, used = step(jaxem.Mixture(jaxem.Poisson(), 2), start, x)
    assert used and bound == pytest.approx(special.logsumexp(scores, 1).sum(), rel=1e-5)
    np.testing.assert_allclose(params.components.rate, q.T @ x / q.sum(0)[:, None], rtol=2e-5)


def test_only_soft_and_hard_passes_over_unlabelled_rows_are_fused(_verdicts):
    x, labels = blobs(301)
    start = rough_start("diag", x, labels)

    def fuses(x=x, **options):
        with mock.patch.object(choice, "fused_sums", mock.Mock(wraps=rounded_sums)) as kernel:
            jax.eval_shape(lambda params: jaxem.e_step(start.model, params, x, **options), start.params)
        return [call.kwargs["hard"] for call in kernel.call_args_list]

    assert (fuses(), fuses(rule=Hard())) == ([False], [True])
    assert not fuses(rule=Tempered(2.0))
    assert not fuses(labels=labels)


def test_diagonal_gaussians_with_gaps(step):
    case = FAMILIES["diag"]
    x = case.draw(200, missing=0.15)
    _, bound, used = step(case.model, case.params, x)
    assert used and bound == pytest.approx(special.logsumexp(case.log_joints(x), 1).sum(), rel=1e-5)


@needs_pallas
@pytest.mark.slow
def test_a_model_through_the_kernel_itself_and_its_gradient():
    x, labels = blobs(100, 8, 3)
    start = rough_start("diag", x, labels)
    with in_place_of_the_kernel(functools.partial(fused_sums, interpret=interpreter())):
        start.step(x).assert_matches(jaxem.m_step(start.model, jaxem.e_step(start.model, start.params, x)), 1e-4)
        gradient = jax.grad(lambda params: jaxem.e_step(start.model, params, x).bound)(start.params)
    expected = (start.posterior(x).T[:, :, None] * (x[None] - start.means[:, None])).sum(1) / start.packed
    np.testing.assert_allclose(gradient.components.mean, expected, atol=1e-3)


def test_the_kernel_needs_a_request_a_hopper_card_a_recent_jax_and_float32():
    def calls_it(card, fused=True):
        start = rough_start("diag", *blobs())
        with as_if_on(card, fused), mock.patch.object(choice, "fused_sums", mock.Mock(wraps=rounded_sums)) as kernel:
            rows = jax.ShapeDtypeStruct((10**6, 2), np.int8)
            jax.eval_shape(functools.partial(jaxem.e_step, mixture("diag", 3)), start.params, rows)
        return kernel.called

    assert calls_it(H100) == (jax.__version_info__ >= (0, 11, 2))
    assert not calls_it(H100, fused=False)
    assert not calls_it(A100)
    with jax.enable_x64(True):
        assert not calls_it(H100)


def test_the_request_is_read_once(monkeypatch):
    requested = functools.cache(choice.requested.__wrapped__)
    monkeypatch.setenv("JAXEM_FUSED", "yes")
    with pytest.raises(ValueError, match="0 or 1"):
        requested()
    monkeypatch.setenv("JAXEM_FUSED", "1")
    assert requested()
    monkeypatch.delenv("JAXEM_FUSED")
    assert requested() and not choice.requested.__wrapped__()
