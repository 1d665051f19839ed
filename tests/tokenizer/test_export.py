"""The tests that need transformers run only where it is installed, which requires tokenizers<0.24."""

import json
import unicodedata

import pytest
import sentencepiece

import featmill
from featmill.tokenizer.export import create_output_files
from featmill.tokenizer.model_files import schema
from support import ROOT, get_sample_path
from tokenizer_support import MODELS, generate_lines, train_model

WITHOUT_JSON = {"symbols", "collapsing symbols", "suffix", "char", "word", *(n for n in MODELS if "unigram" in n)}
# Hugging Face matches special tokens in the text, and normalizes some stray combining marks differently.
EXCLUDED = ["<s>", "</s>", "<unk>", "<pad>", "\u0301", "\u0338", "\u3099", "\uff9e", "\u11a8", "\r\n"]
LINES = [line.decode(errors="replace") for line in generate_lines(7, 3000)]
LINES = [line for line in LINES if not any(text in line for text in EXCLUDED)]
LINES += [unicodedata.normalize("NFD", "Tiếng Việt 한국어 café がぎ"), "～"]


def export_model(name, directory):
    for file_name, content in create_output_files(schema.ModelProto.FromString(train_model(name))).items():
        (directory / file_name).write_bytes(content)


def encode_with_library(directory, lines):
    return sentencepiece.SentencePieceProcessor(str(directory / "tokenizer.model"), num_threads=1).encode(lines)


def encode_with_featmill(directory, lines):
    return featmill.Tokenizer.load(directory / "tokenizer.json").encode(lines).to_pylist()


def encode_with_transformers(directory, lines):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(directory)
    padded = tokenizer(["the", "the other inn"], padding=True)["input_ids"]
    assert (tokenizer.pad_token_id, padded[0][-1]) == (3, 3)
    return tokenizer(lines)["input_ids"]


@pytest.mark.parametrize("name", MODELS)
def test_tokenizer_json_gives_library_ids(tmp_path, name):
    export_model(name, tmp_path)
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    assert config["pad_token"] == "<pad>"
    assert (config["tokenizer_class"] == "SentencePieceBackend") == (name in WITHOUT_JSON)
    assert (tmp_path / "tokenizer.json").exists() == (name not in WITHOUT_JSON)
    if name not in WITHOUT_JSON:
        assert encode_with_featmill(tmp_path, LINES) == encode_with_library(tmp_path, LINES)


@pytest.mark.parametrize("name", MODELS)
def test_auto_tokenizer_gives_library_ids(tmp_path, name):
    export_model(name, tmp_path)
    assert encode_with_transformers(tmp_path, LINES) == encode_with_library(tmp_path, LINES)


@pytest.mark.parametrize("encode", [encode_with_featmill, encode_with_transformers])
@pytest.mark.parametrize("source", ["examples", "samples"])
def test_trained_and_extended_outputs_give_library_ids(tmp_path, encode, source):
    if encode is encode_with_transformers:
        pytest.importorskip("transformers")
    if source == "samples":
        corpora = [
            (get_sample_path("text/python-docs-en.txt"), 2236),
            (get_sample_path("text/libreoffice-help-zh.txt"), 4000),
        ]
    else:
        (tmp_path / "a.txt").write_text("\n".join(LINES))
        corpora = [(ROOT / "examples/corpus.txt", 500), (tmp_path / "a.txt", 600)]
    lines = [line for corpus, _ in corpora for line in corpus.read_text().split("\n")]
    base = None
    for corpus, vocab_size in corpora:
        output = tmp_path / str(vocab_size)
        featmill.run_job("tokenizer", input=corpus, output=output, vocab_size=vocab_size, base_model=base)
        assert encode(output, lines) == encode_with_library(output, lines)
        base = output
