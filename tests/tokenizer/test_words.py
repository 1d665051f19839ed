import random

import pytest

from featmill.errors import FeatmillError
from featmill.kernels.spans import Spans
from featmill.kernels.token_table import TokenTable
from featmill.tokenizer import words
from featmill.tokenizer.bpe_training import train_from_counts
from featmill.tokenizer.sampling import USABLE, classify_lines
from featmill.tokenizer.training import DEFAULTS
from tokenizer_support import generate_lines, train_with_library

BASE = DEFAULTS | {"model_type": "bpe", "vocab_size": 900, "hard_vocab_limit": False, "max_sentence_length": 70}
SUPPORTED_OVERRIDES = [
    {},
    {"user_defined_symbols": ["<mask>", "[SEP]", "中1", "a1▁b", "th", "▁▁"], "control_symbols": ["A1"]},
    {"split_digits": False},
    {"split_digits": False, "split_by_number": False},
    {"split_by_number": False},
    {"split_by_unicode_script": False},
    {"allow_whitespace_only_pieces": False, "byte_fallback": False},
    {"add_dummy_prefix": False, "normalization_rule_name": "identity"},
    {"normalization_rule_name": "nfkc_cf", "character_coverage": 0.98, "max_sentencepiece_length": 4},
    {"remove_extra_whitespaces": True},
    {"remove_extra_whitespaces": True, "normalization_rule_name": "nmt_nfkc"},
    {"normalization_rule_name": "nmt_nfkc_cf", "pad_id": -1, "unk_piece": "[SEP]", "required_chars": "q"},
    {
        "eos_id": 899,
        "bos_id": 500,
        "unk_id": 2,
        "pad_id": 0,
        "user_defined_symbols": ["</s>"],
        "hard_vocab_limit": True,
    },
    {"hard_vocab_limit": "no", "pad_id": "010", "bos_id": "-1", "vocab_size": 9000},
    # Every pair is merged, also those that no longer occur.
    {"vocab_size": 9000, "character_coverage": 1.0, "split_digits": False, "split_by_number": False},
    {"vocab_size": 9000, "split_by_unicode_script": False, "max_sentencepiece_length": 5},
]


def count_words(options, lines):
    table = TokenTable()
    trimmed, statuses = classify_lines(Spans.from_strings(lines), options["max_sentence_length"])
    for segments in words.create_word_segmenter(options).iter_segments(trimmed.take(statuses == USABLE)):
        table.add(segments.spans, namespaces=segments.kinds)
    return table.entries()


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("overrides", SUPPORTED_OVERRIDES, ids=",".join)
def test_training_from_counts_matches_library_bytes(overrides, seed):
    options = BASE | overrides | {"num_threads": 1}
    lines = [*generate_lines(seed, 400), "a reserved ▅".encode()]
    assert words.can_train_from_counts(options)
    model = train_from_counts(options, [count_words(options, lines)])
    assert model.SerializeToString() == train_with_library(lines, **options)


def test_special_id_beyond_the_pieces_is_named():
    options = BASE | {"bos_id": 800}
    with pytest.raises(FeatmillError, match=r"only \d+ pieces, so none can have the id 800"):
        train_from_counts(options, [count_words(options, ["hello world"])])


def test_word_boundaries():
    entries = count_words(BASE, ["one  two(3) 45 中文，two <0x41><s>"])
    expected = ["one", "  two", "(", "3", ")", " 4", "5", " 中文", "，", "two", " <0x41><s>"]
    assert sorted(word.decode() for word in entries.tokens.to_pylist()) == sorted(expected)


@pytest.mark.parametrize(
    "overrides",
    [
        {"model_type": "unigram"},
        {"split_by_whitespace": False},
        {"treat_whitespace_as_suffix": True},
        {"pretokenization_delimiter": "|"},
        {"remove_extra_whitespaces": True, "add_dummy_prefix": False},
    ],
)
def test_other_options_train_from_lines(overrides):
    assert not words.can_train_from_counts(BASE | overrides)


def test_long_word_matches_library_bytes():
    options = BASE | {"max_sentence_length": 1 << 20, "vocab_size": 400, "num_threads": 1}
    lines = ["".join(random.Random(0).choices("中文字词ab", k=150_000)).encode()]
    model = train_from_counts(options, [count_words(options, lines)])
    assert model.SerializeToString() == train_with_library(lines, **options)


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(4))
def test_runs_and_all_scripts_match_library_bytes(seed):
    rng = random.Random(seed)
    codes = [*range(1, 0x3200), *range(0xA000, 0xD800), *range(0xFE00, 0x1FB00), *range(0xE0000, 0xE0200)]
    alphabet = [chr(code) for code in rng.sample(codes, 400) if code != 0x2585] + [*"aaab  \u0301\u200d"] * 60
    lines = ["".join(c * rng.choice([1, 1, 2, 7]) for c in rng.choices(alphabet, k=8)).encode() for _ in range(600)]
    options = BASE | {"vocab_size": 2000 * (seed + 1), "max_sentence_length": 500, "num_threads": 1}
    model = train_from_counts(options, [count_words(options, lines)])
    assert model.SerializeToString() == train_with_library(lines, **options)
