"""BOS and EOS ids, packing and Megatron files, against plain-Python models."""

import json
import struct

import numpy as np
import pytest
import sentencepiece

import featmill
from featmill.io.layout import Column, Layout, to_list_array
from featmill.io.writers import megatron, packing
from featmill.io.writers.parts import SplitParts, get_staged_name
from support import ROOT, read_manifest, read_part_bytes

TEXTS = ["", *(json.loads(line)["text"] for line in (ROOT / "examples/reviews.jsonl").read_text().splitlines()), ""]
BOS_ID = 1
EOS_ID = 2
PAD_ID = 3


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    return tmp_path / "corpus.jsonl"


@pytest.fixture
def documents(models):
    return sentencepiece.SentencePieceProcessor(model_file=str(models[0])).encode(TEXTS)


def read_rows(directory, **options):
    """Return the rows of `directory` as lists, read by two ranks."""
    rows = []
    for rank in 0, 1:
        for batch in featmill.batches(directory, 7, rank=rank, world_size=2, **options):
            ids = batch["ids"]
            rows += [
                row.tolist() for row in (np.split(ids.values, ids.offsets[1:-1]) if isinstance(ids, tuple) else ids)
            ]
    return rows


def encode_megatron_files(documents, item_format="H"):
    """Return the .bin and .idx contents of `documents`."""
    count = len(documents)
    lengths = list(map(len, documents))
    offsets = [sum(lengths[:index]) * struct.calcsize(item_format) for index in range(count)]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, {"H": 8, "i": 4}[item_format], count, count + 1)
    index = header + struct.pack(f"<{count}i{count}q{count + 1}q", *lengths, *offsets, *range(count + 1))
    return b"".join(struct.pack(f"<{len(ids)}{item_format}", *ids) for ids in documents), index


@pytest.mark.kernel
@pytest.mark.parametrize("format", ["egb", "npy", "parquet"])
@pytest.mark.parametrize(("prefix", "suffix", "max_length"), [([BOS_ID], [], None), ([], [EOS_ID], 9), ([1], [2], 16)])
def test_special_ids_survive_truncation(run_text, corpus, models, documents, format, prefix, suffix, max_length):
    flags = ["--add-bos"] if prefix else []
    flags += ["--add-eos"] if suffix else []
    flags += ["--max-length", max_length] if max_length else []
    directory = run_text(corpus, "--tokenizer", models[0], "--format", format, *flags)
    expected = [prefix + ids[: max_length and max_length - len(prefix + suffix)] + suffix for ids in documents]
    truncated_count = sum(len(row) < len(prefix + ids + suffix) for row, ids in zip(expected, documents, strict=True))
    if format != "parquet":
        width = max_length or max(map(len, expected))
        expected = [row + [PAD_ID] * (width - len(row)) for row in expected]
    assert read_rows(directory) == expected
    assert read_manifest(directory)["facts"]["rows_cut"] == truncated_count
    assert read_rows(run_text(corpus, "--dictionary", directory, "--format", format, name="applied")) == expected


@pytest.mark.parametrize(("format", "length"), [("egb", 64), ("parquet", 64), ("npy", 64), ("npy", 1), ("egb", 5000)])
def test_packing_keeps_every_id(cli, run_text, corpus, models, documents, monkeypatch, format, length):
    monkeypatch.setattr(packing, "_BUFFER_VALUES", 200)
    flags = ["--tokenizer", models[0], "--add-eos", "--pack", length, "--format", format, "--split-size", 4000]
    directory = run_text(corpus, *flags)
    manifest = read_manifest(directory)
    remaining = iter(documents)
    expected = []
    for part in manifest["parts"]:
        ids = [item for _ in range(part["packing"]["documents"]) for item in [*next(remaining), EOS_ID]]
        expected += np.reshape(ids + [PAD_ID] * (-len(ids) % length), (-1, length)).tolist()
    assert len(manifest["parts"]) > 1 and next(remaining, None) is None
    assert read_rows(directory) == expected
    assert manifest["rows"]["written"] == len(TEXTS)
    assert manifest["facts"]["packed_rows"] == len(expected)
    assert manifest["facts"]["padding_ids"] == np.count_nonzero(np.equal(expected, PAD_ID))
    assert cli("verify", directory).status == 0
    assert json.loads(cli("inspect", directory, "--json").out)["first_tokens"][0]["ids"][0] == "</s>"


def test_summary_counts_documents_and_packed_rows_by_subset(cli, corpus, models, tmp_path):
    flags = ["--tokenizer", models[0], "--pack=128", "--split=0.8,0.2", "--format=npy"]
    summary = cli("text", "--input", corpus, "--output", tmp_path / "out", *flags).out
    test_part, train_part = read_manifest(tmp_path / "out")["parts"]
    for title, counts in {
        "rows written": [part["packing"]["documents"] for part in (train_part, test_part)],
        "packed rows": [part["rows"] for part in (train_part, test_part)],
    }.items():
        assert f"{title} {sum(counts)} (train: {counts[0]}, test: {counts[1]})" in " ".join(summary.split())


def test_shuffle_precedes_packing(run_text, corpus, models, documents, tmp_path):
    flags = ["--tokenizer", models[0], "--add-eos", "--shuffle", "--split=0.8,0.2", "--split-size=4000"]
    shuffled = run_text(corpus, *flags, "--format=parquet", name="lists")
    packed = run_text(corpus, *flags, "--pack=32", "--format=npy")
    all_documents = []
    for subset in "train", "test":
        subset_documents = read_rows(shuffled, subset=subset)
        ids = np.ravel(read_rows(packed, subset=subset))
        assert ids[ids != PAD_ID].tolist() == [item for document in subset_documents for item in document]
        all_documents += [document[:-1] for document in subset_documents]
    assert sorted(all_documents) == sorted(documents) and all_documents[:9] != documents[:9]
    assert len(list(packed.glob("train/part-*_ids.npy"))) > 2


def test_packed_bytes_are_equal_on_both_executors(spark, run_text, corpus, models):
    flags = ["--tokenizer", models[0], "--add-eos", "--shuffle", "--split-size=8000", "--pack=32", "--format=parquet"]
    assert read_part_bytes(run_text(corpus, *flags)) == read_part_bytes(
        run_text(corpus, *flags, "--executor=spark", name="spark")
    )


def test_part_of_empty_documents_is_one_row_of_padding(run_text, tmp_path, models):
    (tmp_path / "empty.txt").write_text("\n\n")
    directory = run_text(tmp_path / "empty.txt", "--tokenizer", models[0], "--pack=3", "--format=parquet")
    assert [batch["ids"].tolist() for batch in featmill.batches(directory)] == [[[PAD_ID] * 3]]


def test_megatron_parts_are_read_and_grouped(cli, run_text, corpus, models, documents, tmp_path, monkeypatch):
    monkeypatch.setattr(megatron, "_BLOCK_VALUES", 30)
    directory = run_text(corpus, "--tokenizer", models[0], "--format=megatron", "--split-size=4000")
    assert len(list(directory.glob("part-*.idx"))) > 1
    assert read_rows(directory) == documents
    assert sorted(read_rows(directory, shuffle_seed=1)) == sorted(documents)
    assert json.loads(cli("inspect", directory, "--json").out)["first_rows"] == [{"ids": ids} for ids in documents[:2]]
    assert cli("verify", directory).status == cli("group", directory, "--output", tmp_path / "joined").status == 0
    joined = tuple((tmp_path / f"joined/corpus.{suffix}").read_bytes() for suffix in ("bin", "idx"))
    assert joined == encode_megatron_files(documents)
    index_path = min(directory.glob("part-*.idx"))
    index_path.write_bytes(b"X" + index_path.read_bytes()[1:])
    with pytest.raises(featmill.FeatmillError, match="not that of a Megatron index"):
        read_rows(directory)


@pytest.mark.parametrize(("vocabulary_size", "item_format"), [(65_499, "H"), (65_500, "i")])
def test_megatron_id_type_follows_vocabulary_size(tmp_path, vocabulary_size, item_format):
    layout = Layout(columns=[Column(name="ids", role="input", is_list=True, largest_id=vocabulary_size - 1)])
    parts = SplitParts(str(tmp_path), 0, "megatron", layout)
    parts.write({"ids": to_list_array(np.int32([9, 65_498, 0, 5]), np.array([0, 1, 3, 3, 4]))[1:]})
    contents = tuple((tmp_path / get_staged_name(part.path)).read_bytes() for part in parts.finish())
    assert contents == encode_megatron_files([[65_498, 0], [], [5]], item_format)


def test_jsonl_line_may_exceed_a_megabyte(run_text, tmp_path, models):
    texts = ["lamp", "é\n".join(TEXTS * 150), "tent"]
    lines = [json.dumps({"text": text, "id": index}) for index, text in enumerate(texts)]
    assert len(lines[1]) > 10**6
    (tmp_path / "long.jsonl").write_text("\n".join([*lines, lines[1][:-1], lines[1].replace('"text"', '"body"')]))
    flags = ["--tokenizer", models[0], "--format=parquet", "--keep=id", "--max-bad-rows=2"]
    directory = run_text(tmp_path / "long.jsonl", *flags)
    assert read_rows(directory) == featmill.Tokenizer.load(models[0]).encode(texts).to_pylist()
    assert read_manifest(directory)["rows"]["rejected"] == {"bad JSON": 2}


def test_npy_has_one_array_for_each_column(run_text, tmp_path):
    flags = ["--vectors", ROOT / "examples/reviews.vec", "--label=sentiment"]
    directory = run_text(ROOT / "examples/reviews.jsonl", *flags, "--format=npy")
    (expected,) = featmill.batches(run_text(ROOT / "examples/reviews.jsonl", *flags, name="egb"))
    (actual,) = featmill.batches(directory)
    np.testing.assert_equal(actual, expected)
    assert np.array_equal(np.load(next(directory.glob("*_vector.npy"))), expected["vector"])
    assert np.array_equal(np.load(next(directory.glob("*_label.npy"))), expected["label"][:, None])


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--pack=8", "--label=y"], 2, "--pack writes only ids"),
        (["--pack=8", "--max-length=4"], 2, "omit --max-length"),
        (["--pack=8", "--format=megatron"], 2, "omit --pack"),
        (["--format=megatron", "--label=y"], 2, "megatron writes only ids"),
        (["--add-bos", "--add-eos", "--max-length=2"], 2, "leaves none for text"),
        (["--pack=8", "--format=parquet"], 1, "--pad-id 2, its EOS id"),
    ],
)
def test_invalid_settings_are_refused(run_text, corpus, models, flags, status, message):
    assert message in run_text(corpus, "--tokenizer", models[1], *flags, expected_status=status)


def test_missing_special_token_is_refused(run_text, corpus, tmp_path):
    options = {"model_type": "char", "bos_id": -1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_prefix=tmp_path / "m", **options)
    assert "no BOS token" in run_text(corpus, "--tokenizer", tmp_path / "m.model", "--add-bos", expected_status=1)
