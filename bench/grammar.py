"""Grammars: the time of an inside-outside iteration, and what induction from sentences alone finds."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import report
from bench.race import race

SHAPES = [(256, 10, 16, 32), (16, 20, 30, 60)]
"""Sentences, words in each, nonterminals and preterminals."""
N_WORDS = 1000
PEER_FLOATS = 2**24
"""torch-struct keeps an array of spans × rules. Its batches hold about this many entries."""

LONGEST = 10
SYMBOLS = 8, 16
RESTARTS = 8
PASSES = 150

Brackets = set[tuple[int, int]]


class Task(NamedTuple):
    sentences: np.ndarray
    root: np.ndarray
    rules: np.ndarray
    emissions: np.ndarray


def speed(folder: Path) -> str:
    rows = []
    for n_sentences, length, *symbols in SHAPES:
        outcomes = race(_task(n_sentences, length, *symbols), {"jaxem": _jaxem, "torch-struct": _torch_struct})
        ours, peer = outcomes.values()
        if ours.problem:
            raise RuntimeError("jaxem failed, so there is nothing to compare with.")
        if not peer.problem:
            np.testing.assert_allclose(ours.fitted, peer.fitted, rtol=1e-3, atol=1e-7)
        times = [each.problem or report.figure(1e3 * each.seconds / n_sentences) for each in (ours, peer)]
        ratio = "" if peer.problem else f"**{peer.seconds / ours.seconds:.0f}×**"
        cold = " / ".join(f"{each.cold_seconds:.1f}" for each in (ours, peer) if not each.problem)
        rows.append([f"{n_sentences} × {length} words, {symbols[0]} + {symbols[1]} symbols", *times, ratio, cold])
    return report.table(["sentences", "jaxem", "torch-struct", "speed-up", "first fit, s"], rows)


def induction(folder: Path) -> str:
    import jaxem

    default = Path(os.environ.get("JAXEM_REFERENCE_DATA", "."), "gum_brackets.txt")
    path = Path(os.environ.get("JAXEM_BRACKETED_CORPUS", default))
    if not path.exists():
        raise SystemExit("Set JAXEM_BRACKETED_CORPUS to a file with a sentence a line, such as ( ( DT NN ) VBZ ).")
    sentences, gold, n_tags = read_corpus(path)
    model, n_words = jaxem.PCFG(*SYMBOLS, n_tags), sum(map(len, sentences))
    results = jaxem.fit(model, sentences, algorithm=jaxem.squarem(), restarts=RESTARTS, max_passes=PASSES).restarts

    def scores(restart: int) -> list[float]:
        params = jaxem.PCFGParams(*(field[restart] for field in results.params))
        parses = (parse(model, params, sentences) for parse in (jaxem.predict, jaxem.predict_brackets))
        found = ([{each[:2] for each in tree.brackets()} for tree in trees] for trees in parses)
        return [float(results.log_likelihood[restart]) / n_words, *(f1(each, gold) for each in found)]

    runs = np.array(sorted(map(scores, range(RESTARTS)), reverse=True))
    rows = [[f"restart {n}", f"{run[0]:.3f}", f"{run[1]:.1f}", f"{run[2]:.1f}"] for n, run in enumerate(runs, 1)]
    baselines = {
        "right-branching": [{(start, len(each)) for start in range(len(each) - 1)} for each in sentences],
        "left-branching": [{(0, stop) for stop in range(2, len(each) + 1)} for each in sentences],
    }
    rows += [[name, "", *[f"{f1(trees, gold):.1f}"] * 2] for name, trees in baselines.items()]
    return (
        f"{report.table(['trees', 'nats a word', 'F1, `predict`', 'F1, `predict_brackets`'], rows)}\n\n"
        f"{len(sentences):,} sentences of up to {LONGEST} tags; {SYMBOLS[0]} + {SYMBOLS[1]} symbols; {PASSES} passes "
        f"of SQUAREM. The correlation of the likelihood with the last column is {np.corrcoef(runs.T)[0, 2]:.2f}."
    )


def read_corpus(path: Path) -> tuple[list[np.ndarray], list[Brackets], int]:
    """The short sentences of lines like `( ( DT NN ) VBZ )`, their brackets, and the number of distinct words."""
    numbers: dict[str, int] = {}
    sentences, gold = [], []
    for line in path.read_text("utf-8").splitlines():
        words, opened, brackets = [], [], set()
        for token in line.split():
            if token == "(":
                opened.append(len(words))
            elif token == ")":
                brackets.add((opened.pop(), len(words)))
            else:
                words.append(token)
        if 0 < len(words) <= LONGEST:
            sentences.append(np.array([numbers.setdefault(word, len(numbers)) for word in words]))
            gold.append(brackets)
    return sentences, gold, len(numbers)


def f1(found: Sequence[Brackets], gold: Sequence[Brackets]) -> float:
    """Unlabelled, in percent, over the whole corpus. Single words and whole sentences are left out."""

    def inner(trees: Sequence[Brackets]) -> set[tuple[int, int, int]]:
        lengths = [max((stop for _, stop in tree), default=0) for tree in trees]
        return {(n, i, j) for n, tree in enumerate(trees) for i, j in tree if 1 < j - i < lengths[n]}

    ours, theirs = inner(found), inner(gold)
    return 200 * len(ours & theirs) / (len(ours) + len(theirs))


def _task(n_sentences: int, length: int, n_nonterminals: int, n_preterminals: int) -> Task:
    random, n = np.random.default_rng(0), n_nonterminals + n_preterminals
    root = np.pad(random.dirichlet(np.ones(n_nonterminals)), (0, n_preterminals))
    rules = random.dirichlet(np.ones(n * n), n_nonterminals).reshape(-1, n, n)
    start = (each.astype(np.float32) for each in (root, rules, random.dirichlet(np.ones(N_WORDS), n_preterminals)))
    return Task(random.integers(0, N_WORDS, (n_sentences, length)), *start)


def _jaxem(task: Task) -> Callable[[int], Any]:
    import jaxem

    model, start = jaxem.PCFG(len(task.rules), *task.emissions.shape), jaxem.PCFGParams(*task[1:])
    sentences = jaxem.Sequences(task.sentences)

    def iterate(n: int) -> np.ndarray:
        result = jaxem.fit(model, sentences, algorithm=jaxem.batch_em(), init=start, tol=0, max_passes=n)
        assert result.passes == n
        return np.asarray(result.params.rules)

    return iterate


def _torch_struct(task: Task) -> Callable[[int], Any]:
    """It has no EM. The expected counts are the gradient of its log-partition function, and the M step is ours."""
    import torch
    from torch_struct import CKY

    device = "cuda" if torch.cuda.is_available() else "cpu"
    size = max(
        1, PEER_FLOATS * (16 if device == "cuda" else 1) // (task.sentences.shape[1] ** 2 * task.rules.size // 4)
    )
    batches = torch.tensor(task.sentences, device=device).split(size)

    def iterate(n: int) -> np.ndarray:
        params = [torch.tensor(each, device=device) for each in (task.root[: len(task.rules)], *task[2:])]
        for _ in range(n):
            root, rules, emissions = (each.log().requires_grad_() for each in params)
            for batch in batches:
                scores = emissions.T[batch], rules.expand(len(batch), *rules.shape), root.expand(len(batch), -1)
                CKY().logpartition(scores)[0].sum().backward()
            params = [
                counts / counts.sum(axes, keepdim=True)
                for counts, axes in ((root.grad, 0), (rules.grad, (1, 2)), (emissions.grad, 1))
            ]
        return params[1].cpu().numpy()

    return iterate
