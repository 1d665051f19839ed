"""Classify characters by Unicode script, as SentencePiece's trainer does.

The library does not expose its table, and another library's may have another Unicode version. So the trainer is run on
words of two characters: it merges exactly those whose scripts are compatible.
"""

import itertools

from featmill.tokenizer.merges import INHERITED_SCRIPT
from featmill.tokenizer.training import train_model

_PROBE_OPTIONS = {
    "model_type": "bpe",
    "normalization_rule_name": "identity",
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
    "character_coverage": 1.0,
    "hard_vocab_limit": False,
    "num_threads": 1,
}
# Enough for the reserved ids, the space, and the first character of the words with its own pair.
_EXTRA_PIECE_COUNT = 8


def classify_scripts(characters: list[str]) -> dict[str, int]:
    """Return INHERITED_SCRIPT, or a positive number that identifies its script, for each of `characters`."""
    # Only a character that inherits its script can follow both a letter and punctuation.
    inherited = _find_mergeable_characters(".", _find_mergeable_characters("a", characters))
    scripts = dict.fromkeys(inherited, INHERITED_SCRIPT)
    for script in itertools.count(1):
        if not (characters := [character for character in characters if character not in scripts]):
            break
        scripts |= dict.fromkeys([characters[0], *_find_mergeable_characters(characters[0], characters)], script)
    return scripts


def _find_mergeable_characters(first: str, characters: list[str]) -> list[str]:
    """Return those of `characters` that may follow `first` in a piece."""
    options = _PROBE_OPTIONS | {"vocab_size": 2 * len(characters) + _EXTRA_PIECE_COUNT}
    # The space keeps a line break from being stripped.
    model = train_model(options, (f"{first}{character} ".encode() for character in [first, *characters]))
    pieces = {piece.piece for piece in model.pieces}
    return [character for character in characters if first + character in pieces]
