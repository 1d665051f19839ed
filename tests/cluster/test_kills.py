"""SIGKILL for the driver or an executor at a chosen file, then the same job again. FEATMILL_KILLS=30 runs more."""

import os
import random
import shlex
import signal

import pytest

from click_logs import generate_rows, write_log
from featmill import run_job
from support import read_part_bytes, run_killed_job

# The process to kill, the paths at which to kill it, and the number of kills. {} is a random split's index.
PLANS = [
    ("executor", "counts-|_part-{:07}", 2),
    ("driver", "out/part-{:07}", 1),
    ("driver", "_part-{:07}", 1),
    ("driver", "counts-", 1),
    ("executor", "finished/{}-", 1),
]
KILL_COUNT = int(os.environ.get("FEATMILL_KILLS", 3))
SPLIT_SIZE = 20_000


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("kills") / "log.tsv", generate_rows(1500))


@pytest.fixture(scope="module")
def expected(log):
    run_job("criteo", input=log, output=log.parent / "expected", split_size=SPLIT_SIZE)
    return read_part_bytes(log.parent / "expected")


@pytest.mark.parametrize("seed", range(KILL_COUNT))
def test_kill_loses_and_duplicates_no_rows(cluster, cli, log, expected, tmp_path, seed):
    target_process, pattern, expected_kill_count = PLANS[seed % len(PLANS)]
    pattern = pattern.format(random.Random(seed).randrange(1, len(expected)))
    output = tmp_path / "out"
    job = ["criteo", "--input", log, "--output", output, "--split-size", SPLIT_SIZE]
    environment = cluster.environment | {"PYSPARK_SUBMIT_ARGS": shlex.join([*cluster.list_flags(), "pyspark-shell"])}
    status, messages = run_killed_job(target_process, pattern, tmp_path, job, environment)
    assert status == (-signal.SIGKILL if target_process == "driver" else 0), messages
    assert len(list(tmp_path.glob("killed-at-*"))) == expected_kill_count
    assert (output / "_SUCCESS").exists() == (target_process == "executor")
    assert target_process == "driver" or read_part_bytes(output) == expected

    rerun = cli(*job)
    assert rerun.status == 0, rerun.err
    assert cli("verify", output).status == 0
    assert read_part_bytes(output) == expected
