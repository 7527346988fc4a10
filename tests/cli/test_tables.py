import argparse
import gzip
import json
import shlex
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from jaxem.cli.tables import Options, TableError, add_flags, read_table, write_csv

CLEAN = """\
length,kind,mass
1.5,oak,10
-2.25,elm,
3.125,oak,30
0.004,,40
5.5,ash,50
6.75,oak,60
"""
X = np.array([[1.5, 2, 10], [-2.25, 1, np.nan], [3.125, 2, 30], [0.004, np.nan, 40], [5.5, 0, 50], [6.75, 2, 60]])
COLUMNS = [
    {"name": "length", "role": "feature", "kind": "number", "missing": 0},
    {"name": "kind", "role": "feature", "kind": "category", "missing": 1, "levels": ["ash", "elm", "oak"]},
    {"name": "mass", "role": "feature", "kind": "number", "missing": 1},
]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def options(flags):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    return Options.from_flags(parser.parse_args(shlex.split(flags)))


@pytest.fixture
def read(tmp_path):
    def read(content, flags="", name="table.csv", like=None):
        path = content if isinstance(content, Path) else tmp_path / name
        if not isinstance(content, Path):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with read_table(path, options(flags), like=like) as table:
            arrays = {field: getattr(table, field) for field in ("x", "weights", "labels")}
            return table._replace(**{field: np.array(each) for field, each in arrays.items() if each is not None})

    return read


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(";")), EUROPEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "no last line end": CLEAN.strip(),
    "title": "Trees of the north, 2020\n\n" + CLEAN,
    "title from a spreadsheet": "Trees,,\nExported,today,\n,,\n" + CLEAN,
    "title of two lines": '"Trees\nof the north"\n' + CLEAN,
    "blank rows": "\n" + CLEAN.replace("30\n", "30\n\n  \n,,\n") + "\n,,\n",
    "NA": CLEAN.replace(",\n", ",NA\n").replace(",,", ",#N/A,"),
    "spaces": CLEAN.replace(",", " , "),
    "delimiters at the ends": each_line(lambda line: line + ","),
    "delimiters at the ends of data": HEADER + "\n" + each_line(lambda line: line + ",", BODY),
    "all at once": "\ufeffsep=;\r\nTrees;;\r\n\r\n" + EUROPEAN.replace(";\n", ";NA\n\n").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_other_ways_to_save_a_table_give_the_same_result(read, content):
    table = read(content)
    np.testing.assert_array_equal(table.x, X)
    assert table.columns == COLUMNS


SETTLED = {
    "stray word": (
        CLEAN.replace("10\n-2.25,elm,", "10\n-2.25,elm,lost"),
        "'mass' has 'lost' in data row 2",
        "--missing lost",
    ),
    "formula error": (CLEAN.replace("elm,", "elm,#DIV/0!"), "'#DIV/0!' in data row 2", "--missing '#DIV/0!'"),
    "dash": (CLEAN.replace("elm,", "elm,-"), "'-' in data row 2", "--missing=-"),
    "infinity": (CLEAN.replace("elm,", "elm,inf"), "infinite value in data row 2", "--missing inf"),
    "latin-1": (("Bäume\n" + CLEAN).encode("latin-1"), "not utf-8", "--encoding latin-1"),
    "utf-16": (CLEAN.encode("utf-16"), "not utf-8", "--encoding utf-16"),
    "title above no header": ("Trees\n" + BODY, "starts with 'Trees'", "--skip 1"),
    "word in a first row of data": (BODY.replace("oak,10", "oak,ten"), "names or data", "--no-header"),
}


@pytest.mark.parametrize("case", SETTLED)
def test_a_refusal_names_the_cause_and_a_flag_that_settles_it(read, case):
    content, cause, flag = SETTLED[case]
    with pytest.raises(TableError) as refusal:
        read(content)
    assert cause in str(refusal.value) and flag in str(refusal.value)
    np.testing.assert_array_equal(read(content, f"{flag} --missing ten").x[1:], X[1:])


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", "", "is empty"),
        (HEADER, "", "no rows"),
        (CLEAN.replace("ash,50", "ash"), "", "row 5 has fewer fields than the table's 3: '5.5,ash'"),
        (CLEAN.replace("5.5", "\n5,5"), "", "row 5 has more fields"),
        (CLEAN.replace("ash,50", "ash,50,,7"), "", "row 5 has more fields"),
        (CLEAN.replace("-2.25", "#DIV/0!"), "", "'length' has '#DIV/0!' in data row 2"),
        (CLEAN.replace("elm", '"elm').replace("oak,30", 'oak",30'), "--columns mass", "row 2 opens a quotation mark"),
        ('a,b\n1,x\n2,"y\n3,z\n4,z\n', "", "row 2 opens a quotation mark"),
        ("size,size,weight\n" + CLEAN, "", "--skip"),
        (EUROPEAN.replace("5,5", "5.500"), "", "'5.500' in data row 5.*--thousands"),
        ("a,b\n1,$4\n2,$5\n", "", "'b' has '\\$4'.*--categories b"),
        ("a,b\n1,?\n2,?\n3,?\n4,?\n5,0.5\n6,0.7\n", "", "'b' has '\\?'"),
        ("place,2019,2020\nRome,5,7\nOslo,6,8\n", "", "names or data"),
        (CLEAN, "--columns lenght", "no column 'lenght' for --columns. The nearest names are 'length'"),
        (CLEAN, "--weight mass", "'mass' has a gap or a negative number in data row 2"),
        (CLEAN + "Total,,190\n", "", "'Total' in data row 7. Remove that row"),
        (HEADER + "\n,,\n,,\n", "", "no rows"),
        (CLEAN, "--weight kind", "'kind' has 'oak'"),
        (CLEAN, "--columns kind --label kind", "No column is left"),
        ("a,b\n1,\n2,NA\n", "--columns a,b", "'b' is in --columns, but has no values"),
    ],
)
def test_refusals(read, content, flags, message):
    with pytest.raises(TableError, match=f"table.csv: .*{message}"):
        read(content, flags)


@pytest.mark.parametrize(("mark", "delimiter"), [(",", "\t"), (".", ";")])
def test_a_mark_before_three_digits_is_not_guessed(read, mark, delimiter):
    content = "a|b\n1_250|1\n12_500|2\n".replace("_", mark).replace("|", delimiter)
    with pytest.raises(TableError, match=r"--decimal.*--thousands"):
        read(content)
    assert read(content, f"--decimal {mark}").x[:, 0].tolist() == [1.25, 12.5]
    assert read(content, f"--thousands {mark}").x[:, 0].tolist() == [1250, 12500]


def test_what_is_skipped_or_assumed_is_noted(read):
    assert read(CLEAN).notes == []
    title, commas, blanks, cases = read("Trees\n" + EUROPEAN.replace("ash", "Oak") + ";;\n;;\n").notes
    assert "'Trees'" in title and "decimal" in commas and "2 row" in blanks and "'Oak' and 'oak'" in cases
    assert "'Total'" in read(CLEAN + "14.6,Total,190\n").notes[0]
    table = read(BODY)
    np.testing.assert_array_equal(table.x, X)
    assert [each["name"] for each in table.columns] == ["column1", "column2", "column3"]
    assert "no header" in table.notes[0]


def test_a_header_is_told_from_data_in_a_table_of_words(read):
    rows = "yes,no\nno,no\nyes,yes\n"
    assert read("q,r\n" + rows).x.tolist() == read(rows).x.tolist() == [[1, 0], [0, 0], [1, 1]]


def test_chosen_columns_weights_and_labels(read):
    table = read(CLEAN.replace("elm,", "elm,0"), "--label kind --weight MASS")
    np.testing.assert_array_equal(table.x, X[:, :1])
    assert table.weights.tolist() == [10, 0, 30, 40, 50, 60] and table.labels.tolist() == [2, 1, 2, -1, 0, 2]
    table = read(CLEAN.replace(",10", ",100.0"), "--columns mass,length --categories mass")
    np.testing.assert_array_equal(table.x, np.c_[[4, np.nan, 0, 1, 2, 3], X[:, 0]])
    assert table.features[0]["levels"] == ["30", "40", "50", "60", "100"]
    assert table.columns[2] == {"name": "kind", "role": "left out", "reason": "not in --columns"}


def test_unusable_columns_are_left_out_with_the_reason(read):
    content = ",id,empty,a,a\n" + "".join(f"{n},tree{n},,{n / 2},{-n}\n" for n in range(30))
    table = read(content)
    np.testing.assert_array_equal(table.x, np.arange(30)[:, None] * np.array([[0.5, -1]]))
    assert [each.get("reason", "")[:9] for each in table.columns] == ["no name, ", "text with", "no values", "", ""]
    assert len(read(content, "--categories id").features[0]["levels"]) == 30


def test_another_file_is_matched_by_names_and_levels(read):
    like = json.loads(json.dumps(read(CLEAN.replace("elm,", "elm,-999"), "--missing=-999").columns))
    table = read("note;Mass;kind;length\nx;7;oak;0,5\ny;-999;elm;1\n", like=like)
    np.testing.assert_array_equal(table.x, [[0.5, 2, 7], [1, 1, np.nan]])
    np.testing.assert_array_equal(read(BODY, like=like).x, X)
    with pytest.raises(TableError, match=r"'fir' in data row 5, which the model has never seen.*--missing fir"):
        read(CLEAN.replace("ash", "fir"), like=like)
    with pytest.raises(TableError, match="no column 'mass' for the model"):
        read(CLEAN.replace("mass", "age"), like=like)


def test_names_are_never_sql_or_patterns(read, tmp_path):
    name = """a"); DROP TABLE t; --', $path"""
    quoted = '"' + name.replace('"', '""') + '"'
    (tmp_path / "c0=1").mkdir()
    (tmp_path / "c0=1" / "it's 1.csv").write_text("other,file,here\n1,2,3\n")
    table = read(CLEAN.replace("mass", quoted), f"--columns {shlex.quote(quoted)}", "c0=1/it's [1].csv")
    np.testing.assert_array_equal(table.x, X[:, 2:])
    assert table.features[0]["name"] == name


def test_parquet_npy_and_gzip(read, tmp_path):
    kinds = pa.array(["oak", "elm", "oak", None, "ash", "oak"]).dictionary_encode()
    columns = {"length": X[:, 0], "kind": kinds, "mass": [10, None, 30, 40, 50, 60]}
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    for table in read(tmp_path / "a.parquet"), read(gzip.compress(CLEAN.encode()), name="a.csv.gz"):
        np.testing.assert_array_equal(table.x, X)
        assert table.columns == COLUMNS
    np.save(tmp_path / "a.npy", np.asfortranarray(X, np.float32))
    table = read(tmp_path / "a.npy", "--label column2")
    np.testing.assert_array_equal(table.x, X[:, ::2].astype(np.float32), strict=True)
    assert table.labels.tolist() == [2, 1, 2, -1, 0, 2]
    for name in ("a.parquet", "a.npy", "a.csv.gz"):
        with pytest.raises(TableError, match=f"cut-{name}"):
            read((tmp_path / name).read_bytes()[:-20], name=f"cut-{name}")
    with pytest.raises(TableError, match="no such file"):
        read(tmp_path / "absent.csv")


def test_a_long_file_is_read_in_order_in_little_memory_and_leaves_nothing(tmp_path):
    n, path = 3_000_000, tmp_path / "long.csv"
    path.write_text("a,b\n" + "".join(f"{row},z\n" for row in range(1000)) * (n // 1000) + "7,a\n")
    tracemalloc.start()
    with read_table(path) as table:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < table.x.nbytes / 2
        np.testing.assert_array_equal(table.x, np.r_[np.c_[np.arange(n) % 1000, np.ones(n)], [[7, 0]]])
    assert not Path(table.x.filename).parent.exists()


def test_faults_far_below_the_first_rows_are_found(read):
    with pytest.raises(TableError, match="'a' has 'oops' in data row 300,001"):
        read("a,b\n" + "1,2\n" * 300_000 + "oops,2\n")
    with pytest.raises(TableError, match=r"'b' is mostly numbers.*--missing none"):
        read("a,b\n" + "1,none\n" * 20_000 + "".join(f"1,{row}\n" for row in range(30_000)))


def test_written_text_is_never_a_formula_and_reads_back(read, tmp_path):
    levels = ["+x", "-1", "=1+1", "@a", 'say "a;b", c']
    column = {"name": "=cmd", "role": "feature", "kind": "category", "levels": levels}
    batches = [([0, 1, 2], [0.5, np.nan, -1e-9], ["\t=a", " =b", "c"]), ([3, 4, np.nan], [1, 2, 3], ["d"] * 3)]
    write_csv(tmp_path / "out.csv", [column, "p", "note"], batches)
    assert (tmp_path / "out.csv").read_text().splitlines()[:5] == [
        '"\'=cmd","p","note"',
        '"\'+x",0.5,"\'\t=a"',
        '"-1",,"\' =b"',
        '"\'=1+1",-1e-9,"c"',
        '"\'@a",1,"d"',
    ]
    np.testing.assert_array_equal(read(tmp_path / "out.csv", like=[column]).x[:, 0], [0, 1, 2, 3, 4, np.nan])


def test_an_interrupted_write_leaves_the_old_file(tmp_path, capfd):
    def batches():
        yield [[1, 2]]
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(tmp_path / "out.csv", ["a"], batches())
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    with pytest.raises(OSError, match="no folder"):
        write_csv(tmp_path / "absent" / "out.csv", ["a"], [])
    write_csv(None, ["a"], [[[1, 2]]])
    assert capfd.readouterr().out == '"a"\n1\n2\n'


def test_the_flags_need_neither_duckdb_nor_arrow():
    code = "import sys, jaxem.cli.tables; sys.exit('duckdb' in sys.modules or 'pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize(
    ("flags", "used"), [("", ["age", "paid"]), ("--columns row,user_id", ["row", "user_id"])], ids=["default", "asked"]
)
def test_numbers_that_only_identify_rows_are_left_out(read, flags, used):
    table = read(
        "row,user_id,age,paid\n" + "".join(f"{n + 7},{n * 37 % 101},{n % 9},{n * n}\n" for n in range(40)), flags
    )
    assert [each["name"] for each in table.features] == used
