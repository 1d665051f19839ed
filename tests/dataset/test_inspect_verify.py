import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from featmill import run_job
from support import ROOT, read_egb_rows

LINES = [line.split("\t") for line in (ROOT / "examples/criteo.tsv").read_text().splitlines()]


@pytest.mark.parametrize("format", ["egb", "parquet", "multislot", "npy"])
@pytest.mark.parametrize("recipe", ["deepfm", "dcn"])
def test_inspect_maps_ids_to_tokens(cli, output, format, recipe):
    summary = json.loads(cli("inspect", output(format, recipe), "--json", "--rows=300").out)
    assert (summary["rows"]["written"], summary["settings"]["min_count"], len(summary["first_rows"])) == (1000, 2, 300)
    for line, row, tokens in zip(LINES, summary["first_rows"], summary["first_tokens"], strict=False):
        ((name, texts),) = tokens.items()
        assert texts[-26:] == [token if id else None for token, id in zip(line[14:], row[name][-26:], strict=True)]
        assert row["label"] == int(line[0])
    rows = read_egb_rows(output("egb", recipe))
    largest = [rows[:, :39].max()] if recipe == "deepfm" else rows[:, 13:39].max(axis=0)
    assert list(summary["table_sizes"].values()) == np.add(largest, 1).tolist()


@pytest.mark.parametrize("recipe", ["deepfm", "dlrm"])
def test_inspect_gives_recipe_and_torchrec_hashes(cli, output, recipe):
    summary = json.loads(cli("inspect", output("npy", recipe), "--json").out)
    sparse = np.concatenate([np.load(path) for path in output("npy", recipe).glob("*_sparse.npy")])
    assert summary["recipe"] == recipe
    assert summary["hashes"] == (sparse.max(axis=0) + 1 if recipe == "dlrm" else np.full(26, sparse.max() + 1)).tolist()
    text = cli("inspect", output("npy", recipe)).out
    assert ",".join(map(str, summary["hashes"])) in text and "id=token" in text
    assert re.search(r"column label +label\n", text)
    assert re.search(r"column label +ideal\n", cli("inspect", output("egb")).out)


def test_inspect_text_output(cli, output):
    identifier = int(read_egb_rows(output("egb"))[0, 21])
    text = cli("inspect", output("egb")).out
    assert "1,000 written" in text and f" {identifier}={LINES[0][22]} " in text
    assert cli("inspect", output("egb"), "--id", identifier).out.startswith(f"{identifier}  '{LINES[0][22]}', seen ")
    assert "row 0 of test" in cli("inspect", output("egb", split="0.8,0.2", negative_rate=0.5), "--subset=test").out
    assert "embedding tables" in cli("inspect", output("egb", fit_only=True)).out


@pytest.mark.parametrize("format", ["egb", "parquet", "multislot", "npy"])
def test_inspect_loads_no_slow_library(output, format):
    command = [sys.executable, "-X", "importtime", "-m", "featmill", "inspect", output(format)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {line.rpartition("|")[2].strip() for line in log.splitlines()} & {"numba", "pandas", "pyspark"}


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("format", ["egb", "npy"])
@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda part: part.unlink(), "missing: part-"),
        (lambda part: shutil.copy(part, part.with_name(f"copy{part.suffix}")), "extra: copy"),
        (lambda part: part.write_bytes(part.read_bytes()[:-320]), "cut: part-"),
        (lambda part: part.write_bytes(part.read_bytes() + b"0"), "altered: part-"),
        (flip_bit, "altered: part-"),
        (lambda part: flip_bit(part.parent / "_dictionary/tokens.parquet"), "altered: _dictionary/tokens.parquet"),
        (lambda part: (part.parent / "_SUCCESS").unlink(), "no _SUCCESS"),
        (lambda part: (part.parent / "_manifest.json").write_text("{"), "damaged"),
    ],
)
def test_verify_reports_corruption(cli, output, tmp_path, format, corrupt, expected_message):
    directory = shutil.copytree(output(format), tmp_path / "copy")
    (directory / "notes.md").write_text("no reader takes this for a part")
    assert cli("verify", directory).status == 0
    corrupt(max(directory.glob("part-*")))
    result = cli("verify", directory)
    assert result.status == 1 and expected_message in result.err


def test_inspect_refuses_file_path(cli, output):
    result = cli("inspect", next(output("egb").glob("part-*")))
    assert result.status == 1 and "this is a file" in result.err


def test_settings_line_omits_defaults(cli, tmp_path):
    (tmp_path / "log.csv").write_text("y,item\n0,a\n1,b\n")
    columns = [{"name": "y", "kind": "label"}, {"name": "item", "kind": "categorical"}]
    run_job("criteo", input=tmp_path / "log.csv", output=tmp_path / "out", columns=columns, min_count=7)
    (line,) = [line for line in cli("inspect", tmp_path / "out").out.splitlines() if line.startswith("settings")]
    assert "min_count=7" in line
    assert "columns=" not in line
    assert "allow_short_rows" not in line
