import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import featmill
from featmill.dataset import batches
from featmill.io.readers.parquet_columns import ColumnReader
from featmill.io.writers import parquet, parquet_encoder
from support import ROOT, read_egb_rows


def concatenate_batches(batch_iterator):
    return np.concatenate([np.column_stack(list(batch.values())) for batch in batch_iterator])


@pytest.mark.parametrize("format", ["egb", "egb64", "parquet", "multislot", "npy"])
@pytest.mark.parametrize("recipe", ["deepfm", "dcn"])
def test_formats_give_equal_rows(output, format, recipe):
    expected = read_egb_rows(output("egb64" if format == "egb64" else "egb", recipe))[:, :-1]
    if (format, recipe) == ("npy", "deepfm"):
        expected = expected[:, np.r_[39:52, 13:39, 78]]
    ranks = [list(featmill.batches(output(format, recipe), 64, rank=rank, world_size=3)) for rank in range(3)]
    assert np.array_equal(concatenate_batches(batch for rank in ranks for batch in rank), expected)
    first = ranks[0][0]
    assert first.get("feat_idx", first.get("sparse")).dtype == np.int32
    assert first["label"].shape == (64,)
    assert all(values.flags.writeable and values.flags.c_contiguous for values in first.values())


@pytest.mark.kernel
@pytest.mark.parametrize("has_kept_columns", [False, True])
def test_parquet_kernels_give_the_rows_of_pyarrow(tmp_path, monkeypatch, has_kept_columns):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 100_000)
    monkeypatch.setattr(parquet_encoder, "_PAGE_VALUES", 1000)
    settings = {"input": ROOT / "examples/criteo.tsv", "format": "parquet", "executor": "in-process"}
    if has_kept_columns:
        settings |= tomllib.loads((ROOT / "conf/events.toml").read_text()) | {"input": ROOT / "examples/events"}
    featmill.run_job("criteo", **settings | {"output": tmp_path / "out"})

    def read_ranks():
        ranks = [featmill.batches(tmp_path / "out", 70, rank=rank, world_size=3) for rank in range(3)]
        return [batch for rank in ranks for batch in rank]

    expected = read_ranks()
    monkeypatch.setattr(parquet, "_MIN_KERNEL_VALUES", 0)
    if not has_kept_columns:
        monkeypatch.delattr(ColumnReader, "_read_with_pyarrow")
    np.testing.assert_equal(read_ranks(), expected)


@pytest.mark.parametrize(("size", "ranks"), [(333, 3), (111, 3), (1, 3), (250, 4), (5000, 7), (142, 7)])
def test_ranks_partition_rows_with_equal_batch_counts(output, size, ranks):
    rank_batches = [featmill.batches(output("egb"), size, rank=rank, world_size=ranks) for rank in range(ranks)]
    sizes = np.array([[len(batch["label"]) for batch in iterator] for iterator in rank_batches])
    assert sizes.shape == (ranks, len(rank_batches[-1]))
    assert (sizes[:, :-2] == size).all() and sizes.max() <= size
    assert sizes.min() > 0 or size == 1
    assert np.array_equal(
        np.concatenate([concatenate_batches(iterator) for iterator in rank_batches]),
        read_egb_rows(output("egb"))[:, :-1],
    )


def test_empty_rank_gets_empty_batch(output):
    (batch,) = featmill.batches(output("parquet"), rank=0, world_size=2000)
    assert batch["feat_idx"].shape == (0, 39)


def test_shuffling_is_seeded_and_keeps_every_row(output, monkeypatch):
    monkeypatch.setattr(batches, "_SHUFFLE_WINDOW_BYTES", 60_000)

    def read_epoch(seed):
        rank_batches = [
            featmill.batches(output("egb"), 50, rank=rank, world_size=2, shuffle_seed=seed) for rank in (0, 1)
        ]
        return concatenate_batches([*rank_batches[0], *rank_batches[1]]).tolist()

    assert read_epoch(0) == read_epoch(0) != read_epoch(1)
    assert sorted(read_epoch(0)) == sorted(read_epoch(None)) != read_epoch(None)


def test_split_output_requires_subset(output):
    directory = output("egb", split="0.8,0.2", negative_rate=0.5)
    with pytest.raises(featmill.FeatmillError, match="is split; name one subset of train, test"):
        featmill.batches(directory)
    with pytest.raises(featmill.FeatmillError, match="no valid rows"):
        featmill.batches(directory, subset="valid")
    assert np.array_equal(
        concatenate_batches(featmill.batches(directory, subset="train")), read_egb_rows(directory / "train")
    )
    assert np.array_equal(concatenate_batches(featmill.batches(directory / "test")), read_egb_rows(directory / "test"))


@pytest.mark.parametrize(
    "arguments", [{"batch_size": 0}, {"rank": 1}, {"rank": "0"}, {"columns": ["x"]}, {"subset": "test"}]
)
def test_invalid_arguments_fail_before_iteration(output, arguments):
    with pytest.raises(featmill.FeatmillError):
        featmill.batches(output("egb"), **arguments)


def test_truncated_part_is_detected(output, tmp_path):
    part = min(shutil.copytree(output("egb"), tmp_path / "copy").glob("part-*"))
    part.write_bytes(part.read_bytes()[:-320])
    with pytest.raises(featmill.FeatmillError, match=f"{part.name}: the part is damaged"):
        featmill.batches(tmp_path / "copy")


@pytest.mark.parametrize(("format", "recipe"), [("egb", "deepfm"), ("npy", "deepfm"), ("parquet", "dlrm")])
def test_training_example_learns_synthetic_signal(tmp_path, format, recipe):
    def run(script, *arguments):
        return subprocess.check_output([sys.executable, ROOT / "examples" / script, *arguments], text=True)

    run("planted_signal.py", log := tmp_path / "clicks.tsv", "--rows=20000")
    featmill.run_job("criteo", input=log, output=tmp_path / "out", split="0.8,0.2", format=format, recipe=recipe)
    assert 0.72 < float(re.search(r"held-out rows: (\S+)", run("train.py", tmp_path / "out"))[1]) < 0.9
