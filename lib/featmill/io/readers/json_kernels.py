"""The kernel that validates JSON lines and locates the requested fields.

pyarrow's parser refuses NaN and lone surrogates, fails a whole block for one bad line, limits a line to 1,000,000
bytes, and does not tell an absent field from a null one.
"""

import numpy as np
from numba import int64, uint64

from featmill.io.readers.json_syntax import (
    ARRAY,
    FAILED,
    OBJECT,
    QUOTE,
    STRING,
    VALUE_PADDING,
    skip_scalar,
    skip_spaces,
    skip_string,
    unescape,
)
from featmill.kernels.intrinsics import load_u64
from featmill.kernels.jit import jit_inline, jit_noinline, kernel
from featmill.kernels.slots import find_one
from featmill.kernels.spans import LOW_BYTES, WORD_BYTES, byte_at

# The states of a line.
VALID, BLANK, MALFORMED = range(3)
ROOT_FIELD = 0
MAX_DEPTH = 256
# A key hint is the key that last followed another: its size up to the value, its field, its object, and then each word
# of its text with a mask.
_HINT_SIZE, _HINT_FIELD, _HINT_PARENT, _HINT_TEXT = range(4)
_HINT_COUNT = 1 << 12
_HINT_WORDS = 4
KEY_HINTS_SHAPE = _HINT_COUNT, _HINT_TEXT + 2 * _HINT_WORDS
# The unrequested keys after a field use the hints after its own.
_HINTS_PER_FIELD = 17
_COLON, _COMMA, _OPENING_BRACE, _CLOSING_BRACE, _OPENING_BRACKET, _CLOSING_BRACKET = b":,{}[]"
_UNREQUESTED = -1


@jit_noinline
def _read_key(data: np.ndarray, offset: int, end: int, parent: int, keys: tuple) -> tuple[int, int]:
    """Return the offset of the value whose key is at `offset`, or FAILED, and its field in the object `parent`."""
    slots, arena, scratch, _ = keys
    if byte_at(data, offset) != QUOTE:
        return FAILED, _UNREQUESTED
    key_end, kind = skip_string(data, offset, end)
    if key_end > end:
        return FAILED, _UNREQUESTED
    field = _UNREQUESTED
    if parent != _UNREQUESTED and kind == STRING:
        field = find_one(slots, arena, data, offset + 1, key_end - 1, parent)
    elif parent != _UNREQUESTED and key_end - offset + VALUE_PADDING <= len(scratch):
        field = find_one(slots, arena, scratch, 0, unescape(data, offset + 1, key_end - 1, scratch, 0), parent)
    offset = skip_spaces(data, key_end)
    return skip_spaces(data, offset + 1) if byte_at(data, offset) == _COLON else FAILED, field


@jit_inline
def _get_next_hint(hint_index: int, field: int) -> int:
    return (hint_index + 1 if field == _UNREQUESTED else field * _HINTS_PER_FIELD) & _HINT_COUNT - 1


@jit_inline
def _store_hint(hint: np.ndarray, data: np.ndarray, offset: int, size: int, parent: int, field: int) -> None:
    hint[_HINT_SIZE] = size
    hint[_HINT_FIELD] = field
    hint[_HINT_PARENT] = parent
    for index in range(_HINT_WORDS):
        mask = LOW_BYTES[max(0, min(size - index * WORD_BYTES, WORD_BYTES))]
        hint[_HINT_TEXT + 2 * index] = load_u64(data, offset + index * WORD_BYTES) & mask
        hint[_HINT_TEXT + 2 * index + 1] = mask


@jit_inline
def _store_value(fields: tuple, field: int, start: int, end: int, kind: int) -> None:
    starts, ends, kinds, kind_masks, row = fields
    if field != _UNREQUESTED:
        starts[row, uint64(field)] = start
        ends[row, uint64(field)] = end
        kinds[row, uint64(field)] = kind
        kind_masks[uint64(field)] |= 1 << kind


@jit_inline
def _scan_hinted_members(
    data: np.ndarray, offset: int, end: int, parent: int, hints: np.ndarray, hint_index: int, fields: tuple
) -> tuple[int, int]:
    """Record the members from `offset` on that have their hint's key, a scalar and a comma, as most members do.

    Return the offset and the hint index of the first other member of the object `parent`.
    """
    while True:
        hint = hints[uint64(hint_index)]
        difference = hint[_HINT_PARENT] ^ parent
        for index in range(_HINT_WORDS):
            word = int64(load_u64(data, offset + index * WORD_BYTES))
            difference |= word & hint[_HINT_TEXT + 2 * index + 1] ^ hint[_HINT_TEXT + 2 * index]
        if difference or not hint[_HINT_SIZE]:
            break
        start = offset + hint[_HINT_SIZE]
        value_end, kind = skip_scalar(data, start, end)
        if value_end >= end or byte_at(data, value_end) != _COMMA:
            break
        _store_value(fields, hint[_HINT_FIELD], start, value_end, kind)
        hint_index = _get_next_hint(hint_index, hint[_HINT_FIELD])
        offset = skip_spaces(data, value_end + 1)
    return offset, hint_index


@jit_inline
def _scan_object(data: np.ndarray, offset: int, end: int, keys: tuple, stack: np.ndarray, fields: tuple) -> int:
    """Record the values of the object at `offset` in `fields`, and return the offset after it, or FAILED."""
    _, ends, _, _, row = fields
    hints = keys[3]
    field = ROOT_FIELD
    hint_index = 0
    depth = 0
    while offset < end:
        # A value starts at `offset`.
        start = offset
        byte = byte_at(data, offset)
        is_first = byte in (_OPENING_BRACE, _OPENING_BRACKET)
        if is_first:
            if depth == MAX_DEPTH:
                break
            kind = OBJECT if byte == _OPENING_BRACE else ARRAY
            stack[depth, 0] = field
            stack[depth, 1] = _CLOSING_BRACE if kind == OBJECT else _CLOSING_BRACKET
            depth += 1
            offset += 1
        else:
            offset, kind = skip_scalar(data, offset, end)
        if offset > end:
            break
        _store_value(fields, field, start, offset, kind)
        offset = skip_spaces(data, offset)
        while byte_at(data, offset) == stack[uint64(depth - 1), 1]:
            depth -= 1
            if stack[depth, 0] != _UNREQUESTED:
                ends[row, stack[depth, 0]] = offset + 1
            offset = skip_spaces(data, offset + 1)
            is_first = False
            if depth == 0:
                return offset
        if not is_first:
            if byte_at(data, offset) != _COMMA:
                break
            offset = skip_spaces(data, offset + 1)
        field = _UNREQUESTED
        if stack[uint64(depth - 1), 1] == _CLOSING_BRACE:
            parent = stack[uint64(depth - 1), 0]
            start, hint_index = _scan_hinted_members(data, offset, end, parent, hints, hint_index, fields)
            offset, field = _read_key(data, start, end, parent, keys)
            if offset - start <= _HINT_WORDS * WORD_BYTES:
                _store_hint(hints[hint_index], data, start, offset - start, parent, field)
            hint_index = _get_next_hint(hint_index, field)
    return FAILED


@kernel
def scan_lines(lines: tuple, keys: tuple, stack: np.ndarray, fields: tuple, states: np.ndarray) -> None:
    """Write the state of each of the spans `lines` to `states`, and the location of its values to `fields`.

    `keys` is the slots and arena of a token table, which maps a key in the namespace of its object's field to its own
    field, a scratch buffer, and the key hints. `fields` is starts, ends and zeroed kinds, each indexed by line and then
    by field, and for each field a zeroed mask that gets a bit for each kind that occurs.
    """
    data, line_starts, line_ends = lines
    for row in range(len(states)):
        offset = skip_spaces(data, line_starts[row])
        states[row] = BLANK if offset >= line_ends[row] else MALFORMED
        if byte_at(data, offset) == _OPENING_BRACE:
            offset = _scan_object(data, offset, line_ends[row], keys, stack, (*fields, uint64(row)))
            if line_ends[row] <= offset < FAILED:
                states[row] = VALID
