"""Separate executors, which run the packed environment and share no working directory with the driver."""

import json
import subprocess

from support import ROOT, read_part_bytes

EVERY_JOB = """
[[steps]]
job = "criteo"
input = "examples/criteo.tsv"
output = "${out}/criteo"
split_size = "30kB"
split = [0.8, 0.2]
shuffle = true

[[steps]]
job = "hashed"
input = "examples/datarecords.block"
features = "conf/hashed-features.toml"
output = "${out}/hashed"
split_size = "30kB"
format = "parquet"

[[steps]]
name = "tokenizer"
job = "tokenizer"
input = "examples/corpus.txt"
output = "${out}/tokenizer"
split_size = "5kB"
vocab_size = 800

[[steps]]
job = "text"
input = "examples/reviews.jsonl"
tokenizer = "${tokenizer.output}"
vectors = "examples/reviews.vec"
label = "sentiment"
output = "${out}/text"
split_size = "5kB"
format = "parquet"
"""
EAGER_SPECULATION = {
    "spark_speculation": "true",
    "spark_speculation_quantile": 0,
    "spark_speculation_multiplier": 0,
    "spark_speculation_minTaskRuntime": "1ms",
    "spark_speculation_interval": "10ms",
    "spark_speculation_efficiency_enabled": "false",
}


def test_speculated_cluster_run_matches_local_bytes(cluster, cli, tmp_path, monkeypatch):
    (steps := tmp_path / "steps.toml").write_text(EVERY_JOB)
    (events := tmp_path / "events").mkdir()
    monkeypatch.chdir(ROOT)
    assert cli("run", steps, "--set", f"out={tmp_path}/local").status == 0

    event_log_settings = {
        "spark_eventLog_enabled": "true",
        "spark_eventLog_dir": events,
        "spark_eventLog_compress": "false",
    }
    arguments = ["run", steps, "--set", f"out={tmp_path}/cluster", "--json"]
    command = cluster.submit_command(*arguments, **EAGER_SPECULATION, **event_log_settings)
    process = subprocess.run(command, cwd=ROOT, env=cluster.environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr

    assert [step["status"] for step in json.loads(process.stdout)["steps"]] == ["written"] * 4
    assert read_part_bytes(tmp_path / "cluster") == read_part_bytes(tmp_path / "local")
    models = {(tmp_path / location / "tokenizer" / "tokenizer.model").read_bytes() for location in ("cluster", "local")}
    assert len(models) == 1
    history = "".join(path.read_text(errors="replace") for path in events.rglob("*app-*") if path.is_file())
    for event_text in '"Executor ID":"0"', '"Executor ID":"1"', '"Speculative":true', "./environment/bin/python":
        assert event_text in history
