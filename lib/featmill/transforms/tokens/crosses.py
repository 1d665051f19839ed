"""The token of a tuple of features: their tokens joined by `|`, with a backslash before each `|` and backslash."""

import math
import operator
from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np
from numba import uint64

from featmill.io.readers.batch import Columns, EncodedColumns, SpanColumns, TokenColumn
from featmill.kernels.intrinsics import store_u64
from featmill.kernels.jit import jit_inline, kernel
from featmill.kernels.spans import WORD_BYTES, Spans, load_short
from featmill.transforms.base import InputRows, Tokens, TokenTransform
from featmill.transforms.token_options import CategoricalOptions

_SEPARATOR, _ESCAPE = b"|\\"
# The separator and the escape differ in one bit, so one test of a word finds both.
_CASE_BITS = np.uint64(0x2020202020202020)
_SEPARATORS = np.uint64(0x7C7C7C7C7C7C7C7C)
_LOW_BITS = np.uint64(0x0101010101010101)
_HIGH_BITS = np.uint64(0x8080808080808080)


class Cross(TokenTransform[CategoricalOptions]):
    def __init__(self, column: CategoricalOptions) -> None:
        super().__init__(column)
        # The latest dictionaries of the parts, the token of each combination of their codes, and its cache.
        self._combinations: tuple[list[Spans], Spans, dict[Hashable, np.ndarray]] | None = None

    def transform(self, rows: InputRows) -> Tokens:
        parts = [_read_tokens(rows.get_tokens(name).columns, name) for name in self.column.dependencies]
        dictionaries = [tokens for tokens, _ in parts]
        part_codes = [codes for _, codes in parts if codes is not None]
        sizes = [len(tokens.starts) for tokens in dictionaries]
        if len(part_codes) < len(parts) or math.prod(sizes) > 2 * len(rows):
            decoded = [cast(Spans, TokenColumn(*part).decode()) for part in parts]
            return Tokens(SpanColumns(_join_tokens(decoded)))
        # Small dictionaries are crossed once, instead of in every row.
        if not self._combinations or any(map(operator.is_not, dictionaries, self._combinations[0])):
            grid = np.indices(sizes).reshape(len(sizes), -1)
            self._combinations = dictionaries, _join_tokens(list(map(Spans.take, dictionaries, grid))), {}
        _, tokens, cache = self._combinations
        codes = part_codes[0]
        for size, next_codes in zip(sizes[1:], part_codes[1:], strict=True):
            codes = codes * np.uint32(size) + next_codes
        return Tokens(EncodedColumns(tokens, codes, cache))


def _read_tokens(columns: Columns, name: str) -> tuple[Spans, np.ndarray | None]:
    """Return the tokens of the column `name`, and each row's index among them if it is dictionary-encoded."""
    for column in columns.read_token_columns((name,)) or ():
        if isinstance(column.tokens, Spans):
            return column.tokens, column.codes
    return columns.get_spans(name), None


def _join_tokens(parts: Sequence[Spans]) -> Spans:
    """Return the crossed token of each row of `parts`."""
    row_count = len(parts[0].starts)
    # Each row has capacity for escaping every byte, and for a whole-word store at its end.
    offsets = np.zeros(row_count + 1, np.int64)
    for part in parts:
        _reserve_bytes(part.starts, part.ends, offsets)
    data = np.empty(offsets[-1] + WORD_BYTES * (row_count + 1), np.uint8)
    starts = offsets[:-1] + np.arange(0, WORD_BYTES * row_count, WORD_BYTES)
    ends = starts.copy()
    for part in parts:
        _append_part(*part, data, ends)
    return Spans(data, starts, ends - 1)


@jit_inline
def _needs_escape(word: int) -> bool:
    difference = (word | _CASE_BITS) ^ _SEPARATORS
    return (difference - _LOW_BITS) & ~difference & _HIGH_BITS != 0


@kernel
def _reserve_bytes(starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray) -> None:
    """Move the rows' `offsets` apart by the longest escaped form of each token, and a separator."""
    total = 0
    for row in range(len(starts)):
        total += 2 * (ends[row] - starts[row]) + 1
        offsets[row + 1] += total


@kernel
def _append_part(text: np.ndarray, starts: np.ndarray, ends: np.ndarray, data: np.ndarray, cursors: np.ndarray) -> None:
    """Write each row's escaped token and a separator at its entry of `cursors`, and advance that."""
    for row in range(len(starts)):
        cursor = cursors[row]
        for offset in range(starts[row], ends[row], WORD_BYTES):
            size = min(WORD_BYTES, ends[row] - offset)
            word = load_short(text, offset, size)
            if _needs_escape(word):
                for index in range(offset, offset + size):
                    data[cursor] = _ESCAPE
                    cursor += text[index] == _SEPARATOR or text[index] == _ESCAPE
                    data[cursor] = text[index]
                    cursor += 1
            else:
                store_u64(data, cursor, word)
                cursor += size
        data[uint64(cursor)] = _SEPARATOR
        cursors[row] = cursor + 1
