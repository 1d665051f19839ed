"""The words that BPE is trained on. SentencePiece reduces its text to counts of words too, so nothing is lost."""

import string
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sentencepiece

from featmill.kernels.token_table import Entries
from featmill.tokenizer.characters import (
    HAN,
    OPAQUE,
    SPACE,
    SPACE_SYMBOL,
    create_normalization_table,
    supports_segmentation,
    to_code_points,
)
from featmill.tokenizer.pretokenization import ASCII_CLASSES, INITIAL, INNER, Segmenter
from featmill.tokenizer.training import NORMALIZER_OPTIONS, create_empty_model

# Any other option selects training from lines.
_SUPPORTED_OPTIONS = {
    *("model_type", "vocab_size", "hard_vocab_limit", "character_coverage", "required_chars", "byte_fallback"),
    *("max_sentence_length", "max_sentencepiece_length", "num_threads", "shuffle_input_sentence"),
    *("split_digits", "split_by_number", "split_by_unicode_script", "split_by_whitespace"),
    *("allow_whitespace_only_pieces", "user_defined_symbols", "control_symbols", "vocabulary_output_piece_score"),
    *("unk_id", "bos_id", "eos_id", "pad_id", "unk_piece", "bos_piece", "eos_piece", "pad_piece", "unk_surface"),
    *NORMALIZER_OPTIONS,
}
_PRINTABLE_ASCII = np.arange(SPACE, 0x7F)

# ASCII characters are their own classes, which leaves the control codes free for the rest.
_HAN, _CJK_PUNCTUATION, _OTHER = 1, 2, 3
_CJK_PUNCTUATION_CHARACTERS = "、。“”《》"
_SCRIPTS = [
    to_code_points(script) for script in (string.ascii_letters, chr(_HAN), string.punctuation + chr(_CJK_PUNCTUATION))
]


def can_train_from_counts(options: Mapping[str, Any]) -> bool:
    """Return whether, with `options`, word counts give the same model as the lines that they came from."""
    if options["model_type"] != "bpe" or not options.keys() <= _SUPPORTED_OPTIONS:
        return False
    trainer, normalizer = _parse_specs(options)
    return trainer.split_by_whitespace and supports_segmentation(normalizer, trainer)


def create_word_segmenter(options: Mapping[str, Any]) -> Segmenter:
    """Return a segmenter that splits before each run of spaces, and wherever `options` let no piece cross."""
    trainer, normalizer = _parse_specs(options)
    normalized = create_normalization_table(normalizer)
    classes = np.where(normalized < ASCII_CLASSES, normalized, _OTHER).astype(np.uint16)
    classes[(normalized >= HAN[0]) & (normalized <= HAN[-1])] = _HAN
    classes[np.isin(normalized, to_code_points(_CJK_PUNCTUATION_CHARACTERS))] = _CJK_PUNCTUATION

    is_boundary = np.zeros((ASCII_CLASSES, ASCII_CLASSES), bool)
    if trainer.split_by_unicode_script:
        for left in _SCRIPTS:
            for right in _SCRIPTS:
                is_boundary[np.ix_(left, right)] = left is not right
    if trainer.split_digits:
        is_boundary[to_code_points(string.digits), :] = is_boundary[:, to_code_points(string.digits)] = True
    is_boundary[:, SPACE] = True
    is_boundary[SPACE, :] = is_boundary[OPAQUE, :] = False

    segmenter = Segmenter(classes, normalizer.remove_extra_whitespaces, guard_byte_pieces=trainer.byte_fallback)
    segmenter.forbid_boundaries(*np.nonzero(~is_boundary))
    # The trainer removes these from its text, so they must stay in one segment.
    segmenter.forbid_boundaries_within([trainer.unk_piece, trainer.bos_piece, trainer.eos_piece, trainer.pad_piece])
    segmenter.forbid_boundaries_within([*trainer.control_symbols, *trainer.user_defined_symbols])
    return segmenter


def normalize_words(spec: Any, counts: Iterable[Entries]) -> tuple[str, np.ndarray]:
    """Return the words of `counts` normalized by the NormalizerSpec `spec`, between spaces, and the count of each.

    Normalized text has no space of its own, because those become SPACE_SYMBOL.
    """
    normalizers = {
        INITIAL: sentencepiece.SentencePieceNormalizer(normalizer_spec=spec),
        INNER: sentencepiece.SentencePieceNormalizer(normalizer_spec=spec, add_dummy_prefix=False),
    }
    keeps_ascii = not spec.remove_extra_whitespaces and np.array_equal(
        create_normalization_table(spec)[_PRINTABLE_ASCII], _PRINTABLE_ASCII
    )
    texts = [b""]
    text_counts = [np.empty(0, np.int64)]

    def add_words(words: list[bytes], word_counts: np.ndarray) -> None:
        if words:
            texts.append(b" ".join(words))
            text_counts.append(word_counts)

    for segments, kinds, word_counts in counts:
        # The library's normalizer takes a call for each word. Most inner words only need their spaces escaped.
        is_plain = (kinds == INNER) & keeps_ascii & np.asarray(pc.ascii_is_printable(segments.view(pa.large_string())))
        escaped = pc.replace_substring(segments.filter(is_plain), b" ", SPACE_SYMBOL.encode())
        add_words(escaped.to_pylist(), word_counts[is_plain])
        for kind, normalizer in normalizers.items():
            is_kind = (kinds == kind) & ~is_plain
            add_words(normalizer.normalize(segments.filter(is_kind).to_pylist()), word_counts[is_kind])
    return b" ".join([*texts, b""]).decode(), np.concatenate(text_counts)


def _parse_specs(options: Mapping[str, Any]) -> tuple[Any, Any]:
    model = create_empty_model(options)
    return model.trainer_spec, model.normalizer_spec
