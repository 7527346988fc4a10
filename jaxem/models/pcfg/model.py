"""A grammar as a model for EM: the inside-outside algorithm."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxem.core import numbers, trees
from jaxem.core.checks import check_arrays, check_count, check_prior, check_shapes
from jaxem.core.expectation import Expectation
from jaxem.core.model import Model
from jaxem.core.rows import Block, Rows
from jaxem.core.rules import Hard, Rule, Soft
from jaxem.core.simplex import Simplex, expected_log, invalid
from jaxem.core.trees import pytree, static
from jaxem.families.priors import DirichletPrior, pseudocounts
from jaxem.kernels import device
from jaxem.kernels.products import contract_rows
from jaxem.models.pcfg.chart import Uses
from jaxem.models.pcfg.generation import expected_counts, generate
from jaxem.models.pcfg.params import PCFGParams, Vocabulary
from jaxem.models.pcfg.parses import Tree, best_brackets, by_first_and_last, read_tree
from jaxem.models.pcfg.passes import floats_in_logarithms, sweep, words_of


@pytree
class PCFG(Model):
    """A grammar in which a nonterminal has two children, and a preterminal one word (Lari and Young, 1990).

    Its data is a list of sentences, each an array of word numbers, and its parameters are `PCFGParams`. The `labels`
    of a fit are preterminals, counted from 0. `prior` is a `DirichletPrior` on every distribution; it leaves zeros be.

    Examples:
        >>> model = jaxem.PCFG(n_nonterminals=16, n_preterminals=32, n_words=10_000)
    """

    n_nonterminals: int = static()
    n_preterminals: int = static()
    n_words: int = static()
    prior: DirichletPrior | None = None

    sequential = True
    compile_cost = 2.5
    draws_lengths = True

    def __post_init__(self) -> None:
        for name in ("n_nonterminals", "n_preterminals", "n_words"):
            check_count(name, getattr(self, name))
        check_prior(self, DirichletPrior)

    @property
    def n_components(self) -> int:
        return self.n_preterminals

    @property
    def n_symbols(self) -> int:
        return self.n_nonterminals + self.n_preterminals

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the root, the rules and the emissions."""
        n = self.n_symbols
        return (n,), (self.n_nonterminals, n, n), (self.n_preterminals, self.n_words)

    def expect(self, params: PCFGParams, rows: Rows, rule: Rule, key: Array | None) -> tuple[PCFGParams, Array]:
        def sums(block: Block, bounds: Array, uses: Uses) -> tuple[PCFGParams, Array]:
            words = words_of(block).ravel()  # Those that are not there have the number -1, and are dropped.
            emissions = jax.ops.segment_sum(uses.tags.reshape(len(words), -1), words, self.n_words)
            return PCFGParams(uses.root, uses.rules, emissions), numbers.weighted(block.weights, bounds).sum()

        counts, bound = sweep(params, rows, rule, key, rows.sum, sums)
        return counts._replace(emissions=counts.emissions.T), bound

    def expected_log_joint(self, params: PCFGParams, q: Expectation) -> Array:
        return _expected_log(q.statistics, params)

    def log_prior(self, params: PCFGParams) -> ArrayLike:
        return 0.0 if self.prior is None else _expected_log(self._pseudocounts(params), params)

    def maximize(self, q: Expectation) -> PCFGParams:
        simplices, imagined = self._simplices(q.params), self._pseudocounts(q.params).flat()
        return PCFGParams.from_flat(map(Simplex.maximize, simplices, q.statistics.flat(), imagined))

    def implied_statistics(self, params: PCFGParams) -> PCFGParams:
        return expected_counts(params)

    def unconstrain(self, params: PCFGParams, reference: PCFGParams) -> PCFGParams:
        return jax.tree.map(numbers.log_ratio, params, reference)

    def constrain(self, free: PCFGParams, reference: PCFGParams) -> PCFGParams:
        return PCFGParams.from_flat(map(Simplex.constrain, self._simplices(reference), free.flat()))

    def check_shapes(self, params: Any, n_columns: int | None) -> PCFGParams:
        _check_columns(n_columns)
        meaning = f"{self.n_nonterminals} nonterminals, {self.n_preterminals} preterminals and {self.n_words} words"
        return check_shapes(check_arrays(params, PCFGParams), meaning, *self.shapes)

    def faults(self, params: PCFGParams) -> dict[str, Array]:
        subjects = "The root's entries", "The rules of nonterminal {}", "The emissions of preterminal {}"
        return {
            f"{a} are not probabilities that sum to 1.": invalid(b)
            for a, b in zip(subjects, params.flat(), strict=True)
        }

    def row_cost(self, n_columns: int) -> int:
        _check_columns(n_columns)
        return self.n_nonterminals * self.n_symbols**2

    def length_cost(self, lengths: np.ndarray) -> np.ndarray:
        n, longest, available = self.n_nonterminals, int(lengths.max()), device.memory_bytes()
        needed = floats_in_logarithms(n, self.n_symbols, longest) * numbers.float_type().itemsize
        if available is not None and needed > available:
            raise MemoryError(
                f"A sentence of {longest:,} words needs about {needed / 1e9:,.0f} GB, and the device has "
                f"{available / 1e9:,.0f} GB. Split the text into shorter sentences, or use fewer symbols."
            )
        # Each word meets all the rules, each span those of two phrases, and each split point a pair of children.
        return lengths * (1 + lengths * (n**2 + lengths * (n + 32.0)) / self.n_symbols**2)

    def support(self) -> Vocabulary:
        return Vocabulary(self.n_words)

    def n_parameters(self, params: PCFGParams) -> Any:
        """Zeros are part of a grammar's structure, and do not count."""
        return sum(jnp.count_nonzero(each) for each in params) - (1 + self.n_symbols)

    def random_start(self, points: Rows, block: Block, key: Array) -> PCFGParams:
        seen = jax.ops.segment_sum(block.weights, block.x[:, 0].astype(jnp.int32), self.n_words)
        frequencies = seen / seen.sum() + 0.01 / self.n_words  # A sample may miss words.
        root, rules, emissions = (jnp.ones(shape, seen.dtype) for shape in self.shapes)
        # With as many nonterminals as preterminals among the children, derivations would not end.
        kinds = jnp.where(
            jnp.arange(self.n_symbols) < self.n_nonterminals, 1 / self.n_nonterminals, 2 / self.n_preterminals
        )
        return self.perturbed(
            PCFGParams(root, rules * jnp.outer(kinds, kinds)[None], emissions * frequencies[None]), key, 1.0
        )

    def log_prob(self, params: PCFGParams, rows: Rows) -> Array:
        return sweep(params, rows, Soft(), None, rows.map, lambda block, bounds, uses: bounds)

    def posterior(self, params: PCFGParams, rows: Rows, top: int | None) -> Array:
        if top is not None:
            raise ValueError("The posterior of a PCFG is a probability for each span, so it takes no top.")
        return sweep(params, rows, Soft(), None, rows.map, lambda block, bounds, uses: by_first_and_last(uses))

    def predict(self, params: PCFGParams, rows: Rows) -> Tree:
        def answer(block: Block, _: Array, uses: Uses) -> Tree:
            return read_tree(words_of(block), uses, uses.spans.any(-1))

        return sweep(params, rows, Hard(), None, rows.map, answer)

    def predict_brackets(self, params: PCFGParams, rows: Rows) -> Tree:
        def answer(block: Block, _: Array, uses: Uses) -> Tree:
            assert block.lengths is not None
            return read_tree(words_of(block), uses, best_brackets(uses.spans.sum(-1), block.lengths))

        return sweep(params, rows, Soft(), None, rows.map, answer)

    def impute(self, params: PCFGParams, rows: Rows) -> Array:
        def answer(block: Block, _: Array, uses: Uses) -> Array:
            def likeliest(tags: Array) -> Array:
                return contract_rows("it,tw->iw", tags, params.emissions).argmax(-1)

            return jnp.where(uses.tags.any(-1), jax.lax.map(likeliest, uses.tags), jnp.nan)[..., None]

        return sweep(params, rows, Soft(), None, rows.map, answer)

    def presented(self, question: str, answers: Any) -> Any:
        """A list, with a tree or a square array for each sentence."""
        if question == "impute" or trees.is_traced(answers):
            return answers
        if question == "posterior":
            return answers if getattr(answers, "ndim", None) == 2 else [each[:, : len(each)] for each in answers]
        fields = jax.device_get(answers)
        return fields if getattr(fields.words, "ndim", None) == 1 else list(map(Tree, *fields))

    def sample(
        self, params: PCFGParams, key: Array, n: int, covariates: Array | None
    ) -> tuple[list[np.ndarray], list[Tree]]:
        drawn = generate(params, key, n)
        return [tree.words for tree in drawn], drawn

    def _simplices(self, params: PCFGParams) -> list[Simplex]:
        # The floor keeps a zero that is given apart from a rule that fell out of use, which a new sentence may need.
        pairs = zip(params.flat(), self.masks(params).flat(), strict=True)
        return [Simplex(old, fixed, old > 0, numbers.epsilon() ** 2) for old, fixed in pairs]

    def _pseudocounts(self, params: PCFGParams) -> PCFGParams:
        return jax.tree.map(lambda each: pseudocounts(self.prior, each) * (each > 0), params)


def _expected_log(counts: PCFGParams, params: PCFGParams) -> Array:
    return jnp.asarray(sum(map(expected_log, counts.flat(), params.flat())))


def _check_columns(n_columns: int | None) -> None:
    if n_columns not in (None, 1):
        raise ValueError(
            f"A PCFG takes a list of sentences, each an array of word numbers, but the data has {n_columns} columns. "
            "If each row of an array is a sentence, pass list(array)."
        )
