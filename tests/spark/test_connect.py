"""Every job, UDF and DataFrame function over a Spark Connect server on loopback."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import featmill
import make_datarecords
from click_logs import NAMES
from featmill import FeatmillError, run_job, udfs
from featmill.engine.progress import Progress
from featmill.spark import connect
from featmill.spark.broadcast import MAX_INLINE_BYTES
from featmill.spark.session import find_executor
from standalone import find_free_port
from support import ROOT, read_egb_rows, read_manifest, read_part_bytes

EXAMPLES = ROOT / "examples"
FEATURES = ROOT / "conf/hashed-features.toml"
JOB_SETTINGS = {
    "criteo": {"input": EXAMPLES / "criteo.tsv", "split_size": 100_000, "split": "0.8,0.2", "shuffle": True},
    "hashed": {"input": EXAMPLES / "datarecords.block", "features": FEATURES, "format": "parquet"},
    "text": {"input": EXAMPLES / "reviews.jsonl", "vectors": EXAMPLES / "reviews.vec", "label": "sentiment"},
    "tokenizer": {"input": EXAMPLES / "corpus.txt", "vocab_size": 500, "split_size": 20_000},
}


@pytest.mark.parametrize("job", JOB_SETTINGS)
def test_job_writes_bytes_of_local_run(connect_session, tmp_path, job):
    remote = run_job(job, connect_session, output=tmp_path / "remote", **JOB_SETTINGS[job])
    local = run_job(job, output=tmp_path / "local", executor="in-process", **JOB_SETTINGS[job])
    assert "Checking executors" in remote.seconds
    assert read_part_bytes(tmp_path / "remote") == read_part_bytes(tmp_path / "local")
    assert (remote.fit, remote.rows) == (local.fit, local.rows)


def test_remote_flag_needs_no_java_and_stores_no_url(connect_url, tmp_path):
    arguments = ["criteo", f"--config={ROOT}/conf/criteo.toml", f"--output={tmp_path}", "--json"]
    command = [sys.executable, "-m", "featmill", *arguments, f"--remote={connect_url}/;user_id=hunter2"]
    summary = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"JAVA_HOME": str(tmp_path), "PATH": ""})
    assert json.loads(summary)["rows"]["written"] == 1000
    assert "Checking executors" in read_manifest(tmp_path)["seconds"]
    assert "hunter2" not in (tmp_path / "_manifest.json").read_text()


def test_invalid_or_unreachable_url_fails_without_its_token(tmp_path, monkeypatch):
    monkeypatch.setattr(connect, "CONNECT_TIMEOUT_SECONDS", 0.2)
    address = f"127.0.0.1:{find_free_port()}"
    for url, message in (
        (f"sc://{address}/;user_id=hunter2", "no Spark Connect server"),
        ("token=hunter2", "not a valid"),
    ):
        with pytest.raises(FeatmillError, match=message) as raised:
            run_job("criteo", input=EXAMPLES / "criteo.tsv", output=tmp_path / "out", remote=url)
        assert "hunter2" not in str(raised.value)
    assert not (tmp_path / "out").exists()


def test_executor_maps_large_broadcast_and_reports_errors(connect_session):
    executor = find_executor(connect_session, Progress())
    handle = executor.broadcast(np.ones(MAX_INLINE_BYTES))
    assert (executor.core_count, handle.is_mapped) == (2, True)
    assert executor.map(lambda item: item * handle.value.sum(), [2, 1], print) == [2 << 20, 1 << 20]
    with pytest.raises(FeatmillError, match=r"^a Spark task failed: ZeroDivisionError: [^\n]*$"):
        executor.map(lambda item: 1 / item, [0], print)


def test_dataframe_and_table_inputs(connect_session, output, tmp_path):
    frame = connect_session.read.csv(str(EXAMPLES / "criteo.tsv"), sep="\t").toDF(*NAMES)
    run_job("criteo", input=frame, output=tmp_path / "frame", min_count=2)
    assert np.array_equal(read_egb_rows(tmp_path / "frame"), read_egb_rows(output("egb")))
    frame.createOrReplaceTempView("clicks")
    run_job("criteo", connect_session, input="table:clicks", output=tmp_path / "sorted", order_by="label desc")
    labels = read_egb_rows(tmp_path / "sorted")[:, -2].tolist()
    assert labels == sorted(read_egb_rows(output("egb"))[:, -2].tolist(), reverse=True)
    for settings, message in ({"input": "table:absent"}, "check the name"), ({"input": frame, "where": "x"}, "--where"):
        with pytest.raises(FeatmillError, match=message):
            run_job("criteo", connect_session, output=tmp_path / "failed", **settings)


def test_egb_round_trip(connect_session, output, tmp_path):
    featmill.write_egb(featmill.read_egb(connect_session, output("egb")), tmp_path)
    assert np.array_equal(read_egb_rows(tmp_path), read_egb_rows(output("egb")))


def test_udfs_match_python_classes(connect_session, output, tmp_path):
    def apply_udf(udf, values, type_name):
        frame = connect_session.createDataFrame([(value,) for value in values], f"value {type_name}").coalesce(1)
        return frame.select(udf("value")).toArrow().column(0).to_pylist()

    lines = (EXAMPLES / "criteo.tsv").read_text().splitlines()[:5]
    featurizer = featmill.CriteoFeaturizer.load(output("parquet"))
    assert apply_udf(udfs.criteo(featurizer), lines, "string") == featurizer.transform(lines).to_pylist()

    records = make_datarecords.generate_records(3)
    make_datarecords.write_feature_file(tmp_path / "features.toml")
    reader = featmill.HashedReader.load(tmp_path / "features.toml")
    np.testing.assert_equal(apply_udf(udfs.hashed(reader), records, "binary"), reader.decode(records).to_pylist())

    texts = [json.loads(line)["text"] for line in (EXAMPLES / "reviews.jsonl").read_text().splitlines()[:5]]
    vectors = featmill.Vectors.load(EXAMPLES / "reviews.vec")
    assert apply_udf(udfs.embed(vectors), texts, "string") == vectors.embed(texts).tolist()

    run_job("tokenizer", output=tmp_path / "tokenizer", executor="in-process", **JOB_SETTINGS["tokenizer"])
    tokenizer = featmill.Tokenizer.load(tmp_path / "tokenizer")
    assert apply_udf(udfs.encode(tokenizer), texts, "string") == tokenizer.encode(texts).to_pylist()
