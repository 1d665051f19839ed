import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from click_logs import NAMES, generate_rows, write_log
from featmill import run_job
from featmill.io import filesystem, splits
from featmill.io.listing import list_inputs
from featmill.io.readers.request import ReadOptions
from featmill.io.readers.texts import TextRequest
from featmill.io.splits import plan_splits
from featmill.jobs.criteo.binding import LogRequest
from featmill.jobs.criteo.presets import SchemaSettings, build_schema
from support import read_part_bytes


def test_parquet_that_packs_small_is_still_shared_between_tasks(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(pa.table({"token": ["the same"] * 40_000}), path, row_group_size=10_000)
    assert path.stat().st_size < 10_000
    _, splits = plan_splits([filesystem.get_file_status(str(path))], 100_000, TextRequest(ReadOptions(), "token"))
    assert [(list(split.row_groups), split.first_row) for split in splits] == [([0, 1], 0), ([2, 3], 20_000)]


@pytest.mark.parametrize("header", [[], [NAMES]])
def test_reusing_detection_among_many_files_changes_nothing(tmp_path, monkeypatch, header):
    rows = generate_rows(6)
    variants = [[NAMES[::-1], *(row[::-1] for row in rows)], [NAMES, *rows], [[f'"{c}"' for c in row] for row in rows]]
    (tmp_path / "log").mkdir()
    for index, content in enumerate([header + rows, *variants[0 if header else 1 :], header + rows, header + rows]):
        write_log(tmp_path / f"log/part-{index}", content)
    run_job("criteo", input=tmp_path / "log", output=tmp_path / "detected", min_count=1)
    monkeypatch.setattr(splits, "_MAX_FULLY_DETECTED_FILES", 0)
    run_job("criteo", input=tmp_path / "log", output=tmp_path / "reused", min_count=1)
    assert read_part_bytes(tmp_path / "reused") == read_part_bytes(tmp_path / "detected")
    sources, _ = splits.plan_splits(list_inputs([f"{tmp_path}/log"]), 1000, LogRequest(build_schema(SchemaSettings())))
    assert sources[-2].reader is sources[-1].reader
