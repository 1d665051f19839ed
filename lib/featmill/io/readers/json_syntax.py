"""Compiled functions that validate, skip and unescape JSON scalars.

They accept what Python's json module writes, NaN and lone surrogates included.
"""

import numpy as np
from numba import int64

from featmill.kernels.intrinsics import CHUNK_BYTES, load_u64, match_bytes, trailing_zeros
from featmill.kernels.jit import jit_inline, jit_noinline
from featmill.kernels.number_parsing import ASCII_ZEROS, OVER_NINE, TOP_BITS
from featmill.kernels.spans import WORD_BYTES, byte_at, copy_bytes

# The kinds of values. Those up to NULL are missing.
ABSENT, NULL, STRING, ESCAPED_STRING, INTEGER, NEGATIVE_INTEGER, FLOAT, NAN, BOOLEAN, OBJECT, ARRAY = range(11)
# What unescaping or converting may add to the size of a value, such as 1e15, with room for whole-word stores.
VALUE_PADDING = 24
FAILED = 1 << 62

QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, ZERO, _LETTER_E, _LETTER_U, _SPACE, _TAB, _CR = b'"\\-+.0eu \t\r'
TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)
# By the byte after a backslash, the byte that it stands for, or 0.
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_VALUES = np.full(256, -(1 << 16), np.int64)
_HEX_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_ESCAPE_BYTES = len(r"\u0000")
_HIGH_SURROGATE, _LOW_SURROGATE, _SURROGATE_END, _REPLACEMENT_CHARACTER = 0xD800, 0xDC00, 0xE000, 0xFFFD
_LOWER_CASE_BIT = 0x20


@jit_inline
def skip_spaces(data: np.ndarray, offset: int) -> int:
    """Every line ends in LF, at which this and the other loops over bytes stop."""
    while byte_at(data, offset) <= _SPACE and byte_at(data, offset) in (_SPACE, _TAB, _CR):
        offset += 1
    return offset


@jit_inline
def _skip_digits(data: np.ndarray, offset: int) -> int:
    while True:
        digits = load_u64(data, offset) ^ ASCII_ZEROS
        others = ((digits + OVER_NINE) | digits) & TOP_BITS
        if others:
            return offset + (trailing_zeros(others) >> 3)
        offset += WORD_BYTES


@jit_inline
def _read_code_unit(data: np.ndarray, offset: int) -> int:
    """Return the value of the \\u escape at `offset`, which is negative if a digit is not hexadecimal."""
    value = 0
    for index in range(2, _ESCAPE_BYTES):
        value = value * 16 + _HEX_VALUES[data[offset + index]]
    return value


@jit_inline
def skip_string(data: np.ndarray, offset: int, end: int) -> tuple[int, int]:
    """Return the offset after the string whose quotation mark is at `offset`, or FAILED, and the string's kind."""
    kind = STRING
    offset += 1
    while offset < end:
        mask = match_bytes(data, offset, QUOTE) | match_bytes(data, offset, _BACKSLASH)
        offset += trailing_zeros(mask)
        if mask == 0 or offset >= end:
            continue
        if byte_at(data, offset) == QUOTE:
            return offset + 1, kind
        kind = ESCAPED_STRING
        escape = byte_at(data, offset + 1)
        if not _ESCAPES[escape] and (escape != _LETTER_U or _read_code_unit(data, offset) < 0):
            break
        offset += 2
    return FAILED, kind


@jit_inline
def _skip_word(data: np.ndarray, offset: int, word: np.ndarray) -> int:
    for index in range(len(word)):
        if byte_at(data, offset + index) != word[index]:
            return FAILED
    return offset + len(word)


@jit_inline
def _skip_number(data: np.ndarray, offset: int) -> tuple[int, int]:
    is_negative = byte_at(data, offset) == _MINUS
    start = offset + is_negative
    offset = _skip_digits(data, start)
    if offset == start:
        return _skip_word(data, start, _INFINITY), FLOAT
    # One branch, as neither condition can be predicted.
    if (byte_at(data, start) - ZERO) * 2 + (offset == start + 1) == 0:
        return FAILED, INTEGER
    kind = INTEGER + is_negative
    if byte_at(data, offset) == _POINT:
        kind = FLOAT
        start = offset + 1
        offset = _skip_digits(data, start)
    if offset > start and byte_at(data, offset) | _LOWER_CASE_BIT == _LETTER_E:
        kind = FLOAT
        start = offset + 1 + (byte_at(data, offset + 1) in (_MINUS, _PLUS))
        offset = _skip_digits(data, start)
    return offset if offset > start else FAILED, kind


@jit_inline
def skip_scalar(data: np.ndarray, offset: int, end: int) -> tuple[int, int]:
    """Return the offset after the string, number or literal at `offset`, or FAILED, and its kind."""
    byte = byte_at(data, offset)
    if byte == QUOTE:
        return skip_string(data, offset, end)
    if byte == _NULL[0]:
        return _skip_word(data, offset, _NULL), NULL
    if byte == TRUE[0]:
        return _skip_word(data, offset, TRUE), BOOLEAN
    if byte == _FALSE[0]:
        return _skip_word(data, offset, _FALSE), BOOLEAN
    if byte == _NAN[0]:
        return _skip_word(data, offset, _NAN), NAN
    return _skip_number(data, offset)


@jit_inline
def _write_character(code: int, output: np.ndarray, size: int) -> int:
    """Append the code point `code` to `output` as UTF-8, and return the new size."""
    extra_bytes = int64(code >= 0x80) + int64(code >= 0x800) + int64(code >= 0x10000)
    output[size] = (code >> 6 * extra_bytes) | (0xFF80 >> extra_bytes if extra_bytes else 0)
    for index in range(1, extra_bytes + 1):
        output[size + index] = 0x80 | code >> 6 * (extra_bytes - index) & 0x3F
    return size + extra_bytes + 1


@jit_noinline
def unescape(data: np.ndarray, offset: int, end: int, output: np.ndarray, size: int) -> int:
    """Append the valid string content data[offset:end] to `output`, and return the new size."""
    while offset < end:
        run_end = min(offset + trailing_zeros(match_bytes(data, offset, _BACKSLASH)), end)
        size = copy_bytes(data, offset, run_end, output, size)
        is_escape = run_end < min(offset + CHUNK_BYTES, end)
        offset = run_end
        if is_escape and data[offset + 1] != _LETTER_U:
            output[size] = _ESCAPES[data[offset + 1]]
            size += 1
            offset += 2
        elif is_escape:
            code = _read_code_unit(data, offset)
            offset += _ESCAPE_BYTES
            if _HIGH_SURROGATE <= code < _LOW_SURROGATE and data[offset] == _BACKSLASH:
                low = _read_code_unit(data, offset) if data[offset + 1] == _LETTER_U else 0
                if _LOW_SURROGATE <= low < _SURROGATE_END:
                    code = 0x10000 + ((code - _HIGH_SURROGATE) << 10) + low - _LOW_SURROGATE
                    offset += _ESCAPE_BYTES
            is_surrogate = _HIGH_SURROGATE <= code < _SURROGATE_END
            size = _write_character(_REPLACEMENT_CHARACTER if is_surrogate else code, output, size)
    return size
