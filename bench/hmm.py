"""Hidden Markov models: milliseconds per iteration beside the peers, and tagging a corpus without supervision."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import report
from bench.iteration import speed_table
from bench.race import race, timed, worker

SHAPES = [(1024, 500, 16, 8), (2048, 50, 64, 16), (1, 500_000, 4, 2)]
"""Sequences, steps, states and columns."""
PASSES = (1, 2, 5, 10, 20, 50, 100)
SEEDS = 3


class Regimes(NamedTuple):
    """Diagonal Gaussian emissions."""

    initial: np.ndarray
    transitions: np.ndarray
    means: np.ndarray
    variances: np.ndarray


class Task(NamedTuple):
    x: np.ndarray
    start: Regimes


class Corpus(NamedTuple):
    words: np.ndarray
    tags: np.ndarray
    lengths: np.ndarray

    def accuracy(self, states: np.ndarray) -> float:
        """Many-to-one: each state stands for the tag that it meets most."""
        meetings = np.zeros((states.max() + 1, self.tags.max() + 1))
        np.add.at(meetings, (states, self.tags), 1)
        return meetings.max(1).sum() / len(states)


def iteration(folder: Path) -> str:
    results = {}
    for shape in SHAPES:
        task = _task(*shape)
        outcomes = race(task, {"jaxem": _jaxem, "dynamax": _dynamax, "hmmlearn": _hmmlearn})
        judged = task.x[:8, :2000]
        scores = {
            name: _peer(each.fitted).score(*_joined(judged)) for name, each in outcomes.items() if not each.problem
        }
        for name, score in scores.items():
            outcomes[name].agrees = abs(score - scores["jaxem"]) < 1e-3 * judged[:, :, 0].size
        results["{:,} × {:,} steps, {} states, {} columns".format(*shape)] = outcomes
    return speed_table(results)


def tagging(folder: Path) -> str:
    with worker() as call:
        curves = call(_curves, _corpus(), timeout=600)
    rows = [[n, *(cell for curve in curves.values() for cell in _cells(*curve[i]))] for i, n in enumerate(PASSES)]
    return report.table(["passes", *(f"{name}: {what}" for name in curves for what in ("nats", "accuracy"))], rows)


def tagging_time(folder: Path) -> str:
    corpus, rows = _corpus(), []
    for fits in (_hmmlearn_taggers, _jaxem_taggers):
        with worker() as call:
            for name, runs in call(fits, corpus, timeout=600).items():
                seconds, *quality = np.median(runs, axis=0)
                rows.append([name, report.figure(seconds), *_cells(*quality)])
    return report.table(["fit", "seconds", "nats a word", "accuracy"], rows)


def _task(n_sequences: int, n_steps: int, n_states: int, n_columns: int) -> Task:
    """The state is drawn anew at a tenth of the steps. The start is about one deviation off."""
    rng = np.random.default_rng(0)
    means, shape = rng.normal(0, 2, (n_states, n_columns)), (n_sequences, n_steps)
    drawn = np.maximum.accumulate(np.arange(n_steps) * (rng.random(shape) < 0.1), axis=1)
    states = np.take_along_axis(rng.integers(n_states, size=shape), drawn, axis=1)
    x = means[states] + rng.normal(size=(*shape, n_columns))
    uniform, near = np.full(n_states, 1 / n_states), means + rng.normal(0, n_columns**-0.5, means.shape)
    return Task(x.astype(np.float32), Regimes(uniform, (np.eye(n_states) + uniform) / 2, near, np.full_like(near, 2)))


def _jaxem(task: Task) -> Callable[[int], Regimes]:
    import jax

    import jaxem

    model, x = jaxem.HMM(jaxem.Gaussian("diag"), len(task.start.initial)), jax.device_put(task.x)
    start = jaxem.HMMParams(*task.start[:2], jaxem.GaussianParams(*task.start[2:]))

    def iterate(n: int) -> Regimes:
        *chain, emissions = jaxem.fit(model, x, algorithm=jaxem.batch_em(), init=start, tol=0, max_passes=n).params
        return Regimes(*map(np.asarray, (*chain, emissions.mean, emissions.covariance)))

    return iterate


def _dynamax(task: Task) -> Callable[[int], Regimes]:
    import jax
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    x, (initial, transitions, means, variances) = jax.device_put((task.x, task.start))
    model = DiagonalGaussianHMM(*means.shape, 1.0001, 1.0001)
    start, properties = model.initialize(
        initial_probs=initial,
        transition_matrix=transitions,
        emission_means=means,
        emission_scale_diags=variances**0.5,
    )
    # Left to itself, `fit_em` would compile on every call.
    step = jax.jit(lambda params, x: model.fit_em(params, properties, x, num_iters=1, verbose=False)[0])

    def iterate(n: int) -> Regimes:
        params = start
        for _ in range(n):
            params = step(params, x)
        first, moves, (means, scales) = jax.device_get(params)
        return Regimes(first.probs, moves.transition_matrix, means, scales**2)

    return iterate


def _hmmlearn(task: Task) -> Callable[[int], Regimes]:
    def iterate(n: int) -> Regimes:
        model = _peer(task.start, n_iter=n, tol=-np.inf, implementation="scaling").fit(*_joined(task.x))
        return Regimes(model.startprob_, model.transmat_, model.means_, np.einsum("kii->ki", model.covars_))

    return iterate


def _peer(params: Regimes, **options: Any) -> Any:
    from hmmlearn.hmm import GaussianHMM

    model = GaussianHMM(len(params.initial), "diag", covars_prior=0, init_params="", **options)
    model.startprob_, model.transmat_, model.means_, model.covars_ = (np.array(each, float) for each in params)
    return model


def _joined(x: np.ndarray) -> tuple[np.ndarray, list[int]]:
    return x.reshape(-1, x.shape[2]), [x.shape[1]] * len(x)


def _corpus() -> Corpus:
    """A sentence a line, as `word/tag`."""
    path = os.environ.get("JAXEM_TAGGED_CORPUS") or Path(os.environ.get("JAXEM_REFERENCE_DATA", "."), "ewt_tags.txt")
    sentences = [line.split() for line in Path(path).read_text("utf-8").splitlines() if line.strip()]
    columns = np.array([token.rsplit("/", 1) for sentence in sentences for token in sentence]).T
    return Corpus(*(np.unique(each, return_inverse=True)[1] for each in columns), np.array(list(map(len, sentences))))


def _cells(nats: float, accuracy: float) -> list[str]:
    return [f"{nats:.3f}".replace("-", "−"), f"{accuracy:.1%}"]


def _tagger(corpus: Corpus) -> tuple[Any, Any, Callable[[Any], tuple[float, float]]]:
    """A model with a state for each tag, its data, and the quality of a result."""
    import jaxem

    model = jaxem.HMM(jaxem.Categorical(corpus.words.max() + 1), int(corpus.tags.max()) + 1)
    data = jaxem.Sequences.concatenated(corpus.words, corpus.lengths)

    def quality(result: Any) -> tuple[float, float]:
        states = np.asarray(jaxem.predict(model, result.params, data).values)
        return float(result.log_likelihood) / len(states), corpus.accuracy(states)

    return model, data, quality


def _curves(corpus: Corpus) -> dict[str, np.ndarray]:
    import jax

    import jaxem

    model, data, quality = _tagger(corpus)

    def curve(algorithm: Any, seed: int) -> list[tuple[float, float]]:
        results = jaxem.iterate(model, data, jax.random.key(seed), algorithm=algorithm, tol=0, max_passes=PASSES[-1])
        return [quality(result) for n, result in enumerate(results, 1) if n in PASSES]

    algorithms = {"batch": jaxem.batch_em(), "stepwise": jaxem.stepwise_em(batch_size=128)}
    return {name: np.median([curve(each, seed) for seed in range(SEEDS)], 0) for name, each in algorithms.items()}


def _jaxem_taggers(corpus: Corpus) -> dict[str, list[tuple[float, ...]]]:
    import jax

    import jaxem

    model, data, quality = _tagger(corpus)

    def run(seed: int, **options: Any) -> tuple[float, ...]:
        seconds, result = timed(lambda: jax.block_until_ready(jaxem.fit(model, data, jax.random.key(seed), **options)))
        return seconds, *quality(result)

    return {
        "jaxem, default, first call": [run(0)],
        "jaxem, default": [run(seed) for seed in range(SEEDS)],
        "jaxem, default, `max_passes=100`": [run(seed, max_passes=100) for seed in range(SEEDS)],
    }


def _hmmlearn_taggers(corpus: Corpus) -> dict[str, list[tuple[float, ...]]]:
    from hmmlearn.hmm import CategoricalHMM

    def run(seed: int) -> tuple[float, ...]:
        model = CategoricalHMM(corpus.tags.max() + 1, n_iter=100, tol=0, random_state=seed, implementation="scaling")
        data = corpus.words[:, None], corpus.lengths
        return timed(model.fit, *data)[0], model.score(*data) / len(corpus.words), corpus.accuracy(model.predict(*data))

    return {"hmmlearn, 100 iterations": [run(seed) for seed in range(SEEDS)]}
