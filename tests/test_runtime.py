"""featmill run, --json, Spark tables, and a caller's own session."""

import json
import shutil
from unittest import mock

import pytest

from click_logs import NAMES, compute_expected_egb, compute_expected_ids, generate_rows, read_saved_ids, write_log
from featmill import FeatmillError, run_job
from featmill.spark.launch import require_compatible_python
from support import ROOT, read_egb_rows

STEP = '[[steps]]\njob = "criteo"\ninput = "log.tsv"\noutput = "first"\n'


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path / "log.tsv", generate_rows(300))


def test_daily_pipeline_runs_each_step_once(cli, tmp_path):
    run_job("criteo", input="log.tsv", output="out/daily/monday/dictionary", fit_only=True)
    write_log(tmp_path / "more.tsv", generate_rows(300, seed=1))
    command = ["run", ROOT / "conf/daily.toml", "--set=today=tuesday", "--set=yesterday=monday", "--set=log=more.tsv"]
    summary = json.loads(cli(*command, "--json").out)
    assert [(step["name"], step["status"]) for step in summary["steps"]] == [
        ("extend", "written"),
        ("featurize", "written"),
    ]
    assert summary["steps"][1]["rows"] == {"read": 300, "written": 300, "rejected": {}, "skipped": {}}
    old, new = (
        read_saved_ids(tmp_path / "out/daily/monday/dictionary"),
        read_saved_ids(tmp_path / "out/daily/tuesday/rows"),
    )
    assert old.items() < new.items()
    assert json.loads(cli(*command, "--json").out)["status"] == "unchanged"
    shutil.rmtree(tmp_path / "out/daily/tuesday/rows")
    assert [step["status"] for step in json.loads(cli(*command, "--json").out)["steps"]] == ["unchanged", "written"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('job = "criteo"\ninput = "log.tsv"\noutput = "b"\nmin_cuont = 2', "did you mean min_count"),
        ('job = "criteo"\ninput = "${day}.tsv"\noutput = "b"', "--set day=VALUE"),
        ('job = "criteo"\ninput = "log.tsv"\noutput = "b"\ndictionary = "frist"', "no earlier step writes it"),
        ('job = "criteo"\ninput = "log.tsv"\noutput = "first/b"', "overlaps an earlier step's output"),
        ('job = "critoe"', "the jobs are criteo"),
    ],
)
def test_invalid_later_step_prevents_first_step(cli, tmp_path, second, message):
    (tmp_path / "steps.toml").write_text(f"{STEP}[[steps]]\n{second}\n")
    failed = cli("run", "steps.toml", "--json")
    summary = json.loads(failed.out)
    assert (bool(failed.status), summary["status"], summary["steps"]) == (True, "failed", [])
    assert summary["error"].startswith("steps.toml: step 2: ")
    assert message in summary["error"]
    assert not (tmp_path / "first").exists()


def test_unknown_variable_is_rejected(cli, tmp_path):
    (tmp_path / "steps.toml").write_text(STEP)
    assert "no such variable" in cli("run", "steps.toml", "--set", "dtae=1").err


def test_table_input_matches_file_and_is_never_reused(spark, cli, tmp_path):
    rows = generate_rows(200)
    typed = [
        [number, *(int(text) if text else None for text in row[:14]), *row[14:]] for number, row in enumerate(rows)
    ]
    columns = ", ".join(f"{name} {'string' if name[0] == 'C' else 'int'}" for name in ["n", *NAMES])
    spark.createDataFrame(typed, columns).repartition(3).createOrReplaceTempView("clicks")
    command = ["criteo", "--input", "table:clicks", "--where", "n < 150", "--order-by", "n", "--output", "out"]
    assert cli(*command).status == 0
    assert (read_egb_rows(tmp_path / "out") == compute_expected_egb(rows[:150], compute_expected_ids(rows[:150]))).all()
    assert "nothing tells whether table:clicks has changed" in cli(*command).err
    assert json.loads(cli(*command, "--overwrite", "--json").out)["reused"] == {"fit": False, "splits": 0}
    assert "check --where" in cli(*command[:4], "m < 1", "--output", "other").err
    assert "table:absent: " in cli("criteo", "--input", "table:absent", "--output", "other").err


def test_dataframe_input_matches_file_and_stays_cached(spark, tmp_path):
    frame = spark.read.csv(str(tmp_path / "log.tsv"), sep="\t").toDF(*NAMES).selectExpr("*", "1 AS `a.b`").cache()
    manifest = run_job("criteo", input=frame, output="out")
    rows = generate_rows(300)
    assert (read_egb_rows(tmp_path / "out") == compute_expected_egb(rows, compute_expected_ids(rows))).all()
    assert [entry.path for entry in manifest.inputs] == ["table:<DataFrame 1>"]
    assert frame.storageLevel.useMemory
    frame.unpersist()


def test_yarn_driver_starts_spark_before_listing_inputs(cli, tmp_path, monkeypatch):
    """The input appears only when Spark starts, so any earlier listing fails."""

    def start_executor(*_):
        write_log(tmp_path / "late.tsv", generate_rows(10))
        return mock.Mock()

    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    monkeypatch.setenv("SPARK_YARN_STAGING_DIR", "staging")
    monkeypatch.setattr("featmill.spark.session.find_executor", lambda *_: None)
    monkeypatch.setattr("featmill.spark.session.start_executor", start_executor)
    (tmp_path / "steps.toml").write_text(STEP.replace("log.tsv", "late.tsv"))
    for command in (["run", "steps.toml"], ["criteo", "--input=late.tsv", "--output=second"]):
        assert cli(*command).status == 0
        (tmp_path / "late.tsv").unlink()


def test_caller_session_is_used_and_unmodified(spark):
    context, settings = spark.sparkContext, spark.sql("set").collect()
    context.setLocalProperty("spark.jobGroup.id", "notebook cell")
    run_job("criteo", spark, input="log.tsv", output="out")
    assert context.statusTracker().getJobIdsForGroup("notebook cell")
    assert context.getLocalProperty("spark.jobGroup.id") == "notebook cell"
    context.setLocalProperty("spark.jobGroup.id", None)
    assert spark.sql("set").collect() == settings


def test_spark_3_python_compatibility():
    require_compatible_python("3.5.10", (3, 13))
    require_compatible_python("4.0.1", (3, 15))
    with pytest.raises(FeatmillError, match=r"Spark 3\.5\.10 does not work on Python 3\.14; use Spark 4"):
        require_compatible_python("3.5.10", (3, 14))
