"""Refuse integer ids that some rows spell as floats, as pandas does in a column that has a missing value.

A pass finds every token such as 501.0 in delimited text. It classifies all tokens of a batch that has one, and the
first tokens of each split in any format.
"""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from numba import uint64

from featmill.errors import FeatmillError
from featmill.io.readers.batch import Columns
from featmill.io.readers.text_columns import TextColumns
from featmill.jobs.criteo.settings import CriteoSettings
from featmill.kernels.buffers import Buffers
from featmill.kernels.delimiter_scan import contains_byte
from featmill.kernels.jit import jit_inline, kernel
from featmill.kernels.spans import Spans, byte_at, mix
from featmill.metrics import Metrics
from featmill.transforms.registry import get_token_transform_path
from featmill.transforms.schema import Schema
from featmill.transforms.state import TokenIds
from featmill.transforms.token_options import TokenOptions

Notation = Literal["integer", "float"]

_HINT = 'set token_type = "integer" on the column to make them one token, or token_type = "string" to keep both'
# A dictionary fixes the `token_type` of its columns.
_DICTIONARY_HINT = (
    'write them in one way, fit a new dictionary with token_type = "integer" on the column, or add --allow-drift to'
    " treat them as different tokens"
)
_SAMPLED_ROWS = 256
_SLOT_COUNT = 256
_MAX_DIGITS = 18
_NO_NUMBER = np.iinfo(np.int64).max
_ZERO, _POINT, _MINUS = b"0.-"


class WholeNumbers(Metrics):
    """For each hash slot, the smallest number that a column spells in one way, and the first file that has any."""

    minimums: dict[int, int] = {}
    location: str = ""

    def merge(self, other: Self) -> None:
        for slot, number in other.minimums.items():
            self.minimums[slot] = min(number, self.minimums.get(slot, number))
        self.location = min(filter(None, [self.location, other.location]), default="")


class TokenNotations(Metrics):
    """What the classified tokens of one column are."""

    integers: WholeNumbers = WholeNumbers()
    floats: WholeNumbers = WholeNumbers()
    other_count: int = 0

    @property
    def notation(self) -> Notation | None:
        """How the column writes its tokens, if all are whole numbers in one notation."""
        if self.other_count or bool(self.integers.minimums) == bool(self.floats.minimums):
            return None
        return "float" if self.floats.minimums else "integer"


class NotationScanner:
    """Classifies the tokens of the checked columns of `schema`, in the batches of any number of splits."""

    def __init__(self, schema: Schema) -> None:
        self._names = tuple(column.name for column in _list_checked_columns(schema))
        self._buffers = Buffers()
        # By column, and then by whether the notation is float.
        self._minimums = np.full((len(self._names), 2, _SLOT_COUNT), _NO_NUMBER)
        self._locations: dict[tuple[int, int], str] = {}
        self._other_counts = np.zeros(len(self._names), np.int64)

    def add(self, columns: Columns, location: str, is_first_batch: bool) -> None:
        """Add `columns`, a batch of a split of the file `location`."""
        if not self._names or not len(columns):
            return
        if is_first_batch:
            head = columns.take(np.arange(min(len(columns), _SAMPLED_ROWS)))
            self._classify(head.read_spans(self._names, self._buffers), np.ones(len(self._names), bool), location)
        if isinstance(columns, TextColumns) and contains_byte(columns.data, 0, columns.size, _POINT):
            tokens = columns.read_spans(self._names, self._buffers)
            has_floats = np.zeros(len(self._names), bool)
            _find_float_columns(*tokens, has_floats)
            self._classify(tokens, has_floats, location)

    def get_notations(self) -> dict[str, TokenNotations]:
        """Return the TokenNotations of each checked column, by name."""
        return {
            name: TokenNotations(
                integers=self._describe_numbers(index, 0),
                floats=self._describe_numbers(index, 1),
                other_count=int(self._other_counts[index]),
            )
            for index, name in enumerate(self._names)
        }

    def _classify(self, tokens: Spans, mask: np.ndarray, location: str) -> None:
        """Add the columns in `mask` of the row-major `tokens`."""
        is_found = np.zeros((len(mask), 2), bool)
        _classify_tokens(*tokens, mask, self._minimums, is_found, self._other_counts)
        for index, is_float in np.argwhere(is_found).tolist():
            self._locations[index, is_float] = min(location, self._locations.get((index, is_float), location))

    def _describe_numbers(self, index: int, is_float: int) -> WholeNumbers:
        minimums = self._minimums[index, is_float]
        slots = np.flatnonzero(minimums != _NO_NUMBER)
        return WholeNumbers(
            minimums=dict(zip(slots.tolist(), minimums[slots].tolist(), strict=True)),
            location=self._locations.get((index, is_float), ""),
        )


def check_notations(
    settings: CriteoSettings, notations: Mapping[str, TokenNotations], fitted: Mapping[str, Notation]
) -> None:
    """Raise FeatmillError if a column has a number in both notations, or only whole numbers in a mix of them.

    `fitted` has the notation of the columns that had only one in the dictionary's data.
    """
    if not (hint := _get_hint(settings)):
        return
    for name, column in notations.items():
        integers = set(column.integers.minimums.values())
        floats = set(column.floats.minimums.values())
        shared = integers & floats
        if shared or (integers and floats and not column.other_count):
            raise FeatmillError(
                f"{column.floats.location}: column {name} has tokens such as {min(shared or floats)}.0, and also such"
                f" as {min(shared or integers)} ({column.integers.location}); {hint}"
            )
        if column.notation and fitted.get(name, column.notation) != column.notation:
            number = min(floats or integers)
            found, expected = (f"{number}.0", number) if floats else (number, f"{number}.0")
            raise FeatmillError(
                f"{column.floats.location or column.integers.location}: column {name} has tokens such as {found}, which"
                f" the dictionary's data would spell {expected}; {hint}"
            )


def check_vocabulary(settings: CriteoSettings, schema: Schema, vocabulary: TokenIds) -> None:
    """Raise FeatmillError if a column with a table of its own has kept a number in both notations."""
    if not (hint := _get_hint(settings)):
        return
    tokens = Spans.from_strings(vocabulary.tokens)
    indexes = np.flatnonzero(tokens.ends - tokens.starts > 2)
    indexes = indexes[tokens.data[tokens.ends[indexes] - 2] == ord(".")]
    indexes = indexes[tokens.data[tokens.ends[indexes] - 1] == ord("0")]
    for namespace in np.unique(vocabulary.namespaces[indexes]).tolist():
        column = schema.vocabulary_columns[namespace]
        if schema.namespaces.count(namespace) > 1 or column not in _list_checked_columns(schema):
            continue
        import pyarrow.compute  # slow to import

        floats = tokens.take(indexes[vocabulary.namespaces[indexes] == namespace])
        stems = floats._replace(ends=floats.ends - 2).to_arrow()
        column_tokens = vocabulary.tokens.filter(vocabulary.namespaces == namespace)
        for stem in column_tokens.filter(pyarrow.compute.is_in(column_tokens, stems)):
            if (integer := stem.as_py().decode(errors="replace")).removeprefix("-").isdecimal():
                raise FeatmillError(f"column {column.name} has both {integer} and {integer}.0; {hint}")


def _get_hint(settings: CriteoSettings) -> str | None:
    """Return how to resolve a conflict of notations under `settings`, or None if they accept it."""
    if not settings.dictionary:
        return _HINT
    return None if settings.allow_drift else _DICTIONARY_HINT


def _list_checked_columns(schema: Schema) -> list[TokenOptions]:
    """Return the columns whose tokens are taken as they are. A version 1 dictionary cannot set `token_type`."""
    columns = schema.categorical if schema.token_version else []
    return [column for column in columns if not column.token_type and not get_token_transform_path(column)]


@jit_inline
def _has_zero_fraction(data: np.ndarray, start: int, end: int) -> bool:
    return end - start > 2 and byte_at(data, end - 2) == _POINT and byte_at(data, end - 1) == _ZERO


@kernel
def _find_float_columns(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, has_floats: np.ndarray) -> None:
    """Set the entry of `has_floats` for each column in which one of the row-major tokens ends in `.0`."""
    for first in range(0, len(starts), len(has_floats)):
        for column in range(len(has_floats)):
            if _has_zero_fraction(data, starts[uint64(first + column)], ends[uint64(first + column)]):
                has_floats[column] = True


@jit_inline
def _parse_integer(data: np.ndarray, start: int, end: int) -> int:
    """Return the integer in the non-empty data[start:end], or _NO_NUMBER unless that is its shortest notation."""
    first_digit = start + (byte_at(data, start) == _MINUS)
    if not 0 < end - first_digit <= _MAX_DIGITS or (byte_at(data, first_digit) == _ZERO and end - start > 1):
        return _NO_NUMBER
    number = 0
    for offset in range(first_digit, end):
        digit = byte_at(data, offset) - _ZERO
        if not 0 <= digit <= 9:
            return _NO_NUMBER
        number = 10 * number + digit
    return -number if first_digit > start else number


@kernel
def _classify_tokens(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    mask: np.ndarray,
    minimums: np.ndarray,
    is_found: np.ndarray,
    other_counts: np.ndarray,
) -> None:
    """Record the integers and whole floats of each column in `mask` in `minimums` and `is_found`, and count others."""
    for column in range(len(mask)):
        for index in range(column, len(starts) * mask[column], len(mask)):
            if ends[index] > starts[index]:
                is_float = np.int64(_has_zero_fraction(data, starts[index], ends[index]))
                number = _parse_integer(data, starts[index], ends[index] - 2 * is_float)
                slot = mix(0, number) % uint64(_SLOT_COUNT)
                minimums[column, is_float, slot] = min(minimums[column, is_float, slot], number)
                is_found[column, is_float] |= number != _NO_NUMBER
                other_counts[column] += number == _NO_NUMBER
