"""The command as a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxem


@pytest.fixture
def run(tmp_path):
    def run(*arguments, before="", **settings):
        settings = (
            os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2])} | settings
        )
        command = [sys.executable, "-c", f"import sys; {before}\nfrom jaxem.cli import launch; launch()", *arguments]
        return subprocess.run(command, env=settings, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


def test_help_needs_no_large_library(run):
    outcome = run("fit", "--help", before="sys.modules.update(jax=None, duckdb=None, pyarrow=None, matplotlib=None)")
    assert outcome.returncode == 0 and "--checkpoint" in outcome.stdout


def test_a_missing_extra_is_named(run):
    outcome = run("fit", "table.csv", "-k", "2", before="sys.modules['duckdb'] = None")
    assert (outcome.returncode, outcome.stderr) == (1, "jaxem: This needs duckdb: pip install 'jaxem[cli]'\n")


@pytest.mark.slow
def test_a_second_run_loads_its_programs(run, tmp_path):
    def predict(mean):
        components = jaxem.GaussianParams(np.outer([0, mean], np.ones(20)), [np.eye(20)] * 2)
        jaxem.save(
            tmp_path / "m.npz", jaxem.Mixture(jaxem.Gaussian(), 2), jaxem.MixtureParams(np.full(2, 0.5), components)
        )
        outcome = run("predict", "m.npz", "x.npy", JAX_PLATFORMS="cpu")
        assert (outcome.returncode, outcome.stderr) == (0, "")
        programs = set(tmp_path.glob("jaxem/*"))
        return [line[0] for line in outcome.stdout.splitlines()[1:]], programs

    np.save(tmp_path / "x.npy", np.outer([5, -5], np.ones(20)))
    components, programs = predict(5)
    assert components == ["1", "0"] and len(programs) > 1
    assert predict(-5) == (["0", "1"], programs)
