"""A Poisson HMM in plain float64 NumPy: by every path, and by the textbook recursions."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import poisson

import jaxem

MODEL = jaxem.HMM(jaxem.Poisson(), 3)
SHORT = [np.float32(each) for each in ([3], [0, 8], [1, 5, np.nan, 11, 2, 7], [np.nan, 9, 0, 4])]
WEIGHTS = np.array([2.0, 0.5, 1.0, 3.0])


class Counts(NamedTuple):
    bound: float
    marginals: np.ndarray
    transitions: np.ndarray


class Chain(NamedTuple):
    initial: np.ndarray
    transitions: np.ndarray
    rates: np.ndarray

    @property
    def params(self):
        return jaxem.HMMParams(self.initial, self.transitions, jaxem.PoissonParams(self.rates[:, None]))

    def logs(self, x, labels=None):
        """Of the initial distribution, the transitions, and each step's emission by each state."""
        x = np.asarray(x, float)[:, None]
        emitted = np.where(np.isnan(x), 0, poisson.logpmf(np.fmax(x, 0), self.rates))
        if labels is not None:
            labels = np.asarray(labels)[:, None]
            emitted[(labels >= 0) & (labels != np.arange(len(self.rates)))] = -np.inf
        with np.errstate(divide="ignore"):
            return np.log(self.initial), np.log(self.transitions), emitted

    def paths(self, x, labels=None):
        """Every path, and its log joint."""
        initial, transitions, emitted = self.logs(x, labels)
        paths = np.array(list(itertools.product(range(len(initial)), repeat=len(x))))
        moves = transitions[paths[:, :-1], paths[:, 1:]].sum(1)
        return paths, initial[paths[:, 0]] + moves + emitted[np.arange(len(x)), paths].sum(1)

    def enumerated(self, x, labels=None, temperature=1.0):
        """At a temperature of 0, only the best path counts."""
        paths, joints = self.paths(x, labels)
        if temperature:
            q, bound = softmax(joints / temperature), temperature * logsumexp(joints / temperature)
        else:
            q, bound = np.arange(len(paths)) == joints.argmax(), joints.max()
        states = np.eye(len(self.rates))[paths]
        pairs = np.einsum("p,pti,ptj->ij", q, states[:, :-1], states[:, 1:])
        return Counts(bound, np.einsum("p,ptk->tk", q, states), pairs)

    def smoothed(self, x, labels=None, temperature=1.0):
        initial, transitions, emitted = (each / (temperature or 1) for each in self.logs(x, labels))
        add = np.logaddexp.reduce if temperature else np.max
        forward, backward = emitted + initial, np.zeros_like(emitted)
        for t in range(1, len(x)):
            forward[t] = add(forward[t - 1, :, None] + transitions, 0) + emitted[t]
            backward[-1 - t] = add(transitions + emitted[-t] + backward[-t], 1)
        bound = add(forward[-1])
        pairs = np.exp(forward[:-1, :, None] + transitions + (emitted + backward)[1:, None] - bound).sum(0)
        return Counts(bound * (temperature or 1), np.exp(forward + backward - bound), pairs)

    def log_joint(self, x, path):
        initial, transitions, emitted = self.logs(x)
        return initial[path[0]] + transitions[path[:-1], path[1:]].sum() + emitted[np.arange(len(x)), path].sum()

    def draw(self, length, seed=0):
        rng, path = np.random.default_rng(seed), []
        for _ in range(length):
            path.append(rng.choice(len(self.rates), p=self.transitions[path[-1]] if path else self.initial))
        return rng.poisson(self.rates[path]).astype(np.float32), np.array(path)


RATES = np.array([1.0, 4.3, 9.1])
DENSE = Chain(np.array([0.5, 0.2, 0.3]), np.array([[0.7, 0.2, 0.1], [0.15, 0.6, 0.25], [0.32, 0.05, 0.63]]), RATES)
LEFT_TO_RIGHT = Chain(np.array([1.0, 0, 0]), np.array([[0.7, 0.3, 0], [0, 0.6, 0.4], [0, 0, 1]]), RATES)


def assert_counts(q, sequences, expected, weights=None, tolerance=1e-5):
    """That the expectation `q` is the sum of the `expected` counts of `sequences`."""
    parts = []
    for x, (bound, marginals, transitions) in zip(sequences, expected, strict=True):
        seen = ~np.isnan(x)
        parts.append((bound, marginals[0], transitions, marginals[seen].sum(0), np.asarray(x)[seen] @ marginals[seen]))
    weights = np.ones(len(parts)) if weights is None else weights
    initial, transitions, emitted = q.statistics
    events = emitted.first + emitted.observed * q.params.emissions.rate
    found = q.bound, initial, transitions, emitted.counts, events[:, 0]
    for ours, theirs in zip(found, zip(*parts, strict=True), strict=True):
        np.testing.assert_allclose(ours, np.tensordot(weights, theirs, 1), rtol=tolerance, atol=tolerance)
