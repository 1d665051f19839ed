"""Locate fields in JSON lines, and convert their values to Arrow arrays."""

import contextlib
import itertools
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from featmill.io.readers import json_conversion
from featmill.io.readers import json_kernels as kernels
from featmill.io.readers import json_syntax as syntax
from featmill.io.readers.encoded_array import wrap_numbers
from featmill.io.readers.inferred_types import create_type_error
from featmill.kernels.buffers import Buffers
from featmill.kernels.spans import Spans, binary_array
from featmill.kernels.token_table import TokenTable

_MAX_ESCAPE_RATIO = len(r"\u0000")
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError)


class JsonValues(NamedTuple):
    """The JSON text of a field in each row, and its kind. Where a field is absent, its text is empty."""

    texts: Spans
    kinds: np.ndarray

    def take(self, rows: np.ndarray) -> "JsonValues":
        return JsonValues(self.texts.take(rows), self.kinds[rows])

    @property
    def is_string_or_missing(self) -> np.ndarray:
        return self.kinds <= syntax.ESCAPED_STRING

    def convert_to_text(self, conversion: int, is_hex: bool = False) -> tuple[pa.Array, np.ndarray | None]:
        """Return the values as large_binary, empty if missing, and the mask of those without a text, if any."""
        row_count = len(self.kinds)
        size = int((self.texts.ends - self.texts.starts).sum()) + syntax.VALUE_PADDING * (row_count + 1)
        output = np.frombuffer(pa.allocate_buffer(size), np.uint8)
        offsets = np.empty(row_count + 1, np.int64)
        is_invalid = np.empty(row_count, bool)
        count = json_conversion.write_values(
            tuple(self.texts), self.kinds, conversion, is_hex, output, offsets, is_invalid
        )
        return binary_array(output[: offsets[-1]], offsets), is_invalid if count else None

    def convert_to_lists(self) -> tuple[pa.Array, np.ndarray]:
        """Return the values as lists of tokens, and the mask of those that are neither that nor missing."""
        capacity = int((self.texts.ends - self.texts.starts).sum()) // 2
        starts, ends = np.empty((2, capacity), np.int64)
        kinds = np.empty(capacity, np.uint8)
        offsets = np.empty(len(self.kinds) + 1, np.int64)
        json_conversion.split_arrays(tuple(self.texts), self.kinds, (starts, ends, kinds), offsets)
        count = offsets[-1]
        elements = JsonValues(Spans(self.texts.data, starts[:count], ends[:count]), kinds[:count])
        tokens, has_no_token = elements.convert_to_text(json_conversion.AS_TOKEN)
        is_invalid = ~np.isin(self.kinds, [syntax.ABSENT, syntax.NULL, syntax.NAN, syntax.ARRAY])
        if has_no_token is not None:
            is_invalid[np.searchsorted(offsets, np.flatnonzero(has_no_token), "right") - 1] = True
        return pa.LargeListArray.from_arrays(wrap_numbers(offsets), tokens), is_invalid

    def convert_to_type(self, data_type: pa.DataType | None, location: str) -> pa.Array:
        """Return the values with `data_type`, or with their own type if it is None. Strings are large_binary.

        Raise FeatmillError at `location` if no type holds them.
        """
        is_present = self.kinds > syntax.NULL
        if data_type is None or not pa.types.is_floating(data_type):
            # NaN is also pandas' missing value beside strings and integers.
            is_present &= self.kinds != syntax.NAN
        if not is_present.any():
            return pa.nulls(len(is_present), data_type or pa.null())
        if self.is_string_or_missing[is_present].all():
            validity = pa.py_buffer(np.packbits(is_present, bitorder="little"))
            buffers = self.convert_to_text(json_conversion.AS_TEXT)[0].buffers()[1:]
            return pa.Array.from_buffers(pa.large_binary(), len(is_present), [validity, *buffers])
        if syntax.BOOLEAN in self.kinds and syntax.FLOAT in self.kinds:
            raise create_type_error(location, "it has both bool and double")
        try:
            array = _create_array(self.take(np.flatnonzero(is_present))._join(), data_type)
        except _CONVERSION_ERRORS as error:
            raise create_type_error(location, str(error)) from None
        return array if is_present.all() else array.take(pa.array(np.cumsum(is_present) - 1, mask=~is_present))

    def _join(self) -> bytes:
        """Return the values as one JSON array."""
        # The byte after each value is replaced by a comma.
        _, offsets, data = self.texts._replace(ends=self.texts.ends + 1).to_arrow().buffers()
        joined = np.frombuffer(data, np.uint8)
        joined[np.frombuffer(offsets, np.int64)[1:] - 1] = ord(",")
        return b"[" + joined[:-1].tobytes() + b"]"


class FieldScanner:
    """Locates the fields `names` in lines. A dot in a name is part of a key, or leads into a nested object."""

    def __init__(self, names: Iterable[str]) -> None:
        self._fields: dict[tuple[str, ...], int] = {(): kernels.ROOT_FIELD}
        entries = {}
        for keys in (tuple(name.split(".")) for name in names):
            for start, end in itertools.combinations(range(len(keys) + 1), 2):
                field = self._fields.setdefault(keys[:end], len(self._fields))
                entries[".".join(keys[start:end]).encode(errors="replace"), self._fields[keys[:start]]] = field
        table = TokenTable()
        parents = np.array([parent for _, parent in entries], np.uint16)
        table.put(Spans.from_strings([key for key, _ in entries]), np.array([*entries.values()], np.int64), parents)
        scratch_size = _MAX_ESCAPE_RATIO * max((len(key) for key, _ in entries), default=0) + 2 * syntax.VALUE_PADDING
        hints = np.zeros(kernels.KEY_HINTS_SHAPE, np.int64)
        self._keys = table.slots, table.arena, np.empty(scratch_size, np.uint8), hints
        self._stack = np.empty((kernels.MAX_DEPTH, 2), np.int64)
        self._buffers = Buffers()

    def get_field(self, name: str) -> int:
        """Return the index of the field `name` in `values` and `kind_masks`."""
        return self._fields[tuple(name.split("."))]

    def scan(self, lines: Spans) -> np.ndarray:
        """Return the state of each of `lines`. Set `values`, by line and field, and each field's `kind_masks`."""
        shape = len(lines.starts), len(self._fields)
        offsets = self._buffers.get("offsets", np.int64, 2, *shape)
        offsets.fill(0)
        kinds = np.zeros(shape, np.uint8)
        self.values = JsonValues(Spans(lines.data, *offsets), kinds)
        self.kind_masks = np.zeros(len(self._fields), np.int64)
        states = np.empty(len(lines.starts), np.uint8)
        kernels.scan_lines(tuple(lines), self._keys, self._stack, (*offsets, kinds, self.kind_masks), states)
        for array in (*offsets, kinds) if states.any() else ():
            array[states != kernels.VALID] = 0
        return states

    def get_values(self, name: str) -> JsonValues:
        """Return the field `name` of the latest lines. It is absent from invalid lines, and null in a null object."""
        keys = tuple(name.split("."))
        (data, *offsets), all_kinds = self.values
        starts, ends, kinds = (array[:, self._fields[keys]].copy() for array in (*offsets, all_kinds))
        for length in range(1, len(keys)):
            is_in_null_object = all_kinds[:, self._fields[keys[:length]]] == syntax.NULL
            kinds[(kinds == syntax.ABSENT) & is_in_null_object] = syntax.NULL
        return JsonValues(Spans(data, starts, ends), kinds)


def _create_array(document: bytes, data_type: pa.DataType | None) -> pa.Array:
    """Return the elements of the JSON array `document`, with `data_type` unless that is None."""
    values: list[Any] = json.loads(document.decode(), strict=False)
    if b"\\ud" in document.lower():
        text = json.dumps(values, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        values = json.loads(text)
    if data_type is not None and pa.types.is_nested(data_type):
        return pa.array(values, data_type)
    with contextlib.suppress(OverflowError):
        return pa.array(values)
    # Hashes are often unsigned 64-bit integers.
    return pa.array(values, pa.decimal128(38))
