"""featmill.batches on each part format, in this process, beside the loop that a user would write."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet

import criteo_inputs
import featmill
from harness import Bench, build_featmill_command, time_call, time_process

_BATCH_ROWS = 4096
_SHUFFLED_ROWS = 32 * _BATCH_ROWS


def iter_npy_blocks(directory: Path) -> Iterator[list[np.ndarray]]:
    for path in sorted(directory.glob("part*_dense.npy")):
        yield [np.load(str(path).replace("dense.npy", f"{name}.npy")) for name in ("dense", "sparse", "labels")]


def iter_egb_blocks(directory: Path) -> Iterator[list[np.ndarray]]:
    for path in sorted(directory.glob("part*.egb")):
        rows = np.fromfile(path, np.float32, offset=24).reshape(-1, 41)
        yield [rows[:, :13].copy(), rows[:, 13:39].astype(np.int32), rows[:, 39].copy()]


def iter_parquet_blocks(directory: Path) -> Iterator[list[np.ndarray]]:
    for path in sorted(directory.glob("part*.parquet")):
        for block in pyarrow.parquet.ParquetFile(path).iter_batches(_SHUFFLED_ROWS, use_threads=False):
            arrays = [column.flatten() if hasattr(column, "flatten") else column for column in block]
            yield [array.to_numpy().reshape(len(block), -1) for array in arrays]


_PEERS = {
    "npy": ("np.load", iter_npy_blocks),
    "egb": ("np.fromfile", iter_egb_blocks),
    "parquet": ("pyarrow", iter_parquet_blocks),
}


def bench_batches(bench: Bench) -> None:
    """Both sides give every row of the dlrm recipe in batches of 4,096, on one thread. The peers load whole blocks."""
    row_count = criteo_inputs.get_row_count(bench)
    for format_name, (peer_name, iter_blocks) in _PEERS.items():
        directory, tenth = (_get_output(bench, format_name, count) for count in (row_count, row_count // 10))
        for label, seed in ("in order", None), ("shuffled", 0):
            seconds = time_call(partial(_read_batches, directory, seed), 2)
            peer_seconds = time_call(partial(_read_with_peer, iter_blocks, directory, seed), 2)
            title = f"batches, {row_count:,} rows of {format_name}, {label}"
            bench.report_speedup(title, seconds, peer_name, peer_seconds, 1 * bench.is_large)
        tenth_seconds = time_call(partial(_read_batches, tenth, 0), 2)
        bench.report_value("its time against a tenth of the rows", seconds / tenth_seconds, "times")


def _read_batches(directory: Path, seed: int | None) -> int:
    return sum(len(batch) for batch in featmill.batches(directory, _BATCH_ROWS, shuffle_seed=seed))


def _read_with_peer(iter_blocks: Callable, directory: Path, seed: int | None) -> int:
    generator = np.random.default_rng(seed)
    array_count = 0
    for arrays in iter_blocks(directory):
        order = None if seed is None else generator.permutation(len(arrays[0]))
        for start in range(0, len(arrays[0]), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            array_count += len([array[rows if order is None else order[rows]] for array in arrays])
    return array_count


def _get_output(bench: Bench, format_name: str, row_count: int) -> Path:
    def run_job(path: Path) -> None:
        flags = "--input", criteo_inputs.get_tsv(bench, row_count), "--output", path, "--format", format_name
        time_process(build_featmill_command("criteo", "--recipe", "dlrm", *flags))

    return bench.cache_input(f"criteo-{row_count}-dlrm-{format_name}", run_job)
