"""Texts from CSV columns, and --encoding."""

import csv
import gzip
import json

import pyarrow.parquet
import pytest

import featmill
from featmill import FeatmillError
from support import DATA, read_part_bytes

REVIEWS = DATA / "inputs" / "csv-reviews" / "reviews.csv"
MODEL = REVIEWS.with_name("tiny.model")
CORPUS = DATA / "inputs" / "legacy-encoding" / "corpus.txt"


def run_text_job(tmp_path, source, **settings):
    output = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
    featmill.run_job("text", input=source, output=output, tokenizer=MODEL, format="parquet", **settings)
    return output


def read_column(output, name):
    return [
        value for path in sorted(output.glob("part-*")) for value in pyarrow.parquet.read_table(path)[name].to_pylist()
    ]


@pytest.mark.parametrize("split_size", [200, 1 << 20])
def test_csv_is_read_by_column(tmp_path, split_size):
    with REVIEWS.open(newline="") as file:
        rows = list(csv.DictReader(file))
    output = run_text_job(
        tmp_path, REVIEWS, text_column="review", label="sentiment", keep="review,sentiment", split_size=split_size
    )
    for name in "review", "sentiment":
        assert read_column(output, name) == [row[name] for row in rows]


def test_csv_without_text_column_lists_columns(tmp_path):
    with pytest.raises(FeatmillError, match=r"'review', 'sentiment'.*--text-column"):
        run_text_job(tmp_path, REVIEWS)
    with pytest.raises(FeatmillError, match=r"'review', 'sentiment'.*--text-column"):
        featmill.run_job("tokenizer", input=REVIEWS, output=tmp_path / "model")


def test_numeric_label_keeps_its_value_and_kept_id_its_notation(tmp_path):
    (tmp_path / "a.csv").write_text("Reviews of May\nid;Text;stars\n007;a;5\n008;b;2.5\n")
    output = run_text_job(tmp_path, tmp_path / "a.csv", label="stars", keep="id")
    assert (read_column(output, "label"), read_column(output, "id")) == ([5, 2.5], ["007", "008"])


def test_one_word_among_numeric_labels_is_a_bad_row(tmp_path):
    (tmp_path / "a.csv").write_text("Review,Rating\ntext,stars\na,#N/A\n" + "b,4\n" * 10)
    assert read_column(run_text_job(tmp_path, tmp_path / "a.csv", label="stars", max_bad_rows=1), "label") == [4] * 10


def test_columns_without_header_have_sparks_names(tmp_path):
    (tmp_path / "a.tsv").write_text('pos\t"Yes," he said\nneg\tb\n')
    output = run_text_job(tmp_path, tmp_path / "a.tsv", text_column="_c1", keep="_c1")
    assert read_column(output, "_c1") == ['"Yes," he said', "b"]


def test_header_of_first_shard_applies_to_texts(tmp_path):
    (directory := tmp_path / "shards").mkdir()
    (directory / "0.csv").write_text("id,text\n1,a\n")
    (directory / "1.csv").write_text("2,b\n3,c\n")
    assert read_column(run_text_job(tmp_path, directory, keep="text"), "text") == ["a", "b", "c"]


def test_undecodable_text_is_a_bad_row(tmp_path):
    with pytest.raises(FeatmillError, match=r"line 1: .*--encoding.*--encoding-errors replace") as raised:
        run_text_job(tmp_path, CORPUS)
    assert "--max-bad-rows" not in str(raised.value)
    (tmp_path / "a.txt").write_bytes(b"a\nb\xff\nc\n")
    output = run_text_job(tmp_path, tmp_path / "a.txt", keep="text", max_bad_rows=1)
    assert read_column(output, "text") == ["a", "c"]
    assert json.loads(next(output.glob("_rejected/*")).read_text())["line"] == 2
    output = run_text_job(tmp_path, tmp_path / "a.txt", keep="text", encoding_errors="replace")
    assert read_column(output, "text") == ["a", "b\ufffd", "c"]


def test_legacy_encoding(tmp_path):
    output = run_text_job(tmp_path, CORPUS, keep="text", encoding="windows-1251")
    assert read_column(output, "text") == CORPUS.read_text("cp1251").splitlines()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
def test_encoded_csv_equals_utf8(tmp_path, encoding):
    text = "résumé,catégorie\n" + '"café,\nthé",été\nnaïve,hiver\n' * 5000
    (tmp_path / "a.csv").write_text(text)
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(text.encode(encoding)))
    settings = {"text_column": "résumé", "label": "catégorie", "keep": "catégorie"}
    expected = read_part_bytes(run_text_job(tmp_path, tmp_path / "a.csv", **settings))
    assert read_part_bytes(run_text_job(tmp_path, tmp_path / "b.csv.gz", encoding=encoding, **settings)) == expected
    if encoding != "utf-8-sig":
        with pytest.raises(FeatmillError, match="--encoding"):
            run_text_job(tmp_path, tmp_path / "b.csv.gz", **settings)
