"""EGB files, the part formats, and the tools that use a finished directory."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet
import xxhash

import criteo_inputs
from featmill import batches, egb
from featmill.dataset.convert import ConvertOptions, convert
from featmill.dataset.output import Output
from featmill.io import filesystem
from featmill.io.layout import slice_rows, to_arrow
from featmill.io.writers.parts import SplitParts
from harness import Bench, build_featmill_command, time_call, time_process

# At most 1.5 times the seconds of a copy.
MIN_SPEEDUP_OVER_COPY = 1 / 1.5
_LOG_COPIES = 4
_SUM_MAPPED = "import featmill, sys; print(sum(featmill.egb.read(path).rows.sum() for path in sys.argv[1:]))"
_SUM_BATCHES = "import featmill, sys; print(sum(b['label'].sum() for b in featmill.batches(sys.argv[1], 4096)))"


def get_egb_output(bench: Bench) -> tuple[Path, list[Path]]:
    """Return the click-log job's EGB output directory for _LOG_COPIES links to one log, and its parts."""
    log = criteo_inputs.get_tsv(bench, criteo_inputs.get_row_count(bench, 2_000_000))

    def run_job(path: Path) -> None:
        (links := bench.reset_output("links")).mkdir()
        for index in range(_LOG_COPIES):
            (links / f"{index}.tsv").hardlink_to(log)
        time_process(build_featmill_command("criteo", "--input", links, "--output", path))

    directory = bench.cache_input(f"{log.stem}-egb-{_LOG_COPIES}", run_job)
    return directory, sorted(directory.glob("part-*"))


def count_part_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.glob("part*"))


def bench_egb_directory(bench: Bench) -> None:
    """Whole processes on a cached directory, beside `cp -r` of it. Each is the better of two runs."""
    directory, parts = get_egb_output(bench)
    size = f"{count_part_bytes(directory) / 1e9:.2g} GB"

    def time_best_run(command: Callable[[Path], list[object]]) -> float:
        return min(time_process(command(bench.reset_output()), directory).seconds for _ in range(2))

    copy_seconds = time_best_run(lambda output: ["cp", "-r", directory, output])
    for title, command in {
        "egb merge": lambda output: build_featmill_command(
            "egb", "merge", directory, "--for=shifu", "--output", output / "all.egb"
        ),
        "verify": lambda _: build_featmill_command("verify", directory),
        "egb.read and a sum of every value": lambda _: [sys.executable, "-c", _SUM_MAPPED, *parts],
        "featmill.batches, every row": lambda _: [sys.executable, "-c", _SUM_BATCHES, directory],
    }.items():
        bench.report_speedup(
            f"{title}, {size}", time_best_run(command), "cp", copy_seconds, MIN_SPEEDUP_OVER_COPY * bench.is_large
        )
    bench.report_value(
        "inspect", time_process(build_featmill_command("inspect", directory)).seconds, "s", 1.5 * bench.is_large
    )


def bench_egb_file(bench: Bench) -> None:
    """featmill.egb and `convert` on one part, in this process, beside the NumPy or pandas that would do the same."""
    import pandas as pd

    source = egb.read(get_egb_output(bench)[1][0])
    (directory := bench.reset_output()).mkdir()
    path, peer, rows = directory / "a.egb", directory / "peer", f"{len(source):,} rows"

    def write() -> None:
        path.unlink(missing_ok=True)
        egb.write(path, source.inputs, source.ideals, source.significance)

    def write_numpy() -> None:
        peer.unlink(missing_ok=True)
        np.column_stack([source.inputs, source.ideals, source.significance]).tofile(peer)

    def edit() -> None:
        with egb.edit(path) as file:
            file.insert_column(1)

    def edit_numpy() -> None:
        np.insert(np.fromfile(peer, np.float32).reshape(len(source), -1), 1, 0, axis=1).tofile(peer)

    def edit_numpy_durably() -> None:
        rows = np.insert(np.fromfile(peer, np.float32).reshape(len(source), -1), 1, 0, axis=1)
        with peer.with_name("replacement").open("wb") as file:
            rows.tofile(file)
            os.fsync(file.fileno())
        peer.with_name("replacement").replace(peer)

    bench.report_speedup(f"egb.write, {rows}", time_call(write), "NumPy", time_call(write_numpy))
    seconds = time_call(edit, 2)
    bench.report_speedup(
        f"egb.edit, a new column, {rows}", seconds, "NumPy, in place, no fsync", time_call(edit_numpy, 2)
    )
    write_numpy()
    bench.report_speedup("the same", seconds, "NumPy, with fsync and rename", time_call(edit_numpy_durably, 2))
    egb.write(path, source.inputs[:50_000], source.ideals[:50_000])
    for suffix, save, load in (
        ("csv", pd.DataFrame.to_csv, pd.read_csv),
        ("parquet", pd.DataFrame.to_parquet, pd.read_parquet),
    ):
        table = str(directory / f"a.{suffix}")

        def convert_round_trip(table: str = table) -> None:
            convert(str(path), table, ConvertOptions())
            convert(table, str(directory / "b.egb"), ConvertOptions())

        def convert_with_pandas(table: str = table, save: Callable = save, load: Callable = load) -> None:
            save(pd.DataFrame(egb.read(path).rows).rename(columns=str), table, index=False)
            load(table).to_numpy(np.float32).tofile(peer)

        seconds, peer_seconds = time_call(convert_round_trip, 1), time_call(convert_with_pandas, 1)
        bench.report_speedup(f"egb convert to {suffix} and back, 50,000 rows", seconds, "pandas", peer_seconds)


def bench_egb_dataframe(bench: Bench) -> None:
    """In a running session, beside Spark's own Parquet writer on the same rows. bench_udfs times read_egb."""
    from featmill import read_egb, write_egb
    from featmill.spark.session import start_session

    spark, part, parquet = start_session("benchmark"), get_egb_output(bench)[1][0], str(bench.reset_output("parquet"))
    rows, frame = f"{len(egb.read(part)):,} rows", read_egb(spark, part)
    frame.write.parquet(parquet)
    stored = spark.read.parquet(parquet)
    seconds = time_call(lambda: write_egb(stored, bench.reset_output()), 1)
    peer_seconds = time_call(lambda: stored.write.parquet(str(bench.reset_output())), 1)
    bench.report_speedup(f"write_egb, {rows}", seconds, "Spark's Parquet", peer_seconds)
    spark.stop()
    shutil.rmtree(parquet)


def bench_format_writers(bench: Bench) -> None:
    """Only the writing, in this process, of the same DeepFM rows. The plain writer starts from Python lists."""
    directory, _ = get_egb_output(bench)
    layout, rows = (
        Output(directory).manifest.layout,
        next(iter(batches(directory, 200_000 if bench.is_large else 20_000))),
    )
    rows["label"] = rows["label"].astype(np.int32)
    count, lists = len(rows["label"]), [values.tolist() for values in rows.values()]
    peer = bench.data_directory / "peer-file"

    def write(format_name: str) -> None:
        parts = SplitParts(str(bench.reset_output()), 0, format_name, layout)
        for start in range(0, count, 2000):
            parts.write(slice_rows(rows, start, start + 2000))
        parts.finish()

    def write_plain() -> None:
        with peer.open("w") as file:
            for ids, values, label in zip(*lists, strict=True):
                file.write(f"39 {' '.join(map(str, ids))} 39 {' '.join(map(str, values))} 1 {label}\n")

    def write_numpy(with_checksums: bool = False) -> None:
        (output := bench.reset_output()).mkdir()
        arrays = {"dense": rows["feat_value"][:, :13], "sparse": rows["feat_idx"][:, 13:], "labels": rows["label"]}
        for name, view in arrays.items():
            np.save(output / name, array := np.ascontiguousarray(view))
            if with_checksums:
                xxhash.xxh3_64_hexdigest(array)
                filesystem.release_cache(f"{output / name}.npy")

    seconds = time_call(lambda: write("multislot"))
    bench.report_speedup(
        f"multislot, {count:,} rows", seconds, "plain Python", time_call(write_plain, 1), 10 * bench.is_large
    )
    seconds = time_call(lambda: write("npy"))
    bench.report_speedup(f"npy, {count:,} rows", seconds, "np.save, to the page cache", time_call(write_numpy))
    bench.report_speedup("the same", seconds, "np.save, checksum and writeback", time_call(lambda: write_numpy(True)))
    table = pyarrow.table(to_arrow(rows))
    peer_seconds = time_call(lambda: pyarrow.parquet.write_table(table, peer, compression="zstd", use_dictionary=False))
    bench.report_speedup(f"Parquet lists, {count:,} rows", time_call(lambda: write("parquet")), "pyarrow", peer_seconds)
    peer.unlink()
