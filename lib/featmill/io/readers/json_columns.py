"""The columns of JSON lines. Those that need no conversion stay in the block of text."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from featmill.io.readers.arrow_columns import ArrowColumns
from featmill.io.readers.batch import Columns, TokenColumn
from featmill.io.readers.json_conversion import gather_texts
from featmill.io.readers.json_values import JsonValues
from featmill.kernels.buffers import Buffers
from featmill.kernels.number_parsing import parse_fields
from featmill.kernels.spans import Spans


@dataclass(frozen=True)
class JsonColumns(Columns):
    """`values` is indexed by row and field. A column is either in `plain_fields`, with its field, or in `converted`."""

    values: JsonValues
    plain_fields: dict[str, int]
    converted: ArrowColumns

    def __len__(self) -> int:
        return len(self.values.kinds)

    def take(self, rows: np.ndarray) -> "JsonColumns":
        return replace(self, values=self.values.take(rows), converted=self.converted.take(rows))

    def get_spans(self, name: str) -> Spans:
        return self.read_spans((name,), Buffers()) if name in self.plain_fields else self.converted.get_spans(name)

    def get_array(self, name: str) -> pa.Array:
        return super().get_array(name) if name in self.plain_fields else self.converted.get_array(name)

    def get_text(self, row: int, name: str) -> bytes:
        return super().get_text(row, name) if name in self.plain_fields else self.converted.get_text(row, name)

    def read_numbers(self, names: tuple[str, ...], numbers: np.ndarray) -> None:
        if self._are_plain(names):
            flat_numbers = np.empty(numbers.size)
            parse_fields(*self.read_spans(names, Buffers()), flat_numbers)
            numbers[:] = flat_numbers.reshape(numbers.shape)
            return
        column = np.empty((len(self), 1))
        for index, name in enumerate(names):
            (self if name in self.plain_fields else self.converted).read_numbers((name,), column)
            numbers[:, index] = column[:, 0]

    def read_spans(self, names: tuple[str, ...], buffers: Buffers) -> Spans:
        if not self._are_plain(names):
            return super().read_spans(names, buffers)
        fields = np.array([self.plain_fields[name] for name in names], np.int64)
        starts, ends = buffers.get("spans", np.int64, 2, len(self) * len(names))
        gather_texts(tuple(self.values.texts), self.values.kinds, fields, starts, ends)
        return Spans(self.values.texts.data, starts, ends)

    def read_token_columns(self, names: tuple[str, ...]) -> list[TokenColumn] | None:
        if self._are_plain(names):
            return None
        if self.plain_fields.keys().isdisjoint(names):
            return self.converted.read_token_columns(names)
        return [TokenColumn(self.get_spans(name)) for name in names]

    def _are_plain(self, names: tuple[str, ...]) -> bool:
        return all(map(self.plain_fields.__contains__, names))
