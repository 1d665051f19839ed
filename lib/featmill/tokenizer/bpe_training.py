"""Train a BPE model from word counts. It has the bytes of the model that SentencePiece learns from the lines."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from featmill.errors import FeatmillError
from featmill.kernels.token_table import Entries
from featmill.tokenizer import merges
from featmill.tokenizer.characters import SPACE, SPACE_SYMBOL, to_code_points
from featmill.tokenizer.scripts import classify_scripts
from featmill.tokenizer.training import (
    NO_TEXT_MESSAGE,
    create_empty_model,
    describe_large_vocabulary,
    describe_small_vocabulary,
    list_special_ids,
)
from featmill.tokenizer.words import normalize_words

# The trainer replaces each reserved piece with this, which counts towards the coverage but is never a piece.
_BOUNDARY = "\x1f"
_DIGITS = frozenset("0123456789０１２３４５６７８９")


def train_from_counts(options: Mapping[str, Any], counts: Iterable[Entries]) -> Any:
    """Return the ModelProto for `counts` of `create_word_segmenter`'s segments, whose namespaces are their kinds."""
    model = create_empty_model(options)
    spec = model.trainer_spec
    reserved = [piece for piece in model.pieces if piece.type != piece.NORMAL]
    text, word_counts = normalize_words(model.normalizer_spec, counts)
    reserved_texts = sorted((piece.piece for piece in reserved if " " not in piece.piece), key=len, reverse=True)
    codes = to_code_points(re.sub("|".join(map(re.escape, reserved_texts)), _BOUNDARY, text))
    del text
    if len(codes) > merges.MAX_CHARACTERS:
        raise FeatmillError(
            f"the distinct words have {len(codes):,} characters, over the limit of {merges.MAX_CHARACTERS:,};"
            " lower --max-word-bytes"
        )
    # A space has the index of the word after it, so the last one needs a count of its own.
    word_indexes = np.cumsum(codes == SPACE, dtype=np.int32) - 1
    word_counts = np.append(word_counts, 0)
    alphabet = _select_alphabet(spec, np.bincount(codes, word_counts[word_indexes]).astype(np.int64))
    merge_count = spec.vocab_size - len(reserved) - len(alphabet)
    if merge_count < 0:
        raise FeatmillError(describe_small_vocabulary(spec.vocab_size, len(reserved) + len(alphabet)))

    symbols = [" ", *sorted(alphabet)]
    symbol_codes = to_code_points("".join(symbols))
    symbols_by_code = np.full(max(codes.max(), symbol_codes.max()) + 1, merges.BARRIER_SYMBOL, np.int32)
    symbols_by_code[symbol_codes] = np.arange(len(symbols))
    characters = symbols_by_code[codes]
    del codes
    classes = np.array([merges.BARRIER, *_classify_characters(spec, symbols[1:])])
    rules = merges.MergeRules(spec.max_sentencepiece_length, spec.allow_whitespace_only_pieces)
    merged_texts: dict[str, None] = {}
    for merge in merges.iter_merges(characters, word_indexes, word_counts, classes, rules):
        if len(merged_texts) == merge_count:
            break
        merged_texts[symbol_codes[merge].tobytes().decode("utf-32-le")] = None
    return _set_pieces(model, reserved, [*merged_texts, *alphabet])


def _select_alphabet(spec: Any, frequencies: np.ndarray) -> list[str]:
    """Return the characters that the TrainerSpec `spec` keeps, by falling frequency. `frequencies` is by code point."""
    frequencies[[0, SPACE]] = 0
    if not (total := int(frequencies.sum())):
        raise FeatmillError(NO_TEXT_MESSAGE)
    counts = dict.fromkeys(spec.required_chars.replace("\0", ""), 0)
    counts |= {chr(code): int(frequencies[code]) for code in np.flatnonzero(frequencies)}
    alphabet = []
    covered = 0
    for character in sorted(counts, key=lambda c: (c not in spec.required_chars, -counts[c], c)):
        if np.float32(covered / total) >= spec.character_coverage:
            break
        covered += counts[character]
        if character != _BOUNDARY:
            alphabet.append(character)
    return sorted(alphabet, key=lambda character: (-counts[character], character))


def _classify_characters(spec: Any, characters: list[str]) -> list[int]:
    """Return the class in `merges` of each of `characters`, for the TrainerSpec `spec`."""
    classes = {SPACE_SYMBOL: merges.WHITESPACE}
    if spec.split_digits or not spec.split_by_number:
        classes |= dict.fromkeys(_DIGITS, merges.BARRIER if spec.split_digits else merges.ANY_SCRIPT)
    if spec.split_by_unicode_script:
        classes |= classify_scripts([character for character in characters if character not in classes])
    return [classes.get(character, merges.ANY_SCRIPT) for character in characters]


def _set_pieces(empty_model: Any, reserved: list[Any], texts: list[str]) -> Any:
    """Return a copy of `empty_model` with its `reserved` pieces, and the normal pieces `texts` by falling score."""
    model = type(empty_model)()
    model.CopyFrom(empty_model)
    spec = model.trainer_spec
    special_ids = list_special_ids(spec)
    pieces = reserved[len(special_ids) :]
    pieces += [model.SentencePiece(piece=text, score=-float(rank)) for rank, text in enumerate(texts)]
    piece_count = len(reserved) + len(texts)
    if max(special_ids, default=0) >= piece_count:
        raise FeatmillError(
            f"the text gives only {piece_count} pieces, so none can have the id {max(special_ids)}; lower that id"
            " under [trainer], or give more text"
        )
    if piece_count < spec.vocab_size and spec.hard_vocab_limit:
        raise FeatmillError(describe_large_vocabulary(spec.vocab_size, piece_count))
    for piece_id, piece in sorted(zip(special_ids, reserved, strict=False)):
        pieces.insert(piece_id, piece)
    del model.pieces[:]
    model.pieces.extend(pieces)
    spec.vocab_size = piece_count
    return model
