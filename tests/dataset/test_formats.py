"""The part formats, read with other tools than featmill's."""

import numpy as np
import pandas as pd
import pytest

from support import DATA, ROOT, read_egb_rows

CASES = DATA / "criteo"


def read_fields(*paths):
    return [line.split(" ") for path in paths for line in path.read_text().splitlines()]


def test_spark_and_pandas_open_a_parquet_directory(spark, output):
    expected = read_egb_rows(output("egb"))[:, :-1].tolist()
    frame = pd.read_parquet(output("parquet"))
    assert np.column_stack([np.stack(frame[name]) for name in frame]).tolist() == expected
    rows = spark.read.parquet(str(output("parquet"))).collect()
    assert sorted([*row.feat_idx, *row.feat_value, row.label] for row in rows) == sorted(expected)


def test_polars_opens_a_parquet_directory(output):
    frame = pytest.importorskip("polars").read_parquet(output("parquet") / "*.parquet")
    assert np.array_equal(frame["feat_idx"].to_numpy(), read_egb_rows(output("egb"))[:, :39])


@pytest.mark.parametrize("name", ["train", "score"])
def test_multislot_matches_paddle_deepfm(cli, tmp_path, name):
    dictionary = CASES / "deepfm/feat_dict_py3.pkl2"
    flags = ["--dictionary", dictionary, "--format=multislot", "--allow-drift"]
    assert cli("criteo", "--input", CASES / f"{name}.tsv", "--output", tmp_path, *flags).status == 0
    actual, expected = (
        np.array(read_fields(*tmp_path.glob("part-*"))),
        np.array(read_fields(CASES / f"deepfm/{name}.multislot")),
    )
    integer_fields = np.r_[:41, 80:82]
    assert actual[:, integer_fields].tolist() == expected[:, integer_fields].tolist()
    assert actual.astype(float).astype(np.float32).tobytes() == expected.astype(float).astype(np.float32).tobytes()


def test_dcn_multislot_has_one_slot_per_feature(output):
    lines = np.array(read_fields(*sorted(output("multislot", "dcn").glob("part-*"))))
    assert lines.shape[1] == len(read_fields(CASES / "dcn/train.multislot")[0]) and (lines[:, ::2] == "1").all()
    assert np.array_equal(lines[:, 1::2].astype(np.float32), read_egb_rows(output("egb", "dcn"))[:, np.r_[39, :39]])


def test_npy_parts_are_grouped_per_input_file(cli, output, tmp_path):
    lines = [line.partition("\t")[2] for line in (ROOT / "examples/criteo.tsv").read_text().splitlines(keepends=True)]
    days = {"day_2": slice(0, 700), "day_10": slice(700, 1000)}
    (tmp_path / "in").mkdir()
    for day, rows in days.items():
        (tmp_path / f"in/{day}.tsv").write_text("".join(lines[rows]))
    flags = ["--dictionary", output("egb"), "--format=npy", "--split-size=50000"]
    assert cli("criteo", "--input", tmp_path / "in", "--output", tmp_path / "out", *flags).status == 0
    assert cli("group", tmp_path / "out", "--output", tmp_path / "days").status == 0
    for day, rows in days.items():
        expected = read_egb_rows(output("egb"))[rows]
        dense, sparse, labels = (np.load(tmp_path / f"days/{day}_{name}.npy") for name in ("dense", "sparse", "labels"))
        assert (dense.dtype, sparse.dtype, labels.dtype) == (np.float32, np.int32, np.int32)
        assert np.array_equal(dense, expected[:, 39:52]) and np.array_equal(sparse, expected[:, 13:39])
        assert labels.tolist() == [[-1]] * len(expected)
    assert (tmp_path / "days/day_2_dense.npy").read_bytes().startswith(b"\x93NUMPY\x01\x00")
    assert "add --overwrite" in cli("group", tmp_path / "out", "--output", tmp_path / "days").err


def test_shuffled_rows_are_grouped_by_subset(cli, output, tmp_path):
    directory = output("npy", "dlrm", split="0.8,0.2", shuffle=True)
    assert "--by subset" in cli("group", directory, "--output", tmp_path).err
    assert cli("group", directory, "--output", tmp_path, "--by=subset").status == 0
    parts = [np.load(path) for path in sorted(directory.glob("test/*_sparse.npy"))]
    assert np.array_equal(np.load(tmp_path / "test_sparse.npy"), np.concatenate(parts))


@pytest.mark.parametrize("format", ["npy", "multislot"])
def test_formats_without_weights_refuse_them(cli, tmp_path, format):
    result = cli(
        "criteo", "--input", CASES / "train.tsv", "--output", tmp_path, "--negative-rate=0.5", "--format", format
    )
    assert result.status == 1 and "have weights" in result.err
    assert not list(tmp_path.rglob("*part-*"))
