"""The recursions, against every path on short sequences and against a plain loop on long ones."""

import re

import jax
import numpy as np
import pytest

import jaxem
from tests.hmm_reference import DENSE, LEFT_TO_RIGHT, MODEL, SHORT, WEIGHTS, Chain, assert_counts

LABELS = [[-1], [-1, 1], [-1, -1, 1, -1, -1, 2], [0, -1, -1, -1]]
RULES = {1.0: jaxem.Soft(), 0.0: jaxem.Hard(), 2.5: jaxem.Tempered(2.5), 0.3: jaxem.Tempered(0.3)}

chains = pytest.mark.parametrize("chain", [DENSE, LEFT_TO_RIGHT], ids=["dense", "left to right"])


@chains
@pytest.mark.parametrize("temperature", RULES)
@pytest.mark.parametrize("labels", [LABELS, [[-1] * len(x) for x in SHORT]], ids=["labels", "none"])
def test_counts_match_every_path(chain, temperature, labels):
    q = jaxem.e_step(MODEL, chain.params, SHORT, weights=WEIGHTS, labels=labels, rule=RULES[temperature])
    assert_counts(q, SHORT, [chain.enumerated(*each, temperature) for each in zip(SHORT, labels, strict=True)], WEIGHTS)
    assert q.weight == WEIGHTS @ [len(x) for x in SHORT]


@chains
def test_answers_match_every_path(chain):
    questions = jaxem.log_prob, jaxem.posterior, jaxem.predict, jaxem.impute
    answers = [question(MODEL, chain.params, SHORT) for question in questions]
    for x, log_prob, posterior, path, filled in zip(SHORT, *answers, strict=True):
        expected = chain.enumerated(x)
        np.testing.assert_allclose(log_prob, expected.bound, rtol=1e-5)
        np.testing.assert_allclose(posterior, expected.marginals, atol=1e-5)
        np.testing.assert_array_equal(path, chain.enumerated(x, temperature=0).marginals.argmax(1))
        np.testing.assert_allclose(filled[:, 0], np.where(np.isnan(x), expected.marginals @ chain.rates, x), rtol=1e-5)


@chains
def test_sampled_paths_have_the_posterior_frequencies(chain):
    x, n = np.float32([2, 6, 3]), 20_000
    keys = jax.random.split(jax.random.key(0), n)
    drawn = jax.vmap(lambda key: jaxem.e_step(MODEL, chain.params, x, rule=jaxem.Sampled(), key=key))(keys).statistics
    # On three steps, the first state and the transitions tell the path.
    found = np.column_stack([drawn.initial, drawn.transitions.reshape(n, -1)])
    paths, joints = chain.paths(x)
    states = np.eye(3)[paths]
    marks = np.column_stack([states[:, 0], np.einsum("pti,ptj->pij", states[:, :-1], states[:, 1:]).reshape(-1, 9)])
    frequencies = (found[:, None] == marks).all(2).mean(0)
    expected = np.exp(joints - chain.enumerated(x).bound)
    assert frequencies.sum() == pytest.approx(1)
    assert np.all(np.abs(frequencies - expected) <= 4.5 * np.sqrt(expected / n) + (expected > 0) / n)


@chains
def test_samples_have_the_model_frequencies(chain):
    n = 20_000
    x, z = (np.asarray(each.values) for each in jaxem.sample(MODEL, chain.params, jax.random.key(0), [3] * n))
    paths, joints = chain.paths([np.nan] * 3)
    frequencies = (z.reshape(n, 1, 3) == paths).all(2).mean(0)
    assert np.all(np.abs(frequencies - np.exp(joints)) <= 4.5 * np.sqrt(np.exp(joints) / n))
    np.testing.assert_allclose([x[z == state].mean() for state in range(3)], chain.rates, rtol=0.03)


def uneven():
    """Lengths 1, 2 and 5,000, with gaps, and with a label every so often."""
    x, path = DENSE.draw(5000)
    x[np.random.default_rng(0).random(5000) < 0.1] = x[1000:1200] = np.nan
    return [*SHORT[:2], x], [[-1], [-1, -1], np.where(np.arange(5000) % 37 == 5, path, -1)]


@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_chunks_of_a_long_sequence_join_up(temperature):
    sequences, labels = uneven()
    q = jaxem.e_step(MODEL, DENSE.params, sequences, labels=labels, rule=RULES[temperature])
    assert_counts(q, sequences, [DENSE.smoothed(*each, temperature) for each in zip(sequences, labels, strict=True)])
    assert q.statistics.transitions.sum() == pytest.approx(0 + 1 + 4999)


STUBBORN = Chain(np.array([0.5, 0.5, 0]), np.eye(3), np.array([1.0, 9.0, 4.0]))
NEARLY = STUBBORN._replace(transitions=np.eye(3) * (1 - 3e-9) + 1e-9)
NEARER = STUBBORN._replace(transitions=np.eye(3) + 1e-30)


@pytest.mark.parametrize(
    "chain", [LEFT_TO_RIGHT, STUBBORN, NEARLY, NEARER], ids=["left to right", "0", "1e-9", "1e-30"]
)
def test_a_state_that_falls_far_behind_can_still_win(chain):
    x = np.float32([1] * 300 + [60] * 20 + [9] * 1000 + [0] * 180)
    expected = chain.smoothed(x)
    np.testing.assert_allclose(jaxem.posterior(MODEL, chain.params, x), expected.marginals, atol=1e-4)
    q = jaxem.e_step(MODEL, chain.params, x)
    assert_counts(q, [x], [expected], tolerance=1e-4)
    np.testing.assert_array_equal(jaxem.m_step(MODEL, q).transitions == 0, chain.transitions == 0)


@chains
def test_the_best_path_of_a_long_sequence(chain):
    x = DENSE.draw(1500)[0]
    path = np.asarray(jaxem.predict(MODEL, chain.params, x))
    assert chain.log_joint(x, path) == pytest.approx(chain.smoothed(x, temperature=0).bound, abs=1e-3)


def test_paths_that_tie_are_not_mixed_up_between_chunks():
    alternating = Chain(np.array([0.5, 0.5, 0]), np.eye(3)[[1, 0, 2]], np.ones(3))
    path = np.asarray(jaxem.predict(MODEL, alternating.params, np.ones(1500, np.float32)))
    assert np.all(path[1:] + path[:-1] == 1)


@pytest.mark.slow
def test_draws_do_not_depend_on_chunks_or_padding():
    x, options = DENSE.draw(600)[0], {"rule": jaxem.Sampled(), "key": jax.random.key(1)}
    alone = jaxem.e_step(MODEL, DENSE.params, x, **options)
    crowd = [x] + [np.ones(610, np.float32)] * 63
    among = jaxem.e_step(MODEL, DENSE.params, crowd, weights=np.arange(64) == 0, **options)
    np.testing.assert_array_equal(alone.statistics.transitions, among.statistics.transitions)


@pytest.mark.slow
@pytest.mark.parametrize("zeros", [False, True])
def test_many_states_on_a_long_sequence(zeros):
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(12), 12) * (1 - zeros * np.eye(12))
    chain = Chain(np.full(12, 1 / 12), transitions / transitions.sum(1, keepdims=True), 1.0 + np.arange(12))
    x = chain.draw(700)[0]
    assert_counts(jaxem.e_step(MODEL.resized(12), chain.params, x), [x], [chain.smoothed(x)])


def test_padding_may_hold_anything():
    padded = np.array([[np.inf], [-1e30], [np.nan], [-1]], np.float32).repeat(7, axis=1)
    for row, x in zip(padded, SHORT, strict=True):
        row[: len(x)] = x
    sequences = jaxem.Sequences.padded(padded, [len(x) for x in SHORT])
    q = jax.jit(jaxem.e_step)(MODEL, DENSE.params, sequences)
    assert_counts(q, SHORT, [DENSE.enumerated(x) for x in SHORT])


def test_labels_that_no_path_has():
    impossible = [[-1], [-1, 2], *LABELS[2:]]
    options = {"labels": impossible, "rule": jaxem.Soft()}
    assert jaxem.e_step(MODEL, LEFT_TO_RIGHT.params, SHORT, weights=WEIGHTS, **options).bound == -np.inf
    q = jaxem.e_step(MODEL, LEFT_TO_RIGHT.params, SHORT, weights=np.array([1.0, 0, 1, 1]), **options)
    kept = [0, 2, 3]
    assert_counts(q, [SHORT[n] for n in kept], [LEFT_TO_RIGHT.enumerated(SHORT[n], LABELS[n]) for n in kept])


@chains
@pytest.mark.parametrize("length", [6, pytest.param(600, marks=pytest.mark.slow)])
def test_the_likelihood_and_the_elbo_have_one_gradient(chain, length):
    x, params = DENSE.draw(length)[0], MODEL.check_shapes(chain.params, 1)
    q = jaxem.e_step(MODEL, params, x)
    of_elbo = jax.jit(jax.grad(lambda params: jaxem.elbo(MODEL, params, q)))(params)
    of_likelihood = jax.jit(jax.grad(lambda params: jaxem.log_prob(MODEL, params, x).sum()))(params)
    for ours, theirs in zip(*map(jax.tree.leaves, (of_likelihood, of_elbo)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 * length)


def test_no_step_of_a_recursion_copies_the_whole_chain():
    """That would make the time quadratic in the length."""
    program = jax.jit(jaxem.e_step).lower(MODEL, DENSE.params, np.ones(2048, np.int32)).compile().as_text()
    bodies = set(re.findall(r"body=(%[\w.]+)", program))
    loops = [part for part in program.split("\n\n") if part.split(" ", 1)[0] in bodies]
    assert loops
    assert not any(re.search(r"f32\[32,3,64\]\S* copy\(", loop) for loop in loops)
