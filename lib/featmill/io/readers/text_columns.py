"""The fields of delimited rows, as offsets into a block of text."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from featmill.io.readers.batch import Columns
from featmill.io.readers.request import Binding
from featmill.kernels import delimiter_scan
from featmill.kernels.buffers import Buffers
from featmill.kernels.number_parsing import MISSING
from featmill.kernels.spans import Spans

_BOOLEANS = {
    "".join(letters): value
    for word, value in (("true", 1.0), ("false", 0.0))
    for letters in itertools.product(*zip(word.title(), word.title().swapcase(), strict=True))
}
_NO_NUMBERS = np.empty(0)


class WordTable:
    """For each column of a group, the words that stand for a missing value or a number."""

    def __init__(self, columns: list[dict[str, float]]) -> None:
        encoded = [[word.encode() for word in words] for words in columns]
        words = list(itertools.chain.from_iterable(encoded))
        self.first_bytes = {word[0] for word in words}
        self.has_numeric_words = any(word[:1] in b"0123456789+-. " for word in words)
        self._arrays = (
            np.frombuffer(bytearray(b"".join(words)), np.uint8),
            np.cumsum([0, *map(len, words)]),
            np.array([value for values in columns for value in values.values()], np.float64),
            np.cumsum([0, *map(len, encoded)]),
            np.array([sum({1 << len(word) % 64 for word in words}) for words in encoded], np.uint64),
        )

    def replace(self, spans: Spans, numbers: np.ndarray = _NO_NUMBERS) -> None:
        """Empty the row-major `spans` that are words, and write their values to the flat `numbers`."""
        delimiter_scan.replace_words(*spans, *self._arrays, numbers)


@functools.lru_cache
def _create_word_table(null_values: tuple[tuple[str, ...], ...], is_number: bool) -> WordTable:
    """Return the table for columns that have `null_values`. Building one takes longer than reading a small file."""
    columns = [dict.fromkeys(filter(None, words), MISSING) for words in null_values]
    if is_number:
        columns = [nulls | {word: x for word, x in _BOOLEANS.items() if word not in nulls} for nulls in columns]
    return WordTable(columns)


class ColumnGroups(dict[tuple[tuple[str, ...], bool], tuple[np.ndarray, WordTable]]):
    """Maps column names, and whether they are read as numbers, to their field indexes and words. Filled on demand."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding

    def __missing__(self, key: tuple[tuple[str, ...], bool]) -> tuple[np.ndarray, WordTable]:
        names, is_number = key
        null_values = tuple(tuple(self._binding.get_null_values(name, is_number)) for name in names)
        fields = np.array([self._binding.fields[name] for name in names], np.int64)
        self[key] = fields, _create_word_table(null_values, is_number)
        return self[key]


@dataclass(frozen=True)
class TextColumns(Columns):
    """The rows `lines` of the unescaped text data[:size]. See kernels.delimiter_scan for the marks."""

    data: np.ndarray
    size: int
    left_marks: np.ndarray
    right_marks: np.ndarray
    lines: np.ndarray
    groups: ColumnGroups

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: np.ndarray) -> "TextColumns":
        lines = self.lines.take(rows, axis=0)
        return TextColumns(self.data, self.size, self.left_marks, self.right_marks, lines, self.groups)

    def get_spans(self, name: str) -> Spans:
        return self.read_spans((name,), Buffers())

    def get_text(self, row: int, name: str) -> bytes:
        return self._gather_spans(self.lines[row : row + 1], self.groups[(name,), False][0], Buffers()).get_bytes(0)

    def read_numbers(self, names: tuple[str, ...], numbers: np.ndarray) -> None:
        fields, words = self.groups[names, True]
        marks = self.left_marks, self.right_marks
        if delimiter_scan.gather_numbers(self.data, *marks, self.lines, fields, numbers) or words.has_numeric_words:
            contiguous = np.ascontiguousarray(numbers)
            words.replace(self._gather_spans(self.lines, fields, Buffers()), contiguous.reshape(-1))
            numbers[:] = contiguous

    def read_spans(self, names: tuple[str, ...], buffers: Buffers) -> Spans:
        fields, words = self.groups[names, False]
        spans = self._gather_spans(self.lines, fields, buffers)
        if any(delimiter_scan.contains_byte(self.data, 0, self.size, byte) for byte in words.first_bytes):
            words.replace(spans)
        return spans

    def _gather_spans(self, lines: np.ndarray, fields: np.ndarray, buffers: Buffers) -> Spans:
        starts, ends = buffers.get("spans", np.int64, 2, len(lines) * len(fields))
        delimiter_scan.gather_spans(self.left_marks, self.right_marks, lines, fields, starts, ends)
        return Spans(self.data, starts, ends)
