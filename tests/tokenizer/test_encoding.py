import multiprocessing
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest
import sentencepiece
from numba.core.compiler_lock import global_compiler_lock

import featmill
from featmill.kernels.spans import Spans
from featmill.tokenizer import bpe, encoding, sentencepiece_backend
from featmill.tokenizer.arrays import to_binary_array
from featmill.tokenizer.characters import BUILT_IN_RULES, SIMPLE_CHARACTERS
from featmill.tokenizer.decoding import BatchDecoder
from featmill.tokenizer.model_files import schema
from support import DATA
from tokenizer_support import MODELS, generate_lines, train_model, train_with_library


@pytest.fixture(autouse=True)
def use_kernels_from_2_kb(monkeypatch):
    monkeypatch.setattr(sentencepiece_backend, "_SETUP_BYTES_PER_PIECE", 3)


def load_pair(name="defaults"):
    return featmill.Tokenizer(train_model(name)), sentencepiece.SentencePieceProcessor(
        model_proto=train_model(name), num_threads=1
    )


def encode_with_kernels(model, texts):
    """Return the ids of `texts` from the kernels alone, or None where they defer to the library."""
    batch = encoding.KernelEncoder(schema.ModelProto.FromString(model)).encode(to_binary_array(texts))
    return batch and [ids.tolist() for ids in np.split(batch.ids, batch.offsets[1:-1])]


def encode_with_library(model, texts):
    return sentencepiece.SentencePieceProcessor(model_proto=model, num_threads=1).encode(texts)


@pytest.mark.kernel
@pytest.mark.parametrize("name", MODELS)
def test_ids_match_library(name):
    tokenizer, library = load_pair(name)
    for seed in (1, 2):
        lines = generate_lines(seed, 2000)
        lines += [b"".join(lines), b" " * 100, "\ufdfa".encode() * 20_000, random.Random(seed).randbytes(9000)]
        assert tokenizer.encode(lines).to_pylist() == library.encode(lines)
    assert bool(tokenizer._backend._idle_encoders) == (name not in ("suffix", "word"))


@pytest.mark.kernel
def test_every_code_point_matches_library():
    characters = [chr(code) for code in [*range(0xD800), *range(0xE000, 0x20000), 0x10FFFF]]
    texts = ["e".join(characters[first : first + 16]) for first in range(0, len(characters), 16)]
    assert encode_with_kernels(train_model("defaults"), texts) == encode_with_library(train_model("defaults"), texts)


@pytest.mark.kernel
def test_custom_rules_match_library():
    rules = [("th", "  Z "), ("the", ""), ("a", "▁b"), ("中文", "the"), ("e ", "中")]
    normalizer = sentencepiece.SentencePieceNormalizer(norm_map=rules, escape_whitespaces=True)
    lines = generate_lines(6, 1000)
    model = schema.ModelProto.FromString(train_model("defaults"))
    model.normalizer_spec.ParseFromString(normalizer.serialized_normalizer_spec())
    for collapses in (False, True):
        model.normalizer_spec.remove_extra_whitespaces = collapses
        content = model.SerializeToString()
        assert encode_with_kernels(content, lines) == encode_with_library(content, lines)


@pytest.mark.kernel
@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_text_without_boundaries_matches_library(model_type):
    rng = random.Random(0)
    lines = ["".join(rng.choices("acgt", k=60)) for _ in range(200)] + ["a" * 40] * 50
    model = train_with_library(lines, model_type=model_type, vocab_size=120, hard_vocab_limit=False, num_threads=1)
    texts = ["".join(rng.choices("acgt", k=300_000)), *("a" * size for size in (4095, 4096, 4097, 20_001))]
    assert encode_with_kernels(model, texts) == encode_with_library(model, texts)


@pytest.mark.kernel
def test_merge_dependency_beyond_window_falls_back_to_library(monkeypatch):
    monkeypatch.setattr(bpe, "WINDOW_SYMBOLS", 16)
    text = "".join(map(chr, range(0x4E00, 0x4E29)))
    model = schema.ModelProto.FromString(train_model("no prefix"))
    # Scores rise to the right, so the last character decides which characters pair up everywhere.
    for index in range(len(text) - 1):
        model.pieces.add(piece=text[index : index + 2], score=index)
    content = model.SerializeToString()
    assert encode_with_kernels(content, [text]) is None
    assert featmill.Tokenizer(content).encode([text] * 50).to_pylist() == encode_with_library(content, [text] * 50)


def run_script(script, model, tmp_path):
    (tmp_path / "a.model").write_bytes(model)
    prelude = "import sys, featmill\ntokenizer = featmill.Tokenizer.load(sys.argv[1])\n"
    return subprocess.check_output([sys.executable, "-c", prelude + script, tmp_path / "a.model"], text=True)


def test_small_input_imports_neither_numba_nor_pandas(tmp_path):
    script = "tokenizer.encode(['the other'] * 9000); print({'numba', 'pandas'} & sys.modules.keys())"
    assert run_script(script, train_model("defaults"), tmp_path) == "set()\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_long_document_takes_few_bytes_of_memory_per_byte(tmp_path):
    script = """
def read_peak_bytes():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
tokenizer.encode([b"in" * 1_100_000])
text = b"n" * 8_000_000
open("/proc/self/clear_refs", "w").write("5")
before = read_peak_bytes()
tokenizer.encode([text])
print((read_peak_bytes() - before) / len(text))
"""
    assert float(run_script(script, train_model("defaults"), tmp_path)) < 8


@pytest.mark.parametrize("rule", [rule for rule in BUILT_IN_RULES if rule != "identity"])
def test_simple_characters_normalize_without_context(rule):
    rules = dict(sentencepiece.SentencePieceNormalizer(rule_name=rule).decompile())
    assert len(rules) > 1000
    assert not set(SIMPLE_CHARACTERS) & set("".join(source[1:] for source in rules))
    assert [letter for letter in SIMPLE_CHARACTERS if len(rules.get(letter, letter)) != 1] == []


@pytest.mark.parametrize("repeats", [1, 500])
def test_lists_and_arrow_arrays_with_nulls(repeats):
    tokenizer, library = load_pair()
    texts = ["the other", None, "", "中文"] * repeats
    expected = [None if text is None else library.encode(text) for text in texts]
    sliced = pa.array(["cut off", *texts])[1:]
    for argument in (
        texts,
        tuple(texts),
        sliced,
        pa.chunked_array([sliced[:1], sliced[1:]]),
        sliced.dictionary_encode(),
    ):
        ids = tokenizer.encode(argument)
        assert (ids.type, ids.to_pylist()) == (pa.list_(pa.int32()), expected)
    non_null = [text for text in texts if text is not None]
    for argument in non_null, Spans.from_strings(["cut off", *non_null]).take(slice(1, None)):
        assert tokenizer.encode(argument).to_pylist() == library.encode(non_null)
    assert tokenizer.encode([]).to_pylist() == []
    assert tokenizer.encode(pa.nulls(2)).to_pylist() == [None, None]


@pytest.mark.parametrize("name", ["defaults", "unknowns"])
def test_pieces_match_library(name):
    tokenizer, library = load_pair(name)
    assert tokenizer.pieces(["the ☃☃", None]).to_pylist() == [library.encode("the ☃☃", return_type=str), None]


def test_decode_takes_ids_or_pieces():
    tokenizer, _ = load_pair()
    texts = ["", "the ☃ Ａ", None]
    for sequences in (
        tokenizer.encode(texts),
        tokenizer.pieces(texts),
        tokenizer.encode(texts).to_pylist(),
        list(tokenizer.encode(texts)),
    ):
        assert tokenizer.decode(sequences).to_pylist() == ["", "the ☃ A", None]
    ids = tokenizer.encode(["the"])
    assert (
        tokenizer.decode(ids[0].as_py())
        == tokenizer.decode(ids.values)
        == tokenizer.decode(ids.values.to_numpy())
        == "the"
    )
    assert tokenizer.decode(np.array(ids.to_pylist())).to_pylist() == ["the"]


def test_pickle_round_trip():
    tokenizer, library = load_pair()
    lines = generate_lines(3, 200)
    tokenizer.encode(lines)
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert copy.encode(lines).to_pylist() == library.encode(lines)
    assert (len(copy), copy.unk_id, copy.pad_id, copy.vocabulary[3].as_py()) == (700, 0, 3, "<pad>")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((DATA / "inputs/tiktoken-model/tokenizer.model").read_bytes(), "this is a tiktoken vocabulary"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 499723\n", "this is a Git LFS pointer"),
        (b"<unk>\t0\n<s>\t0\n", r"this is a \.vocab listing"),
        (b'{"the": 0}', 'this JSON has no "model" object'),
        (b'{"model": {', "invalid JSON"),
        (b"\n\x03\n\x01a\x1a\x00", "SentencePiece refuses this model.*unk is not defined"),
    ],
    ids=range(6),
)
def test_refused_model_reports_its_cause(tmp_path, content, message):
    (tmp_path / "tokenizer.model").write_bytes(content)
    with pytest.raises(featmill.FeatmillError, match=rf"tokenizer\.model: {message}"):
        featmill.Tokenizer.load(tmp_path / "tokenizer.model")


def check_in_forked_child(predicate):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not predicate()))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_child_forked_during_encode_can_encode(monkeypatch):
    tokenizer, library = load_pair()
    lines = generate_lines(5, 200)
    tokenizer.encode(lines)
    encode = encoding.KernelEncoder.encode
    barrier = threading.Barrier(2)

    def encode_after_fork(encoder, texts):
        if threading.current_thread() is thread:
            barrier.wait()
            barrier.wait()
        return encode(encoder, texts)

    monkeypatch.setattr(encoding.KernelEncoder, "encode", encode_after_fork)
    thread = threading.Thread(target=tokenizer.encode, args=[lines])
    thread.start()
    barrier.wait(60)
    try:
        check_in_forked_child(lambda: tokenizer.encode(lines).to_pylist() == library.encode(lines))
    finally:
        barrier.wait()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_child_forked_during_kernel_load_can_load_kernels():
    is_locked = threading.Event()

    def hold_compiler_lock():
        with global_compiler_lock:
            is_locked.set()
            threading.Event().wait(0.2)

    load_pair()
    threading.Thread(target=hold_compiler_lock).start()
    is_locked.wait()
    check_in_forked_child(lambda: global_compiler_lock.acquire() is None)


def test_decode_of_sliced_and_chunked_arrays_matches_library():
    tokenizer, library = load_pair()
    ids = tokenizer.encode(["cut off", "the other", "", "中文"])[1:]
    expected = library.decode(ids.to_pylist())
    assert tokenizer.decode(ids).to_pylist() == expected
    assert tokenizer.decode(pa.chunked_array([ids[:1], ids[:0], ids[1:]])).to_pylist() == expected


@pytest.mark.parametrize("name", MODELS)
def test_batch_decoder_matches_library(name):
    library = sentencepiece.SentencePieceProcessor(model_proto=train_model(name))
    decoder = BatchDecoder(schema.ModelProto.FromString(train_model(name)))
    rng = random.Random(0)
    extra_ids = [0, 1, 2, 3, library.piece_to_id("▁")]
    rows = [rng.choices(extra_ids, k=rng.randrange(3)) + ids for ids in library.encode(generate_lines(1, 300))]
    assert decoder.decode(pa.array([[1], *rows, None])[1:]).to_pylist() == [*map(library.decode, rows), None]
    # For any ids, the result is the library's or is left to the library.
    for _ in range(300):
        ids = rng.choices([*extra_ids, *library.encode("☃")] * 50 + [*range(len(library))], k=rng.randrange(1, 6))
        decoded = decoder.decode(pa.array([ids]))
        assert decoded is None or decoded.to_pylist() == [library.decode(ids)]


def test_decode_of_large_batches():
    tokenizer, library = load_pair()
    rows = library.encode(generate_lines(2, 2000))
    expected = [library.decode(ids) for ids in rows]
    for sequences in rows, pa.array(rows), list(map(np.array, rows)):
        assert tokenizer.decode(sequences).to_pylist() == expected
    invalid_bytes = [library.piece_to_id("<0xE2>")]
    assert tokenizer.decode([*rows, invalid_bytes]).to_pylist() == [*expected, "\ufffd"]
    for row in [700], [-1], [1.5], [None]:
        with pytest.raises(featmill.FeatmillError, match="ids from 0 to 699"):
            tokenizer.decode([*rows, row])


def test_invalid_arguments_raise(tmp_path):
    tokenizer, _ = load_pair()
    for call, message in [
        (lambda: tokenizer.encode("text"), "list of texts"),
        (lambda: tokenizer.encode([1]), "str, bytes or null"),
        (lambda: tokenizer.encode(["\ud800"]), "str, bytes or null"),
        (lambda: tokenizer.decode([[700]]), "ids from 0 to 699"),
        (lambda: featmill.Tokenizer.load(tmp_path / "none"), "no such file"),
        (lambda: featmill.Tokenizer.load(tmp_path), "not a finished"),
    ]:
        with pytest.raises(featmill.FeatmillError, match=message):
            call()
    for content in (b"", b"\n\x03\n\x01a", train_model("defaults")[:5000]):
        (tmp_path / "bad.model").write_bytes(content)
        with pytest.raises(featmill.FeatmillError, match=r"bad\.model: this is not a SentencePiece model"):
            featmill.Tokenizer.load(tmp_path / "bad.model")


def test_udf_matches_library(spark):
    from featmill import udfs

    tokenizer, library = load_pair()
    texts = [line.decode(errors="replace") for line in generate_lines(4, 300)]
    frame = spark.createDataFrame([(text,) for text in [None, *texts]], "text string")
    assert [ids for (ids,) in frame.select(udfs.encode(tokenizer)("text")).collect()] == [None, *library.encode(texts)]
