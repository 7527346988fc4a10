import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxem
from tests.families.table import FAMILIES

FULL = FAMILIES["full"]
SAVED = {
    **{name: (case.model, case.params) for name, case in FAMILIES.items() if name not in ("exponential", "density")},
    "prior": (jaxem.Mixture(jaxem.Gaussian(prior=jaxem.NormalPrior([1, 2, 3, 4], 2.0)), 2), FULL.params),
    "kmeans": (jaxem.KMeans(1, "cosine"), jaxem.KMeansParams(np.ones((1, 3)))),
    "pcfg": (jaxem.PCFG(1, 1, 2), jaxem.PCFGParams(np.eye(2)[0], np.full((1, 2, 2), 0.25), np.full((1, 2), 0.5))),
    "hmm": (jaxem.HMM(FULL.family, 2), jaxem.HMMParams(np.eye(2)[0], np.eye(2), FULL.components)),
}


@pytest.mark.parametrize("name", SAVED)
def test_what_is_saved_loads_whole(tmp_path, name):
    model, params = SAVED[name]
    jaxem.save(tmp_path / "model", model, params, {"columns": ["größe"]})
    found, expected = jaxem.load(tmp_path / "model"), (model, model.check_shapes(params, None))
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7)
    assert jaxem.load_notes(tmp_path / "model") == {"columns": ["größe"]}
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_float64_is_kept(tmp_path):
    jaxem.save(tmp_path / "model", jaxem.KMeans(1), jaxem.KMeansParams(np.array([[1 + 1e-12]])))
    assert jaxem.load(tmp_path / "model")[1].centers == 1 + 1e-12


def test_a_file_of_version_1_still_opens():
    model, params = jaxem.load(Path(__file__).with_name("model_v1.npz"))
    x = FAMILIES["independent"].draw(200)
    expected = np.logaddexp.reduce(FAMILIES["independent"].log_joints(x), 1)
    np.testing.assert_allclose(jaxem.log_prob(model, params, x), expected, atol=2e-4)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    jaxem.save(tmp_path / "model", FULL.model, FULL.params)
    before = (tmp_path / "model").read_bytes()
    with pytest.raises(TypeError, match="cannot hold the code in this Density"):
        jaxem.save(tmp_path / "model", FAMILIES["density"].model, FAMILIES["density"].params)
    assert (tmp_path / "model").read_bytes() == before


def test_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "model.npz"
    jaxem.save(path, FULL.model, FULL.params)
    whole, contents = path.read_bytes(), dict(np.load(path))
    place = whole.index(contents["arr_2"].tobytes())
    for damaged in (
        b"",
        b"a,b\n1,2\n",
        whole[:-40],
        whole[: len(whole) // 2],
        whole[:place] + b"!" + whole[place + 1 :],
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cut short or damaged"):
            jaxem.load(path)
    header = json.dumps({**json.loads(contents["header"].tobytes()), "version": 2})
    np.savez(path, **{**contents, "header": np.frombuffer(header.encode(), np.uint8)})
    with pytest.raises(ValueError, match="format version 2"):
        jaxem.load(path)
