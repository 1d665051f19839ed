"""Kernels that convert located JSON values to text."""

import numpy as np
from numba import int64, uint64

from featmill.io.readers.json_syntax import (
    ARRAY,
    BOOLEAN,
    ESCAPED_STRING,
    FAILED,
    FLOAT,
    INTEGER,
    NAN,
    NEGATIVE_INTEGER,
    NULL,
    OBJECT,
    STRING,
    TRUE,
    ZERO,
    skip_scalar,
    skip_spaces,
    unescape,
)
from featmill.kernels.integer_tokens import format_integer_token
from featmill.kernels.intrinsics import prefetch
from featmill.kernels.jit import kernel
from featmill.kernels.number_parsing import parse_float
from featmill.kernels.spans import copy_bytes

# How `write_values` converts a value that is not a string: as it is, or for a column of numbers or of tokens.
AS_TEXT, AS_NUMBER, AS_TOKEN = range(3)
_MAX_EXACT_INTEGER = 2.0**53
_PREFETCH_ROWS = 12


@kernel
def gather_texts(values: tuple, kinds: np.ndarray, fields: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    """Write the row-major ranges of `fields` in `values`, without quotation marks, and empty for null."""
    _, value_starts, value_ends = values
    for row in range(len(kinds)):
        for column in range(len(fields)):
            field = uint64(fields[column])
            index = uint64(row * len(fields) + column)
            is_string = kinds[row, field] == STRING
            size = value_ends[row, field] - value_starts[row, field] - 2 * is_string
            starts[index] = value_starts[row, field] + is_string
            ends[index] = starts[index] + size * (kinds[row, field] != NULL)


@kernel
def split_arrays(values: tuple, kinds: np.ndarray, elements: tuple, offsets: np.ndarray) -> None:
    """Write the starts, ends and kinds of the elements of the arrays among the spans `values` to `elements`.

    An array ends at its first element that is itself an array or an object, which gets the kind OBJECT.
    """
    data, starts, ends = values
    element_starts, element_ends, element_kinds = elements
    count = 0
    offsets[0] = 0
    for row in range(len(kinds)):
        offset = skip_spaces(data, starts[row] + 1) if kinds[row] == ARRAY else FAILED
        while offset < ends[row] - 1:
            end, kind = skip_scalar(data, offset, ends[row])
            element_starts[count] = offset
            element_ends[count] = offset if end == FAILED else end
            element_kinds[count] = OBJECT if end == FAILED else kind
            count += 1
            offset = end if end == FAILED else skip_spaces(data, skip_spaces(data, end) + 1)
        offsets[row + 1] = count


@kernel
def write_values(
    values: tuple,
    kinds: np.ndarray,
    conversion: int,
    is_hex: bool,
    output: np.ndarray,
    offsets: np.ndarray,
    is_invalid: np.ndarray,
) -> int:
    """Pack the text of the spans `values` into `output`, and return the number of rows marked in `is_invalid`."""
    data, starts, ends = values
    size = 0
    invalid_count = 0
    offsets[0] = 0
    for row in range(len(kinds)):
        prefetch(data, starts[min(row + _PREFETCH_ROWS, len(kinds) - 1)])
        kind = kinds[row]
        start = starts[row]
        end = ends[row]
        is_invalid[row] = False
        if kind == STRING:
            size = copy_bytes(data, start + 1, end - 1, output, size)
        elif kind == ESCAPED_STRING:
            size = unescape(data, start + 1, end - 1, output, size)
        elif kind <= NULL or kind == NAN:
            pass
        elif kind == BOOLEAN and conversion == AS_NUMBER:
            output[size] = ZERO + (data[start] == TRUE[0])
            size += 1
        elif conversion == AS_TOKEN and (kind in (FLOAT, NEGATIVE_INTEGER) or (kind == INTEGER and is_hex)):
            number = parse_float(data, start, end)
            if abs(number) < _MAX_EXACT_INTEGER and number == np.floor(number):
                size = format_integer_token(int64(number), is_hex, True, output, size)
            else:
                size = copy_bytes(data, start, end, output, size)
                is_invalid[row] = kind == FLOAT
        else:
            size = copy_bytes(data, start, end, output, size)
            is_invalid[row] = kind >= OBJECT and conversion != AS_NUMBER
        invalid_count += is_invalid[row]
        offsets[row + 1] = size
    return invalid_count
