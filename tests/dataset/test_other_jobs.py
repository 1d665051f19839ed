"""The tools on the outputs of the hashed, tokenizer and text jobs."""

import json
import shutil

import numpy as np
import pyarrow.parquet
import pytest

import featmill
from datarecords import CASES, CONFIG
from support import ROOT, read_egb_rows

REVIEWS = ROOT / "examples/reviews.jsonl"


def to_list_array(values):
    if isinstance(values, np.ndarray):
        return values.tolist()
    return [row.tolist() for row in np.split(values.values, values.offsets[1:-1])]


def assert_readable(cli, directory, format):
    assert cli("verify", directory).status == cli("inspect", directory).status == 0
    read = [batch for rank in (0, 1) for batch in featmill.batches(directory, 7, rank=rank, world_size=2)]
    if format == "egb":
        rows = np.concatenate([np.column_stack(list(batch.values())) for batch in read])
        np.testing.assert_array_equal(rows, read_egb_rows(directory)[:, : rows.shape[1]])
        return
    for name, expected in pyarrow.parquet.read_table(directory).to_pydict().items():
        np.testing.assert_equal([row for batch in read for row in to_list_array(batch[name])], expected)
    shuffled = sum(len(to_list_array(batch[name])) for batch in featmill.batches(directory, 7, shuffle_seed=0))
    assert shuffled == len(expected)


@pytest.mark.parametrize("format", ["egb", "parquet"])
def test_hashed(cli, tmp_path, format):
    tables = [f"[[features]]\nid = {feature}" for feature, _ in CONFIG["keep"]]
    (tmp_path / "features.toml").write_text("\n".join([*tables, f"[[labels]]\nid = {CONFIG['labels'][0]}"]))
    settings = {"features": tmp_path / "features.toml", "bits": 6, "format": format}
    featmill.run_job("hashed", input=CASES / "files/mixed.block", output=tmp_path / "out", **settings)
    assert_readable(cli, tmp_path / "out", format)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tokenizer")
    featmill.run_job("tokenizer", input=ROOT / "examples/corpus.txt", output=directory, vocab_size=500)
    return directory


def test_tokenizer(cli, tokenizer):
    assert cli("verify", tokenizer).status == cli("inspect", tokenizer).status == 0
    assert cli("inspect", tokenizer, "--id=0").out == "0  '<unk>'\n"
    with pytest.raises(featmill.FeatmillError, match="no rows"):
        featmill.batches(tokenizer)


@pytest.mark.parametrize(("format", "settings"), [("egb", {"max_length": 200}), ("parquet", {"keep": "id"})])
def test_text(cli, tmp_path, tokenizer, format, settings):
    model, directory = shutil.copytree(tokenizer, tmp_path / "model"), tmp_path / "out"
    featmill.run_job(
        "text", input=REVIEWS, output=directory, tokenizer=model, label="sentiment", format=format, **settings
    )
    assert_readable(cli, directory, format)
    summary, text = (
        json.loads(cli("inspect", directory, "--json").out),
        json.loads(REVIEWS.read_text().split("\n")[0])["text"],
    )
    assert summary["table_sizes"] == {"ids": 500}
    loaded = featmill.Tokenizer.load(model)
    pieces = loaded.vocabulary.take(loaded.encode([text]).flatten()).to_pylist()
    assert summary["first_tokens"][0]["ids"] == pieces + ["<pad>"] * (200 - len(pieces)) * (format == "egb")
    (model / "tokenizer.model").write_bytes(b"another model")
    assert json.loads(cli("inspect", directory, "--json").out)["first_tokens"] == []
