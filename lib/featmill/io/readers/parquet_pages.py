"""Decode a Parquet column chunk of scalars or of lists page by page, keeping the dictionary encoding of scalars.

pyarrow expands a dictionary of numbers, and hashes a dictionary of strings again for every batch. It still reads every
type, encoding and codec that this module does not, and reports malformed pages.
"""

import mmap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

import cramjam
import numpy as np
import pyarrow as pa

from featmill.io.arrow_types import get_value_type
from featmill.io.readers import large_pages
from featmill.io.readers import parquet_kernels as kernels
from featmill.io.readers.encoded_array import EncodedArray, StoredArray, ValueDictionary, decode_array
from featmill.io.readers.large_pages import STREAMABLE_CODECS, MappedStrings
from featmill.io.readers.parquet_lists import ListLevels, count_definition_levels, decode_list_levels
from featmill.kernels.spans import WORD_BYTES

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnChunkMetaData, ColumnSchema

# Values of the enums PageType and Encoding in parquet.thrift.
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
# Field ids of PageHeader, and of the structs in it.
_PAGE_TYPE, _UNCOMPRESSED_SIZE, _COMPRESSED_SIZE = 1, 2, 3
_DATA_HEADER, _DICTIONARY_HEADER, _DATA_HEADER_V2 = 5, 7, 8
_VALUE_COUNT, _ENCODING, _DEFINITION_ENCODING, _REPETITION_ENCODING = 1, 2, 3, 4
_ENCODING_V2, _DEFINITION_BYTES_V2, _REPETITION_BYTES_V2, _IS_COMPRESSED_V2 = 4, 5, 6, 7

# pyarrow's metadata says "LZ4" for LZ4_RAW only.
_CODECS = {"SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip", "BROTLI": "brotli", "LZ4": "lz4_raw"}
_PHYSICAL_TYPES = {"INT32": pa.int32(), "INT64": pa.int64(), "FLOAT": pa.float32(), "DOUBLE": pa.float64()}
_OFFSET_TYPES = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}
_MAX_HEADER_BYTES = 1 << 14
# A few bytes of runs can describe any number of rows, and a page is decoded whole.
_MAX_PAGE_LEVELS = 1 << 21
# The most bytes that the elements of a page of lists may decode to.
_MAX_ELEMENT_BYTES = 1 << 25


class UnsupportedPageError(Exception):
    """A page is malformed, or uses a feature that only pyarrow implements."""


class FileWindow:
    """Reads `stream` up to the offset `end`, at least `window_bytes` at a time."""

    def __init__(self, stream: pa.NativeFile, end: int, window_bytes: int) -> None:
        self.stream = stream
        self._end = end
        self._window_bytes = window_bytes
        self._start = 0
        self._data = np.empty(0, np.uint8)

    def read(self, offset: int, size: int) -> np.ndarray:
        """Return `size` bytes from `offset`, or those that are left."""
        end = min(offset + size, self._end)
        if offset < self._start or end > self._start + len(self._data):
            self.stream.seek(offset)
            buffer = self.stream.read_buffer(max(0, min(max(size, self._window_bytes), self._end - offset)))
            self._data = np.frombuffer(buffer, np.uint8)
            self._start = offset
        return self._data[offset - self._start : end - self._start]


def get_chunk_range(chunk: "ColumnChunkMetaData") -> range:
    """Return the file offsets of the pages of `chunk`."""
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset or 1 << 62)
    return range(start, start + chunk.total_compressed_size)


def is_decodable(chunk: "ColumnChunkMetaData", leaf: "ColumnSchema", field: pa.Field) -> bool:
    """Return whether `PageDecoder` supports the codec of `chunk` and the top-level `field`, whose only leaf it is."""
    data_type = get_value_type(field.type)
    if leaf.max_repetition_level:
        is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if not is_list or leaf.max_definition_level != count_definition_levels(field):
            return False
        data_type = data_type.value_type
    if chunk.compression != "UNCOMPRESSED" and chunk.compression not in _CODECS:
        return False
    if chunk.physical_type == "BYTE_ARRAY":
        return data_type in _OFFSET_TYPES
    physical_type = _PHYSICAL_TYPES.get(chunk.physical_type)
    predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_date32
    return physical_type is not None and any(predicate(data_type) for predicate in predicates)


class PageDecoder:
    """Decodes `chunk`, the `leaf` of the top-level `field`."""

    def __init__(self, window: FileWindow, chunk: "ColumnChunkMetaData", leaf: "ColumnSchema", field: pa.Field) -> None:
        self._window = window
        self._offset = get_chunk_range(chunk).start
        self._remaining_levels: int = chunk.num_values
        self._codec = _CODECS.get(chunk.compression)
        self._physical_type = _PHYSICAL_TYPES.get(chunk.physical_type)
        self._list_field = field if leaf.max_repetition_level else None
        self._data_type = field.type.value_type if self._list_field else get_value_type(field.type)
        self._is_optional = leaf.max_definition_level > 0
        self._dictionary: ValueDictionary | MappedStrings | None = None
        # Holds the current page, if it is large.
        self._mapping: mmap.mmap | None = None
        self._latest_levels: dict[tuple[bytes, bytes, int], ListLevels | None] = {}
        self._header = np.empty(kernels.HEADER_SHAPE, np.int64)

    def read_pages(self) -> Iterator[StoredArray]:
        """Yield the values of the data pages. Raise UnsupportedPageError, or pyarrow's error for malformed data."""
        if not self._list_field:
            yield from self._decode_pages()
            return
        # A page's last list is complete only if the next page starts a row, so each page waits for the next.
        previous: list[StoredArray] = []
        for array in filter(len, self._decode_pages()):
            yield from previous
            previous = [array]
        yield from previous

    def _decode_pages(self) -> Iterator[StoredArray]:
        while self._remaining_levels:
            header_size = kernels.parse_page_header(self._window.read(self._offset, _MAX_HEADER_BYTES), self._header)
            fields = self._header[0].tolist()
            _require(min(header_size, fields[_COMPRESSED_SIZE], fields[_UNCOMPRESSED_SIZE]) >= 0)
            start = self._offset + header_size
            self._offset = start + fields[_COMPRESSED_SIZE]
            if fields[_PAGE_TYPE] == _DICTIONARY_PAGE:
                self._read_dictionary_page(start, fields[_UNCOMPRESSED_SIZE])
            elif fields[_PAGE_TYPE] == _DATA_PAGE:
                yield from self._read_data_page(start, fields[_UNCOMPRESSED_SIZE])
            else:
                _require(fields[_PAGE_TYPE] == _DATA_PAGE_V2)
                yield from self._read_data_page_v2(start, fields[_UNCOMPRESSED_SIZE])

    def _read_dictionary_page(self, start: int, size: int) -> None:
        fields = self._header[_DICTIONARY_HEADER].tolist()
        _require(fields[_ENCODING] in (_PLAIN, _PLAIN_DICTIONARY))
        self._dictionary = self._decode_plain(self._decompress(start, size, self._codec), fields[_VALUE_COUNT])

    def _read_data_page(self, start: int, size: int) -> Iterable[StoredArray]:
        fields = self._header[_DATA_HEADER].tolist()
        body = self._decompress(start, size, self._codec)
        repetitions = body[:0]
        definitions = body[:0]
        if self._list_field:
            _require(fields[_REPETITION_ENCODING] == _RLE)
            repetitions, body = _split_levels(body)
        if self._is_optional:
            _require(fields[_DEFINITION_ENCODING] == _RLE)
            definitions, body = _split_levels(body)
        return self._decode_rows(repetitions, definitions, body, fields[_VALUE_COUNT], fields[_ENCODING])

    def _read_data_page_v2(self, start: int, size: int) -> Iterable[StoredArray]:
        fields = self._header[_DATA_HEADER_V2].tolist()
        repetition_size = fields[_REPETITION_BYTES_V2]
        level_size = repetition_size + fields[_DEFINITION_BYTES_V2]
        _require(0 <= repetition_size <= level_size <= min(size, self._offset - start))
        levels = self._window.read(start, level_size)
        # An absent is_compressed means true.
        values = self._decompress(
            start + level_size, size - level_size, self._codec if fields[_IS_COMPRESSED_V2] else None
        )
        return self._decode_rows(
            levels[:repetition_size], levels[repetition_size:], values, fields[_VALUE_COUNT], fields[_ENCODING_V2]
        )

    def _decompress(self, start: int, size: int, codec: str | None) -> np.ndarray:
        """Return the `size` bytes that the rest of the page, from the file offset `start`, decompresses to."""
        self._mapping = None
        if size >= large_pages.MIN_LARGE_PAGE_BYTES and not self._physical_type and codec in STREAMABLE_CODECS:
            self._mapping = large_pages.map_page(self._window.stream, start, self._offset - start, codec, size)
            return np.frombuffer(self._mapping, np.uint8)
        data = self._window.read(start, self._offset - start)
        if codec == "snappy" and size:
            return _decompress_snappy(data, size)
        return np.frombuffer(pa.Codec(codec).decompress(data, size), np.uint8) if codec and size else data[:size]

    def _decode_rows(
        self, repetitions: np.ndarray, definitions: np.ndarray, data: np.ndarray, level_count: int, encoding: int
    ) -> Iterable[StoredArray]:
        """Return the rows of a page with the encoded levels `repetitions` and `definitions`, and the values `data`."""
        _require(0 <= level_count <= min(self._remaining_levels, _MAX_PAGE_LEVELS))
        self._remaining_levels -= level_count
        if self._list_field:
            return [self._decode_lists(self._list_field, repetitions, definitions, data, level_count, encoding)]
        levels = np.empty(level_count + kernels.GROUP_SIZE, np.uint8)
        value_count = kernels.decode_levels(definitions, levels, level_count) if self._is_optional else level_count
        _require(value_count != kernels.MALFORMED)
        return self._decode_values(data, value_count, levels[:level_count], encoding)

    def _decode_lists(
        self,
        field: pa.Field,
        repetitions: np.ndarray,
        definitions: np.ndarray,
        data: np.ndarray,
        level_count: int,
        encoding: int,
    ) -> pa.Array:
        # Full pages of fixed-size lists all have the same levels.
        key = repetitions.tobytes(), definitions.tobytes(), level_count
        if key not in self._latest_levels:
            self._latest_levels = {key: decode_list_levels(field, repetitions, definitions, level_count)}
        lists = self._latest_levels[key]
        if lists is None or self._mapping is not None or isinstance(self._dictionary, MappedStrings):
            raise UnsupportedPageError
        value_count = int(np.count_nonzero(lists.element_levels))
        (elements,) = self._decode_values(data, value_count, lists.element_levels, encoding)
        _require(elements.nbytes <= _MAX_ELEMENT_BYTES)
        if pa.types.is_fixed_size_list(field.type):
            _require(lists.row_levels.all() and (np.diff(lists.offsets) == field.type.list_size).all())
            return pa.Array.from_buffers(field.type, len(lists.row_levels), [None], children=[decode_array(elements)])
        offsets = lists.offsets.astype(np.int64) if pa.types.is_large_list(field.type) else lists.offsets
        buffers = [None if lists.row_levels.all() else _pack_levels(lists.row_levels), pa.py_buffer(offsets)]
        return pa.Array.from_buffers(field.type, len(offsets) - 1, buffers, children=[decode_array(elements)])

    def _decode_values(
        self, data: np.ndarray, value_count: int, levels: np.ndarray, encoding: int
    ) -> Iterable[StoredArray]:
        """Return the `value_count` values in `data` in the rows where `levels` is 1, or in all if none is null."""
        row_count = len(levels)
        if encoding == _PLAIN and self._physical_type:
            return [self._decode_numbers(data, value_count, levels)]
        if encoding == _PLAIN:
            dictionary = self._decode_plain(data, value_count)
            if value_count == row_count and isinstance(dictionary, ValueDictionary):
                return [dictionary.values.slice(0, row_count)]
            codes = np.arange(row_count + kernels.GROUP_SIZE, dtype=np.uint32)
        elif encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY) and self._dictionary:
            dictionary = self._dictionary
            codes = np.empty(row_count + kernels.GROUP_SIZE, np.uint32)
            _require(kernels.decode_codes(data, len(dictionary) - 1, codes, value_count))
        else:
            raise UnsupportedPageError
        if value_count < row_count:
            kernels.insert_nulls(codes, value_count, levels, row_count, len(dictionary) - 1)
        if isinstance(dictionary, MappedStrings):
            return dictionary.take(codes[:row_count])
        array = EncodedArray(dictionary, codes[:row_count])
        return [decode_array(array) if encoding == _PLAIN else array]

    def _decode_plain(self, data: np.ndarray, count: int) -> ValueDictionary | MappedStrings:
        """Return the `count` plainly encoded values in `data`, followed by a null."""
        _require(0 <= count <= len(data))
        levels = np.ones(count + 1, np.uint8)
        levels[-1] = 0
        if self._physical_type:
            return ValueDictionary(self._decode_numbers(data, count, levels))
        if self._mapping is not None:
            return MappedStrings.locate(self._mapping, data, count, self._data_type)
        offsets = np.empty(count + 2, _OFFSET_TYPES[self._data_type])
        values = np.frombuffer(pa.allocate_buffer(len(data) + WORD_BYTES), np.uint8)
        _require(kernels.unpack_strings(data, values, offsets[:-1]))
        offsets[-1] = offsets[-2]
        buffers = [_pack_levels(levels), pa.py_buffer(offsets), pa.py_buffer(values)]
        array = pa.Array.from_buffers(self._data_type, count + 1, buffers, 1)
        return ValueDictionary(array, offsets[1:] - offsets[:-1])

    def _decode_numbers(self, data: np.ndarray, count: int, levels: np.ndarray) -> pa.Array:
        """Return the `count` numbers in `data` in the rows where `levels` is 1, or in all if there are no others."""
        width = cast(pa.DataType, self._physical_type).byte_width
        _require(count * width <= len(data))
        values = data[: count * width].view(f"u{width}")
        if count < len(levels) or not values.flags.aligned:
            values = np.empty(len(levels), f"u{width}")
            values.view(np.uint8)[: count * width] = data[: count * width]
        validity = None
        if count < len(levels):
            kernels.insert_nulls(values, count, levels, len(levels), 0)
            validity = _pack_levels(levels)
        stored_type = self._data_type if self._data_type.byte_width == width else self._physical_type
        array = pa.Array.from_buffers(stored_type, len(levels), [validity, pa.py_buffer(values)], len(levels) - count)
        return array if stored_type == self._data_type else array.cast(self._data_type, safe=False)


def _decompress_snappy(data: np.ndarray, size: int) -> np.ndarray:
    """Return the `size` bytes that `data` decompresses to. cramjam takes about 60% of pyarrow's time."""
    content = np.frombuffer(pa.allocate_buffer(size), np.uint8)
    try:
        _require(cramjam.snappy.decompress_raw_into(data, content) == size)
    except cramjam.DecompressionError:
        raise UnsupportedPageError from None
    return content


def _split_levels(body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the length-prefixed levels at the start of `body`, and the rest."""
    end = kernels.LENGTH_BYTES + int.from_bytes(body[: kernels.LENGTH_BYTES].data, "little")
    return body[kernels.LENGTH_BYTES : end], body[end:]


def _pack_levels(levels: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(levels, bitorder="little"))


def _require(condition: bool | np.bool_) -> None:
    if not condition:
        raise UnsupportedPageError
