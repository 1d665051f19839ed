"""Both executors give the same bytes, and `auto` chooses between them."""

import gzip
import os
import subprocess
import sys

import pytest

from featmill import FeatmillError, run_job, runtime
from support import ROOT, read_manifest, read_part_bytes

EXAMPLES = ROOT / "examples"
SAMPLING = {"split": "0.8,0.2", "shuffle": True}
JOB_SETTINGS = {
    "criteo": {"input": EXAMPLES / "criteo.tsv", "split_size": 60_000, "negative_rate": 0.5, **SAMPLING},
    "hashed": {
        "input": EXAMPLES / "datarecords.block",
        "features": ROOT / "conf/hashed-features.toml",
        "format": "parquet",
        "split_size": 20_000,
        "negative_rate": 0.5,
        **SAMPLING,
    },
    "text": {
        "input": EXAMPLES / "reviews.jsonl",
        "vectors": EXAMPLES / "reviews.vec",
        "label": "sentiment",
        "split_size": 5_000,
    },
    "tokenizer": {"input": EXAMPLES / "corpus.txt", "vocab_size": 500, "split_size": 20_000},
}


def used_spark(output):
    return "pyspark" in read_manifest(output)["versions"]


@pytest.mark.parametrize("job", JOB_SETTINGS)
def test_executors_write_the_same_bytes(spark, tmp_path, job):
    on_spark = run_job(job, spark, output=tmp_path / "spark", **JOB_SETTINGS[job])
    in_process = run_job(job, output=tmp_path / "threads", executor="in-process", **JOB_SETTINGS[job])
    assert (used_spark(tmp_path / "spark"), used_spark(tmp_path / "threads")) == (True, False)
    assert read_part_bytes(tmp_path / "spark") == read_part_bytes(tmp_path / "threads")
    assert on_spark.fit == in_process.fit
    assert (on_spark.rows, on_spark.facts, on_spark.profile) == (in_process.rows, in_process.facts, in_process.profile)


@pytest.mark.parametrize(
    ("settings", "limit", "expects_spark"),
    [
        ({}, 300_000, False),
        ({}, 200_000, True),
        ({"master": "local[2]"}, 300_000, True),
        ({"executor": "spark"}, 300_000, True),
        ({"master": "local[2]", "executor": "in-process"}, 200_000, False),
    ],
)
def test_auto_goes_by_uncompressed_size_and_master(spark, tmp_path, monkeypatch, settings, limit, expects_spark):
    """The log has 243 KB, and under 100 KB when compressed."""
    monkeypatch.setattr(runtime, "MAX_IN_PROCESS_BYTES", limit)
    (tmp_path / "log.gz").write_bytes(gzip.compress((EXAMPLES / "criteo.tsv").read_bytes()))
    run_job("criteo", input=tmp_path / "log.gz", output=tmp_path / "out", fit_only=True, **settings)
    assert used_spark(tmp_path / "out") == expects_spark


def test_small_job_imports_no_spark(tmp_path):
    script = f"""
import sys, featmill
from featmill.spark.launch import has_spark_environment
featmill.run_job("criteo", input={str(EXAMPLES / "criteo.tsv")!r}, output="out")
assert "pyspark" not in sys.modules
import os
os.environ["PYSPARK_SUBMIT_ARGS"] = "pyspark-shell"
assert has_spark_environment()
"""
    environment = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def test_table_input_is_refused_in_process(tmp_path):
    with pytest.raises(FeatmillError, match="needs Spark"):
        run_job("criteo", input="table:clicks", output=tmp_path / "out", executor="in-process")
