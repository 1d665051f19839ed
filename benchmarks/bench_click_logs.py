"""The click-log job on other recipes, formats and sizes, and its Python class."""

import itertools
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

import featmill
import make_criteo
from bench_criteo import get_criteo_log, time_job, time_peer
from harness import Bench, Measurement, build_featmill_command, time_call, time_process
from peers_criteo import HIGH, LOW

SMALL_FILES = 10_000


def get_untuned_log(bench: Bench) -> tuple[Path, str]:
    """Return a tenth of the rows from a seed that the job was not tuned on, and the row count as text."""
    rows = 2_000_000 if bench.is_large else 20_000
    return bench.cache_input(
        f"criteo-{rows}-seed1.tsv", lambda path: make_criteo.main(str(path), rows, 1)
    ), f"{rows:,} rows"


def get_fit_output(bench: Bench, log: Path) -> Path:
    return bench.cache_input(
        f"fit-{log.stem}",
        lambda path: time_process(build_featmill_command("criteo", "--fit-only", "--input", log, "--output", path)),
    )


def bench_recipes(bench: Bench) -> None:
    log, size = get_criteo_log(bench)
    for recipe in "dcn", "dlrm":
        job, polars = time_job(bench, log, "--recipe", recipe, runs=1), time_peer(bench, f"polars-{recipe}", log)
        bench.report_speedup(
            f"criteo --recipe {recipe}, {size}", job.seconds, "Polars", polars.seconds, 2 * bench.is_large
        )


def bench_scaling(bench: Bench) -> None:
    """Ten times the rows, and ten times the files. Seconds include start-up."""
    (tenth, _), (whole, size) = get_untuned_log(bench), get_criteo_log(bench)
    small_run, large_run = (time_job(bench, log, runs=1) for log in (tenth, whole))
    bench.report_value(
        f"criteo, {size}: time against a tenth of them", large_run.seconds / small_run.seconds, "times", 10
    )
    _report_workers(bench, small_run, large_run)
    files = SMALL_FILES if bench.is_large else SMALL_FILES // 100
    small_run, large_run = (
        time_job(bench, _get_small_files(bench, tenth, count), runs=1) for count in (files // 10, files)
    )
    polars = time_peer(bench, "polars", _get_small_files(bench, tenth, files))
    title = f"criteo, {files:,} files of 200 rows"
    bench.report_speedup(title, large_run.seconds, "Polars", polars.seconds, 2 * bench.is_large)
    bench.report_value("its time against a tenth of the files", large_run.seconds / small_run.seconds, "times", 10)
    _report_workers(bench, small_run, large_run)


def bench_featurizer(bench: Bench) -> None:
    """The peer is a Python loop over a dict, as Paddle's reader is."""
    log, _ = get_untuned_log(bench)
    featurizer = featmill.CriteoFeaturizer.load(get_fit_output(bench, log))
    saved = pyarrow.parquet.read_table(get_fit_output(bench, log) / "_dictionary" / "tokens.parquet").to_pydict()
    ids = dict(zip(saved["token"], saved["id"], strict=True))

    def transform_line(line: str) -> tuple[list[int], list[float], int]:
        fields = line.split("\t")
        token_ids = [ids.get(token, 0) for token in fields[14:]]
        scaled = [
            (float(x) - low) / (high - low) if x else 0.0 for x, low, high in zip(fields[1:14], LOW, HIGH, strict=True)
        ]
        return (
            [n if fields[n] else 0 for n in range(1, 14)] + token_ids,
            scaled + [float(i > 0) for i in token_ids],
            int(fields[0]),
        )

    with log.open() as file:
        lines = [next(file)[:-1] for _ in range(100_000 if bench.is_large else 1000)]
    seconds, peer = (
        time_call(lambda: featurizer.transform(lines)),
        time_call(lambda: [transform_line(line) for line in lines], 1),
    )
    bench.report_speedup(f"CriteoFeaturizer, {len(lines):,} lines", seconds, "Python loop", peer)
    single_line_seconds = time_call(lambda: [featurizer.transform([line]) for line in lines[:1000]])
    bench.report_value("CriteoFeaturizer, one line", single_line_seconds * 1000, "microseconds", 100)


def _report_workers(bench: Bench, small_run: Measurement, large_run: Measurement) -> None:
    bench.report_value("its largest worker", large_run.worker_mb, "MB", 600)
    bench.report_value("the largest worker for a tenth", small_run.worker_mb, "MB")


def _get_small_files(bench: Bench, log: Path, count: int) -> Path:
    def write_input(directory: Path) -> None:
        directory.mkdir()
        with log.open("rb") as lines:
            for number in range(count):
                (directory / f"clicks-{number}.tsv").write_bytes(b"".join(itertools.islice(lines, 200)))

    return bench.cache_input(f"criteo-{count}-files", write_input)
