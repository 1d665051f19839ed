"""featmill warm-up: fill the kernel cache and the JVM class archive, by running each job on a few generated rows."""

import base64
import contextlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

import featmill
from featmill.errors import FeatmillError
from featmill.jobs import JOBS

_INPUT_FILES = {
    "rows.tsv": b"".join(b"\t".join([b"1"] * 14 + [b"%08x" % row] * 26) + b"\n" for row in range(4)),
    # An elephant-bird block with one DataRecord, which has the binary feature 1.
    "records.block": bytes.fromhex(
        "29d8d50658cd4c29b2bc57992171bdff 18000000 0801 120163 1a11 0e00010a00000001 0000000000000001 00"
    ),
    "records.b64": base64.b64encode(bytes.fromhex("0e00010a00000001 0000000000000001 00")) + b"\n",
    # Enough text for a tokenizer to use its kernels instead of the library.
    "texts.txt": b"ab BA ab\n" * 10_000,
    "events.csv": b"label,price,time,tags,user\n" + b'1,2.5,2020-01-01T10:00:00,a|b,"c""d"\n0,NA,,a,e\n' * 4,
    "vectors.bin": b"1 1\nab \0\0\x80?",
    "ngrams.txt": b"2gram-ab 0.5\n",
    "vectors.txt": b"ab 0.5 1.5\n",
}
_TOKENIZER_RUN = ("tokenizer", {"input": "texts.txt", "output": "model", "vocab_size": 266})
# By job: runs that between them call its kernels, each as a job name and settings.
_RUNS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "criteo": [("criteo", {"input": f"rows.{suffix}", "min_count": 1}) for suffix in ("tsv", "parquet", "jsonl")],
    "hashed": [
        ("hashed", {"input": "records.*", "fit_only": True}),
        ("hashed", {"input": "records.*", "keep_all": True}),
    ],
    "text": [
        _TOKENIZER_RUN,
        ("text", {"input": "texts.txt", "tokenizer": "model", "max_length": 4}),
        ("text", {"input": "texts.txt", "vectors": "vectors.txt", "lower_case_backup": True}),
    ],
    "tokenizer": [_TOKENIZER_RUN],
}
_EVENT_COLUMNS = [
    {"name": "label", "kind": "label"},
    {"name": "price", "kind": "numeric", "transform": "zscore"},
    {"name": "quantile", "kind": "numeric", "source": "price", "quantiles": 2},
    {"name": "bin", "kind": "categorical", "source": "price", "binning": "log_squared"},
    {"name": "hour", "kind": "categorical", "source": "time", "date_part": "hour"},
    {"name": "tags", "kind": "list", "list_separator": "|"},
    {"name": "cross", "kind": "categorical", "cross": ["bin", "hour"]},
    {"name": "bucket", "kind": "categorical", "source": "user", "hash_buckets": 4},
    {"name": "rate", "kind": "categorical", "source": "user", "encoding": "target"},
]
_EVENT_SETTINGS = {"input": "events.csv", "columns": _EVENT_COLUMNS, "recipe": "dcn", "min_count": 1, "keep": ["user"]}
_LIST_COLUMNS = [
    {"name": "label", "kind": "label"},
    {"name": "integer", "kind": "categorical", "source": "digits", "token_type": "integer"},
    {"names": ["items", "gaps"], "kind": "list", "max_length": 1},
]
_LIST_SETTINGS = {"columns": _LIST_COLUMNS, "recipe": "dcn", "format": "parquet", "parquet_layout": "columns"}
# Runs for the kernels of settings that are not the default. They are left out if a job is named.
_OPTIONAL_RUNS: list[tuple[str, dict[str, Any]]] = [
    ("criteo", {**_EVENT_SETTINGS, "format": "parquet", "parquet_layout": "columns"}),
    *[("criteo", {**_LIST_SETTINGS, "input": f"lists.{suffix}"}) for suffix in ("parquet", "jsonl")],
    ("criteo", {"input": "rows.parquet", "recipe": "dlrm", "min_count": 1, "format": "parquet", "shuffle": True}),
    ("criteo", {"input": "rows.tsv", "min_count": 1, "format": "multislot"}),
    ("tokenizer", {**_TOKENIZER_RUN[1], "model_type": "unigram", "trainer": {"hard_vocab_limit": False}}),
    ("text", {"input": "texts.txt", "tokenizer": "model", "add_eos": True, "format": "megatron"}),
    ("text", {"input": "texts.txt", "vectors": "vectors.bin"}),
    ("text", {"input": "texts.txt", "vectors": "ngrams.txt", "char_ngrams": True}),
]


@click.command("warm-up")
@click.argument("jobs", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--spark/--no-spark", default=True, help="Whether to archive Spark's classes, which needs Java.")
def command(jobs: tuple[str, ...], spark: bool) -> None:
    """Compile the kernels of every job, or of those named, and archive Spark's classes, so that runs start sooner.

    Without a job's name, it also compiles the kernels of the other formats, column operations and model types, and
    those that serve single requests.
    """
    from featmill.runtime import run_job

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name, content in _INPUT_FILES.items():
            Path(name).write_bytes(content)
        _write_typed_rows()
        runs = [run for name in jobs or JOBS for run in _RUNS[name]]
        for job, settings in runs if jobs else runs + _OPTIONAL_RUNS:
            run_job(job, **{"output": job, "overwrite": True, "executor": "in-process", **settings})
        if not jobs:
            _serve_requests()
    if spark:
        _archive_spark_classes()


def _write_typed_rows() -> None:
    """Write `rows` and `lists` as Parquet and JSON Lines, with nulls and enough rows for the columnwise kernels."""
    import pyarrow.parquet

    numbers = [None, *range(599)]
    columns: dict[str, list[Any]] = {"label": [1] * len(numbers)} | {f"I{index}": numbers for index in range(1, 14)}
    columns |= {f"C{index}": numbers if index % 2 else list(map(str, numbers)) for index in range(1, 27)}
    lists = {
        "items": [[1, 2]] * len(numbers),
        "gaps": [[1, number] for number in numbers],
        "digits": ["01"] * len(numbers),
    }
    for name, table in ("rows", pyarrow.table(columns)), ("lists", pyarrow.table(columns | lists)):
        pyarrow.parquet.write_table(table, f"{name}.parquet")
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def _serve_requests() -> None:
    """Call the Python classes on single values, for which they have kernels of their own."""
    featmill.CriteoFeaturizer.load("criteo").transform(_INPUT_FILES["rows.tsv"].splitlines()[:1])
    featmill.HashedReader(keep_all=True).decode([base64.b64decode(_INPUT_FILES["records.b64"])])
    vectors = featmill.Vectors.load("vectors.txt")
    for count in 1, 2, 10_000:
        vectors.lookup(["ab"] * count)
    vectors.embed(["ab BA"])


def _archive_spark_classes() -> None:
    from featmill.spark.class_archive import record_classes

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "rows.tsv").write_bytes(_INPUT_FILES["rows.tsv"])
        flags = "--executor=spark", f"--input={directory}/rows.tsv", f"--output={directory}/out"
        process = record_classes([sys.executable, "-m", "featmill", "criteo", *flags])
    if process.returncode:
        raise FeatmillError(process.stderr.rpartition("featmill: error: ")[2].strip())
