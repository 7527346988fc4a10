"""Grammars written out by hand, with names for their symbols and words."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxem.models.pcfg.model import PCFG
from jaxem.models.pcfg.params import PCFGParams
from jaxem.models.pcfg.parses import Tree


class Grammar(NamedTuple):
    """A `PCFG` with its parameters and its names.

    Examples:
        >>> grammar = jaxem.Grammar.read('''
        ...     S -> N V
        ...     N -> dogs [3] | cats [1]
        ...     V -> bark
        ... ''')
        >>> trees = jaxem.predict(grammar.model, grammar.params, grammar.encode(["dogs bark", "bark dogs"]))
        >>> [grammar.format(tree) for tree in trees]
        ['(S (N dogs) (V bark))', '(no parse: bark dogs)']
    """

    model: PCFG
    params: PCFGParams
    symbols: tuple[str, ...]
    words: tuple[str, ...]

    @classmethod
    def read(cls, text: str) -> "Grammar":
        """From lines `parent -> option | option`. An option is two symbols or one word, and then its `[odds]` or 1.

        The first parent is the root. Each parent has either pairs of symbols or words, and not both.
        """
        entries = [entry for line in text.splitlines() if line.strip() for entry in _options(line.strip())]
        nonterminals, preterminals = (_numbered(a for a, children, _ in entries if len(children) == n) for n in (2, 1))
        symbols = _numbered([*nonterminals, *preterminals])
        words = _numbered(children[0] for _, children, _ in entries if len(children) == 1)
        for name in nonterminals.keys() & preterminals.keys():
            raise ValueError(f"{name} has both pairs of symbols and words. Give its words to a symbol of their own.")
        model = PCFG(len(nonterminals), len(preterminals), len(words))
        root, rules, emissions = map(np.zeros, model.shapes)
        root[symbols[entries[0][0]]] = 1
        for parent, children, odds in entries:
            if len(children) == 1:
                emissions[preterminals[parent], words[children[0]]] += odds
            else:
                rules[tuple(_look_up(symbols, (parent, *children), f"A rule of {parent} has the symbol"))] += odds
        params = PCFGParams.from_flat(
            each / each.sum(-1, keepdims=True) for each in PCFGParams(root, rules, emissions).flat()
        )
        return cls(model, params, tuple(symbols), tuple(words))

    def encode(self, sentences: Iterable[str]) -> list[np.ndarray]:
        """The numbers of the words in each sentence, which spaces separate."""
        if isinstance(sentences, str):
            raise TypeError("encode takes a list of sentences, not one string.")
        words = _numbered(self.words)
        return [_look_up(words, each.split(), f"Sentence {n} has the word") for n, each in enumerate(sentences)]

    def format(self, tree: Tree) -> str:
        return tree.format(self.symbols, self.words)


def _options(line: str) -> Iterator[tuple[str, list[str], float]]:
    parent, _, options = line.partition("->")
    for option in options.split("|"):
        children, bracket, number = option.partition("[")
        try:
            odds = float(number.strip().removesuffix("]")) if bracket else 1.0
        except ValueError:
            odds = np.nan
        if len(parent.split()) != 1 or len(children.split()) not in (1, 2) or not 0 < odds < np.inf:
            raise ValueError(
                f"Cannot read {line!r}. Rules are like 'S -> NP VP [0.9]' or 'N -> time', with odds above 0."
            )
        yield parent.strip(), children.split(), odds


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names))}


def _look_up(numbers: dict[str, int], names: Iterable[str], place: str) -> np.ndarray:
    try:
        return np.array([numbers[name] for name in names], np.int32)
    except KeyError as name:
        raise ValueError(f"{place} {name}, which the grammar does not define.") from None
