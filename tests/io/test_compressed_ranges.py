"""One gzip or bzip2 file, read in ranges with and without a seek index."""

import bz2
import csv
import gzip
import itertools
import json
import random

import pytest

from click_logs import generate_rows, write_log
from featmill import run_job
from featmill.engine.executor import InProcessExecutor
from featmill.errors import FeatmillError
from featmill.io import compressed_ranges, filesystem, splits
from featmill.io.compressed_ranges import IndexPlan, build_index, open_range, share_streams
from featmill.io.readers.lines import read_lines
from featmill.io.readers.request import ReadOptions
from featmill.io.readers.texts import TextRequest
from input_cases import featurize_shop_log
from support import read_part_bytes

COMPRESSORS = {"gzip": gzip.compress, "bzip2": bz2.compress}


def compress_members(generator, codec, content):
    offsets = [0, *sorted(generator.choices(range(len(content)), k=generator.randrange(4))), len(content)]
    return b"".join(COMPRESSORS[codec](content[start:end], 1) for start, end in itertools.pairwise(offsets))


def read_split(split):
    return b"".join(block.data[: block.size].tobytes() for block in read_lines(split, block_bytes=512))


@pytest.mark.parametrize("codec", COMPRESSORS)
@pytest.mark.parametrize("seed", range(12))
def test_same_lines_at_every_split_size(tmp_path, monkeypatch, codec, seed):
    generator = random.Random(seed)
    lengths = generator.choices([0, 3, 40, 6000], [5, 20, 20, 1], k=generator.randrange(100, 400))
    content = b"".join(generator.randbytes(length).hex().encode() + b"\n" for length in lengths)
    (path := tmp_path / "lines").write_bytes(compress_members(generator, codec, content))
    monkeypatch.setattr(compressed_ranges, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(compressed_ranges, "_MIN_HISTORY_BYTES", 2000)
    estimate = len(content) // generator.choice([1, 5])
    monkeypatch.setattr(splits, "estimate_content_bytes", lambda *_: estimate)
    split_size = generator.randrange(300, 8000)
    _, ranges = splits.plan_splits([filesystem.get_file_status(str(path))], split_size, TextRequest(ReadOptions()))
    assert len(ranges) > 1
    plan = IndexPlan(str(tmp_path / "indexes"), {str(path): generator.choice([1, 2])})
    with share_streams(plan):
        expected = list(map(read_split, ranges))
    assert b"".join(expected) == content
    assert plan.has_index(str(path))
    for other_plan in plan, IndexPlan():
        with share_streams(other_plan):
            for split in generator.sample(ranges, min(len(ranges), 20)):
                assert read_split(split) == expected[split.index]


def test_index_seeks_into_a_large_member(tmp_path):
    content = random.Random(0).randbytes(1 << 16).hex().encode() * 150
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(content, 1))
    plan = IndexPlan(str(tmp_path / "indexes"), {str(path): 2})
    build_index(plan, str(path), "gzip")
    # A reader that started from the beginning would fail on these bytes.
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(b"\xff" * 100_000)
    with share_streams(plan), open_range(str(path), "gzip", len(content) - 50) as stream:
        assert stream.read(100) == content[-50:]


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_parts_equal_those_of_plain_file_on_any_core_count(tmp_path, monkeypatch, codec):
    rows = generate_rows(500)
    rows[400][1] = "not a number"
    log = write_log(tmp_path / "log.tsv", rows)
    (compressed := tmp_path / "log").write_bytes(COMPRESSORS[codec](log.read_bytes()))
    settings = {"split_size": 20_000, "max_bad_rows": 1, "split": "0.8,0.2"}
    run_job("criteo", input=log, output=tmp_path / "plain", **settings)
    for core_count in 1, 2, 4:
        monkeypatch.setattr(InProcessExecutor, "core_count", core_count)
        manifest = run_job("criteo", input=compressed, output=(output := tmp_path / str(core_count)), **settings)
        assert read_part_bytes(output) == read_part_bytes(tmp_path / "plain")
        assert json.loads((output / "_rejected/rows.jsonl").read_text())["line"] == 401
        # On two cores, the first pass builds the index.
        assert ("Indexing" in manifest.seconds) == (codec == "gzip" and core_count == 4)


@pytest.mark.parametrize("seed", range(4))
def test_quoted_line_breaks_give_same_rows_at_every_split_size(tmp_path, seed):
    generator = random.Random(seed)
    items = ["rug", 'tv 55"', "red\nlamp", "a,b", '\n"\n' * 200]
    rows = sorted((generator.randrange(2), price, f"u{price % 7}", generator.choice(items)) for price in range(300))
    with gzip.open(path := tmp_path / "log.csv.gz", "wt", newline="") as file:
        csv.writer(file).writerows([("clicked", "price", "user", "item"), *rows])
    assert featurize_shop_log(path, tmp_path / "out", split_size=generator.randrange(1024, 4000)) == rows
    assert len(list(tmp_path.glob("out/*_labels.npy"))) > 2


def test_spark_gives_same_parts(spark, tmp_path):
    log = write_log(tmp_path / "log.tsv", generate_rows(500))
    (compressed := tmp_path / "log.gz").write_bytes(gzip.compress(log.read_bytes()))
    run_job("criteo", input=log, output=tmp_path / "plain", split_size=20_000)
    run_job("criteo", input=compressed, output=tmp_path / "spark", split_size=20_000, executor="spark")
    assert read_part_bytes(tmp_path / "spark") == read_part_bytes(tmp_path / "plain")


@pytest.mark.parametrize("core_count", [2, 4])
def test_wrong_checksum_fails_and_zero_padding_does_not(tmp_path, monkeypatch, core_count):
    monkeypatch.setattr(InProcessExecutor, "core_count", core_count)
    content = gzip.compress(write_log(tmp_path / "log.tsv", generate_rows(500)).read_bytes())
    (path := tmp_path / "log.gz").write_bytes(content[:-8] + b"xxxx" + content[-4:])
    with pytest.raises(FeatmillError, match="gzip data is cut short or damaged"):
        run_job("criteo", input=path, output=tmp_path / "out", split_size=20_000)
    path.write_bytes(content + bytes(512))
    assert run_job("criteo", input=path, output=tmp_path / "out", split_size=20_000).rows.written == 500
