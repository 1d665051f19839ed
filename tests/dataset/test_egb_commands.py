import gzip
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from featmill import egb
from featmill.dataset import merge
from support import DATA, read_egb_rows

CASES = DATA / "egb"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_info_and_head(cli, output):
    info = json.loads(cli("egb", "info", output("egb"), "--json").out)
    assert (info["layout"], info["inputs"], info["ideals"], info["rows"]) == ("f32", 78, 1, 1000)
    assert "f32-short" in cli("egb", "info", CASES / "read/short-header.egb").out
    assert cli("egb", "head", CASES / "read/float64.egb", "-n2").out.splitlines()[1:] == ["1,2,3,10,0.5", "4,5,6,20,1"]
    printed = np.loadtxt(cli("egb", "head", output("egb"), "-n400").out.splitlines()[1:], "f4", delimiter=",")
    assert np.array_equal(printed, read_egb_rows(output("egb"))[:400])


@pytest.mark.parametrize(("reader", "layout"), [("shifu", "f32"), ("encog", "f64")])
def test_merge_writes_reader_precision(cli, output, tmp_path, reader, layout):
    for source in "f32", "f64":
        result = cli("egb", "merge", CASES / f"write/weighted.{source}.egb", "--for", reader, "-o", f"{source}.egb")
        assert (tmp_path / f"{source}.egb").read_bytes() == (CASES / f"write/weighted.{layout}.egb").read_bytes()
        assert ("BufferedMLDataSet" in result.err) == (reader == "encog")
    assert cli("egb", "merge", output("egb"), "--for", reader, "-o", "all.egb").status == 0
    assert np.array_equal(egb.read("all.egb").rows, read_egb_rows(output("egb")))


def test_merge_enforces_reader_limits(cli, tmp_path, monkeypatch):
    command = ["egb", "merge", CASES / "write/rounding.f64.egb", "--for=shifu", "-o", "a.egb"]
    assert "row 0, column 2: float32 would store 16,777,217 as 16,777,216" in cli(*command).err
    assert "same columns" in cli(*command, CASES / "write/wide.f32.egb").err
    assert not list(tmp_path.iterdir())
    assert cli(*command, "--allow-rounding").status == 0
    assert (tmp_path / "a.egb").read_bytes() == (CASES / "write/rounding.f32.egb").read_bytes()
    assert "the file exists" in cli(*command, "--allow-rounding").err
    monkeypatch.setattr(merge, "MAX_READER_ROWS", 2)
    assert "counts only up to 2" in cli(*command, "--overwrite").err


def test_merge_requires_subset_and_target_outside_output(cli, output):
    directory = output("egb", split="0.8,0.2", negative_rate=0.5)
    assert "name one subset" in cli("egb", "merge", directory, "--for=shifu", "-o", "a.egb").err
    assert (
        "read as a part" in cli("egb", "merge", directory / "test", "--for=shifu", "-o", directory / "test/a.egb").err
    )
    assert cli("egb", "merge", directory, "--subset=test", "--for=shifu", "-o", "a.egb").status == 0
    assert np.array_equal(egb.read("a.egb").rows, read_egb_rows(directory / "test"))


@pytest.mark.parametrize("source", ["p", "p/*.egb", "link"])
@pytest.mark.parametrize("command", [["merge", "--for=shifu", "--output=p/all.egb"], ["convert", "p/all.egb"]])
def test_previous_target_is_not_read(cli, tmp_path, source, command):
    (tmp_path / "p").mkdir()
    (tmp_path / "link").symlink_to("p")
    for name in "ab":
        egb.write(f"p/{name}.egb", np.ones((5, 2)), np.zeros(5))
    for _ in range(2):
        assert cli("egb", command[0], source, *command[1:], "--overwrite").status == 0
        assert len(egb.read("p/all.egb")) == 10
    # This is what a shell makes of an unquoted glob.
    result = cli("egb", "merge", *tmp_path.glob("p/*.egb"), "--for=shifu", "--output=p/all.egb", "--overwrite")
    assert result.status == 2 and "both an input and the file to write" in result.err


def test_convert_repairs_the_short_header(cli, tmp_path):
    (tmp_path / "a.egb").write_bytes((CASES / "read/short-header.egb").read_bytes())
    assert cli("egb", "convert", "a.egb", "a.egb", "--overwrite").status == 0
    assert (tmp_path / "a.egb").read_bytes() == (CASES / "read/float32.egb").read_bytes()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
@pytest.mark.parametrize("name", ["rounding.f32", "rounding.f64", "no-rows.f32", "no-ideals.f32", "three-ideals.f64"])
def test_convert_round_trip(cli, tmp_path, suffix, name):
    source = egb.read(CASES / f"write/{name}.egb")
    assert cli("egb", "convert", source.path, f"a.{suffix}").status == 0
    read_csv = partial(pd.read_csv, float_precision="round_trip")
    table = {"csv": read_csv, "parquet": pd.read_parquet, "npy": np.load}[suffix](f"a.{suffix}")
    np.testing.assert_array_equal(np.asarray(table, source.dtype), source.rows)
    flags = {"csv": ["--dtype", source.dtype], "npy": ["--significance=last", "--ideals", source.ideals.shape[1]]}
    assert cli("egb", "convert", f"a.{suffix}", "b.egb", *flags.get(suffix, [])).status == 0
    assert (tmp_path / "b.egb").read_bytes() == (CASES / f"write/{name}.egb").read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        b"a,y,b\n1,0,2.5\n3,1,4\n",
        b'\xef\xbb\xbf"a","y","b"\r\n"1",0,2.5\r\n\r\n3,1,4',
        b"\na; y; b\n1; 0; 2.5\n3; 1; 4\n",
        b"A,Y,B,\n1,0,2.5,\n  \n3,1,4,\n,,,\n",
        b"sep=;\r\na;y;b\r\n1;0;2.5\r\n3;1;4\r\n",
        b"Sales; May,,\n,,\n# Exported: 2020-01-01\na,y,b\n1,0,2.5\n3,1,4\n",
        b"a,y,b,SIGNIFICANCE\n1,0,2.5,1\n3,1,4,1\n",
        b"Input_10,y,Input_2\n2.5,0,1\n4,1,3\n",
        gzip.compress(b"a\ty\tb\n1\t0\t2.5\n3\t1\t4\n", mtime=0),
    ],
)
def test_convert_csv_dialects(cli, tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    assert cli("egb", "convert", "a.csv", "a.egb", "--ideals=y").status == 0
    assert egb.read("a.egb").rows.tolist() == [[1, 2.5, 0, 1], [3, 4, 1, 1]]


@pytest.mark.parametrize(
    ("content", "flags", "expected_message"),
    [
        ("a,y\n1,0\n", [], "say which columns are labels"),
        ("1,0,5\n", ["--ideals=1"], "--significance last"),
        ("a,weight,y\n1,2,0\n", ["--ideals=y"], "--significance weight"),
        ("0,1\n5,6\n", ["--ideals=1"], "--header or --no-header"),
        ("a,y\n1,0\n", ["--ideals=z"], "no columns are named 'z'"),
        ("a,y\n1,0\n,1\n", ["--ideals=y"], "data row 2: column 'a' is empty"),
        ("a,y\n\n1,0\n\nx,1\n", ["--ideals=y"], "line 5: column 'a' holds 'x'"),
        ("Sales\na,y\n1,0\n2,n/a\n", ["--ideals=y"], "line 4: column 'y' holds 'n/a'"),
        ("a,y\nn/a,\n1,0\n", ["--ideals=y"], "line 2: column 'a' holds 'n/a'"),
        ("Sales\nof May\n1,0\n", ["--ideals=1"], "line 1 is 'Sales'"),
        ("1,5,\n2,0,\n", ["--ideals=1", "--significance=last"], "end in a separator"),
        ("a,y\n1,0\n1\n", ["--ideals=y"], "line 3"),
        ("a,y\n16777217,0\n", ["--ideals=y"], "--dtype float64"),
        ("a,y,\n1,0,7\n", ["--ideals=y"], "line 2"),
        ("a,y,note\n,,x\n", ["--ideals=y", "--inputs=a"], "column 'a' is empty"),
        ("name,a,y\nu,1,0\nv,2,1\nTotal,3,1\n,,\n", ["--ideals=y", "--inputs=a"], "spreadsheet's totals"),
        (",a,y\n0,1,0\n", ["--ideals=y"], "row index"),
    ],
)
def test_convert_refuses_ambiguous_or_invalid_table(cli, tmp_path, content, flags, expected_message):
    (tmp_path / "a.csv").write_text(content)
    result = cli("egb", "convert", "a.csv", "a.egb", *flags)
    assert result.status and expected_message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_convert_refuses_ambiguous_thousands_separator(cli, tmp_path):
    (tmp_path / "a.csv").write_text("a;y\n15;0\n1.250;1\n")
    assert "a has both 15 and 1.250, which may mean 1250" in cli("egb", "convert", "a.csv", "a.egb", "--ideals=y").err
    assert cli("egb", "convert", "a.csv", "a.egb", "--ideals=y", "--decimal-point").status == 0
    assert egb.read("a.egb").inputs.tolist() == [[15], [1.25]]


def test_convert_flattens_parquet_lists(cli, output):
    assert cli("egb", "convert", min(output("parquet").glob("part-*")), "a.egb", "--ideals=label").status == 0
    assert np.array_equal(egb.read("a.egb").rows, egb.read(min(output("egb").glob("part-*"))).rows)


def test_convert_big_endian_fortran_order_npy(cli):
    np.save("a.npy", np.asfortranarray(np.arange(6).reshape(2, 3).astype(">i8")))
    assert cli("egb", "convert", "a.npy", "a.egb", "--ideals=1", "--significance=none").status == 0
    assert egb.read("a.egb").rows.tolist() == [[0, 1, 2, 1], [3, 4, 5, 1]]
