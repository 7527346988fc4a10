"""What a grammar generates: sentences, and the symbols expected in them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxem.core.numbers import divide
from jaxem.core.trees import is_traced
from jaxem.kernels.products import contract
from jaxem.models.pcfg.params import PCFGParams
from jaxem.models.pcfg.parses import Tree

DEPTH = 32
"""Expected counts leave out what lies deeper, since a grammar's derivations need not end."""

LONGEST = 10_000
"""No sentence is drawn from a grammar whose sentences have more words than this on average."""


def expected_counts(params: PCFGParams) -> PCFGParams:
    """For each word that the grammar generates."""
    n, children = len(params.rules), params.rules.sum(1) + params.rules.sum(2)
    symbols = lax.fori_loop(
        0, DEPTH, lambda _, seen: params.root + contract("a,ab->b", seen[:n], children), params.root
    )
    counts = PCFGParams(params.root, symbols[:n, None, None] * params.rules, symbols[n:, None] * params.emissions)
    return jax.tree.map(lambda each: divide(each, jnp.sum(symbols[n:])), counts)


def generate(params: PCFGParams, key: Array, n_sentences: int) -> list[Tree]:
    """Rewrite every nonterminal of every sentence at once, until none is left."""
    if is_traced((params, key)):
        raise TypeError("A grammar draws the lengths of its sentences, so it cannot be sampled under jit or vmap.")
    random = np.random.default_rng(np.asarray(jax.random.bits(key, (4,), jnp.uint32)))
    root, rules, emissions = (np.asarray(each, np.float64) for each in params.flat())
    _check_ends(root, rules.reshape(params.rules.shape))
    symbols = _draw(root[None], np.zeros(n_sentences, int), random)
    phrases, depths, depth = np.full(n_sentences, -1), np.full(n_sentences, -1), 0
    while (parents := symbols < len(rules)).any():
        labels, lefts = symbols[parents], (np.cumsum(1 + parents) - 2)[parents]
        symbols, phrases, depths = (np.repeat(each, 1 + parents) for each in (symbols, phrases, depths))
        symbols[lefts], symbols[lefts + 1] = np.divmod(_draw(rules, labels, random), len(root))
        phrases[lefts], depths[lefts], depth = labels, depth, depth + 1
    fields, starts = (
        (_draw(emissions, symbols - len(rules), random), symbols, phrases, depths),
        np.flatnonzero(depths < 0) + 1,
    )
    return list(map(Tree, *(np.split(each, starts[:-1]) for each in fields)))


def _check_ends(root: np.ndarray, rules: np.ndarray) -> None:
    n = len(rules)
    children = (rules.sum(1) + rules.sum(2))[:, :n] / rules.sum((1, 2))[:, None]
    phrases = root[:n]
    for _ in range(32):  # Each round doubles the depth to which phrases are counted.
        phrases = phrases + phrases @ children
        if phrases.sum() > LONGEST:
            raise ValueError(
                f"The sentences of this grammar have over {LONGEST:,} words on average, or never end: too many of "
                "its rules have nonterminals as children."
            )
        children = np.minimum(children @ children, 1e100)


def _draw(distributions: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An outcome from each of `distributions[rows]`."""
    drawn = np.empty_like(rows)
    for row in np.unique(rows):
        odds, places = distributions[row], np.flatnonzero(rows == row)
        drawn[places] = random.choice(len(odds), len(places), p=odds / odds.sum())
    return drawn
