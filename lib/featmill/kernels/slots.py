"""The token table's lookups and insertions: open addressing with linear probing over the slots of slot_layout.py."""

import numpy as np
from numba import int64, uint64

from featmill.kernels.integer_tokens import (
    NOT_AN_INTEGER,
    compute_integer_key,
    parse_integer_key,
)
from featmill.kernels.intrinsics import either_is_zero, fold_multiply, load_u64, prefetch
from featmill.kernels.jit import jit_inline, jit_noinline, kernel
from featmill.kernels.slot_layout import (
    HALF,
    INFO,
    KEY,
    LONG,
    LOW_HALF,
    ONE,
    SIZE_BITS,
    TAG_BITS,
    TAG_MASK,
    compute_home_slot,
    get_next_slot,
    get_value,
    has_long_token,
)
from featmill.kernels.spans import WORD_BYTES, load_masked, load_short, mix

ABSENT = -1
TOKENS, ARENA_WORDS = 0, 1  # the two entries of a table's `used` array
# In tokens. Keys are computed a block ahead of the probes, into a ring of two blocks.
_BLOCK_SIZE = 128
_PREFETCH_DISTANCE = 64
_RING_SIZE = 2 * _BLOCK_SIZE
RING_WORDS = 3 * _RING_SIZE
_RING_TAG, _RING_HOME = uint64(_RING_SIZE), uint64(2 * _RING_SIZE)

_TYPICAL_LONG_WORDS = 5  # a UUID
_HASH_SALT = uint64(0xC1F5FAC0FDF8F6FB)  # none of its bytes occurs in UTF-8, so no word of text cancels it
_FIND, _COUNT, _ADD, _PUT = range(4)
# The specialised loops: for any text, for text of at most WORD_BYTES, and for int64 values.
_TEXT, _SHORT_TEXT, _INTEGERS = range(3)


@jit_inline
def _make_tag(namespace: int, kind: int) -> int:
    return (uint64(namespace) << SIZE_BITS) + uint64(kind + 1)


@jit_inline
def _hash_long(data: np.ndarray, start: int, end: int) -> int:
    """Return the hash of data[start:end], two words per step. The last words may overlap, which avoids masking."""
    state = mix(0, end - start)
    last = end - WORD_BYTES
    while start + WORD_BYTES < last:
        state = fold_multiply(load_u64(data, start) ^ state, load_u64(data, start + WORD_BYTES) ^ _HASH_SALT)
        start += 2 * WORD_BYTES
    return fold_multiply(load_u64(data, min(start, last)) ^ state, load_u64(data, last) ^ _HASH_SALT)


@jit_inline
def _compute_key_and_tag(
    data: np.ndarray, start: int, end: int, namespace: int, packs_integers: bool
) -> tuple[int, int]:
    """Return the key of data[start:end] without an arena offset, and its tag: the low bits of its info word."""
    if end - start <= WORD_BYTES:
        return load_short(data, start, end - start), _make_tag(namespace, end - start)
    if packs_integers:
        key, kind = parse_integer_key(data, start, end)
        if kind != NOT_AN_INTEGER:
            return key, _make_tag(namespace, kind)
    return _hash_long(data, start, end) >> HALF << HALF, uint64(namespace) << SIZE_BITS | LONG


@jit_inline
def _arena_equals(arena: np.ndarray, offset: int, data: np.ndarray, start: int, end: int) -> bool:
    if arena[offset] != uint64(end - start):
        return False
    # Leaving early keeps LLVM from vectorising the loop, which would cost more than these few words do.
    while end - start > WORD_BYTES:
        offset += ONE
        if arena[offset] != load_u64(data, start):
            return False
        start += WORD_BYTES
    return arena[offset + ONE] == load_u64(data, end - WORD_BYTES) >> uint64(8 * (WORD_BYTES - (end - start)))


@jit_inline
def _probe_short(slots: np.ndarray, slot: int, key: int, tag: int) -> int:
    """Return the first slot from `slot` on that is free or holds `key` and `tag`."""
    while True:
        info = slots[slot + INFO]
        # One branch for "found or free", as which of the two it is cannot be predicted.
        if either_is_zero(info, (slots[slot + KEY] ^ key) | ((info & TAG_MASK) ^ tag)):
            return slot
        slot = get_next_slot(slots, slot)


@jit_inline
def _probe_hash(slots: np.ndarray, slot: int, key: int, tag: int) -> int:
    """As `_probe_short`, but compare only the hash half of a long token's `key`."""
    while True:
        info = slots[slot + INFO]
        if either_is_zero(info, (slots[slot + KEY] ^ key) >> HALF | ((info & TAG_MASK) ^ tag)):
            return slot
        slot = get_next_slot(slots, slot)


@jit_inline
def _probe_long(
    slots: np.ndarray, arena: np.ndarray, slot: int, key: int, tag: int, data: np.ndarray, start: int, end: int
) -> int:
    while True:
        slot = _probe_hash(slots, slot, key, tag)
        if slots[slot + INFO] == 0 or _arena_equals(arena, slots[slot + KEY] & LOW_HALF, data, start, end):
            return slot
        slot = get_next_slot(slots, slot)


@jit_noinline
def _copy_to_arena(arena: np.ndarray, used: np.ndarray, data: np.ndarray, start: int, end: int) -> int:
    first = used[ARENA_WORDS]
    offset = first
    arena[offset] = end - start
    for position in range(start, end, WORD_BYTES):
        offset += 1
        arena[offset] = load_short(data, position, min(WORD_BYTES, end - position))
    used[ARENA_WORDS] = offset + 1
    return uint64(first)


@jit_inline
def find_one(slots: np.ndarray, arena: np.ndarray, data: np.ndarray, start: int, end: int, namespace: int) -> int:
    """Return the value of the token data[start:end] in `namespace`, or ABSENT. The table packs no integers."""
    key, tag = _compute_key_and_tag(data, start, end, namespace, False)
    home = compute_home_slot(slots, key, tag)
    if has_long_token(tag):
        return get_value(slots[_probe_long(slots, arena, home, key, tag, data, start, end) + INFO])
    return get_value(slots[_probe_short(slots, home, key, tag) + INFO])


@jit_inline
def _get_ring_offset(token: int) -> int:
    return uint64(token & _RING_SIZE - 1)


@jit_inline
def _read_key_and_tag(tokens: tuple, index: int, namespace: int, loop: int) -> tuple[int, int]:
    data, starts, ends, has_flag = tokens
    if loop == _INTEGERS:
        key, kind = compute_integer_key(starts[index], has_flag)
        is_null = len(data) != 0 and data[index] != 0
        return uint64(0) if is_null else key, _make_tag(namespace, 0 if is_null else kind)
    start, end = starts[index], ends[index]
    if loop == _SHORT_TEXT:
        return load_masked(data, start, end - start), _make_tag(namespace, end - start)
    return _compute_key_and_tag(data, start, end, namespace, has_flag)


@jit_inline
def _hash_block(
    slots: np.ndarray, tokens: tuple, namespaces: np.ndarray, start: int, ring: np.ndarray, loop: int
) -> None:
    """Store in `ring` the key, tag and home slot of each token in the block from `start`."""
    column = start % len(namespaces)
    for token in range(start, min(start + _BLOCK_SIZE, len(tokens[1]))):
        key, tag = _read_key_and_tag(tokens, uint64(token), namespaces[uint64(column)], loop)
        column = 0 if column + 1 == len(namespaces) else column + 1
        ring_offset = _get_ring_offset(token)
        ring[ring_offset] = key
        ring[ring_offset + _RING_TAG] = tag
        ring[ring_offset + _RING_HOME] = compute_home_slot(slots, key, tag)


@jit_inline
def _prefetch_arena(slots: np.ndarray, arena: np.ndarray, ring: np.ndarray, ring_offset: int) -> None:
    """Advance the long token at `ring_offset` to the slot with its hash, and prefetch that slot's arena words."""
    key, tag = ring[ring_offset], ring[ring_offset + _RING_TAG]
    if has_long_token(tag):
        slot = ring[ring_offset + _RING_HOME] = _probe_hash(slots, ring[ring_offset + _RING_HOME], key, tag)
        first_word = slots[slot + KEY] & LOW_HALF
        prefetch(arena, first_word)
        prefetch(arena, first_word + uint64(_TYPICAL_LONG_WORDS))


@jit_inline
def _process_token(table: tuple, tokens: tuple, token: int, ring: np.ndarray, action: tuple, loop: int) -> int:
    """Probe for the prefetched `token` and apply `action` to its slot. Return 1 if it was inserted, else 0."""
    slots, arena = table
    data, starts, ends, _ = tokens
    operation, values, used = action
    ring_offset = _get_ring_offset(token)
    index = uint64(token)
    key, tag, home = ring[ring_offset], ring[ring_offset + _RING_TAG], ring[ring_offset + _RING_HOME]
    is_long = loop == _TEXT and has_long_token(tag)
    if is_long:
        slot = _probe_long(slots, arena, home, key, tag, data, starts[index], ends[index])
    else:
        slot = _probe_short(slots, home, key, tag)
    info = slots[slot + INFO]
    if operation == _FIND:
        values[index] = get_value(info)
        return 0
    if not is_long:
        slots[slot + KEY] = key
    elif info == 0:
        slots[slot + KEY] = key | _copy_to_arena(arena, used, data, starts[index], ends[index])
    if operation != _PUT or info == 0:
        slots[slot + INFO] = (info | tag) + ((ONE if operation == _COUNT else uint64(values[index])) << TAG_BITS)
    return int64(info == 0)


@jit_inline
def _process_tokens(
    table: tuple, tokens: tuple, namespaces: np.ndarray, ring: np.ndarray, action: tuple, loop: int
) -> int:
    slots, arena = table
    token_count = len(tokens[1])
    added_count = 0
    # Two short loops keep their variables in registers, which one loop for both steps cannot.
    for start in range(-_BLOCK_SIZE, token_count, _BLOCK_SIZE):
        _hash_block(slots, tokens, namespaces, start + _BLOCK_SIZE, ring, loop)
        for token in range(max(start, 0), min(start + _BLOCK_SIZE, token_count)):
            # Past the last token, this prefetches an arbitrary address, which is harmless.
            prefetch(slots, ring[_get_ring_offset(token + _PREFETCH_DISTANCE) + _RING_HOME])
            if loop == _TEXT and token + _PREFETCH_DISTANCE // 2 < token_count:
                _prefetch_arena(slots, arena, ring, _get_ring_offset(token + _PREFETCH_DISTANCE // 2))
            added_count += _process_token(table, tokens, token, ring, action, loop)
    return added_count


@jit_inline
def _are_all_short(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> bool:
    """Return whether every token can be read with one masked load."""
    max_size = max_start = 0
    for index in range(len(starts)):
        max_size = max(max_size, ends[index] - starts[index])
        max_start = max(max_start, starts[index])
    return max_size <= WORD_BYTES and max_start + WORD_BYTES <= len(data)


@jit_inline
def _dispatch_tokens(table: tuple, tokens: tuple, namespaces: np.ndarray, ring: np.ndarray, action: tuple) -> int:
    """Run the loop that suits `tokens`, and return the number of inserted tokens.

    Text is (data, starts, ends, whether the table packs integers). Integers are (the null mask or an empty array,
    the values, an empty array, whether they are hexadecimal).
    """
    data, starts, ends, _ = tokens
    if not len(ends):
        return _process_tokens(table, tokens, namespaces, ring, action, _INTEGERS)
    if _are_all_short(data, starts, ends):
        return _process_tokens(table, tokens, namespaces, ring, action, _SHORT_TEXT)
    return _process_tokens(table, tokens, namespaces, ring, action, _TEXT)


@kernel
def find(table: tuple, tokens: tuple, namespaces: np.ndarray, ring: np.ndarray, values: np.ndarray) -> None:
    """Write the value of each of `tokens`, or ABSENT, to `values`. `table` is (slots, arena)."""
    _dispatch_tokens(table, tokens, namespaces, ring, (_FIND, values, values))


@kernel
def count(table: tuple, used: np.ndarray, tokens: tuple, namespaces: np.ndarray, ring: np.ndarray) -> None:
    """Add 1 to the value of each of `tokens`. `table` must have capacity for all of them."""
    added_count = _dispatch_tokens(table, tokens, namespaces, ring, (_COUNT, used, used))
    used[TOKENS] += added_count


@kernel
def insert(
    table: tuple,
    used: np.ndarray,
    tokens: tuple,
    namespaces: np.ndarray,
    ring: np.ndarray,
    values: np.ndarray,
    accumulate: bool,
) -> None:
    """Add `values` if `accumulate`, else set them for new tokens only. `table` must have capacity for `tokens`."""
    added_count = _dispatch_tokens(table, tokens, namespaces, ring, (_ADD if accumulate else _PUT, values, used))
    used[TOKENS] += added_count


@kernel
def hash_tokens(tokens: tuple, hashes: np.ndarray) -> None:
    """Write the hash of the key word and kind of each of `tokens` to `hashes`."""
    loop = _TEXT if len(tokens[2]) else _INTEGERS
    for token in range(len(hashes)):
        key, tag = _read_key_and_tag(tokens, uint64(token), 0, loop)
        hashes[token] = mix(mix(0, key), tag)


@kernel
def count_arena_words(starts: np.ndarray, ends: np.ndarray) -> int:
    words = 0
    for index in range(len(ends)):
        size = ends[index] - starts[index]
        words += (size > WORD_BYTES) * ((size >> 3) + 2)
    return words
