"""The inside recursion, and its gradient, which is the outside one (Baker, 1979; Eisner, 2016).

In subscripts, s is a sentence, i the first word of a span and k a split point; a is a parent, b and c are its children,
and x is the side that a word is on. A chart has the axes (sentences, first words, widths from 1).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core import trees
from jaxem.core.numbers import divide
from jaxem.models.pcfg.semirings import Semiring


class Sentences(NamedTuple):
    scores: Array
    """(sentences, words, preterminals): the log-probability of each word, and 0 for padding."""
    lengths: Array
    weights: Array


class Uses(NamedTuple):
    """How often each part of a parse is expected, times the weight of its sentence."""

    root: Array
    rules: Array
    """Like `root`, summed over the sentences."""
    tags: Array
    """(sentences, words, preterminals)."""
    spans: Array
    """A chart, with a last axis for nonterminals."""


class Parts(NamedTuple):
    """The rules, by the kinds of their children. A preterminal covers one word, so it is summed out once for each."""

    two_phrases: Array
    word_first: Array
    word_last: Array
    two_words: Array
    leak: Array
    """(sentences,): the weight of one more way to build anything, which makes up for all underflow."""


def inside_outside(ring: Semiring, root: Array, rules: Array, sentences: Sentences) -> tuple[Array, Uses, Array]:
    """From log-probabilities: each sentence's bound, the uses, and a limit on each sentence's relative error.

    Without the leak the sum over parses could only be too small, and with it only too large. The excess is the share
    of the parses that leak, which is at most the expected number of leaks.
    """
    scores, lengths, weights = sentences
    peaks = _finite(lax.stop_gradient(scores).max(-1, keepdims=True))
    leak = jnp.full_like(weights, ring.leak)
    factors = tuple(map(ring.from_log, (root, rules, scores - peaks, leak)))
    parts, to_factors = jax.vjp(lambda factors: _parts(ring, *factors[1:]), factors)
    values, scales = _inside(ring, parts)
    total, from_total = jax.vjp(lambda factors, values: _total(ring, factors, values, lengths), factors, values)

    unit = lax.stop_gradient(weights.max())  # Gradients reach 1 / leak, which leaves no room for large weights.
    shares = divide(weights, unit)
    direct, outside = from_total(jnp.where(total > -jnp.inf, shares, 0))
    outside, of_parts = _outside(ring, parts, values, scales, outside)
    *uses, leaks = map(ring.uses, factors, trees.add(direct, to_factors(of_parts)[0]))

    bounds = total + (scales[np.arange(len(lengths)), 0, lengths - 1] + peaks.sum((1, 2)))
    return bounds, trees.scale(Uses._make((*uses, ring.uses(values, outside))), unit), divide(leaks, shares)


def right_children(chart: Array, width: Array) -> Array:
    """For the spans of `width`, the entry that completes each of the chart's as its left child."""
    n_words = chart.shape[1]
    starts, splits = np.arange(n_words)[:, None], np.arange(1, n_words + 1)[None]
    places = np.minimum(starts + splits, n_words - 1) * n_words + jnp.maximum(width - splits - 1, 0)
    return jnp.take(chart.reshape(len(chart), n_words**2, *chart.shape[3:]), places, 1, mode="clip")


def over_splits(chart: Array, width: Array) -> Array:
    """For the spans of `width`, the sum of the two children's entries at each split point, and −inf past the last."""
    inner = jnp.arange(1, chart.shape[1] + 1) < width
    return jnp.where(inner[None, None], chart + right_children(chart, width), -jnp.inf)


def _parts(ring: Semiring, rules: Array, words: Array, leak: Array) -> Parts:
    n = len(rules)
    word_first = ring.contract("sib,abc->siac", words, rules[:, n:, :n])
    word_last = ring.contract("sic,abc->siab", words, rules[:, :n, n:])
    before_word = ring.contract("sib,acb->siac", jnp.roll(words, -1, 1), rules[:, n:, n:])
    return Parts(rules[:, :n, :n], word_first, word_last, ring.contract("siab,sib->sia", before_word, words), leak)


def _spans(ring: Semiring, parts: Parts, values: Array, scales: Array, width: Array) -> tuple[Array, Array]:
    """The inside probabilities of the spans of `width`, from narrower ones, and the logarithms of their units."""
    ring, units = ring.at(width), over_splits(scales, width)
    unit = units.max(-1, keepdims=True)
    to_unit = ring.from_log(units - unit)[..., None]
    left, right = ring.times(values, to_unit), right_children(values, width)
    # Summing over split points first leaves a single product with the rules.
    two_phrases = ring.contract("sibc,abc->sia", ring.contract("sikb,sikc->sibc", left, right), parts.two_phrases)
    # The rules stay with their word, and the smaller arrays move.
    word_first = ring.contract("siac,sic->sia", parts.word_first, ring.times(right[:, :, 0], to_unit[:, :, 0]))
    by_last = ring.contract("siab,sib->sia", parts.word_last, _moved(_of_width(left, width - 1), 1 - width))
    two_words = jnp.where(width == 2, parts.two_words, ring.zero)
    return ring.add(two_phrases, word_first, _moved(by_last, width - 1), two_words, parts.leak[:, None, None]), unit


def _inside(ring: Semiring, parts: Parts) -> tuple[Array, Array]:
    """Two charts: a span's inside probabilities are its values × exp(its scale). Whole scales add without rounding."""
    n_sentences, n_words, n_nonterminals = parts.two_words.shape

    def widen(width: Array, charts: tuple[Array, Array]) -> tuple[Array, Array]:
        spans, unit = _spans(ring, parts, *charts, width)
        shift = jnp.ceil(_finite(ring.log(lax.stop_gradient(spans).max(-1, keepdims=True))))
        return trees.put(
            charts, np.s_[:, :, width - 1], (ring.times(spans, ring.from_log(-shift)), (unit + shift)[..., 0])
        )

    scales = jnp.zeros((n_sentences, n_words, n_words), parts.leak.dtype)
    values = jnp.full((*scales.shape, n_nonterminals), ring.zero, scales.dtype)
    return lax.fori_loop(2, n_words + 1, widen, (values, scales))


def _total(ring: Semiring, factors: tuple[Array, ...], values: Array, lengths: Array) -> Array:
    root, _, words, leak = factors
    phrase = values[np.arange(len(lengths)), 0, lengths - 1]
    word = jnp.where(lengths[:, None] == 1, words[:, 0], ring.zero)
    return ring.log(ring.add(ring.contract("sa,a->s", jnp.concatenate([phrase, word], 1), root), leak))


def _outside(ring: Semiring, parts: Parts, values: Array, scales: Array, outside: Array) -> tuple[Array, Parts]:
    """Pull a gradient back through `_inside`. No span is written twice, so the finished chart serves every width.

    `jax.grad` would keep a chart for each.
    """

    def narrow(gradients: tuple[Array, Parts], width: Array) -> tuple[tuple[Array, Parts], None]:
        def widen(values: Array, parts: Parts) -> Array:
            spans, unit = _spans(ring, parts, values, scales, width)
            return ring.times(spans, ring.from_log(unit - _of_width(scales, width)[..., None]))

        return trees.add(gradients, jax.vjp(widen, values, parts)[1](_of_width(gradients[0], width))), None

    return lax.scan(narrow, (outside, trees.zeros_like(parts)), jnp.arange(values.shape[1], 1, -1))[0]


def _of_width(chart: Array, width: Array) -> Array:
    return lax.dynamic_index_in_dim(chart, width - 1, 2, keepdims=False, allow_negative_indices=False)


def _moved(values: Array, by: Array) -> Array:
    """At each word, the values of the one `by` places later, or of the nearest there is."""
    return jnp.take(values, jnp.arange(values.shape[1]) + by, 1, mode="clip")


def _finite(logs: Array) -> Array:
    return jnp.where(logs > -jnp.inf, logs, 0)
