"""Run SentencePiece's trainer, and translate its errors."""

import difflib
import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

import sentencepiece

from featmill.errors import FeatmillError, UsageError
from featmill.tokenizer.model_files import schema

DEFAULTS = {
    "pad_id": 3,
    "shuffle_input_sentence": False,
    "split_digits": True,
    "split_by_unicode_script": True,
    "byte_fallback": True,
    "allow_whitespace_only_pieces": True,
    "remove_extra_whitespaces": False,
    "normalization_rule_name": "nfkc",
}
FILE_OPTIONS = ("normalization_rule_tsv", "denormalization_rule_tsv", "seed_sentencepieces_file")

_REPLACED_BY = {
    "input": "--input",
    "input_format": "--input-format",
    "model_prefix": "--output",
    "model_type": "--model-type",
    "vocab_size": "--vocab-size",
    "user_defined_symbols": "--user-defined-symbols",
    "max_sentence_length": "--max-sentence-length",
    "input_sentence_size": "--sample-bytes",
}
NORMALIZER_FLAGS = ("add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces")
NORMALIZER_OPTIONS = ("normalization_rule_name", *NORMALIZER_FLAGS)
NO_TEXT_MESSAGE = "no text is left once the lines are normalized; check the input"
_SPECIAL_ID_OPTIONS = ("unk_id", "bos_id", "eos_id", "pad_id")
_FALSE_WORDS = ("0", "f", "false", "n", "no")  # as the library parses a boolean
_EMPTY_INPUT_ERROR = "!sentences_.empty()"
_ERROR_LOG_LEVEL = 2


def apply_defaults(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return DEFAULTS updated with `overrides`, a settings file's [trainer] table of the library's options."""
    known_names = {*schema.TrainerSpec.DESCRIPTOR.fields_by_name, *NORMALIZER_FLAGS, *DEFAULTS, *FILE_OPTIONS}
    options = {name.replace("-", "_"): value for name, value in overrides.items()}
    for name in options:
        if name in _REPLACED_BY:
            raise UsageError(f"[trainer] cannot set {name}; use {_REPLACED_BY[name]}")
        if name not in known_names:
            matches = difflib.get_close_matches(name, known_names, 1)
            raise UsageError(
                f"[trainer] {name}: SentencePiece has no such option"
                + (f" (did you mean {matches[0]}?)" if matches else "")
            )
    merged = DEFAULTS | options
    if "normalization_rule_tsv" in options and "normalization_rule_name" not in options:
        del merged["normalization_rule_name"]
    return merged


def check_options(options: Mapping[str, Any]) -> None:
    """Raise UsageError if the trainer refuses `options`. It validates them before it reads any text."""
    try:
        _run_trainer(options, [])
    except (RuntimeError, ValueError, OSError) as error:
        if _EMPTY_INPUT_ERROR not in str(error):
            raise UsageError(f"SentencePiece refuses these settings: {_extract_message(error)}") from None
    # The other trainers report the minimum size themselves, once they have read the text.
    if options["model_type"] in ("char", "word"):
        reserved = sum(piece.type != piece.NORMAL for piece in create_empty_model(options).pieces)
        if options["vocab_size"] <= reserved:
            raise UsageError(f"{reserved} ids are reserved; set --vocab-size to at least {reserved + 1}")


def create_empty_model(options: Mapping[str, Any]) -> Any:
    """Return a model of one rare character, whose specs are `options` as the library parses them.

    Its first pieces are those of `list_special_ids`, whatever their ids.
    """
    defaults = schema.TrainerSpec()
    enabled_id_options = [name for name in _SPECIAL_ID_OPTIONS if int(options.get(name, getattr(defaults, name))) >= 0]
    overrides = {"model_type": "char", "vocab_size": max(options["vocab_size"], 1 << 20), "hard_vocab_limit": False}
    overrides |= {name: piece_id for piece_id, name in enumerate(enabled_id_options)}
    model = train_model({**options, **overrides}, ["\ua66e".encode()])
    spec = model.trainer_spec
    for name in overrides:
        spec.ClearField(name)
    spec.model_type = spec.ModelType.Value(options["model_type"].upper())
    for name in options.keys() & {"vocab_size", *enabled_id_options}:
        setattr(spec, name, int(options[name]))
    if "hard_vocab_limit" in options:
        spec.hard_vocab_limit = str(options["hard_vocab_limit"]).lower() not in _FALSE_WORDS
    return model


def list_special_ids(spec: Any) -> list[int]:
    """Return those of the unknown, BOS, EOS and padding ids that the TrainerSpec `spec` enables."""
    return [piece_id for name in _SPECIAL_ID_OPTIONS if (piece_id := getattr(spec, name)) >= 0]


def train_model(options: Mapping[str, Any], sentences: Iterable[bytes]) -> Any:
    """Return the ModelProto trained on `sentences` with `options`, with all local paths removed."""
    try:
        model = schema.ModelProto.FromString(_run_trainer(options, sentences))
    except (RuntimeError, ValueError) as error:
        raise FeatmillError(_describe_error(error, options["vocab_size"])) from None
    model.trainer_spec.ClearField("seed_sentencepieces_file")
    for name in ("normalizer_spec", "denormalizer_spec"):
        if model.HasField(name) and getattr(model, name).normalization_rule_tsv:
            getattr(model, name).ClearField("normalization_rule_tsv")
    return model


def _run_trainer(options: Mapping[str, Any], sentences: Iterable[bytes]) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=model, minloglevel=_ERROR_LOG_LEVEL, **options
    )
    return model.getvalue()


def describe_large_vocabulary(vocab_size: int, max_size: int) -> str:
    return (
        f"the text has too little variety for {vocab_size} pieces; set --vocab-size to at most {max_size},"
        " or give more text"
    )


def describe_small_vocabulary(vocab_size: int, min_size: int) -> str:
    return (
        f"{vocab_size} pieces cannot hold the text's alphabet and the reserved ids;"
        f" set --vocab-size to at least {min_size}, or lower character_coverage under [trainer]"
    )


def _describe_error(error: Exception, vocab_size: int) -> str:
    if maximum := re.search(r"Vocabulary size too high.*<= (\d+)", str(error)):
        return describe_large_vocabulary(vocab_size, int(maximum[1]))
    if minimum := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
        return describe_small_vocabulary(vocab_size, int(minimum[1]))
    if "all_chars_count" in str(error) or _EMPTY_INPUT_ERROR in str(error):
        return NO_TEXT_MESSAGE
    return f"SentencePiece could not train: {_extract_message(error)}; check the settings"


def _extract_message(error: Exception) -> str:
    """Return the message of `error` without the library's status code and source location."""
    return re.sub(r"^\w+: |\S+\.(cc|h)\(\d+\) ", "", str(error)).strip().rstrip(".")
