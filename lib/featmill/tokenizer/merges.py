"""Learn BPE merges from weighted words, in the order that SentencePiece's trainer learns them.

The next merge is the most frequent pair of adjacent symbols, then the shortest, then the first by code points.
Each position records the pair that starts there, and each pair lists its positions. A merge therefore visits only its
own occurrences, and needs no hash table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from featmill.kernels.intrinsics import prefetch
from featmill.kernels.jit import jit_inline, jit_noinline, kernel

# Symbol 0 merges with nothing. It also separates words.
BARRIER_SYMBOL = 0
# The classes of characters. Each positive class is a script, and merges only with itself and with the first two here.
ANY_SCRIPT, INHERITED_SCRIPT, WHITESPACE, BARRIER = 0, -1, -2, -3
# A character is in at most three pairs during training, and their indexes are int32.
MAX_CHARACTERS = 700_000_000

_POSITION = np.dtype([("symbol", np.int32), ("pair", np.int32), ("word", np.int32)])
_SYMBOL = np.dtype([(name, np.int32) for name in ("length", "first_class", "last_class", "as_left", "as_right")])
_PAIR = np.dtype(
    [("frequency", np.int64)] + [(name, np.int32) for name in ("left", "right", "length", "start", "size", "offset")]
)
_OCCURRENCE = np.dtype([("pair", np.int32), ("offset", np.int32)])
_NO_PAIR = -1
_MERGED = -1  # as a frequency
_PAIRS, _OFFSETS, _SYMBOLS = range(3)  # the entries of `_State.used_counts`
_PREFETCH_DISTANCE = 16
# A round queues only the pairs with at least this fraction of the highest frequency, which keeps the heap small.
_ROUND_FREQUENCY_DIVISOR = 4


class MergeRules(NamedTuple):
    max_length: int
    merges_whitespace: bool


class _State(NamedTuple):
    characters: np.ndarray
    word_counts: np.ndarray
    # A symbol is stored at its first and its last position.
    positions: np.ndarray
    # `as_left` and `as_right` are the latest pairs that have the symbol on that side.
    symbols: np.ndarray
    # The text of a pair is characters[offset : offset + length], and it occurs at offsets[start : start + size].
    pairs: np.ndarray
    offsets: np.ndarray
    # The occurrences of the pairs that the current merge creates.
    pending: np.ndarray
    used_counts: np.ndarray
    max_length: int
    merges_whitespace: bool


def iter_merges(
    characters: np.ndarray, word_indexes: np.ndarray, word_counts: np.ndarray, classes: np.ndarray, rules: MergeRules
) -> Iterator[np.ndarray]:
    """Yield the characters of each merge, until no pair is left. Pairs that no longer occur come last, and may repeat.

    `characters` (int32) has the words, with BARRIER_SYMBOL at both ends and between them. Its values index `classes`,
    and are ordered as their code points. Character i belongs to a word with the count word_counts[word_indexes[i]].
    """
    state = _create_state(characters, word_indexes, word_counts, classes, rules)
    while (frequency := state.pairs["frequency"][: state.used_counts[_PAIRS]].max(initial=_MERGED)) != _MERGED:
        pair_count, _, symbol_count = state.used_counts.tolist()
        # Each occurrence of a merged pair creates at most two pairs.
        pair_capacity = pair_count + 2 * int(state.pairs["size"][:pair_count].max())
        state = state._replace(
            pairs=_reserve_capacity(state.pairs, pair_count, pair_capacity),
            symbols=_reserve_capacity(state.symbols, symbol_count, symbol_count + 1),
        )
        merged = np.empty(len(state.symbols) - symbol_count, np.int32)
        heap = np.empty((len(state.pairs), 2), np.int64)
        merge_count = _merge_frequent_pairs(state, frequency // _ROUND_FREQUENCY_DIVISOR, heap, merged)
        for offset, length in state.pairs[merged[:merge_count]][["offset", "length"]].tolist():
            yield characters[offset : offset + length]


def _create_state(
    characters: np.ndarray, word_indexes: np.ndarray, word_counts: np.ndarray, classes: np.ndarray, rules: MergeRules
) -> _State:
    size = len(characters)
    positions = np.empty(size, _POSITION)
    positions["symbol"] = characters
    positions["pair"] = _NO_PAIR
    positions["word"] = word_indexes
    symbols = np.full(len(classes), _NO_PAIR, _SYMBOL)
    symbols["length"] = 1
    symbols["first_class"] = symbols["last_class"] = classes
    # Pages that are never written take no memory.
    pairs = np.empty(min(size, len(classes) ** 2), _PAIR)
    offsets = np.empty(3 * size, np.int32)
    pending = np.empty(size, _OCCURRENCE)
    used_counts = np.array([0, 0, len(classes)])
    state = _State(characters, word_counts, positions, symbols, pairs, offsets, pending, used_counts, *rules)
    group_ends = np.cumsum(np.bincount(characters, minlength=len(classes)))
    _add_character_pairs(state, group_ends, np.empty(size, np.int32))
    return state


def _reserve_capacity(array: np.ndarray, used_count: int, capacity: int) -> np.ndarray:
    """Return `array` if it has `capacity` items, or else a larger array with its first `used_count` items."""
    if capacity <= len(array):
        return array
    larger = np.empty(capacity + capacity // 2, array.dtype)
    larger[:used_count] = array[:used_count]
    return larger


@jit_inline
def _can_merge(state: _State, left: np.void, right: np.void) -> bool:
    before = left["last_class"]
    after = right["first_class"]
    if before == BARRIER or after == BARRIER or left["length"] + right["length"] > state.max_length:
        return False
    if after == WHITESPACE:
        return state.merges_whitespace and before == WHITESPACE and right["last_class"] == WHITESPACE
    if before == WHITESPACE:
        return left["length"] == 1
    return before == after or min(before, after) <= ANY_SCRIPT


@jit_inline
def _add_occurrence(state: _State, offset: int, left: int, right: int, has_new_left: bool, pending_count: int) -> int:
    """Count the pair of the symbols `left` and `right` at `offset`, and return the new size of `state.pending`."""
    position = state.positions[offset]
    position["pair"] = _NO_PAIR
    if not _can_merge(state, state.symbols[left], state.symbols[right]):
        return pending_count
    index = state.symbols[right]["as_right"] if has_new_left else state.symbols[left]["as_left"]
    if index == _NO_PAIR or state.pairs[index]["left"] != left or state.pairs[index]["right"] != right:
        index = state.used_counts[_PAIRS]
        state.used_counts[_PAIRS] += 1
        if has_new_left:
            state.symbols[right]["as_right"] = index
        else:
            state.symbols[left]["as_left"] = index
        pair = state.pairs[index]
        pair["frequency"] = pair["size"] = 0
        pair["left"] = left
        pair["right"] = right
        pair["length"] = state.symbols[left]["length"] + state.symbols[right]["length"]
        pair["offset"] = offset
    state.pairs[index]["frequency"] += state.word_counts[position["word"]]
    state.pairs[index]["size"] += 1
    position["pair"] = state.pending[pending_count]["pair"] = index
    state.pending[pending_count]["offset"] = offset
    return pending_count + 1


@jit_inline
def _remove_occurrence(state: _State, offset: int) -> None:
    position = state.positions[offset]
    if position["pair"] != _NO_PAIR:
        state.pairs[position["pair"]]["frequency"] -= state.word_counts[position["word"]]
        position["pair"] = _NO_PAIR


@jit_inline
def _store_occurrences(state: _State, first_pair: int, pending_count: int) -> None:
    """Move `state.pending` into the lists of the pairs from `first_pair` on, keeping its ascending order."""
    for index in range(first_pair, state.used_counts[_PAIRS]):
        state.used_counts[_OFFSETS] += state.pairs[index]["size"]
        state.pairs[index]["start"] = state.used_counts[_OFFSETS]
    for index in range(pending_count - 1, -1, -1):
        pair = state.pairs[state.pending[index]["pair"]]
        pair["start"] -= 1
        state.offsets[pair["start"]] = state.pending[index]["offset"]


@kernel
def _add_character_pairs(state: _State, cursors: np.ndarray, grouped: np.ndarray) -> None:
    """Create the pairs of single characters. `cursors` has the end of each character's offsets in `grouped`."""
    characters = state.characters
    for offset in range(len(characters) - 1, -1, -1):
        cursors[characters[offset]] -= 1
        grouped[cursors[characters[offset]]] = offset
    for left in range(BARRIER_SYMBOL + 1, len(cursors)):
        first_pair = state.used_counts[_PAIRS]
        pending_count = 0
        end = cursors[left + 1] if left + 1 < len(cursors) else len(grouped)
        for index in range(cursors[left], end):
            prefetch(state.positions, grouped[min(index + _PREFETCH_DISTANCE, end - 1)])
            right = state.positions[grouped[index] + 1]["symbol"]
            pending_count = _add_occurrence(state, grouped[index], left, right, True, pending_count)
        _store_occurrences(state, first_pair, pending_count)


@jit_inline
def _add_symbol(state: _State, pair: np.void) -> int:
    """Return a new symbol for `pair`. A combining mark takes the class of the character before it."""
    left = state.symbols[pair["left"]]
    right = state.symbols[pair["right"]]
    symbol = state.symbols[state.used_counts[_SYMBOLS]]
    symbol["length"] = pair["length"]
    symbol["as_left"] = symbol["as_right"] = _NO_PAIR
    symbol["first_class"] = right["first_class"] if left["first_class"] == INHERITED_SCRIPT else left["first_class"]
    inherits = right["last_class"] == INHERITED_SCRIPT and left["last_class"] != WHITESPACE
    symbol["last_class"] = left["last_class"] if inherits else right["last_class"]
    state.used_counts[_SYMBOLS] += 1
    return state.used_counts[_SYMBOLS] - 1


@jit_inline
def _merge_pair(state: _State, pair_index: int) -> None:
    """Replace the occurrences of the pair `pair_index` with a new symbol, from left to right."""
    positions = state.positions
    pair = state.pairs[pair_index]
    symbol = _add_symbol(state, pair)
    first_pair = state.used_counts[_PAIRS]
    pending_count = 0
    end = pair["start"] + pair["size"]
    for index in range(pair["start"], end):
        prefetch(positions, state.offsets[min(index + _PREFETCH_DISTANCE, end - 1)])
        offset = state.offsets[index]
        if positions[offset]["pair"] != pair_index:
            continue
        previous = positions[offset - 1]["symbol"]
        previous_offset = offset - state.symbols[previous]["length"]
        next_offset = offset + pair["length"]
        _remove_occurrence(state, previous_offset)
        _remove_occurrence(state, offset + state.symbols[pair["left"]]["length"])
        positions[offset]["symbol"] = positions[next_offset - 1]["symbol"] = symbol
        pending_count = _add_occurrence(state, previous_offset, previous, symbol, False, pending_count)
        pending_count = _add_occurrence(state, offset, symbol, positions[next_offset]["symbol"], True, pending_count)
    pair["frequency"] = _MERGED
    pair["size"] = 0
    _store_occurrences(state, first_pair, pending_count)


@jit_inline
def _has_priority(state: _State, frequency: int, index: int, other_frequency: int, other_index: int) -> bool:
    """Return whether the pair `index` with `frequency` is merged before the pair `other_index`."""
    if frequency != other_frequency:
        return frequency > other_frequency
    pair = state.pairs[index]
    other = state.pairs[other_index]
    if pair["length"] != other["length"]:
        return pair["length"] < other["length"]
    for step in range(pair["length"]):
        difference = state.characters[pair["offset"] + step] - state.characters[other["offset"] + step]
        if difference:
            return difference < 0
    return False


@jit_noinline
def _push_pairs(state: _State, heap: np.ndarray, size: int, start: int, stop: int, min_frequency: int) -> int:
    """Add the pairs from `start` to `stop` that have `min_frequency` to `heap`, and return its new size."""
    for index in range(start, stop):
        frequency = state.pairs[index]["frequency"]
        if frequency >= min_frequency:
            node = size
            while node and _has_priority(state, frequency, index, heap[(node - 1) // 2, 0], heap[(node - 1) // 2, 1]):
                heap[node, 0], heap[node, 1] = heap[(node - 1) // 2, 0], heap[(node - 1) // 2, 1]
                node = (node - 1) // 2
            heap[node, 0], heap[node, 1] = frequency, index
            size += 1
    return size


@jit_inline
def _remove_root(state: _State, heap: np.ndarray, size: int) -> int:
    size -= 1
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size:
            child += _has_priority(state, heap[child + 1, 0], heap[child + 1, 1], heap[child, 0], heap[child, 1])
        if not _has_priority(state, heap[child, 0], heap[child, 1], heap[size, 0], heap[size, 1]):
            break
        heap[node, 0], heap[node, 1] = heap[child, 0], heap[child, 1]
        node = child
    heap[node, 0], heap[node, 1] = heap[size, 0], heap[size, 1]
    return size


@kernel
def _merge_frequent_pairs(state: _State, min_frequency: int, heap: np.ndarray, merged: np.ndarray) -> int:
    """Merge pairs that have `min_frequency` until an array is full, list them in `merged`, and return their count.

    A row of `heap` is a frequency and a pair. Frequencies only fall, so a row is corrected when it reaches the root.
    """
    size = _push_pairs(state, heap, 0, 0, state.used_counts[_PAIRS], min_frequency)
    merge_count = 0
    while size and merge_count < len(merged):
        frequency, index = heap[0, 0], heap[0, 1]
        size = _remove_root(state, heap, size)
        first_pair = state.used_counts[_PAIRS]
        if frequency != state.pairs[index]["frequency"]:
            size = _push_pairs(state, heap, size, index, index + 1, min_frequency)
        elif first_pair + 2 * state.pairs[index]["size"] > len(state.pairs):
            break
        else:
            _merge_pair(state, index)
            merged[merge_count] = index
            merge_count += 1
            size = _push_pairs(state, heap, size, first_pair, state.used_counts[_PAIRS], min_frequency)
    return merge_count
