"""Grammars through `fit`, on long sentences, and on bad input."""

import jax
import numpy as np
import pytest
from scipy.special import gammaln

import jaxem

GRAMMAR = jaxem.Grammar.read("""
    S -> NP VP [3] | NP V [1]
    NP -> D N [4] | NP PP [1]
    VP -> V NP [3] | VP PP [1]
    PP -> P NP
    D -> the [2] | a [1]
    N -> dog [3] | cat [2] | park [1]
    V -> saw | chased
    P -> in | with
""")
MODEL, TRUTH = GRAMMAR.model, GRAMMAR.params
CORPUS = [each for each in jaxem.sample(MODEL, TRUTH, jax.random.key(0), 120)[0] if len(each) <= 8][:64]
START = jax.device_get(MODEL.perturbed(MODEL.check_shapes(TRUTH, 1), jax.random.key(0), 1.0))


def fit(model=MODEL, data=CORPUS, **options):
    return jaxem.fit(model, data, **{"algorithm": jaxem.batch_em(), "init": START, **options})


def assert_zeros_stay(params):
    for fitted, given in zip(params, TRUTH, strict=True):
        np.testing.assert_array_equal(fitted > 0, given > 0)


@pytest.fixture(scope="module")
def optimum():
    return fit()


def test_batch_em_climbs_to_the_generating_grammar(optimum):
    assert optimum.converged
    assert optimum.log_likelihood > fit(init=TRUTH, max_passes=0).log_likelihood
    assert np.diff(optimum.history.objective[: int(optimum.passes)]).min() > -1e-3
    np.testing.assert_allclose(optimum.params.emissions, TRUTH.emissions, atol=0.12)
    assert_zeros_stay(optimum.params)


def test_a_sentence_without_a_parse_is_named():
    data = list(CORPUS)
    data[7] = data[7][::-1]
    with pytest.raises(ValueError, match="Sequence 7 has probability 0:"):
        fit(data=data)


def test_rules_that_the_data_does_not_use_stay_possible():
    words = GRAMMAR.encode(["the dog saw a dog", "the cat saw the dog"])
    params = jaxem.m_step(MODEL, jaxem.e_step(MODEL, START, words))
    assert_zeros_stay(params)
    unused = GRAMMAR.symbols.index("P") - MODEL.n_nonterminals
    np.testing.assert_allclose(params.emissions[unused], START.emissions[unused], rtol=1e-6)


def test_priors_and_fixed_parameters():
    q = jaxem.e_step(MODEL, START, GRAMMAR.encode(["the dog saw a dog", "the cat saw the dog"]))
    model = jaxem.PCFG(4, 4, MODEL.n_words, prior=jaxem.DirichletPrior(3.0))
    params, counts = jaxem.m_step(model, q), q.statistics.rules + 2 * (TRUTH.rules > 0)
    np.testing.assert_allclose(params.rules, counts / counts.sum((1, 2), keepdims=True), rtol=1e-6)
    assert_zeros_stay(params)
    assert np.isfinite(jaxem.elbo(model, START, q))
    assert jaxem.elbo(model, params, q) > jaxem.elbo(model, jaxem.m_step(MODEL, q), q)
    held = jaxem.m_step(model, q, fixed={"rules": [False, True, False, False], "emissions": True})
    np.testing.assert_array_equal(held.emissions, START.emissions)
    np.testing.assert_allclose(held.rules, params.rules.at[1].set(START.rules[1]), rtol=1e-6)


def test_zeros_are_not_parameters():
    assert jaxem.n_parameters(MODEL, TRUTH) == 3 + 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [
        None,
        jaxem.hard_em(),
        jaxem.stepwise_em(batch_size=16),
        jaxem.annealed_em(),
        jaxem.monte_carlo_em(draws=8),
    ],
    ids=["default", "hard", "stepwise", "annealed", "monte_carlo"],
)
def test_every_algorithm_nears_the_optimum(algorithm, optimum, request):
    result = fit(algorithm=algorithm, max_passes=150)
    # Hard EM gives every ambiguous attachment to one side, at a cost in likelihood.
    allowed = 4.0 if request.node.callspec.id == "hard" else 0.05
    assert optimum.log_likelihood - allowed < result.log_likelihood < optimum.log_likelihood + 1e-2
    assert_zeros_stay(result.params)


@pytest.mark.slow
def test_restarts_are_scored_at_their_own_parameters(optimum):
    result = jaxem.fit(MODEL, CORPUS, restarts=4, max_passes=40)
    assert len(np.unique(result.restarts.log_likelihood)) > 1
    assert result.log_likelihood == result.restarts.log_likelihood.max() > 1.2 * optimum.log_likelihood
    size, n_words = (8 - 1) + 4 * (64 - 1) + 4 * (9 - 1), sum(map(len, CORPUS))
    expected = -2 * result.log_likelihood + size * np.log(n_words)
    np.testing.assert_allclose(jaxem.bic(MODEL, result.params, CORPUS), expected, rtol=1e-6)


LONG = jaxem.PCFG(3, 2, 2)


def test_a_long_sentence_does_not_underflow():
    root, rules = np.eye(5)[0], np.zeros((3, 5, 5))
    rules[:, [0, 0, 3, 3], [0, 3, 0, 3]] = np.outer([0.4, 0.6], [0.4, 0.6]).ravel()
    params, n = jaxem.PCFGParams(root, rules, np.array([[1e-4, 1 - 1e-4]] * 2)), 60
    q = jaxem.e_step(LONG, params, [np.zeros(n, int)])
    n_trees = gammaln(2 * n - 1) - gammaln(n) - gammaln(n + 1)
    np.testing.assert_allclose(q.bound, n_trees + (n - 2) * np.log(0.4) + n * np.log(0.6e-4), rtol=1e-6)
    np.testing.assert_allclose([each.sum() for each in q.statistics], [1, n - 1, n], rtol=1e-5)


def test_a_parse_survives_beside_far_likelier_dead_ends():
    """Symbol 2 makes any span 1e4 times a word likelier than symbol 1 does, but the root cannot use it."""
    root, rules = np.eye(5)[0], np.zeros((3, 5, 5))
    rules[0, 1, 1], rules[1, 3, [1, 3]], rules[2, 4, [2, 4]] = 1, 0.5, 0.5
    params, n = jaxem.PCFGParams(root, rules, np.array([[1e-4, 1 - 1e-4], [1, 0]])), 60
    q = jaxem.e_step(LONG, params, [np.zeros(n, int)])
    np.testing.assert_allclose(q.bound, np.log(n - 3) + (n - 2) * np.log(0.5) + n * np.log(1e-4), rtol=1e-6)
    np.testing.assert_allclose(q.statistics.rules[[0, 1, 1], [1, 3, 3], [1, 1, 3]], [1, n - 4, 2], rtol=1e-5)


@pytest.mark.slow
def test_buckets_and_blocks_give_the_answers_of_each_sentence_alone(monkeypatch, x64):
    monkeypatch.setattr("jaxem.data.layout.TABLE_COST", 0)
    monkeypatch.setattr("jaxem.kernels.device.block_rows", lambda width: 3)
    data = GRAMMAR.encode(["a dog saw", "a dog saw a cat in a park with a dog", "the cat chased"] * 3 + ["a saw dog"])
    spans = jaxem.posterior(MODEL, TRUTH, data)
    assert [each.shape for each in spans] == [(len(words),) * 2 for words in data]
    np.testing.assert_allclose(spans[8], [[1, 1, 1], [0, 1, 0], [0, 0, 1]], atol=1e-12)
    np.testing.assert_allclose(spans[7], jaxem.posterior(MODEL, TRUTH, data[1]), atol=1e-12)
    assert not spans[9].any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jaxem.PCFG(0, 2, 2), ValueError, "n_nonterminals must be"),
        (lambda: jaxem.PCFG(2, 2, 2, prior=2.0), TypeError, "DirichletPrior"),
        (lambda: fit(data=[*CORPUS[:-1], 9 + 0 * CORPUS[-1]]), ValueError, "sequence 63, step 0.*from 0 to 8"),
        (lambda: fit(data=[[0, 1], []]), ValueError, "Sequence 1 has no steps"),
        (lambda: fit(data=np.zeros((5, 4), int)), ValueError, r"pass list\(array\)"),
        (lambda: fit(data=[np.zeros(10**6, int)]), MemoryError, "sentence of 1,000,000 words"),
        (lambda: fit(labels=[each * 0 + 4 for each in CORPUS]), ValueError, "from 0 to 3"),
        (lambda: fit(init=START._replace(root=np.ones(4) / 4)), ValueError, r"root has shape \(4,\).*need \(8,\)"),
        (lambda: fit(init=START._replace(rules=2 * START.rules)), ValueError, "rules of nonterminal 0"),
        (lambda: fit(init="kmeans"), ValueError, "no clusters"),
        (lambda: fit(algorithm=jaxem.sparse_em()), ValueError, "sparse_em"),
        (lambda: jaxem.posterior(MODEL, START, CORPUS, top=2), ValueError, "no top"),
        (lambda: jaxem.predict_brackets(jaxem.KMeans(1), jaxem.KMeansParams([[0.0]]), [0.0]), TypeError, "a PCFG"),
        (lambda: GRAMMAR.encode(["a dog", "a bird"]), ValueError, "Sentence 1 has the word 'bird'"),
        (lambda: jaxem.Grammar.read("S -> A B\nA -> a"), ValueError, "symbol 'B'"),
        (lambda: jaxem.Grammar.read("S -> S S | a"), ValueError, "S has both"),
        (lambda: jaxem.Grammar.read("S -> A A A"), ValueError, "Cannot read"),
        (lambda: jaxem.Grammar.read("S -> A A [-1]"), ValueError, "Cannot read"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("odds", [1, 2])
def test_a_grammar_that_never_ends_is_not_sampled(odds):
    grammar = jaxem.Grammar.read(f"S -> S S [{odds}] | A A\nA -> a")
    with pytest.raises(ValueError, match="never end"):
        jaxem.sample(grammar.model, grammar.params, jax.random.key(0), 1)
