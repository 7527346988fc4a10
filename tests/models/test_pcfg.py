"""The inside-outside pass and the parses, against an enumeration of every tree."""

import collections
import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import jaxem

N, T, V = 2, 2, 3
MODEL = jaxem.PCFG(N, T, V)
SENTENCES = [np.array(each) for each in ([0, 1, 2, 1], [2], [1, 0], [2, 2, 0])]
WEIGHTS = np.array([1.0, 2.0, 0.5, 3.0])


def random_grammar(model=MODEL, seed=0, concentration=1.0):
    random = np.random.default_rng(seed)
    root, rules, emissions = (random.gamma(concentration, size=shape) for shape in model.shapes)
    return jaxem.PCFGParams(
        root / root.sum(), rules / rules.sum((1, 2), keepdims=True), emissions / emissions.sum(1, keepdims=True)
    )


def derivations(words, symbol, start=0):
    """Each tree as (its text, its brackets, the parameters that it uses)."""
    if len(words) == 1 and symbol >= N:
        yield f"({symbol} {words[0]})", [], [(2, symbol - N, words[0])]
    if len(words) > 1 and symbol < N:
        for split, b, c in itertools.product(range(1, len(words)), range(N + T), range(N + T)):
            sides = derivations(words[:split], b, start), derivations(words[split:], c, start + split)
            for left, right in itertools.product(*sides):
                bracket = start, start + len(words), symbol
                used = [(1, symbol, b, c), *left[2], *right[2]]
                yield f"({symbol} {left[0]} {right[0]})", [bracket, *left[1], *right[1]], used


def enumerate_trees(params, words):
    """The texts, brackets, uses and log-probabilities of all trees."""
    found = [(text, brackets, [(0, a), *used]) for a in range(N + T) for text, brackets, used in derivations(words, a)]
    with np.errstate(divide="ignore"):
        logs = [np.log(np.asarray(each, float)) for each in params]
    return *zip(*found, strict=True), np.array([sum(logs[use[0]][use[1:]] for use in used) for *_, used in found])


def enumerated_counts(params, sentences, weights, temperature=1.0):
    counts, bound = [np.zeros(shape) for shape in MODEL.shapes], 0.0
    for words, weight in zip(sentences, weights, strict=True):
        *_, uses, logs = enumerate_trees(params, words)
        total = logsumexp(logs / temperature)
        bound += weight * temperature * total
        for used, share in zip(uses, np.exp(logs / temperature - total), strict=True):
            for field, *index in used:
                counts[field][tuple(index)] += weight * share
    return counts, bound


def assert_matches(q, counts, bound):
    np.testing.assert_allclose(q.bound, bound, rtol=2e-6)
    for ours, theirs in zip(q.statistics, counts, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6)


def with_zeros():
    """Nonterminal 1 is never a left child or a root, and only preterminal 0 has word 0."""
    root, rules, emissions = random_grammar()
    root[1], rules[:, 1], emissions[1, 0] = 0, 0, 0
    return jaxem.PCFGParams(
        root / root.sum(), rules / rules.sum((1, 2), keepdims=True), emissions / emissions.sum(1, keepdims=True)
    )


@pytest.mark.parametrize("params", [random_grammar(), with_zeros()])
@pytest.mark.parametrize("temperature", [1.0, 2.5, 0.3])
def test_counts_and_bound_match_enumeration(params, temperature):
    rule = jaxem.Soft() if temperature == 1 else jaxem.Tempered(temperature)
    q = jaxem.e_step(MODEL, params, SENTENCES, weights=WEIGHTS, rule=rule)
    assert_matches(q, *enumerated_counts(params, SENTENCES, WEIGHTS, temperature))
    assert q.weight == 1 * 4 + 2 * 1 + 0.5 * 2 + 3 * 3


@pytest.mark.parametrize("params", [random_grammar(), with_zeros()])
def test_hard_counts_are_those_of_the_best_tree(params):
    q = jaxem.e_step(MODEL, params, SENTENCES, weights=WEIGHTS, rule=jaxem.Hard())
    assert_matches(q, *enumerated_counts(params, SENTENCES, WEIGHTS, temperature=1e-6))


def test_hard_counts_take_one_tree_among_ties():
    uniform = jaxem.PCFGParams(np.full(4, 1 / 4), np.full((2, 4, 4), 1 / 16), np.full((2, 3), 1 / 3))
    counts = jaxem.e_step(MODEL, uniform, SENTENCES, weights=np.ones(4), rule=jaxem.Hard()).statistics
    assert [float(each.sum()) for each in counts] == [4, 6, 10]
    assert all((each == each.round()).all() for each in counts)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_extreme_weights_scale_the_counts(scale):
    q = jaxem.e_step(MODEL, with_zeros(), SENTENCES, weights=scale * WEIGHTS)
    assert_matches(q.times(1 / scale), *enumerated_counts(with_zeros(), SENTENCES, WEIGHTS))


def test_log_prob_and_span_posteriors_match_enumeration():
    params = random_grammar()
    answers = jaxem.log_prob(MODEL, params, SENTENCES), jaxem.posterior(MODEL, params, SENTENCES)
    for words, log_prob, spans in zip(SENTENCES, *answers, strict=True):
        _, brackets, _, logs = enumerate_trees(params, words)
        expected = np.eye(len(words))
        for each, share in zip(brackets, np.exp(logs - logsumexp(logs)), strict=True):
            for start, stop, _ in each:
                expected[start, stop - 1] += share
        np.testing.assert_allclose(log_prob, logsumexp(logs), rtol=2e-6)
        np.testing.assert_allclose(spans, expected, atol=2e-6)


@pytest.mark.parametrize("seed", range(4))
def test_parses_match_enumeration(seed):
    params = random_grammar(seed=seed)
    parses = jaxem.predict(MODEL, params, SENTENCES), jaxem.predict_brackets(MODEL, params, SENTENCES)
    for words, best, safest in zip(SENTENCES, *parses, strict=True):
        texts, brackets, _, logs = enumerate_trees(params, words)
        assert logs[texts.index(str(best))] == pytest.approx(logs.max(), abs=1e-5)
        assert best.brackets() == brackets[texts.index(str(best))]
        labelled = collections.Counter()
        for each, share in zip(brackets, np.exp(logs - logsumexp(logs)), strict=True):
            labelled.update(dict.fromkeys(each, share))
        scores = [sum(labelled[i, j, a] for i, j, _ in each for a in range(N)) for each in brackets]
        assert scores[texts.index(str(safest))] == pytest.approx(max(scores), abs=1e-5)
        assert all(labelled[i, j, a] >= labelled[i, j, 1 - a] for i, j, a in safest.brackets())


def assert_frequencies(seen, probabilities):
    """Pearson's statistic, over the outcomes that are expected ten times or more and the rest as one."""
    n = seen.total()
    common = {outcome: n * p for outcome, p in probabilities.items() if n * p >= 10}
    pairs = [(seen[outcome], expected) for outcome, expected in common.items()]
    pairs.append((n - sum(a for a, _ in pairs), n - sum(common.values())))
    assert len(pairs) > 20
    assert sum((a - b) ** 2 / b for a, b in pairs) < len(pairs) + 4 * np.sqrt(2 * len(pairs))


@pytest.mark.slow
def test_the_sampled_rule_draws_whole_trees_from_the_posterior():
    params, words = random_grammar(), SENTENCES[0]
    keys = jax.random.split(jax.random.key(0), 8000)
    qs = jax.vmap(lambda key: jaxem.e_step(MODEL, params, [words], rule=jaxem.Sampled(), key=key))(keys)
    places = [(field, *index) for field, shape in enumerate(MODEL.shapes) for index in np.ndindex(shape)]
    counts = np.concatenate([each.reshape(len(keys), -1) for each in qs.statistics], axis=1).astype(int)
    seen = collections.Counter(tuple(places[n] for n in np.repeat(np.arange(len(places)), each)) for each in counts)
    *_, uses, logs = enumerate_trees(params, words)
    probabilities = collections.Counter()
    for used, share in zip(uses, np.exp(logs - logsumexp(logs)), strict=True):
        probabilities[tuple(sorted(used))] += share
    assert seen.keys() <= probabilities.keys()
    assert_frequencies(seen, probabilities)
    np.testing.assert_allclose(qs.bound, logsumexp(logs), rtol=2e-6)


def short_winded():
    root, rules, emissions = random_grammar()
    rules[:, N:, N:] *= 6
    return jaxem.PCFGParams(root, rules / rules.sum((1, 2), keepdims=True), emissions)


def test_samples_have_the_frequencies_of_their_trees():
    sentences, trees = jaxem.sample(MODEL, short_winded(), jax.random.key(0), 20_000)
    probabilities = {}
    for words in itertools.chain(*(itertools.product(range(V), repeat=n) for n in (1, 2, 3))):
        texts, _, _, logs = enumerate_trees(short_winded(), words)
        probabilities.update(zip(texts, np.exp(logs), strict=True))
    assert_frequencies(collections.Counter(map(str, trees)), probabilities)
    assert all(np.array_equal(words, tree.words) for words, tree in zip(sentences, trees, strict=True))
    implied = MODEL.implied_statistics(short_winded())
    np.testing.assert_allclose(
        implied.emissions.sum(0), np.bincount(sentences.values) / len(sentences.values), atol=0.01
    )
    np.testing.assert_allclose(implied.root.sum(), 1 / sentences.lengths.mean(), rtol=0.03)


@pytest.mark.slow
def test_a_missing_word_is_summed_over_and_imputed():
    params, gappy = random_grammar(), [np.array([0, np.nan, 2, 1])]
    logs = [logsumexp(enumerate_trees(params, [0, word, 2, 1])[-1]) for word in range(V)]
    np.testing.assert_allclose(jaxem.log_prob(MODEL, params, gappy), [logsumexp(logs)], rtol=2e-6)
    assert jaxem.impute(MODEL, params, gappy)[0].ravel().tolist() == [0, np.argmax(logs), 2, 1]


def test_a_label_holds_a_word_to_its_preterminal():
    params, words = random_grammar(), np.array([0, 1, 2])
    q = jaxem.e_step(MODEL, params, [words], labels=[np.array([-1, 1, -1])])
    without = params._replace(emissions=params.emissions * [[1, 0, 1], [1, 1, 1]])
    assert_matches(q, *enumerated_counts(without, [words], [1.0]))


@pytest.mark.slow
def test_padding_changes_nothing():
    values = np.full((4, 4), 1e30)
    for row, words in zip(values, SENTENCES, strict=True):
        row[: len(words)] = words
    padded = jaxem.Sequences.padded(values, np.array([4, 1, 2, 3]))
    q = jax.jit(lambda data: jaxem.e_step(MODEL, random_grammar(), data, weights=WEIGHTS))(padded)
    assert_matches(q, *enumerated_counts(random_grammar(), SENTENCES, WEIGHTS))


@pytest.mark.parametrize("rule", [jaxem.Soft(), jaxem.Hard()])
def test_a_sentence_without_a_parse_spoils_no_other(rule):
    root, rules, _ = random_grammar()
    rules[:, N:, N:] = [[0, 0.2], [0.2, 0.2]]
    params = jaxem.PCFGParams(root, rules / rules.sum((1, 2), keepdims=True), np.array([[0.5, 0.5, 0], [0, 0, 1]]))
    others, temperature = [0, 1, 3], 1.0 if isinstance(rule, jaxem.Soft) else 1e-6
    counts, bound = enumerated_counts(params, [SENTENCES[n] for n in others], WEIGHTS[others], temperature)
    q = jaxem.e_step(MODEL, params, SENTENCES, weights=WEIGHTS, rule=rule)
    assert q.bound == -np.inf
    assert_matches(q._replace(bound=bound), counts, bound)
    assert_matches(jaxem.e_step(MODEL, params, SENTENCES, weights=WEIGHTS * [1, 1, 0, 1], rule=rule), counts, bound)
    assert np.isfinite(jaxem.log_prob(MODEL, params, SENTENCES)).tolist() == [True, True, False, True]
    for parse in (jaxem.predict, jaxem.predict_brackets):
        assert [str(tree) == "(no parse: 1 0)" for tree in parse(MODEL, params, SENTENCES)] == [0, 0, 1, 0]
    assert not jaxem.posterior(MODEL, params, SENTENCES)[2].any()
