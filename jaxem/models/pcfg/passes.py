"""A pass over sentences, in the fastest arithmetic that is right for them."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxem.core import numbers, trees
from jaxem.core.rows import Block, Rows
from jaxem.core.rules import Rule, Soft, Tempered, given_labels
from jaxem.kernels.reductions import escalate
from jaxem.models.pcfg.chart import Sentences, Uses, inside_outside
from jaxem.models.pcfg.params import PCFGParams
from jaxem.models.pcfg.semirings import Logarithms, Probabilities

T = TypeVar("T")


def sweep(
    params: PCFGParams,
    rows: Rows,
    rule: Rule,
    key: Array | None,
    over: Callable[[Callable[[Block], T], int], T],
    answer: Callable[[Block, Array, Uses], T],
) -> T:
    """Apply `answer` to each block, its bounds and its uses, and gather the answers with `rows.sum` or `rows.map`."""
    assert rows.span is not None
    logs = PCFGParams.from_flat(map(numbers.normalized_log, params.flat()))
    sizes = len(logs.rules), len(logs.root), rows.span

    if not isinstance(rule, Soft | Tempered):

        def weighed(block: Block) -> T:
            ring = Logarithms(rule, block.numbers, key)
            return answer(block, *inside_outside(ring, logs.root, logs.rules, _sentences(logs, block))[:2])

        return over(weighed, floats_in_logarithms(*sizes))

    # Tempering each choice is the same as tempering the grammar.
    temperature = rule.temperature if isinstance(rule, Tempered) else 1.0
    logs = trees.scale(logs, 1 / temperature)

    def summed(block: Block) -> T:
        bounds, uses = _sum_over_parses(logs.root, logs.rules, _sentences(logs, block))
        return answer(block, temperature * bounds, uses)

    return over(summed, _floats_in_probabilities(*sizes))


def words_of(block: Block) -> Array:
    """(sentences, words), with -1 for padding and for missing words."""
    assert block.present is not None
    return jnp.where(block.present, block.x[:, :, 0].astype(jnp.int32), -1)


def floats_in_logarithms(n_nonterminals: int, n_symbols: int, n_words: int) -> int:
    """About what one sentence holds at once."""
    return 4 * n_words * n_nonterminals * (n_symbols**2 + n_words * n_nonterminals)


def _floats_in_probabilities(n_nonterminals: int, n_symbols: int, n_words: int) -> int:
    return 8 * n_words * n_nonterminals * (n_symbols + n_words)


def _sentences(logs: PCFGParams, block: Block) -> Sentences:
    assert block.lengths is not None
    words = words_of(block)
    scores = jnp.where(words.reshape(1, -1) < 0, 0, logs.emissions[:, words.ravel()])
    scores = given_labels(scores, None if block.labels is None else block.labels.ravel())
    return Sentences(scores.T.reshape(*words.shape, -1), block.lengths, block.weights)


@jax.jit
def _sum_over_parses(root: Array, rules: Array, sentences: Sentences) -> tuple[Array, Uses]:
    """In probabilities, and again in logarithms if underflow may have mattered, or a sentence has no parse."""
    bounds, uses, errors = inside_outside(Probabilities(), root, rules, sentences)

    def one_by_one() -> tuple[Array, Uses]:
        def add(totals: Any, sentence: Sentences) -> tuple[Any, Any]:
            ring = Logarithms(Soft(), jnp.zeros(1, jnp.int32))
            bound, uses, _ = inside_outside(ring, root, rules, trees.take(sentence, None))
            return trees.add(totals, uses[:2]), trees.take((bound, *uses[2:]), 0)

        totals, (bounds, *each) = lax.scan(add, trees.zeros_like((root, rules)), sentences)
        return bounds, Uses(*totals, *each)

    return escalate(~jnp.all(errors <= numbers.epsilon()), [lambda: (bounds, uses), one_by_one])
