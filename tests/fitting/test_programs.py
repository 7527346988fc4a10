import collections
import sys

import jax
import numpy as np
import pytest

import jaxem
from jaxem.fitting import programs
from tests.reference import compilations

X = np.random.default_rng(0).normal(size=(131, 1)).astype(np.float32) + 9 * (np.arange(131) % 2)[:, None]
MODEL = jaxem.Mixture(jaxem.Gaussian("diag"), 2)


@pytest.mark.parametrize("algorithm", [None, jaxem.batch_em()])
def test_a_fit_uses_what_its_rehearsal_compiled(algorithm):
    with compilations() as compiled:
        jaxem.fit(MODEL, X, algorithm=algorithm)
    counts = collections.Counter(each["fun_name"] for each in compiled)
    assert (counts["jit(advance)"], counts["jit(conclude)"], counts["jit(_rehearse)"]) == (1, 1, 1)


def test_a_hasty_program_can_be_called_under_jit_on_constants():
    double = programs.program()(lambda x: 2 * x)
    assert programs.context(hasty=True).run(jax.jit(lambda y: y + double(np.float32(2))), 1) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_programs_are_dropped_before_the_memory_maps_run_out(monkeypatch):
    cleared, double = [], programs.program()(lambda x: 2 * x)
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr(programs, "MOST_MAPS", 0)
    double(np.ones(3)), cleared.clear()
    double(np.ones(3)), double(np.ones(3))
    assert len(cleared) == 1
