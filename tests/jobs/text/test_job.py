"""The text job and udfs.embed, as a user runs them."""

import json
import random
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece

from featmill import CharNGram, Tokenizer, Vectors, udfs
from support import ROOT, read_egb_rows, read_manifest, read_part_bytes

REVIEWS = ROOT / "examples" / "reviews.jsonl"
TABLE = ROOT / "examples" / "reviews.vec"
RECORDS = [json.loads(line) for line in REVIEWS.read_text().splitlines()]
TEXTS = [record["text"] for record in RECORDS]
VECTORS = {word: np.float32(values) for word, *values in map(str.split, TABLE.read_text().splitlines()[1:])}
CLASSES = [name for name, _ in Counter(record["sentiment"] for record in RECORDS).most_common()]


def pool_vectors(token_lists, table=VECTORS, pool=np.mean):
    found = [[table[token] for token in tokens if token in table] for tokens in token_lists]
    return np.float32([pool(vectors, axis=0) if vectors else np.zeros(8) for vectors in found])


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_parquet(directory):
    return pa.concat_tables(map(pq.read_table, sorted(directory.glob("part-*")))).to_pydict()


def encode(model, texts):
    return sentencepiece.SentencePieceProcessor(model_file=str(model)).encode(texts)


def pad_lists(id_lists, length, pad_id):
    return [(ids + [pad_id] * length)[:length] for ids in id_lists]


def test_example(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert cli("text", "--config", "conf/text.toml", "--executor=in-process", "--output", tmp_path / "out").status == 0
    rows = read_egb_rows(tmp_path / "out")
    words = [text.lower().replace(".", " .").replace(",", " ,").replace("!", " !").split() for text in TEXTS]
    np.testing.assert_array_equal(rows[:, :8], pool_vectors(words))
    assert rows[:, 8:].tolist() == [[CLASSES.index(record["sentiment"]), 1] for record in RECORDS]
    missing, actual = (
        Counter(word for text in words for word in text if word not in VECTORS),
        read_manifest(tmp_path / "out"),
    )
    assert actual["facts"]["share_not_found"] == missing.total() / sum(map(len, words))
    assert dict(actual["profile"]["not_found"]) == missing
    assert actual["profile"]["token_lengths"] == np.bincount([len(text).bit_length() for text in words]).tolist()


@pytest.mark.parametrize("pooling", ["sum", "max"])
def test_one_row_for_each_line_in_order(run_text, tmp_path, pooling):
    lines = ["", *TEXTS, "", "   ", "unheard-of", "lamp"]
    (tmp_path / "in.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    rows = read_egb_rows(run_text(tmp_path / "in.txt", "--vectors", TABLE, "--pooling", pooling, "--split-size", 997))
    np.testing.assert_array_equal(rows[:, :-1], pool_vectors(map(str.split, lines), pool=getattr(np, pooling)))


def test_parquet_holds_ids_word_vectors_and_kept_columns(run_text, tmp_path, models):
    columns = {"body": [*TEXTS, None, ""], "id": list(range(202)), "stars": [2**40 + 1] * 202}
    pq.write_table(pa.table(columns), tmp_path / "in.parquet", row_group_size=50)
    flags = ["--tokenizer", models[1], "--vectors", TABLE, "--text-column", "body", "--label", "stars"]
    actual = read_parquet(run_text(tmp_path / "in.parquet", *flags, "--keep", "id,body", "--format", "parquet"))
    texts = [*TEXTS, "", ""]
    assert actual == {
        "ids": encode(models[1], texts),
        "vector": pool_vectors(map(str.split, texts)).tolist(),
        "label": columns["stars"],
        "id": columns["id"],
        "body": columns["body"],
    }


def test_ids_are_truncated_and_padded(run_text, models):
    ids, flags = encode(models[0], TEXTS), ["--tokenizer", models[0], "--max-length", 16]
    directory = run_text(REVIEWS, *flags)
    assert read_egb_rows(directory)[:, :-1].tolist() == pad_lists(ids, 16, 3)
    assert 0 < read_manifest(directory)["facts"]["rows_cut"] == sum(len(row) > 16 for row in ids) < len(ids)
    assert read_parquet(run_text(REVIEWS, *flags, "--format", "parquet", name="lists"))["ids"] == [
        row[:16] for row in ids
    ]


def test_fitted_row_length_is_saved(run_text, tmp_path, models):
    ids = encode(models[1], TEXTS)
    directory, longest = run_text(REVIEWS, "--tokenizer", models[1], "--pad-id", 120), max(map(len, ids))
    assert read_egb_rows(directory)[:, :-1].tolist() == pad_lists(ids, longest, 120)
    again = run_text(write_jsonl(tmp_path / "new.jsonl", [{"text": TEXTS[0]}]), "--dictionary", directory, name="again")
    assert read_egb_rows(again)[:, :-1].tolist() == pad_lists(ids[:1], longest, 120)


def test_padding_is_never_unk(run_text, models):
    assert "no pad id" in run_text(REVIEWS, "--tokenizer", models[1], expected_status=1)
    assert "<unk>" in run_text(REVIEWS, "--tokenizer", models[1], "--pad-id", 0, expected_status=2)


def test_pieces_in_the_job_and_the_udf(run_text, spark, tmp_path, models):
    tokenizer = Tokenizer.load(models[1])
    pieces = tokenizer.vocabulary.to_pylist()[::2]
    table = Vectors.from_arrays(pieces, np.random.default_rng(0).normal(size=(len(pieces), 8)))
    table.save(tmp_path / "pieces")
    expected = pool_vectors(tokenizer.pieces(TEXTS).to_pylist(), dict(zip(pieces, table.matrix, strict=True)))
    directory = run_text(REVIEWS, "--tokenizer", models[1], "--vectors", tmp_path / "pieces", "--pieces")
    np.testing.assert_array_equal(read_egb_rows(directory)[:, :-1], expected)
    frame = spark.createDataFrame([(text,) for text in [*TEXTS, None]], "text string")
    rows = frame.select(udfs.embed(table, tokenizer=tokenizer)("text")).collect()
    assert [row[0] for row in rows] == [*expected.tolist(), [0] * 8]


def test_char_ngrams(run_text, tmp_path):
    table = CharNGram.from_arrays(["2gram-he", "3gram-as#END#"], np.eye(2))
    table.save(tmp_path / "grams")
    rows = read_egb_rows(run_text(REVIEWS, "--vectors", tmp_path / "grams", "--char-ngrams"))
    np.testing.assert_array_equal(rows[:, :-1], table.embed(TEXTS))
    assert rows[:, :-1].any(axis=0).all()


def test_table_that_matches_almost_nothing_is_an_error(run_text, tmp_path):
    (tmp_path / "other.vec").write_text("der 1\ndie 2\nlamp 3\n")
    message = run_text(REVIEWS, "--vectors", tmp_path / "other.vec", expected_status=1)
    assert "matches almost nothing" in message
    assert "'the'" in message
    run_text(REVIEWS, "--vectors", tmp_path / "other.vec", "--min-found", 0)


def test_dictionary_applies_classes_and_settings_again(run_text, tmp_path):
    table = shutil.copy(TABLE, tmp_path)
    first = run_text(REVIEWS, "--vectors", table, "--label", "sentiment", "--one-hot", "--pooling", "max")
    names = [CLASSES[2], "sarcastic", CLASSES[0], None]
    new = write_jsonl(tmp_path / "new.jsonl", [{"text": "lamp tent", "sentiment": name} for name in names])
    assert "line 2: the class 'sarcastic'" in run_text(new, "--dictionary", first, expected_status=1, name="strict")
    directory = run_text(new, "--dictionary", first, "--max-bad-rows", 2, name="lenient")
    vector = pool_vectors([["lamp", "tent"]], pool=np.max)[0].tolist()
    assert read_egb_rows(directory).tolist() == [[*vector, 0, 0, 1, 1], [*vector, 1, 0, 0, 1]]
    assert read_manifest(directory)["rows"]["rejected"] == {"unseen class": 1, "no label": 1}
    assert (
        read_egb_rows(run_text(new, "--dictionary", first, "--unlabelled", name="bare")).tolist() == [[*vector, 1]] * 4
    )
    assert "conflicts" in run_text(new, "--dictionary", first, "--pooling", "mean", expected_status=2, name="other")
    (tmp_path / TABLE.name).write_text("lamp 1 2 3 4 5 6 7 8\n")
    assert "not what the dictionary" in run_text(new, "--dictionary", first, expected_status=1, name="other")
    run_text(REVIEWS, "--dictionary", first / "_dictionary", "--vectors", TABLE, name="moved")


def test_numeric_labels(run_text, tmp_path):
    labels = [10, 2, 2, -0.0, 0] * 1000 + [0.5]
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "lamp", "y": label} for label in labels])
    assert read_egb_rows(run_text(source, "--vectors", TABLE, "--label", "y"))[:, 8].tolist() == labels
    rows = read_egb_rows(run_text(source, "--vectors", TABLE, "--label", "y", "--one-hot", name="hot"))
    assert rows[:, 8:-1].tolist() == [[label == value for value in (0, 0.5, 2, 10)] for label in labels]
    write_jsonl(source, [{"text": "lamp", "y": 2**24 + 1}])
    assert "line 1: float32 cannot hold" in run_text(
        source, "--vectors", TABLE, "--label", "y", expected_status=1, name="big"
    )


def test_split_by_fraction_follows_the_text_and_the_seed(run_text, tmp_path):
    flags = ["--vectors", TABLE, "--split", "0.5,0.5", "--format", "parquet", "--keep", "text"]
    directory = run_text(REVIEWS, *flags)
    train, test = (read_parquet(directory / name)["text"] for name in ("train", "test"))
    assert Counter(train + test) == Counter(TEXTS)
    assert not set(train) & set(test)
    assert 70 < len(train) < 130
    (tmp_path / "in.txt").write_text("\n".join(random.Random(0).sample(TEXTS, len(TEXTS))))
    from_lines = run_text(tmp_path / "in.txt", *flags, "--split-size", 999, name="lines")
    assert Counter(read_parquet(from_lines / "train")["text"]) == Counter(train)
    assert read_part_bytes(run_text(REVIEWS, *flags, "--seed", 1, name="seeded")) != read_part_bytes(directory)


def test_classes_are_fitted_on_training_rows_only(run_text, tmp_path):
    (tmp_path / "in").mkdir()
    for name, labels in (("old", "bac"), ("new", "cccd")):
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", [{"text": "lamp", "y": label} for label in labels])
    directory = run_text(
        tmp_path / "in", "--vectors", TABLE, "--label", "y", "--split", "test=new*", "--max-bad-rows", 1
    )
    assert read_egb_rows(directory / "train")[:, 8].tolist() == [1, 0, 2]
    assert read_egb_rows(directory / "test")[:, 8].tolist() == [2, 2, 2]
    assert read_manifest(directory)["rows"]["rejected"] == {"unseen class": 1}


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 2, "give --tokenizer"),
        (["--vectors", TABLE, "--pieces"], 2, "--pieces needs --tokenizer"),
        (["--vectors", TABLE, "--one-hot"], 2, "--one-hot needs --label"),
        (["--vectors", TABLE, "--keep", "id"], 2, "--format parquet"),
        (["--vectors", TABLE, "--keep", "vector", "--format", "parquet"], 2, "a column of that name"),
        (["--vectors", TABLE, "--tokenizer", "t.model"], 2, "not both"),
        (["--vectors", "absent.vec"], 1, "no such file"),
        (["--vectors", REVIEWS], 1, "line 1"),
        (["--vectors", TABLE, "--label", "mood"], 1, "'mood'"),
        (["--dictionary", ROOT / "examples"], 1, "not a finished featmill output"),
    ],
)
def test_invalid_settings_are_refused(run_text, flags, status, message):
    assert message in run_text(REVIEWS, *flags, expected_status=status)


@pytest.mark.parametrize(
    ("labels", "expected_warning"),
    [
        (["1", "1", "0"], "'1' becomes class 0"),
        (["good", "good", "Good "], "'good' and 'Good ' are two classes"),
        (["0", "0", "1"], None),
    ],
)
def test_class_name_warnings(cli, tmp_path, labels, expected_warning):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "the", "y": label} for label in labels])
    result = cli("text", "--input", source, "--output", tmp_path / "out", "--vectors", TABLE, "--label", "y")
    assert read_egb_rows(tmp_path / "out")[:, -2].tolist() == [0, 0, 1]
    assert result.status == 0
    assert [expected_warning in warning for warning in read_manifest(tmp_path / "out")["warnings"]] == (
        [True] if expected_warning else []
    )
