"""Regrouping spills, so that storage requests grow linearly."""

from types import SimpleNamespace

import pytest

from click_logs import generate_rows, write_log
from featmill import run_job
from featmill.engine import exchange, shuffle
from featmill.engine.executor import InProcessExecutor
from featmill.io import token_counts
from support import ROOT, read_part_bytes


@pytest.mark.parametrize("spill_count", [20, 33, 200, 2000])
def test_each_reducer_gets_every_spill_once_in_bounded_reads(spill_count):
    """A spill is modelled by the original spills that it holds, and its buckets."""
    read_counts = []

    def combine_spills(spills, buckets, directory):
        read_counts.append(len(spills))
        assert all(buckets[0] in covered and buckets[-1] in covered for _, covered in spills)
        return [([origin for origins, _ in spills for origin in origins], buckets)]

    context = SimpleNamespace(
        executor=SimpleNamespace(is_distributed=True),
        scratch_directory="/scratch",
        broadcast=lambda value: SimpleNamespace(value=value),
        map_grouped=lambda title, function, items, sizes: list(map(function, items)),
    )
    partitions = [range(index, index + 1) for index in range(2 * spill_count)]
    spills = [([origin], range(len(partitions))) for origin in range(spill_count)]
    routed = exchange.route_spills(context, spills, partitions, combine_spills)
    for partition, partition_spills in zip(partitions, routed, strict=True):
        assert all(partition.start in covered for _, covered in partition_spills)
        assert [origin for origins, _ in partition_spills for origin in origins] == list(range(spill_count))
    assert sum(read_counts) + sum(map(len, routed)) <= 64 * spill_count


@pytest.mark.parametrize("job", ["criteo", "hashed"])
def test_regrouping_changes_no_bytes(tmp_path, monkeypatch, job):
    monkeypatch.setattr(token_counts, "_SPILL_TOKENS", 100)
    monkeypatch.setattr(token_counts, "MERGE_BYTES", 10_000)
    monkeypatch.setattr(shuffle, "_SPILL_BYTES", 1)
    monkeypatch.setattr(exchange, "MAX_DIRECT_READS", 2)
    monkeypatch.setattr(exchange, "_FAN_OUT", 2)
    settings = {"input": write_log(tmp_path / "log.tsv", generate_rows(200)), "min_count": 2, "split_size": 5000}
    if job == "hashed":
        settings = {"input": ROOT / "examples/datarecords.block", "keep_all": True, "split_size": 1024}
    settings |= {"shuffle": True, "split": "0.8,0.2", "format": "parquet"}
    assert "Regrouping" not in run_job(job, output=tmp_path / "direct", **settings).seconds
    monkeypatch.setattr(InProcessExecutor, "is_distributed", True)
    assert "Regrouping" in run_job(job, output=tmp_path / "regrouped", **settings).seconds
    assert read_part_bytes(tmp_path / "regrouped") == read_part_bytes(tmp_path / "direct")
