"""What tests of several areas share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"


def get_sample_path(name):
    """Another project's real file, which may not be copied into this one. The test is skipped without it."""
    path = ROOT.parent / "shared" / "samples" / name
    if not path.exists():
        pytest.skip(f"the sample {name} is not beside the checkout")
    return path


def run_killed_job(target_process, pattern, directory, arguments, environment=None):
    """Run tests/cluster/killed_job.py, and return its exit status and its messages."""
    command = [
        sys.executable,
        ROOT / "tests/cluster/killed_job.py",
        target_process,
        pattern,
        directory,
        *map(str, arguments),
    ]
    with (log_path := directory / "killed-job.log").open("w") as log:
        process = subprocess.run(command, env=environment, stdout=log, stderr=log, process_group=0)
    return process.returncode, log_path.read_text()


def read_part_bytes(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in sorted(Path(directory).rglob("part-*"))}


def read_egb_rows(directory):
    """All rows of a directory's EGB parts, read without featmill."""
    rows = []
    for path in sorted(Path(directory).glob("part-*.egb")):
        content = path.read_bytes()
        dtype = "<f4" if content[16:24] == b"0" * 8 else "<f8"
        width = int(np.frombuffer(content, dtype, 2, 8).sum()) + 1
        rows.append(np.frombuffer(content, dtype, offset=24).reshape(-1, width))
    return np.concatenate(rows)


def read_manifest(directory):
    return json.loads((Path(directory) / "_manifest.json").read_text())
