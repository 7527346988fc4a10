"""What an HMM does with one block of sequences: score the steps, run the recursions, and collect."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxem.core import numbers
from jaxem.core.rows import Block, Rows
from jaxem.core.rules import Rule, Soft
from jaxem.families.family import Family, Form
from jaxem.kernels.reductions import escalate
from jaxem.models.hmm import emissions, logspace, scaled
from jaxem.models.hmm.lanes import Lanes, Smoothed, lanes_for

T = TypeVar("T")


class HMMParams(NamedTuple):
    initial: Array
    """(states,): the distribution of the first state."""
    transitions: Array
    """(states, states): row i is the distribution of the state after i. A fit leaves zeros as they are."""
    emissions: Any
    """The family's parameters, such as `GaussianParams`."""


class HMMStatistics(NamedTuple):
    initial: Array
    transitions: Array
    emissions: Any


class Pass(NamedTuple):
    """Its methods take one block of `rows`."""

    family: Family
    params: HMMParams
    alive: Array
    floored: bool
    rows: Rows
    rule: Rule = Soft()
    key: Array | None = None

    @property
    def width(self) -> int:
        """Two arrays of steps × states, rounded up to a power of 2 so that blocks divide the usual batches evenly."""
        return 2 ** (2 * (self.rows.span or 1) * len(self.alive) - 1).bit_length()

    def expect(self, block: Block) -> tuple[HMMStatistics, Array]:
        lanes, found = self._smooth(block)
        steps = lanes.fold(block.x, None), found.marginals, lanes.fold(block.present)
        emitted = self._with_form(lambda form: emissions.collect(form, *steps))
        initial = found.marginals[0, :, :: lanes.n_chunks].sum(1)
        return HMMStatistics(initial, found.transitions, emitted), jnp.sum(lanes.spread(block.weights) * found.bounds)

    def bounds(self, block: Block) -> Array:
        """(sequences,)."""
        lanes, found = self._smooth(block)
        return found.bounds.reshape(-1, lanes.n_chunks).sum(1)

    def marginals(self, block: Block) -> Array:
        """(sequences, steps, states)."""
        lanes, found = self._smooth(block)
        return lanes.unfold(found.marginals.mT)

    def impute(self, block: Block) -> Array:
        lanes, found = self._smooth(block)
        n_columns = block.x.shape[2]

        def guess(x: Array, present: Array, marginals: Array) -> Array:
            rows = jnp.where(present[:, :, None], x, jnp.nan).reshape(-1, n_columns)
            guesses = self.family.impute(self.params.emissions, rows, emissions.by_state(marginals), n_columns)
            return guesses.reshape(x.shape)

        steps = lanes.fold(block.x, None), lanes.fold(block.present), found.marginals
        return lanes.unfold(emissions.map_slabs(guess, len(self.alive) * n_columns**2, *steps))

    def _smooth(self, block: Block) -> tuple[Lanes, Smoothed]:
        n_states, weights = len(self.alive), block.weights
        transitions = self.params.transitions / self.params.transitions.sum(1, keepdims=True)
        # A transfer matrix takes a product in probabilities, but an exponential for every term in logarithms.
        own = lanes_for(block, 2 * n_states**3)
        lanes = lanes_for(block, n_states**2) if isinstance(self.rule, Soft) else own
        scores = self._scores(block, lanes)

        def in_logs() -> Smoothed:
            chain = own.chain(block, _refold(scores, lanes, own))
            bounds, marginals, counts = logspace.smooth(
                transitions, chain, own.spread(weights), own, self.rule, self.key
            )
            bounds = bounds if own == lanes else lanes.spread(bounds) / lanes.n_chunks
            return Smoothed(bounds, _refold(marginals, own, lanes), counts)

        def in_probabilities() -> Smoothed:
            return scaled.smooth(transitions, lanes.chain(block, scores), lanes.spread(weights), lanes)

        if not isinstance(self.rule, Soft):
            return lanes, in_logs()
        if self.floored:
            return lanes, in_probabilities()
        return lanes, escalate(too_rare(transitions, self.alive), [in_probabilities, in_logs])

    def _scores(self, block: Block, lanes: Lanes) -> Array:
        real = lanes.left(block) > 0
        labels = jnp.where(real, -1 if block.labels is None else lanes.fold(block.labels), 0)
        steps = lanes.fold(block.x, None), lanes.fold(block.present) & real, labels
        scores = self._with_form(lambda form: emissions.score(form, *steps, self._log_alive()))
        opens = real[0] & (lanes.times(len(block.x))[0] == 0)
        return scores.at[0].add(jnp.where(opens[None], numbers.normalized_log(self.params.initial)[:, None], 0))

    def _with_form(self, use: Callable[[Form], T]) -> T:
        return self.family.with_form(self.params.emissions, self._log_alive(), self.rows, use)

    def _log_alive(self) -> Array:
        dtype = self.params.initial.dtype
        return jnp.where(self.alive, 0, jnp.finfo(dtype).min / 4).astype(dtype)


def too_rare(transitions: Any, alive: Any) -> Any:
    """Whether any transition is too rare for scaled probabilities. The M step's floor keeps clear of that."""
    return ((transitions < scaled.floor() / 2).any(0) & alive).any()


def _refold(values: Array, old: Lanes, new: Lanes) -> Array:
    """An array of (steps, states, lanes), in other lanes."""
    return values if old == new else new.fold(old.unfold(values.mT)).mT
