"""Failures in the middle of a job, and what the same or another command then does."""

import errno
import json
import os
import shutil

import pytest

from click_logs import generate_rows, write_log
from featmill import FeatmillError, run_job
from featmill.engine import checkpoint, context
from featmill.engine.driver import Driver
from featmill.jobs.criteo.transformer import CriteoTransformer
from support import read_manifest, read_part_bytes

SPLIT_SIZE = 20_000


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.tsv", generate_rows(600))


@pytest.fixture
def run(cli, log, tmp_path):
    return lambda *flags: cli(
        "criteo", "--input", log, "--output", tmp_path / "out", "--split-size", SPLIT_SIZE, *flags
    )


def compute_expected_parts(log, **settings):
    output = log.parent / "expected"
    run_job("criteo", input=log, output=output, split_size=SPLIT_SIZE, overwrite=True, **settings)
    return read_part_bytes(output)


def simulate_full_disk(patch):
    """Make split 4 fail with ENOSPC after it has written its rows."""
    transform = CriteoTransformer.transform

    def transform_then_fail(self, split, *arguments):
        yield from transform(self, split, *arguments)
        if split.index == 4:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    patch.setattr(CriteoTransformer, "transform", transform_then_fail)


def run_with_full_disk(run, *flags):
    with pytest.MonkeyPatch.context() as patch:
        simulate_full_disk(patch)
        failed = run(*flags)
    assert failed.status == 1
    return failed


def run_before_method(patch, method, action):
    original = getattr(Driver, method)

    def run_action_first(*arguments):
        patch.setattr(Driver, method, original)
        action()
        return original(*arguments)

    patch.setattr(Driver, method, run_action_first)


def test_rerun_resumes_after_full_disk(run, log, tmp_path):
    failed = run_with_full_disk(run)
    assert "No space left on device" in failed.err
    assert "Traceback" not in failed.err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["_temporary"]
    resumed = json.loads(run("--json").out)
    assert resumed["reused"]["fit"]
    assert resumed["reused"]["splits"] >= 4
    assert read_manifest(tmp_path / "out")["profile"] == run_job("criteo", input=log, output=tmp_path / "new").profile
    assert read_part_bytes(tmp_path / "out") == compute_expected_parts(log)
    assert not (tmp_path / "out" / "_temporary").exists()


def test_rerun_counts_rows_of_shared_checkpoints_once(tmp_path, monkeypatch):
    """Small files share a checkpoint, and a rerun may group them differently."""
    rows = generate_rows(600)
    (log := tmp_path / "logs").mkdir()
    for index in range(12):
        write_log(log / f"{index}.tsv", rows[index::12])
    settings = {"input": log, "executor": "in-process"}
    expected = run_job("criteo", output=tmp_path / "expected", **settings)

    def interrupt_publishing():
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        for file_count in 2, 3:
            run_before_method(patch, "_publish", interrupt_publishing)
            patch.setattr(checkpoint, "_BYTES_PER_CHECKPOINT", (file_count - 0.5) * (log / "0.tsv").stat().st_size)
            with pytest.raises(FeatmillError, match="No space"):
                run_job("criteo", output=tmp_path / "out", **settings)
            if file_count == 2:
                for index in 0, 2, 5:
                    next((tmp_path / "out").rglob(f"_part-{index:07}-*")).unlink()
    assert run_job("criteo", output=tmp_path / "out", **settings).profile == expected.profile
    assert read_part_bytes(tmp_path / "out") == read_part_bytes(tmp_path / "expected")


def test_late_task_files_are_not_parts(cli, run, log, tmp_path):
    out = tmp_path / "out"
    run_with_full_disk(run)
    late = shutil.copytree(out / "_temporary/featmill/parts", tmp_path / "late")
    assert list(late.rglob("*part-0*"))
    assert run().status == 0
    shutil.copytree(late, out / "_temporary/featmill/parts")
    assert read_part_bytes(out) == compute_expected_parts(log)
    assert sorted(out.rglob("*.egb")) == sorted(out.glob("*.egb"))
    assert cli("verify", out).status == 0
    assert run().status == 0
    assert not (out / "_temporary").exists()


def test_rerun_rewrites_corrupt_staged_part(run, log, tmp_path):
    run_with_full_disk(run)
    kept = list((tmp_path / "out").rglob("_part-0000001-*"))
    assert kept
    for part in kept:
        part.write_bytes(bytes(part.stat().st_size))
    assert run().status == 0
    assert read_part_bytes(tmp_path / "out") == compute_expected_parts(log)


def test_changed_settings_or_input_reuse_nothing(run, log, tmp_path):
    run_with_full_disk(run)
    assert json.loads(run("--min-count", 2, "--json").out)["reused"] == {"fit": False, "splits": 0}
    run_with_full_disk(run, "--min-count", 3, "--overwrite")
    original = log.stat()
    log.write_bytes(b"1" + log.read_bytes()[1:] if log.read_bytes()[:1] == b"0" else b"0" + log.read_bytes()[1:])
    os.utime(log, ns=(original.st_atime_ns, original.st_mtime_ns))
    assert json.loads(run("--min-count", 3, "--overwrite", "--json").out)["reused"] == {"fit": False, "splits": 0}
    assert read_part_bytes(tmp_path / "out") == compute_expected_parts(log, min_count=3)


def test_rerun_is_no_op_and_new_format_reuses_fit(run, log, tmp_path):
    run()
    times = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*")}
    again = run("--json")
    assert (again.status, json.loads(again.out)["status"]) == (0, "unchanged")
    refused = run("--format", "egb64")
    assert (refused.status, "--overwrite" in refused.err) == (1, True)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*")} == times
    assert json.loads(run("--format", "egb64", "--overwrite", "--json").out)["reused"]["fit"]
    assert read_part_bytes(tmp_path / "out") == compute_expected_parts(log, format="egb64")


def test_rerun_restores_missing_part(run, log, tmp_path):
    run()
    next((tmp_path / "out").glob("part-*")).unlink()
    assert json.loads(run("--json").out)["status"] == "written"
    assert read_part_bytes(tmp_path / "out") == compute_expected_parts(log)


def test_failed_overwrite_keeps_previous_result(run, cli, tmp_path):
    run()
    run_with_full_disk(run, "--overwrite", "--min-count", 2)
    assert cli("verify", tmp_path / "out").status == 0
    assert json.loads(run("--json").out)["status"] == "unchanged"


@pytest.mark.parametrize("method_name", ["_transform", "_publish"])
def test_input_change_fails_run(run, log, tmp_path, monkeypatch, method_name):
    run_before_method(monkeypatch, method_name, lambda: write_log(log, generate_rows(500, seed=1)))
    failed = run()
    assert (failed.status, f"{log}: " in failed.err, "changed" in failed.err) == (1, True, True)
    assert not (tmp_path / "out" / "_SUCCESS").exists()
    assert run().status == 0
    assert read_part_bytes(tmp_path / "out") == compute_expected_parts(log)


@pytest.mark.parametrize("method_name", ["_transform", "_publish"])
def test_newer_run_wins(run, cli, log, tmp_path, monkeypatch, method_name):
    run_before_method(monkeypatch, method_name, lambda: run("--min-count", 3))
    older = run()
    assert (older.status, "a newer run has taken this directory over" in older.err) == (1, True)
    assert cli("verify", tmp_path / "out").status == 0
    assert read_part_bytes(tmp_path / "out") == compute_expected_parts(log, min_count=3)


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
def test_repeated_tasks_duplicate_no_rows(run, log, tmp_path, monkeypatch, flags):
    expected, run_task = compute_expected_parts(log, shuffle=bool(flags)), context.run_task
    monkeypatch.setattr(context, "run_task", lambda *arguments: [run_task(*arguments), run_task(*arguments)][0])
    assert json.loads(run("--json", *flags).out)["rows"]["written"] == 600
    assert read_part_bytes(tmp_path / "out") == expected
