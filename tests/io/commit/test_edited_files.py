"""A rerun without --overwrite replaces no file that a user has edited."""

import json
import os

import pytest

from click_logs import generate_rows, write_log
from featmill.engine.driver import Driver
from support import ROOT, read_part_bytes

FIRST_PART = "part-0000000-00000.egb"
SECOND_PART = "part-0000001-00000.egb"


@pytest.fixture
def run_criteo(cli, tmp_path):
    log = write_log(tmp_path / "log.tsv", generate_rows(300))

    def run_job(*flags):
        return cli("criteo", "--input", log, "--output", tmp_path / "out", "--split-size", 20_000, *flags)

    assert run_job().status == 0
    return run_job


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def append_line(path):
    path.write_bytes(path.read_bytes() + b"# edited\n")


def add_json_key(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"note": "reviewed"}))


def edit_keeping_timestamp(path):
    status = path.stat()
    flip_last_byte(path)
    os.utime(path, ns=(0, status.st_mtime_ns - 10**9))


@pytest.mark.parametrize(
    ("name", "edit_file", "missing_name"),
    [
        (FIRST_PART, append_line, None),
        (FIRST_PART, flip_last_byte, None),
        (FIRST_PART, flip_last_byte, "_SUCCESS"),
        (FIRST_PART, edit_keeping_timestamp, SECOND_PART),
        ("_report.html", append_line, None),
        ("_dictionary/dictionary.json", add_json_key, SECOND_PART),
        ("_manifest.json", add_json_key, SECOND_PART),
        ("_SUCCESS", append_line, SECOND_PART),
    ],
)
def test_rerun_refuses_edited_file(run_criteo, tmp_path, name, edit_file, missing_name):
    expected_parts = read_part_bytes(tmp_path / "out")
    edit_file(path := tmp_path / "out" / name)
    edited_content = path.read_bytes()
    if missing_name:
        (tmp_path / "out" / missing_name).unlink()
    refused = run_criteo()
    assert refused.status == 1
    assert f"{path}: this file has changed" in refused.err
    assert path.read_bytes() == edited_content
    assert run_criteo("--overwrite").status == 0
    assert read_part_bytes(tmp_path / "out") == expected_parts


def test_rerun_refuses_file_edited_while_it_runs(run_criteo, tmp_path, monkeypatch):
    (tmp_path / "out" / SECOND_PART).unlink()
    publish = Driver._publish

    def edit_then_publish(*arguments):
        append_line(tmp_path / "out" / FIRST_PART)
        return publish(*arguments)

    monkeypatch.setattr(Driver, "_publish", edit_then_publish)
    assert f"{FIRST_PART}: this file has changed" in run_criteo().err
    assert (tmp_path / "out" / FIRST_PART).read_bytes().endswith(b"# edited\n")


def test_rerun_accepts_touched_file(run_criteo, tmp_path):
    (tmp_path / "out" / FIRST_PART).touch()
    assert json.loads(run_criteo("--json").out)["status"] == "unchanged"


def test_rerun_refuses_edited_feature_file(cli, tmp_path):
    records = ROOT / "examples/datarecords.block"
    command = ["hashed", "--input", records, "--keep-all", "--output", tmp_path]
    assert cli(*command).status == 0
    append_line(path := tmp_path / "_dictionary/features.toml")
    refused = cli(*command)
    assert refused.status == 1
    assert f"{path}: this file has changed" in refused.err
    path.unlink()
    assert cli(*command).status == 0
    assert cli("verify", tmp_path).status == 0
