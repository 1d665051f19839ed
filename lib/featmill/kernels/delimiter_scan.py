"""Find the rows and fields of delimited text, 64 bytes at a time, and gather their values.

A mark is the offset of a separator or LF outside quotes. Field k of a row lies between the marks with the indexes
FIRST_DELIMITER + k and FIRST_DELIMITER + k + 1.
"""

import numpy as np
from numba import int64, uint64

from featmill.kernels.intrinsics import CHUNK_BYTES, count_ones, match_bytes, trailing_zeros
from featmill.kernels.jit import jit_inline, kernel
from featmill.kernels.number_parsing import NOT_A_NUMBER, parse_field
from featmill.kernels.spans import copy_bytes

LINE_FEED, CARRIAGE_RETURN, QUOTE = b'\n\r"'
# The columns of `lines`: the index of the mark before the row, its end before any CR, and its number of fields.
FIRST_DELIMITER, TEXT_END, FIELDS = range(3)
LINE_COLUMNS = 3
# What a quotation mark is: an ordinary byte, the delimiter of a quoted field, or a reason to stop the scan.
QUOTES_IGNORED, QUOTES_PARSED, QUOTES_IRREGULAR = range(3)
NO_ESCAPE = -1
_ALL_BITS = ~np.uint64(0)
_NO_OFFSETS = np.empty(0, np.int64)
_MARKS_PER_STEP = 16
# For chunks of long fields.
_MARKS_PER_SPARSE_STEP = 3
DELIMITER_PADDING = _MARKS_PER_STEP + 1


@jit_inline
def _write_marks(marks: np.ndarray, count: int, base: int, bits: int) -> int:
    """Append the offset of each set bit. A fixed number is written at a time, which the CPU can predict."""
    total = count + count_ones(bits)
    if total - count <= _MARKS_PER_SPARSE_STEP:
        for step in range(_MARKS_PER_SPARSE_STEP):
            marks[uint64(count + step)] = base + trailing_zeros(bits)
            bits &= bits - uint64(1)
        return total
    while count < total:
        for step in range(_MARKS_PER_STEP):
            marks[uint64(count + step)] = base + trailing_zeros(bits)
            bits &= bits - uint64(1)
        count += _MARKS_PER_STEP
    return total


@jit_inline
def _mask_below_lowest(bits: int) -> int:
    """Return the bits below the lowest set one of `bits`, or all bits if none is set."""
    return ~bits & (bits - uint64(1))


@jit_inline
def _compute_prefix_xor(bits: int) -> int:
    """Return the word whose bit i is the XOR of bits 0 to i of `bits`."""
    for shift in range(6):
        bits ^= bits << uint64(1 << shift)
    return bits


@jit_inline
def scan_regular_rows(
    data: np.ndarray,
    start: int,
    size: int,
    separator: int,
    quote_mode: int,
    escape: int,
    marks: np.ndarray,
    first: int,
    lines: np.ndarray,
    row: int,
) -> tuple[int, int, bool]:
    """Index data[start:size] up to the first irregular row, appending after marks[first] and from lines[row].

    A regular row is one line whose quoted fields hold no quotation mark, and that has no `escape` byte. Returns the
    index of the mark after the last regular row, the new row count, and whether a quotation mark was seen.
    """
    count = first + 1
    all_quotes = uint64(0)
    # Bit 0 of each describes the last byte of the previous chunk.
    was_inside = uint64(0)
    was_closing = uint64(0)
    was_delimiter = uint64(1)
    for base in range(start, size, CHUNK_BYTES):
        in_range = ~uint64(0) >> uint64(max(0, base + CHUNK_BYTES - size))
        line_feeds = match_bytes(data, base, LINE_FEED) & in_range
        delimiters = match_bytes(data, base, separator) & in_range | line_feeds
        quotes = match_bytes(data, base, QUOTE) & in_range if quote_mode != QUOTES_IGNORED else uint64(0)
        irregular = match_bytes(data, base, escape) & in_range if escape != NO_ESCAPE else uint64(0)
        if quotes | was_inside | was_closing:
            inside = _compute_prefix_xor(quotes) ^ (uint64(0) - was_inside)
            closing = quotes & ~inside
            delimiters &= ~inside
            field_ends = delimiters | match_bytes(data, base, CARRIAGE_RETURN) & line_feeds >> uint64(1)
            irregular |= line_feeds & inside
            irregular |= quotes & inside & ~(delimiters << uint64(1) | was_delimiter)
            irregular |= (closing << uint64(1) | was_closing) & ~field_ends
            irregular |= quotes if quote_mode == QUOTES_IRREGULAR else uint64(0)
            all_quotes |= quotes
            was_inside = inside >> uint64(63)
            was_closing = closing >> uint64(63)
        was_delimiter = delimiters >> uint64(63)
        line_feeds &= _mask_below_lowest(irregular)
        while line_feeds:
            end = base + trailing_zeros(line_feeds)
            last = count + count_ones(delimiters & _mask_below_lowest(line_feeds))
            lines[row, FIRST_DELIMITER] = first
            lines[row, FIELDS] = last - first
            lines[row, TEXT_END] = end - (end > 0 and data[end - 1] == CARRIAGE_RETURN)
            row += 1
            first = last
            line_feeds &= line_feeds - uint64(1)
        count = _write_marks(marks, count, base, delimiters)
        if irregular:
            break
    return first, row, all_quotes != 0


@kernel
def scan_delimiters(data: np.ndarray, size: int, separator: int, marks: np.ndarray, lines: np.ndarray) -> int:
    """Index the unquoted data[:size], which ends in LF before CHUNK_BYTES of padding. Returns the number of lines."""
    marks[0] = -1
    zero = int64(0)
    return scan_regular_rows(data, zero, size, separator, QUOTES_IGNORED, NO_ESCAPE, marks, zero, lines, zero)[1]


@jit_inline
def _get_field(
    left_marks: np.ndarray, right_marks: np.ndarray, first: int, text_end: int, field_count: int, field: int
) -> tuple[int, int]:
    """Return the range of a row's `field`, or an empty one if the row is too short to have it."""
    if field >= field_count:
        return text_end, text_end
    index = uint64(first + field)
    return left_marks[index] + 1, min(right_marks[index], text_end)


@kernel
def gather_spans(
    left_marks: np.ndarray,
    right_marks: np.ndarray,
    lines: np.ndarray,
    fields: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Write the ranges of the `fields` of every row, row-major. A value lies between its left and right marks."""
    for row in range(len(lines)):
        first, text_end, count = lines[row, FIRST_DELIMITER], lines[row, TEXT_END], lines[row, FIELDS]
        for column in range(len(fields)):
            index = uint64(row * len(fields) + column)
            starts[index], ends[index] = _get_field(left_marks, right_marks, first, text_end, count, fields[column])


@kernel
def gather_numbers(
    data: np.ndarray,
    left_marks: np.ndarray,
    right_marks: np.ndarray,
    lines: np.ndarray,
    fields: np.ndarray,
    numbers: np.ndarray,
) -> bool:
    """Parse the `fields` of every row into `numbers`. Returns whether any is NOT_A_NUMBER."""
    has_word = False
    for row in range(len(lines)):
        first, text_end, count = lines[row, FIRST_DELIMITER], lines[row, TEXT_END], lines[row, FIELDS]
        for column in range(len(fields)):
            start, end = _get_field(left_marks, right_marks, first, text_end, count, fields[column])
            number = parse_field(data, start, end)
            numbers[row, column] = number
            has_word |= number == NOT_A_NUMBER
    return has_word


@jit_inline
def starts_with(data: np.ndarray, offset: int, prefix: np.ndarray, prefix_start: int, prefix_end: int) -> bool:
    """Return whether prefix[prefix_start:prefix_end] is at `offset` in `data`."""
    while prefix_start < prefix_end and data[uint64(offset)] == prefix[uint64(prefix_start)]:
        offset += 1
        prefix_start += 1
    return prefix_start == prefix_end


@kernel
def replace_words(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    words: np.ndarray,
    word_offsets: np.ndarray,
    word_values: np.ndarray,
    column_offsets: np.ndarray,
    size_masks: np.ndarray,
    numbers: np.ndarray,
) -> None:
    """Empty each row-major span that is one of its column's words, and set its entry of `numbers`, if there are any.

    Column c has the words from column_offsets[c] to column_offsets[c + 1]. size_masks[c] has a bit for each of their
    sizes, modulo 64.
    """
    for first in range(0, len(starts), len(size_masks)):
        for column in range(len(size_masks)):
            index = uint64(first + column)
            size = ends[index] - starts[index]
            if not size_masks[column] >> uint64(size & 63) & uint64(1):
                continue
            for word in range(column_offsets[column], column_offsets[column + 1]):
                word_start, word_end = word_offsets[word], word_offsets[word + 1]
                if word_end - word_start == size and starts_with(data, starts[index], words, word_start, word_end):
                    ends[index] = starts[index]
                    if len(numbers):
                        numbers[index] = word_values[word]
                    break


@kernel
def contains_byte(data: np.ndarray, start: int, end: int, byte: int) -> bool:
    """Return whether `byte` is in data[start:end], or possibly in the CHUNK_BYTES after it."""
    matches = uint64(0)
    for base in range(start, end, CHUNK_BYTES):
        matches |= match_bytes(data, base, byte)
    return matches != 0


def find_line_feeds(data: np.ndarray, size: int) -> np.ndarray:
    """Return the offset of each LF in data[:size], after which `data` has CHUNK_BYTES of padding."""
    offsets = np.empty(_find_line_feeds(data, size, _NO_OFFSETS), np.int64)
    _find_line_feeds(data, size, offsets)
    return offsets


@kernel
def _find_line_feeds(data: np.ndarray, size: int, offsets: np.ndarray) -> int:
    """Return the number of LFs in data[:size], and write their offsets unless `offsets` is empty."""
    count = 0
    for base in range(0, size, CHUNK_BYTES):
        mask = match_bytes(data, base, LINE_FEED) & _ALL_BITS >> uint64(max(0, base + CHUNK_BYTES - size))
        if not len(offsets):
            count += count_ones(mask)
            continue
        while mask:
            offsets[uint64(count)] = base + trailing_zeros(mask)
            count += 1
            mask &= mask - uint64(1)
    return count


@kernel
def join_lines(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, text: np.ndarray) -> int:
    """Write each string to `text` as one line that ends in LF, and return the size written."""
    size = 0
    for index in range(len(starts)):
        start, end = starts[index], ends[index]
        size = copy_bytes(data, start, end - (end > start and data[end - 1] == LINE_FEED), text, size)
        text[size] = LINE_FEED
        size += 1
    return size
