import _thread
import signal
import threading
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest

import jaxem
from jaxem import Status
from tests.reference import blobs, compilations, from_params, mixture, rough_start

X, LABELS = blobs()
START = rough_start("diag", X, LABELS)
MODEL, BATCH = START.model, jaxem.batch_em()


def fit(x=X, key=None, **options):
    return jaxem.fit(MODEL, x, key, **{"algorithm": BATCH, **options})


def test_a_second_fit_compiles_nothing():
    def fits(x, seed, tol, max_passes, exponent):
        stepwise = jaxem.stepwise_em(64, jaxem.PowerDecay(exponent))
        for algorithm in (None, jaxem.batch_em(), stepwise):
            fit(x, jax.random.key(seed), algorithm=algorithm, tol=tol, max_passes=max_passes)

    fits(X, 0, None, 50, 0.7)
    with compilations() as compiled:
        fits(X + 1, 1, 1e-3, 7.5, 0.6)
        fits(X + 2, 1, 0, 3, 0.6)
        assert compiled == []
        jax.jit(lambda: 1)()
        assert len(compiled) == 1


def test_the_default_fit_under_jit_and_its_refusals_as_statuses():
    jitted, weights = jax.jit(jaxem.fit), np.ones(300)
    result = jitted(MODEL, X, jax.random.key(0), weights=weights)
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.log_likelihood, fit(init=START.params).log_likelihood, rtol=1e-6)
    for x, w in [(np.where(X > 6, np.inf, X), weights), (X, np.r_[-1, weights[1:]]), (X * 0, weights)]:
        refused = jitted(MODEL, x, jax.random.key(0), weights=w)
        assert refused.status == Status.INVALID_INPUT
        assert not refused.converged


def test_vmap_over_keys_and_data_sets():
    sets, keys = np.stack([blobs(seed=seed)[0] for seed in range(3)]), jax.random.split(jax.random.key(0), 3)
    over_keys, over_both = jax.vmap(lambda key: fit(sets[0], key))(keys), jax.vmap(fit)(sets, keys)
    for number, key in enumerate(keys):
        np.testing.assert_allclose(over_keys.log_likelihood[number], fit(sets[0], key).log_likelihood, rtol=1e-6)
        np.testing.assert_allclose(over_both.log_likelihood[number], fit(sets[number], key).log_likelihood, rtol=1e-6)
    assert np.all(over_both.status == Status.CONVERGED)


def test_gradient_of_fit_is_refused():
    with pytest.raises(TypeError, match="fixed_point"):
        jax.grad(lambda x: fit(x).log_likelihood)(X)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_gradient_through_steps_matches_finite_differences(covariance, x64):
    x, labels = blobs(25_000, 4)
    start, direction = rough_start(covariance, x, labels), np.random.default_rng(1).normal(size=x.shape)

    def ours(x):
        def step(params, _):
            return jaxem.m_step(start.model, jaxem.e_step(start.model, params, x)), None

        params = jax.lax.scan(step, start.params, length=3)[0]
        return params.weights[0] + params.components.mean.sum() + params.components.covariance.sum()

    def theirs(x):
        end = start.step(x).step(x).step(x)
        return end.weights[0] + end.means.sum() + end.packed.sum()

    expected = (theirs(x + 1e-5 * direction) - theirs(x - 1e-5 * direction)) / 2e-5
    np.testing.assert_allclose(np.vdot(jax.jit(jax.grad(ours))(x), direction), expected, rtol=1e-6)


def test_passes_and_history():
    result = fit(init=START.params, tol=0, max_passes=300)
    assert (result.passes, result.status, result.converged) == (300, Status.MAX_PASSES, False)
    np.testing.assert_array_equal(result.history.passes, np.r_[0:300:4, [np.nan] * 53])
    np.testing.assert_allclose(result.history.objective[0], START.log_prob(X).sum(), rtol=1e-6)
    assert fit(algorithm=jaxem.stepwise_em(64), max_passes=1.4).passes == pytest.approx(1.4)
    START.assert_matches(fit(init=START.params, max_passes=0).params, 1e-6)


def test_iterate_ends_with_the_result_of_fit():
    *early, last = jaxem.iterate(MODEL, X, algorithm=BATCH, every=2)
    assert [(each.passes, each.status) for each in early] == [(2 * n + 2, Status.RUNNING) for n in range(len(early))]
    assert len(early) > 2
    jax.tree.map(np.testing.assert_array_equal, last, fit())


def test_time_limit_progress_and_interrupt(capsys):
    fit()
    result = fit(tol=0, max_passes=1e7, max_seconds=0.3, progress=True)
    assert result.status == Status.MAX_SECONDS
    assert f"{result.passes:.0f} passes" in capsys.readouterr().err
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        fit(tol=0, max_passes=1e12)


def test_the_result_describes_the_best_restart_on_data_without_structure():
    x = np.random.default_rng(0).uniform(size=(300, 2))
    result = fit(x, restarts=12, init="rows", max_passes=150)
    each = result.restarts
    best = int(np.argmax(np.where(each.status < Status.COLLAPSED, each.objective, -np.inf)))
    assert len(np.unique(each.passes)) > 1
    assert len(np.unique(np.round(each.objective, 2))) > 2
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b[best]), result._replace(restarts=None), each)
    reference = from_params("diag", result.params)
    np.testing.assert_allclose(result.log_likelihood, reference.log_prob(x).sum(), atol=1e-3)
    np.testing.assert_array_equal(jaxem.predict(MODEL, result.params, x), reference.posterior(x).argmax(1))


@pytest.mark.parametrize("init", ["kmeans", "kmeans++", "rows", "assignments"])
def test_rows_of_weight_zero_change_nothing_at_any_stage(init):
    def start(x, weights):
        return jaxem.init_params(MODEL, x, jax.random.key(3), init=init, weights=weights)

    weights, junk = np.random.default_rng(0).uniform(size=300), np.tile([1e30, np.nan], (100, 1))
    plain = start(np.r_[X, X[:100]], np.r_[weights, np.zeros(100)])
    places = np.arange(0, 300, 3)
    x, weights = np.insert(X, places, junk, axis=0), np.insert(weights, places, 0)
    jax.tree.map(np.testing.assert_array_equal, start(x, weights), plain)
    assert fit(x, init=plain, weights=weights).converged


def test_a_frequency_table_is_its_expanded_rows():
    counts = np.random.default_rng(0).multinomial(400, np.full(300, 1 / 300))
    options = {"init": START.params, "tol": 0, "max_passes": 10}
    table, rows = fit(weights=counts, **options), fit(np.repeat(X, counts, axis=0), **options)
    from_params("diag", rows.params).assert_matches(table.params, 1e-5)
    np.testing.assert_allclose(table.log_likelihood, rows.log_likelihood, rtol=1e-6)


class State(NamedTuple):
    params: Any
    step: Any
    doomed: Any


@jaxem.pytree
class Sabotaged(jaxem.Algorithm):
    """Batch EM, but from its fifth step the share `odds` of the restarts add `shift` to their means."""

    odds: float
    shift: float

    def init(self, model, params, key, n_rows=None):
        return State(params, 0, jax.random.uniform(key) < self.odds)

    def update(self, model, state, q):
        params = jaxem.m_step(model, q)
        shift = jax.numpy.where(state.doomed & (state.step >= 4), self.shift, 0)
        params = params._replace(components=params.components._replace(mean=params.components.mean + shift))
        return State(params, state.step + 1, state.doomed), jaxem.Info(q.bound)


def test_a_failed_restart_never_wins_and_disturbs_no_other():
    sound = fit(algorithm=Sabotaged(0.0, np.nan), init=START.params, restarts=8)
    result = fit(algorithm=Sabotaged(0.5, np.nan), init=START.params, restarts=8)
    failed = np.asarray(result.restarts.status == Status.NON_FINITE)
    assert 0 < failed.sum() < 8
    assert result.status == Status.CONVERGED
    np.testing.assert_array_equal(result.restarts.objective[~failed], sound.restarts.objective[~failed])
    kept = jax.tree.map(lambda leaf: leaf[failed.argmax()], result.restarts.params)
    START.step(X).step(X).step(X).step(X).assert_matches(kept, 1e-5)
    with pytest.raises(FloatingPointError, match="Every restart"):
        fit(algorithm=Sabotaged(1.0, np.nan), init=START.params, restarts=8)


def test_an_objective_that_falls_has_not_converged():
    result = fit(algorithm=Sabotaged(1.0, 0.3), init=START.params, restarts=8)
    assert result.status == Status.DECREASED
    assert not result.converged


def params(weights=START.weights, mean=START.means, covariance=START.packed):
    return jaxem.MixtureParams(weights, jaxem.GaussianParams(mean, covariance))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(init="k-means"), "Unknown init 'k-means'"),
        (lambda: fit(algorithm="batch"), "algorithm must be"),
        (lambda: fit(algorithm=jaxem.batch_em), "batch_em itself"),
        (lambda: fit(restarts=0), "restarts"),
        (lambda: fit(tol=-1), "tol"),
        (lambda: fit(max_passes=np.nan), "max_passes"),
        (lambda: fit(key=0), "jax.random.key"),
        (lambda: fit(n_init=3), "n_init"),
        (lambda: jax.jit(lambda x: fit(x, max_seconds=1))(X), "under jit"),
        (lambda: jaxem.fit(jaxem.Gaussian(), X), "model must be"),
        (lambda: jaxem.Gaussian("diagonal"), "Unknown covariance 'diagonal'"),
        (lambda: jaxem.Mixture(jaxem.Gaussian, 3), "family must be"),
        (lambda: mixture("full", 2.5), "n_components"),
        (lambda: fit(init=START.means), "MixtureParams"),
        (lambda: fit(X[:, :1], init=params()), "1 columns, but the parameters are for 2"),
        (lambda: fit(init=params(mean=START.means[:2])), r"mean has shape \(2, 2\)"),
        (lambda: fit(init=params(covariance=START.matrices)), r"covariance has shape \(3, 2, 2\)"),
        (lambda: fit(init=params(weights=[1, 1, 1])), "do not sum to 1"),
        (lambda: fit(init=params(covariance=START.packed * [[1], [0], [1]])), "component 1 is not positive definite"),
        (lambda: jaxem.fit(mixture("full", 3), X, init=params(covariance=np.ones((3, 2, 2)))), "not positive definite"),
        (lambda: jaxem.fit(mixture("full", 100), np.broadcast_to(1.0, (100, 50_000))), "need about .* GB"),
    ],
)
def test_bad_options_are_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        call()
