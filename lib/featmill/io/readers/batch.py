"""What every reader yields: rows of named columns, each row with its position in the file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from featmill.io.row_counters import RowCounters, RowError
from featmill.kernels.buffers import Buffers
from featmill.kernels.number_parsing import parse_fields
from featmill.kernels.spans import Spans
from featmill.kernels.token_table import Integers

# With fewer rows, the cost of each call outweighs that of the values, so columns are not processed one by one.
MIN_COLUMNWISE_ROWS = 512


class TokenColumn(NamedTuple):
    """Row i has the token with the index codes[i] (uint32) in `tokens`, or with the index i if `codes` is None."""

    tokens: Spans | Integers
    codes: np.ndarray | None = None
    # With `codes`, later batches have the same `tokens` and the same dict, which holds results for all the tokens.
    cache: dict[Hashable, np.ndarray] | None = None

    def decode(self) -> Spans | Integers:
        """Return the token of each row."""
        return self.tokens if self.codes is None else self.tokens.take(self.codes.astype(np.int64))


class Columns(ABC):
    """Columns of equal length, kept as they are stored. The `read_` methods handle a group of columns in one loop."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Columns":
        """Return the rows whose indexes are `rows`."""

    @abstractmethod
    def get_spans(self, name: str) -> Spans:
        """Return the column `name` as byte strings. A missing value is empty."""

    def get_array(self, name: str) -> pa.Array:
        """Return the column `name` as an Arrow array that outlives the batch. Text is large_binary."""
        return self.get_spans(name).to_arrow()

    def get_text(self, row: int, name: str) -> bytes:
        """Return one value as text, for an error message."""
        return self.get_spans(name).get_bytes(row)

    def read_numbers(self, names: tuple[str, ...], numbers: np.ndarray) -> None:
        """Fill the (rows, names) float64 array `numbers`: NaN for a missing value, inf for one that is not a number."""
        for index, name in enumerate(names):
            numbers[:, index] = parse_numbers(self.get_spans(name))

    def read_spans(self, names: tuple[str, ...], buffers: Buffers) -> Spans:
        """Return the tokens of the columns `names`, row-major. The next call with `buffers` overwrites them."""
        return interleave_arrays([self.get_spans(name).to_arrow() for name in names], buffers)

    def read_list_elements(self, name: str) -> "tuple[Columns, np.ndarray] | None":
        """Return the elements and the row offsets of the list column `name`, or None if `get_array` is as fast."""
        return None

    def read_token_columns(self, names: tuple[str, ...]) -> list[TokenColumn] | None:
        """Return the tokens of each of the columns `names` as they are stored, or None if `read_spans` is faster."""
        return None


@dataclass(frozen=True)
class SpanColumns(Columns):
    """The only column of a format such as plain lines, under any name."""

    spans: Spans

    def __len__(self) -> int:
        return len(self.spans.starts)

    def take(self, rows: np.ndarray) -> "SpanColumns":
        return SpanColumns(self.spans.take(rows))

    def get_spans(self, name: str) -> Spans:
        return self.spans

    def read_spans(self, names: tuple[str, ...], buffers: Buffers) -> Spans:
        return self.spans if len(names) == 1 else super().read_spans(names, buffers)


@dataclass(frozen=True)
class EncodedColumns(Columns):
    """One computed column, under any name, whose row i has the token codes[i] (uint32). See TokenColumn for `cache`."""

    tokens: Spans
    codes: np.ndarray
    cache: dict[Hashable, np.ndarray]

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray) -> "EncodedColumns":
        return EncodedColumns(self.tokens, self.codes[rows], self.cache)

    def get_spans(self, name: str) -> Spans:
        return cast(Spans, TokenColumn(self.tokens, self.codes).decode())

    def read_token_columns(self, names: tuple[str, ...]) -> list[TokenColumn]:
        return [TokenColumn(self.tokens, self.codes, self.cache)] * len(names)


@dataclass(frozen=True)
class RowBatch:
    """Rows in the reader's buffers, which the next batch overwrites."""

    columns: Columns
    # Each row's position under the keys of `RowError.position`.
    positions: dict[str, np.ndarray]
    # Returns a row as it is stored, for the list of rejected rows.
    get_content: Callable[[int], bytes]
    # Selects the part within a streamed file.
    chunk_index: int = 0

    def __len__(self) -> int:
        return len(self.columns)

    def take(self, rows: np.ndarray) -> "RowBatch":
        """Return the rows whose indexes are `rows`."""
        positions = {unit: values[rows] for unit, values in self.positions.items()}
        return RowBatch(self.columns.take(rows), positions, lambda row: self.get_content(rows[row]), self.chunk_index)

    def create_error(self, row: int, reason: str, cause: str) -> RowError:
        """Return the error for the row with index `row`."""
        position = {unit: int(values[row]) for unit, values in self.positions.items()}
        return RowError(reason, cause, self.get_content(row), position)

    def reject(self, counters: RowCounters, row: int, reason: str, cause: str) -> None:
        """Record the row with index `row` as bad. Reject a batch's rows in ascending order."""
        counters.reject(self.create_error(row, reason, cause))


def parse_numbers(texts: Spans) -> np.ndarray:
    """Return `texts` as float64, with the special values of `Columns.read_numbers`."""
    numbers = np.empty(len(texts.starts))
    parse_fields(*texts, numbers)
    return numbers


def interleave_arrays(arrays: list[pa.LargeBinaryArray], buffers: Buffers) -> Spans:
    """Return the values of the equally long `arrays` as row-major spans, whose offsets are in `buffers`."""
    if not arrays:
        return Spans.from_strings([])
    joined = Spans.from_strings(pa.concat_arrays(arrays))
    starts, ends = buffers.get("spans", np.int64, 2, len(arrays[0]), len(arrays))
    starts.T[:] = joined.starts.reshape(len(arrays), len(arrays[0]))
    ends.T[:] = joined.ends.reshape(len(arrays), len(arrays[0]))
    return Spans(joined.data, starts.ravel(), ends.ravel())
