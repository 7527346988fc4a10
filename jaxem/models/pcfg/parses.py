"""Binary trees, and reading them off a chart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core.rules import Hard
from jaxem.models.pcfg.chart import Uses, over_splits
from jaxem.models.pcfg.semirings import Logarithms


class Tree(NamedTuple):
    """A parse, as arrays with an entry for each word. Each word but the last is followed by one phrase's split point.

    A sentence that the grammar cannot derive has -1 in all but `words`.

    Examples:
        >>> tree = jaxem.Tree(words=[0, 1, 2], tags=[2, 3, 4], phrases=[1, 0, -1], depths=[1, 0, -1])
        >>> print(tree.format(["S", "NP", "D", "N", "V"], ["the", "dog", "barks"]))
        (S (NP (D the) (N dog)) (V barks))
        >>> tree.brackets()
        [(0, 3, 0), (0, 2, 1)]
    """

    words: Any
    """-1 for a missing one."""
    tags: Any
    """The symbol above each word."""
    phrases: Any
    """The symbol of the phrase that splits after each word."""
    depths: Any
    """How many other phrases hold that one."""

    def brackets(self) -> list[tuple[int, int, int]]:
        """Each phrase as (start, stop, symbol), where `words[start:stop]` are its words. Parents come first."""
        depths, found = np.asarray(self.depths), []
        pending = [(0, len(depths))] if depths[0] >= 0 else []
        while pending:
            start, stop = pending.pop()
            if stop - start > 1:
                split = start + 1 + int(depths[start : stop - 1].argmin())
                found.append((start, stop, int(self.phrases[split - 1])))
                pending += [(split, stop), (start, split)]
        return found

    def format(self, symbols: Sequence[str] | None = None, words: Sequence[str] | None = None) -> str:
        """In brackets on one line, with the names of `symbols` and `words` in place of their numbers."""
        leaves = ["?" if word < 0 else _name(word, words) for word in np.asarray(self.words)]
        if self.tags[0] < 0:
            return f"(no parse: {' '.join(leaves)})"
        pieces = [f"({_name(tag, symbols)} {leaf})" for tag, leaf in zip(self.tags, leaves, strict=True)]
        for start, stop, symbol in reversed(self.brackets()):
            pieces[start] = f"({_name(symbol, symbols)} {pieces[start]}"
            pieces[stop - 1] += ")"
        return " ".join(pieces)

    def __str__(self) -> str:
        return self.format() if np.ndim(self.words) == 1 and isinstance(self.words[0], int | np.integer) else repr(self)


def read_tree(words: Array, uses: Uses, chosen: Array) -> Tree:
    """The trees made of the spans `chosen` in a chart, each with its most used symbol."""
    n_words, n_nonterminals = uses.spans.shape[2:]
    position = jnp.arange(n_words)
    split, start, inner = position[:, None, None], position[None, :, None], position[None, None]
    holding = (chosen[:, None] & ((start <= split) & (split < start + inner))[None]).reshape(len(words), n_words, -1)
    narrowest = jnp.where(holding, jnp.tile(position, n_words)[None, None], n_words).argmin(-1)
    phrases = jnp.take_along_axis(uses.spans.argmax(-1).reshape(len(words), -1), narrowest, 1)
    tags, depths = n_nonterminals + uses.tags.argmax(-1), holding.sum(-1) - 1
    derived = uses.tags.any(-1)
    return Tree(
        words,
        *(jnp.where(derived & (each >= 0), each, -1) for each in (tags, jnp.where(depths < 0, -1, phrases), depths)),
    )


def best_brackets(probabilities: Array, lengths: Array) -> Array:
    """From a chart of probabilities, the spans of the binary tree in which they add up to the most (Goodman, 1996)."""
    ring = Logarithms(Hard(), lengths)

    def best(chart: Array) -> Array:
        def widen(width: Array, chart: Array) -> Array:
            return chart.at[:, :, width - 1].add(ring.choose(jnp.moveaxis(over_splits(chart, width), 2, 0), "splits"))

        return lax.fori_loop(2, chart.shape[1] + 1, widen, chart)[np.arange(len(lengths)), 0, lengths - 1].sum()

    return jax.grad(best)(probabilities) > 0


def by_first_and_last(uses: Uses) -> Array:
    """(sentences, first words, last words): the probability that each span is a constituent."""
    chart = uses.spans.sum(-1).at[:, :, 0].set(uses.tags.sum(-1))
    first, last = np.indices(chart.shape[1:])
    return jnp.where((first <= last)[None], chart[:, first, last - first], 0)


def _name(number: Any, names: Sequence[str] | None) -> str:
    return str(number if names is None else names[int(number)])
