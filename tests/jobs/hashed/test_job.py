import base64
import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from datarecords import CASES, CONFIG, MODES, block, cases, record
from featmill import HashedReader, feature_id
from featmill.jobs.hashed import value_statistics
from support import ROOT, read_egb_rows, read_manifest

FILES = CASES / "files"
SIZES = "1MB", "3000"
LABEL, WEIGHT = feature_id("label"), feature_id("weight")


def write_feature_file(directory, weights=CONFIG["weights"][:1]):
    tables = [f"[[features]]\nid = {feature}\ncode = {code}" for feature, code in CONFIG["keep"]]
    tables += [f"[[labels]]\nid = {label}" for label in CONFIG["labels"]]
    tables += [f"[[weights]]\nid = {weight}" for weight in weights]
    (path := directory / "features.toml").write_text("\n".join(tables))
    return path


def read_parquet_rows(directory):
    return [row for path in sorted(directory.glob("part-*")) for row in pyarrow.parquet.read_table(path).to_pylist()]


def to_float32(values):
    return np.array([float(value) for value in values], np.float32)


@pytest.fixture
def job(cli, tmp_path):
    def run(*flags, output="out", status=0):
        outcome = cli("hashed", "--output", tmp_path / output, *flags)
        assert outcome.status == status, outcome.err
        assert (tmp_path / output / "_SUCCESS").exists() == (status == 0)
        return outcome

    return run


@pytest.mark.parametrize("mode", MODES)
def test_every_container_matches_twml(job, tmp_path, mode):
    names = "block", "two_members.block.gz", "block.lzo", "b64", "b64.lzo", "parquet"
    inputs = [f"--input={FILES}/mixed.{name}" for name in names]
    features = write_feature_file(tmp_path, CONFIG["weights"])
    job(*inputs, "--features", features, "--format=parquet", "--codes", "--mode", MODES[mode], "--split-size=9000")
    expected = cases(f"files/mixed.{mode}.jsonl") * len(names)
    for row, twml in zip(read_parquet_rows(tmp_path / "out"), expected, strict=True):
        assert (row["indices"], row["codes"]) == (twml["transformed_keys"], twml["codes"])
        np.testing.assert_array_equal(row["values"], to_float32(twml["values"]))
        np.testing.assert_array_equal(row["labels"], to_float32(0 if x == "nan" else x for x in twml["labels"]))
        np.testing.assert_array_equal([row["weight"], *row["weights"]], to_float32(twml["weights"])[[0, 0, 1]])
    reader = HashedReader.load(tmp_path / "out")
    assert (reader.keep, reader.labels, reader.mode) == (dict(CONFIG["keep"]), CONFIG["labels"], MODES[mode])


def test_egb_rows_and_size_estimate(job, tmp_path):
    outcome = job("--input", FILES / "mixed.block", "--features", write_feature_file(tmp_path))
    assert "2.0 MB, for about 120 dense rows of 16,400 bytes" in outcome.err.splitlines()[0]
    for row, twml in zip(read_egb_rows(tmp_path / "out"), cases("files/mixed.mode0.jsonl"), strict=True):
        inputs = np.zeros(4096, np.float32)
        np.add.at(inputs, [key % 4096 for key in twml["transformed_keys"]], to_float32(twml["values"]))
        targets = to_float32([*(0 if x == "nan" else x for x in twml["labels"]), twml["weights"][0]])
        np.testing.assert_array_equal(row, np.r_[inputs, targets])


def test_summary_counts_missing_targets_and_collisions(job, tmp_path):
    records = [record([LABEL, 1, 17, -15], {WEIGHT: 2.0, 2: 1e300}), record([1]), record(continuous={WEIGHT: 0.0})]
    (tmp_path / "in").write_bytes(block(records))
    (tmp_path / "f.toml").write_text("features = [{name = 'misspelt'}, {id = 1}]")
    flags = "--keep-all", f"--label={LABEL}", "--weight=weight", "--bits=4", "--format=parquet", "--default-label=-1"
    job("--input", tmp_path / "in", "--features", tmp_path / "f.toml", *flags)
    rows = [(row["indices"], row["labels"], row["weight"]) for row in read_parquet_rows(tmp_path / "out")]
    assert rows == [([1, 1, 1, 2], [1], 2), ([1], [-1], 0), ([], [-1], 0)]
    manifest = read_manifest(tmp_path / "out")
    assert manifest["facts"] == {
        "entries": 5,
        "records_without_a_label": 2,
        "records_without_a_weight": 1,
        "features_that_never_occurred": 1,
        "never_occurred": ["misspelt"],
        "records_without_entries": 1,
        "infinite_values": 1,
        "collisions": 2,
        "records_with_collisions": 1,
    }
    assert [(item["id"], item["count"]) for item in manifest["profile"]["features"][:2]] == [(1, 2), (-15, 1)]


def test_unset_label_or_weight(job, tmp_path):
    (tmp_path / "in").write_bytes(block([record([1], discrete={LABEL: 1})]))
    flags = "--input", tmp_path / "in", "--keep-all", "--bits=1", "--format=egb64"
    assert "as a discrete feature, and a label must be binary" in job(*flags, "--label=label", status=1).err
    assert "sets the weight 'wieght'" in job(*flags, "--weight=wieght", status=1).err
    job(*flags, "--label=label", "--allow-unset")
    assert read_egb_rows(tmp_path / "out").tolist() == [[0, 1, 0, 1]]


def test_corrupt_input_respects_max_bad_rows(job, tmp_path):
    valid, truncated = record([1]), record([2, 3])[:-2]
    (tmp_path / "a").write_bytes(block([valid, truncated]) + block([valid, valid])[:-1])
    (tmp_path / "b").write_bytes(b"\n".join([base64.b64encode(valid), b"", b"no!", base64.b64encode(truncated)]))
    pyarrow.parquet.write_table(pa.table({"n": [1, 2], "r": [valid, None]}), tmp_path / "c")
    flags = "--input", tmp_path / "[abc]", "--keep-all", "--format=parquet", "--split-size=20"
    assert f"{tmp_path}/a: byte offset 46: cannot read the DataRecord" in job(*flags, status=1).err
    job(*flags, "--max-bad-rows=5")
    assert [row["indices"] for row in read_parquet_rows(tmp_path / "out")] == [[1]] * 4
    rejected = map(json.loads, (tmp_path / "out/_rejected/rows.jsonl").read_text().splitlines())
    assert [
        (item["file"][-1], item["reason"], item.get("line") or item.get("row") or item["offset"]) for item in rejected
    ] == [
        ("a", "record cut short", 46),
        ("a", "file cut short", 69),
        ("b", "not base64", 3),
        ("b", "record cut short", 4),
        ("c", "empty record", 2),
    ]
    manifest = read_manifest(tmp_path / "out")
    assert (manifest["rows"]["read"], manifest["profile"]["types"]) == (10, {"binary": 4})


def test_subsets_do_not_depend_on_the_container(job, tmp_path):
    def run_split(name, *flags):
        common = "--keep-all", "--format=parquet", "--split=0.6,0.2,0.2"
        job("--input", FILES / name, *common, *flags, output=name)
        return [[row["indices"] for row in read_parquet_rows(tmp_path / name / s)] for s in ("train", "valid", "test")]

    expected = run_split("mixed.block", "--split-size=5000")
    assert [len(rows) for rows in expected] == pytest.approx([72, 24, 24], abs=14)
    assert run_split("mixed.b64.lzo") == expected != run_split("mixed.parquet", "--seed=1")


def test_dense_rows_split_by_file(job, tmp_path):
    job("--input", FILES / "mixed.b64*", "--keep-all", "--split", "test=*.lzo")
    np.testing.assert_array_equal(read_egb_rows(tmp_path / "out/train"), read_egb_rows(tmp_path / "out/test"))


def test_fit_only_writes_valid_feature_file(job, tmp_path):
    records = [record([LABEL, 5], sparse_binary={6: ["a", "b"]}, blob={5: b"x"}), record([5])]
    (tmp_path / "in").write_bytes(block(records) * 2)
    outcome = job("--input", tmp_path / "in", "--fit-only", "--label=label", "--split-size=50")
    assert "6 sparse binary 2" in " ".join(outcome.out.split())
    listing = pyarrow.parquet.read_table(tmp_path / "out/_dictionary/features.parquet").to_pylist()
    assert {tuple(row.values())[:4] for row in listing} == {
        (5, None, "binary", 4),
        (5, None, "blob", 2),
        (6, None, "sparse binary", 2),
        (LABEL, "label", "binary", 2),
    }
    reader = HashedReader.load(tmp_path / "out/_dictionary/features.toml")
    assert (reader.keep, reader.labels) == ({5: 0, 6: 0}, [LABEL])


@pytest.mark.kernel
def test_fit_only_lists_ranges_and_samples_at_any_split_size(job, tmp_path):
    records = [
        record(
            [1] if index % 10 == 0 else [],
            {2: float(index == 98), 3: [math.nan, -math.inf, index / 4][min(index, 2)]},
            {4: 2**63 - 1 - index // 40},
            {5: ["a\n\x1b#", "é" * 20, b"\xff", "fourth"][index // 25]},
            {6: ["x", "y"] if index > 50 else []},
            {7: {f"m{index // 60}": 1.0}},
            {8: b"blob"},
        )
        for index in range(100)
    ]
    (tmp_path / "in").write_bytes(b"".join(block([content]) for content in records))
    outputs = [job("--input", tmp_path / "in", "--fit-only", f"--split-size={size}", output=size) for size in SIZES]
    listing = pyarrow.parquet.read_table(tmp_path / SIZES[0] / "_dictionary/features.parquet").to_pylist()
    assert {row["id"]: (row["count"], row["min"], row["max"], row["samples"]) for row in listing} == {
        1: (10, None, None, []),
        2: (100, 0, 1, ["0", "1"]),
        3: (100, -math.inf, 24.75, ["nan", "-inf", "0.5"]),
        4: (100, 2.0**63, 2.0**63, [str(2**63 - step) for step in (1, 2, 3)]),
        5: (100, None, None, ["a\n\x1b#", "é" * 12 + "...", "\ufffd"]),
        6: (100, None, None, ["x"]),
        7: (100, None, None, ["m0", "m1"]),
        8: (100, None, None, []),
    }
    assert "2 continuous 100 (100%), range 0 to 1, samples 0 1 " in " ".join(outputs[0].out.split())
    assert "1 binary 10 (10%)" in " ".join(outputs[0].out.split())
    assert len({(tmp_path / size / "_dictionary/features.toml").read_bytes() for size in SIZES}) == 1
    assert list(HashedReader.load(tmp_path / SIZES[0]).keep) == [2, 3, 4, 5, 6, 7, 8, 1]


def test_fit_only_feature_limit(job, tmp_path, monkeypatch):
    monkeypatch.setattr(value_statistics, "MAX_FEATURES", 3)
    (tmp_path / "in").write_bytes(block([record([1, 2])]) + block([record([3, 4])]))
    for size in 40, 1000:
        assert (
            "over 3 distinct feature ids"
            in job("--input", tmp_path / "in", "--fit-only", f"--split-size={size}", status=1).err
        )


def test_selecting_by_pattern_from_a_named_column(job, tmp_path):
    (tmp_path / "names").write_text("a.x\na.label\nb.x\n")
    content = record([feature_id(name) for name in ("a.x", "a.label", "b.x")])
    pyarrow.parquet.write_table(pa.table({"key": [b"k"], "record": [content]}), tmp_path / "in")
    flags = "--input", tmp_path / "in", "--names", tmp_path / "names", r"--select=a\..*", "--label=a.label"
    assert "set --column to one of 'key', 'record'" in job(*flags, status=1).err
    job(*flags, "--column=record", "--format=parquet")
    assert read_parquet_rows(tmp_path / "out") == [
        {"indices": [feature_id("a.x")], "values": [1], "labels": [1], "weight": 1}
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "say which features to keep"),
        (["--keep-all", "--bits=18"], "use --format parquet"),
        (["--keep-all", "--codes"], "use --format parquet"),
        (["--keep-all", "--weight=a", "--weight=b"], "one significance"),
        (["--keep-all", "--label=a", "--weight=a"], "both a label and a weight"),
        (["--select=.*"], "needs --names"),
    ],
)
def test_usage_errors(cli, tmp_path, flags, message):
    outcome = cli("hashed", "--input", FILES / "mixed.block", "--output", tmp_path / "out", *flags)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_spark_table_input(spark, job, tmp_path):
    spark.createDataFrame([(n, record([n])) for n in (2, 1)], "n long, record binary").createTempView("records")
    job("--input=table:records", "--order-by=n", "--keep-all", "--bits=2")
    assert read_egb_rows(tmp_path / "out").tolist() == [[0, 1, 0, 0, 1], [0, 0, 1, 0, 1]]


def test_example_config(job, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    job("--config=conf/hashed.toml")
    manifest = read_manifest(tmp_path / "out")
    assert (manifest["rows"]["written"], manifest["facts"]["features_that_never_occurred"]) == (300, 0)


def test_udf_matches_reader(spark):
    from featmill import udfs

    reader = HashedReader({1: 4, 2: 5}, [LABEL], [WEIGHT])
    records = [record([1, LABEL], {WEIGHT: 0.5}), record(continuous={LABEL: 0.0}, string={2: "en"})]
    frame = spark.createDataFrame([(item,) for item in records], "record binary").coalesce(1)
    rows = frame.select(udfs.hashed(reader)("record").alias("row")).select("row.*").collect()
    assert [row.asDict() for row in rows] == reader.decode(records).to_pylist()
