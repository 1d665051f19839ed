"""Seeded edge-case text for tokenizers, and the library's own training as a reference."""

import io
import json
import random
from functools import cache

import sentencepiece

from featmill.tokenizer.training import DEFAULTS
from support import DATA, get_sample_path

CASES = DATA / "tokenizer"

_WORDS = [
    "the",
    "then",
    "other",
    "The",
    "HE",
    "in",
    "inn",
    "ab",
    "AB",
    "да",
    "Да",
    "λόγος",
    "中文",
    *"éèeaAbx中文字가나かカー",
]
_PUNCTUATION = [*"0179.,<>/-=_'[]", "...", "，", "。", "“", "”", "—", "Ａ", "１", "＜", "＞", "①", "ﬁ", "¼", "😀"]
_SPACES = [" "] * 12 + ["  ", "    ", "\t", "\n", "\r", "\xa0", "\u3000", "▁", "\u2028", "\u200b", "\ufeff"]
_COMBINING_AND_CONTROL = ["\u0301", "\u0338", "\u3099", "\uff9e", "\u11a8", "\0", "\x01", "\x7f", "´"]
_SPECIAL = ["<s>", "</s>", "<unk>", "<pad>", "<0x41>", "<0x0A>", "＜s＞", "<mask>", "[SEP]", "a1 b", "中1"]
_INVALID_UTF8 = [b"\xff", b"\xe4\xb8", b"\x80", b"\xc1\xa1", b"\xe0\x81\xa1", b"\xed\xa0\x80"]
_FRAGMENTS = [
    part.encode() for part in _WORDS * 4 + _PUNCTUATION + _SPACES * 3 + _COMBINING_AND_CONTROL + _SPECIAL
] + _INVALID_UTF8


def generate_lines(seed, count):
    rng = random.Random(seed)
    return [b"".join(rng.choices(_FRAGMENTS, k=rng.randrange(25))) for _ in range(count)]


def train_with_library(lines, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, minloglevel=2, **options
    )
    return model.getvalue()


def load_case(name):
    """Return the reference answers of the case `name`, and the path of its corpus."""
    content = json.loads((CASES / f"{name}.json").read_text())
    path = CASES / f"{name}.txt"
    return content, path if path.exists() else get_sample_path(f"text/{name}.txt")


SYMBOLS = ["<mask>", "[SEP]", "中1", "Ａb", "\n"]
MODELS = {
    "defaults": {},
    "symbols": {"user_defined_symbols": [*SYMBOLS, "a1 b"], "normalization_rule_name": "nfkc_cf"},
    "unknowns": {"byte_fallback": False, "character_coverage": 0.98},
    "collapsing": {"remove_extra_whitespaces": True, "normalization_rule_name": "nmt_nfkc", "split_digits": False},
    "collapsing symbols": {"remove_extra_whitespaces": True, "user_defined_symbols": SYMBOLS},
    "across spaces": {"split_by_whitespace": False, "split_by_unicode_script": False},
    "no prefix": {"normalization_rule_name": "identity", "add_dummy_prefix": False},
    "suffix": {"treat_whitespace_as_suffix": True},
    "char": {"model_type": "char"},
    "word": {"model_type": "word"},
    "unigram symbols": {"model_type": "unigram", "vocab_size": 400, "user_defined_symbols": [*SYMBOLS, "▁a"]},
    "unigram unknowns": {
        "model_type": "unigram",
        "vocab_size": 150,
        "byte_fallback": False,
        "character_coverage": 0.98,
        "remove_extra_whitespaces": True,
    },
    "plain symbols": {"user_defined_symbols": ["<mask>", "[SEP]", "中1", "\n", "▁a"]},
    "unigram": {"model_type": "unigram", "vocab_size": 400},
}


@cache
def train_model(name):
    """Return the .model file that the library trains with the options MODELS[name]."""
    options = DEFAULTS | {"model_type": "bpe", "vocab_size": 700, "hard_vocab_limit": False, "num_threads": 1}
    return train_with_library(generate_lines(0, 500), **options | MODELS[name])
