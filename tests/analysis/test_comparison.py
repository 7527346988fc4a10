from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest

import jaxem
from tests.reference import blobs, rough_start


class State(NamedTuple):
    params: Any


@jaxem.pytree
class Frozen(jaxem.Algorithm):
    def init(self, model, params, key, n_rows=None):
        return State(params)

    def update(self, model, state, q):
        return state, jaxem.Info(q.bound)


def test_curves_are_exact_and_the_summary_reads_them():
    x, labels = blobs(600)
    train, held_out = x[::2], x[1::2]
    reference = start = rough_start("diag", x, labels)
    algorithms = {"stepwise": jaxem.stepwise_em(64), "frozen": Frozen(), "default": None}
    race = jaxem.compare(
        start.model, train, algorithms, init=start.params, restarts=2, held_out=held_out, max_passes=40
    )
    points = pd.DataFrame(race.records())

    expected = []
    for _ in range(11):
        expected.append([reference.log_prob(train).mean(), reference.log_prob(held_out).mean()])
        reference = reference.step(train)
    batch = points.query("algorithm == 'batch_em' and start == 1")
    np.testing.assert_allclose(batch[["log_likelihood", "held_out"]][:11], expected, rtol=1e-6)
    np.testing.assert_allclose(points.query("passes == 0").log_likelihood, [expected[0][0]] * 8, rtol=1e-6)
    assert batch.seconds.is_monotonic_increasing
    assert points.query("algorithm == 'stepwise'").passes.iloc[1] == pytest.approx(0.2)

    summary = {row["algorithm"]: row for row in race.summary()}
    assert summary["batch_em"]["passes"] == batch.passes[batch.log_likelihood >= race.optima[1] - 1e-3].min()
    assert [row["reached"] for row in summary.values()] == [2, 2, 0, 2]
    assert next(line for line in str(race).splitlines() if "frozen" in line).split()[1:5] == [
        "converged",
        "0/2",
        "never",
        "never",
    ]


def test_kmeans_is_judged_in_units_of_its_own_variance():
    x = np.random.default_rng(0).uniform(size=(300, 2))
    passes = [jaxem.compare(jaxem.KMeans(3), x * unit, [], init="rows").summary()[0]["passes"] for unit in (1, 1e-3)]
    assert passes[0] == passes[1] > 1
