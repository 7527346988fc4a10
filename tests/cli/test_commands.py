"""The commands, in this process. Most tests share one fit by batch EM, which compiles soonest."""

import contextlib
import io
import json
import os
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.metrics import adjusted_rand_score

import jaxem
from jaxem.cli import main, task
from jaxem.cli.tables import reading

RNG = np.random.default_rng(0)
GROUP = (np.arange(120) % 3 == 0).astype(int)
TREES = pd.DataFrame(
    {
        "id": [f"tree {n}" for n in range(120)],
        "planted": 1.7e9 + 50 * GROUP + RNG.normal(size=120),  # float32 could not resolve these.
        "kind": np.where(RNG.random(120) < 0.1 + 0.8 * GROUP, "=oak", "elm"),
    }
)
FIT = "fit trees.csv -k 2 --algorithm batch_em"
slow = pytest.mark.slow


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


def run(line):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("commands"))
        TREES.to_csv("trees.csv", index=False)
        yield


@pytest.fixture(scope="module")
def summary():
    return run(f"{FIT} -o trees.npz --json").json


def test_fit_describes_each_group_in_float64(summary):
    assert [column.get("kind", column["role"]) for column in summary["columns"]] == ["left out", "number", "category"]
    assert (summary["rows"], summary["status"], summary["n_parameters"]) == (120, "converged", 7)
    for component, (_, rows) in zip(summary["components"], TREES.groupby(GROUP), strict=True):
        assert component["weight"] == pytest.approx(len(rows) / 120)
        planted, kind = component["columns"].values()
        assert planted == pytest.approx({"mean": rows.planted.mean(), "deviation": rows.planted.std(ddof=0)}, abs=1e-5)
        assert kind["probabilities"] == pytest.approx(rows.kind.value_counts(normalize=True).to_dict(), abs=1e-5)


def test_show_repeats_what_fit_said(summary):
    assert run("show trees.npz --json").json == summary
    text = run("show trees.npz --plot profiles.svg").out
    assert text == run(FIT).out and "<svg" in Path("profiles.svg").read_text()
    for part in ("category: kind (2 levels)", "left out (text with too many", "66.7%", "kind = elm", "1700000049."):
        assert part in text


def test_predict_matches_columns_by_name_in_any_number_of_chunks(summary, monkeypatch):
    TREES[["kind", "id", "planted"]].to_csv("other.csv", sep=";", decimal=",", index=False)
    monkeypatch.setattr(reading, "CHUNK_VALUES", 4 * 59)
    answers = run("predict trees.npz other.csv --probabilities").table
    assert answers.component.tolist() == GROUP.tolist() == answers.probability_1.round().tolist()
    assert answers.log_density.sum() == pytest.approx(summary["log_likelihood"])
    assert run("predict trees.npz trees.csv -o answers.csv").out == ""
    pd.testing.assert_frame_equal(pd.read_csv("answers.csv"), answers.iloc[:, :3])


def test_predict_keeps_columns_to_join_on(summary, monkeypatch):
    lines = TREES.assign(code=[f"{n:05}" for n in range(120)]).to_csv(index=False).splitlines()
    Path("holes.csv").write_text("\n".join([*lines[:9], ",,,", *lines[9:]]))
    monkeypatch.setattr(reading, "CHUNK_VALUES", 4 * 59)
    outcome = run("predict trees.npz holes.csv --keep code,id,kind")
    assert outcome.table.id.tolist() == TREES.id.tolist() and outcome.table.component.tolist() == GROUP.tolist()
    assert '"00119"' in outcome.out and set(outcome.table.kind) == {"'=oak", "elm"}
    assert "no column 'name' for --keep" in run("predict trees.npz holes.csv --keep name").err


def test_samples_have_the_names_and_the_groups_of_the_fit(summary):
    rows = run("sample trees.npz -n 3000").table
    assert rows.columns.tolist() == ["planted", "kind", "component"] and set(rows.kind) == {"'=oak", "elm"}
    np.testing.assert_allclose(rows.groupby("component").planted.mean(), TREES.groupby(GROUP).planted.mean(), 0, 0.15)
    assert not rows.equals(run("sample trees.npz -n 3000 --seed 1").table)


def test_a_checkpoint_resumes_and_refuses_another_fit(summary):
    assert "--max-passes" in run(f"{FIT} --checkpoint run.npz --max-passes 1").out
    assert run(f"{FIT} --checkpoint run.npz --json").json == summary
    assert "differs" in run(f"{FIT} --checkpoint run.npz --seed 1").err


def test_a_model_from_python_takes_columns_in_order():
    jaxem.save("centers.npz", jaxem.KMeans(2), jaxem.KMeansParams(np.array([[0.0, 1.0], [5.0, 9.0]])))
    assert run("show centers.npz").out.split()[-3:] == ["column2", "1", "9"]
    Path("points.csv").write_text("x,y\n6,8\n1,1\n")
    assert run("predict centers.npz points.csv").table.component.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit trees.csv", 1, "as in -k 3"),
        ("fit trees.csv -k 5:2", 2, "rising range"),
        ("fit trees.csv -k 200", 1, "120 rows, fewer than"),
        ("fit absent.csv -k 2", 1, "absent.csv: There is no such file"),
        ("fit trees.csv -k 2 -o absent/model.npz", 2, "no folder absent"),
        ("fit trees.csv -k 2 -o ./trees.csv", 2, "would be overwritten"),
        ("fit trees.csv -k 2 --plot picture.doc", 2, ".png"),
        ("fit trees.csv -k 1 --label kind", 1, "2 classes"),
        ("fit trees.csv -k 2:3 --checkpoint some.npz", 1, "one -k"),
        ("fit trees.csv -k 2 --family gamma --covariance diag", 1, "no --covariance"),
        ("fit trees.csv -k 2 --hmm --weight planted", 1, "no --weight"),
        ("fit trees.csv -k 2 --columns planted --family poisson", 1, "at data row 1, column 'planted' must be"),
        ("compare trees.csv -k 2:3", 1, "one -k"),
        ("show trees.csv", 1, "trees.csv"),
        ("sample absent.npz", 1, "absent.npz"),
    ],
)
def test_refusals(line, status, message):
    outcome = run(line)
    assert (outcome.status, outcome.out) == (status, "") and message in outcome.err


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt(), 130), (RuntimeError("out of luck"), 1)])
def test_a_failure_halfway_leaves_the_old_file_and_no_traceback(summary, monkeypatch, tmp_path, error, status):
    def fail(*_):
        raise error

    (tmp_path / "answers.csv").write_text("old")
    monkeypatch.setattr(jaxem, "posterior", fail, raising=False)
    outcome = run(f"predict trees.npz trees.csv -o {tmp_path}/answers.csv")
    assert outcome.status == status and len(outcome.err.splitlines()) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@slow
def test_a_streamed_table_with_weights_and_labels_gives_the_fit_in_memory(monkeypatch):
    counts = 1 + np.arange(120) % 4
    TREES.assign(n=counts, age=np.where(np.arange(120) < 6, np.where(GROUP, "young", "old"), "")).to_csv("more.csv")
    monkeypatch.setattr(task, "IN_MEMORY_BYTES", 0)
    fitted = run("fit more.csv --columns planted --weight n --label age --algorithm batch_em --json").json
    assert [each["name"] for each in fitted["components"]] == ["old", "young"]
    for component, rows in zip(fitted["components"], (GROUP == 0, GROUP == 1), strict=True):
        assert component["weight"] == pytest.approx(counts[rows].sum() / counts.sum())
        mean = np.average(TREES.planted[rows], weights=counts[rows])
        assert component["columns"]["planted"]["mean"] == pytest.approx(mean, abs=1e-5)


@slow
def test_choosing_and_racing_with_pictures():
    flags = "trees.csv --columns planted --json --plot picture.png"
    chosen = run(f"fit {flags} -k 1:2 --algorithm batch_em").json
    assert [each["best"] for each in chosen["selection"]] == [False, True] and len(chosen["components"]) == 2
    single = scipy.stats.norm(TREES.planted.mean(), TREES.planted.std(ddof=0)).logpdf(TREES.planted).sum()
    assert chosen["selection"][0]["bic"] == pytest.approx(-2 * single + 2 * np.log(120))
    first = Path("picture.png").read_bytes()
    race = run(f"compare {flags} -k 2 --algorithms hard_em").json
    assert [(each["algorithm"], each["reached"]) for each in race["summary"]] == [("batch_em", 1), ("hard_em", 1)]
    assert first.startswith(b"\x89PNG") and first != Path("picture.png").read_bytes()


@slow
def test_an_hmm_follows_the_rows_in_order():
    states = np.arange(120) // 20 % 2
    np.save("counts.npy", RNG.poisson(1 + 30 * states))
    fitted = run(
        "fit counts.npy -k 2 --hmm --family poisson --algorithm batch_em -o hmm.npz --plot hmm.pdf --json"
    ).json
    assert all(each["transitions"][n] > 0.9 for n, each in enumerate(fitted["components"]))
    assert adjusted_rand_score(states, run("predict hmm.npz counts.npy").table.state) == 1


@slow
@pytest.mark.skipif("JAXEM_REFERENCE_DATA" not in os.environ, reason="needs the public data")
def test_four_measurements_recover_the_species_of_penguins():
    path = Path(os.environ["JAXEM_REFERENCE_DATA"], "penguins.csv")
    penguins, file = pd.read_csv(path), shlex.quote(str(path))
    fitted = run(f"fit {file} -k 3 --columns {','.join(penguins.columns[2:6])} -o penguins.npz --json").json
    assert fitted["log_likelihood"] == pytest.approx(-5150.6881, abs=0.01)
    assert adjusted_rand_score(penguins.species, run(f"predict penguins.npz {file}").table.component) >= 0.94
