import errno
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxem
from jaxem.storage import checkpoints
from tests.reference import blobs, mixture

X, MODEL = blobs(6000)[0], mixture("diag", 3)
OPTIONS = {"algorithm": jaxem.stepwise_em(1000), "restarts": 2, "tol": 0}


def assert_equal(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("data", [X, jaxem.Stream(X)])
def test_a_fit_resumes_within_a_pass(tmp_path, data):
    jaxem.fit(MODEL, data, max_passes=1.5, checkpoint=tmp_path / "run", **OPTIONS)
    assert jaxem.fit(MODEL, data, max_passes=1, checkpoint=tmp_path / "run", **OPTIONS).passes == 1.5
    resumed = jaxem.fit(MODEL, data, max_passes=3, checkpoint=tmp_path / "run", **OPTIONS)
    assert_equal(resumed, jaxem.fit(MODEL, data, max_passes=3, **OPTIONS))


@pytest.mark.slow
def test_the_default_recipe_resumes_in_either_stage(tmp_path):
    x = blobs(140_000)[0]
    for max_passes in (0.5, 2):
        jaxem.fit(MODEL, x, max_passes=max_passes, checkpoint=tmp_path / "run")
    assert_equal(jaxem.fit(MODEL, x, checkpoint=tmp_path / "run"), jaxem.fit(MODEL, x))


def test_a_checkpoint_of_version_1_still_resumes(tmp_path):
    shutil.copy(Path(__file__).with_name("checkpoint_v1.npz"), tmp_path / "run")
    x = np.arange(12000.0).reshape(-1, 2) % 97
    resumed = jaxem.fit(MODEL, x, max_passes=3, checkpoint=tmp_path / "run", **OPTIONS)
    np.testing.assert_allclose(
        resumed.log_likelihood, jaxem.fit(MODEL, x, max_passes=3, **OPTIONS).log_likelihood, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"model": jaxem.Mixture(MODEL.family, 3, jaxem.DirichletPrior(2.0))}, "model"),
        ({"data": np.r_[X[:-1], X[:1]]}, "data"),
        ({"key": jax.random.key(1)}, "key"),
        ({"algorithm": jaxem.stepwise_em(1000, 0.5)}, "algorithm"),
    ],
)
def test_another_fits_checkpoint_is_refused_and_left_intact(tmp_path, change, name):
    options = {"model": MODEL, "data": X, "max_passes": 1, "checkpoint": tmp_path / "run", **OPTIONS}
    jaxem.fit(**options)
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match=f"differs in its {name}"):
        jaxem.fit(**{**options, **change})
    assert (tmp_path / "run").read_bytes() == before


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    jaxem.fit(MODEL, X, max_passes=1, checkpoint=tmp_path / "run", **OPTIONS)
    before = (tmp_path / "run").read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left"):
        jaxem.fit(MODEL, X, max_passes=2, checkpoint=tmp_path / "run", **OPTIONS)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def fit_until_killed(path, started):
    """It saves after every few passes, and so is writing much of the time."""
    jax.config.update("jax_compilation_cache_dir", str(path.parent.parent / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    checkpoints.LEAST_SECONDS = checkpoints.PATIENCE = 0
    for _ in jaxem.iterate(MODEL, X, checkpoint=path, every=2, **OPTIONS):
        started.set()


@pytest.mark.slow
def test_a_fit_that_is_killed_twenty_times_gives_the_same_result(tmp_path):
    context, path, rng = multiprocessing.get_context("forkserver"), tmp_path / "run" / "run", np.random.default_rng(0)
    context.set_forkserver_preload(["jaxem.api", "tests.reference"])
    path.parent.mkdir()
    for number in range(20):
        process = context.Process(target=fit_until_killed, args=(path, started := context.Event()))
        process.start()
        assert started.wait(120)
        time.sleep(rng.uniform(0, 0.05))
        while number % 2 and process.is_alive() and len(list(path.parent.iterdir())) < 2:  # Until it is in mid-write.
            pass
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    passes = float(jaxem.fit(MODEL, X, max_passes=0, checkpoint=path, **OPTIONS).passes)
    assert passes > 20
    resumed = jaxem.fit(MODEL, X, max_passes=passes + 2, checkpoint=path, **OPTIONS)
    assert_equal(resumed, jaxem.fit(MODEL, X, max_passes=passes + 2, **OPTIONS))
    assert list(path.parent.iterdir()) == [path]
