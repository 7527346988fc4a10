"""The parameters of a grammar, and the words that it can take."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxem.core.support import Support


class PCFGParams(NamedTuple):
    """Symbols count from 0, the nonterminals first and then the preterminals. An entry of 0 stays 0 in a fit."""

    root: Any
    """(symbols,): the symbol of a whole sentence, which is a preterminal for a sentence of one word."""
    rules: Any
    """(nonterminals, symbols, symbols): for each parent, the probability of each left and right child."""
    emissions: Any
    """(preterminals, words)."""

    def flat(self) -> "PCFGParams":
        """With each distribution along the last axis. It takes masks too, which may be None."""
        return self if self.rules is None else self._replace(rules=self.rules.reshape(len(self.rules), -1))

    @classmethod
    def from_flat(cls, fields: Any) -> "PCFGParams":
        root, rules, emissions = fields
        return cls(root, rules.reshape(len(rules), len(root), len(root)), emissions)


@dataclasses.dataclass(frozen=True)
class Vocabulary(Support):
    n_words: int

    continuous = False
    takes_gaps = True

    def describe(self, column: int) -> str:
        return f"a word, numbered from 0 to {self.n_words - 1}"

    def holds(self, x: Array) -> Array:
        return (x >= 0) & (x < self.n_words) & (x == jnp.floor(x))
