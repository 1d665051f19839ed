"""JSON Lines: one object on each line."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from featmill.errors import FeatmillError, quote_value
from featmill.io.format_detection import detect_file_type, remove_bom
from featmill.io.readers import json_conversion
from featmill.io.readers import json_kernels as kernels
from featmill.io.readers import json_syntax as syntax
from featmill.io.readers.arrow_columns import ArrowColumns
from featmill.io.readers.base import Reader, Source, Split
from featmill.io.readers.batch import RowBatch
from featmill.io.readers.inferred_types import describe_field, merge_types
from featmill.io.readers.json_columns import JsonColumns
from featmill.io.readers.json_values import FieldScanner, JsonValues
from featmill.io.readers.lines import read_lines
from featmill.io.readers.plain_lines import LINE_COLUMN, split_lines
from featmill.io.readers.request import ReadRequest
from featmill.io.row_counters import InMemoryCounters, RowCounters

_JSON_SUFFIX = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_JSON_START = re.compile(rb'\s*\{\s*"(?:[^"\\\n]|\\.)*"\s*:')
_JSON_DOCUMENT = re.compile(rb'\s*(\[\s*[{"]|\{[ \t\r]*\n)')
# Field names come from one block of lines, and from more only while a requested field has had no value.
_SAMPLE_BLOCK_BYTES = 1 << 16
_MAX_SAMPLE_BLOCKS = 256
_MAX_SAMPLE_DEPTH = 8
_BLOCK_BYTES = {"table": 1 << 20, "texts": 1 << 19}
_MAX_BATCH_ROWS = 8192
_SAMPLE_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    list: pa.list_(pa.null()),
    dict: pa.struct([]),
}
# The kinds of values whose JSON text, without quotation marks, is already the text of a number or a token.
_PLAIN_TOKEN_KINDS = 1 << syntax.ABSENT | 1 << syntax.NULL | 1 << syntax.STRING | 1 << syntax.INTEGER
_PLAIN_NUMBER_KINDS = _PLAIN_TOKEN_KINDS | 1 << syntax.NEGATIVE_INTEGER | 1 << syntax.FLOAT
_KIND_NAMES = {syntax.BOOLEAN: "boolean", syntax.OBJECT: "object", syntax.ARRAY: "array"}


class JsonLinesReader(Reader):
    """`schema` has the type of each field's first value, without nested types. `infer_types` has the complete ones."""

    name = "jsonl"
    contents = ("table", "texts")
    has_inferred_types = True

    @classmethod
    def detect(cls, source: Source, head: bytes, request: ReadRequest) -> bool:
        if detect_file_type(head) and not _JSON_START.match(remove_bom(head)):
            return False
        if request.options.input_format:
            return request.options.input_format == cls.name
        text = remove_bom(head)
        is_document = request.content == "table" and _JSON_START.match(text.lstrip(b" \t\r\n["))
        return bool(_JSON_SUFFIX.search(source.path) or _JSON_START.match(text) or is_document)

    def __init__(self, source: Source, head: bytes, request: ReadRequest) -> None:
        if _JSON_DOCUMENT.match(remove_bom(head)):
            raise FeatmillError(
                f"{source.name}: the file is one JSON document; write JSONL, with one whole object on each line"
            )
        if b"}\r{" in head and b"\n" not in head:
            raise FeatmillError(f"{source.name}: the lines end in CR alone; convert them to LF, as JSON Lines requires")
        types = _sample_types(source, request)
        # Spark leaves out a null field, so a file may never name one.
        absent_names = request.list_absent_fields(list(types))
        names = [*types, *absent_names]
        binding = request.bind_names(names, source.name, is_sampled=True)
        self._keys = {name: names[index] if names else name for name, index in binding.fields.items()}
        absent_columns = frozenset(name for name, key in self._keys.items() if key in absent_names)
        self.binding = replace(binding, absent_columns=absent_columns)
        self.schema = pa.schema((name, types.get(key, pa.null())) for name, key in self._keys.items())
        self._content = request.content

    def infer_types(self, split: Split, names: Sequence[str]) -> dict[str, pa.DataType]:
        keys = {name: self._keys.get(name, name) for name in names if self.binding.types.get(name) != "text"}
        scanner = FieldScanner(keys.values())
        types = dict.fromkeys(keys, pa.null())
        for lines in self._read_lines(split, InMemoryCounters()):
            scanner.scan(lines.columns.get_spans(LINE_COLUMN))
            for name, key in keys.items():
                location = describe_field(split.source, key)
                data_type = _infer_type(scanner.get_values(key), location)
                types[name] = merge_types(types[name], data_type, location)
        return types

    def read(self, split: Split, counters: RowCounters, schema: pa.Schema) -> Iterator[RowBatch]:
        keys = {name: name for name in schema.names} | self._keys
        types = dict(zip(schema.names, schema.types, strict=True))
        scanner = FieldScanner(keys.values())
        plain_candidates = [
            (name, scanner.get_field(key), kinds)
            for name, key in keys.items()
            if name not in types and (kinds := self._get_plain_kinds(name))
        ]
        for lines in self._read_lines(split, counters):
            states = scanner.scan(lines.columns.get_spans(LINE_COLUMN))
            counters.skip("blank line", int(np.count_nonzero(states == kernels.BLANK)))
            malformed_rows = np.flatnonzero(states == kernels.MALFORMED).tolist()
            causes = {row: _describe_syntax_error(lines.get_content(row)) for row in malformed_rows}
            kind_masks = scanner.kind_masks.tolist()
            plain_fields = {name: field for name, field, kinds in plain_candidates if not kind_masks[field] & ~kinds}
            arrays = {}
            for name, key in keys.items():
                if name in plain_fields:
                    continue
                values = scanner.get_values(key)
                if name in types and self.binding.types.get(name) != "text":
                    arrays[name] = values.convert_to_type(types[name], describe_field(split.source, key))
                    continue
                arrays[name], is_invalid = self._convert_values(name, values)
                if is_invalid is not None:
                    for row in np.flatnonzero(is_invalid & (states == kernels.VALID)).tolist():
                        causes.setdefault(row, self._describe_invalid_value(name, values, row))
            for row in sorted(causes):
                counters.defer(lines.create_error(row, "bad JSON", causes[row]))
                states[row] = kernels.MALFORMED
            columns = ArrowColumns(arrays, split.source.name, self.binding)
            batch = replace(lines, columns=JsonColumns(scanner.values, plain_fields, columns))
            yield batch.take(np.flatnonzero(states == kernels.VALID)) if states.any() else batch

    def _read_lines(self, split: Split, counters: RowCounters) -> Iterator[RowBatch]:
        for block in read_lines(split, _BLOCK_BYTES[self._content]):
            lines = split_lines(block, counters)
            for start in range(0, len(lines), _MAX_BATCH_ROWS):
                yield lines.take(np.arange(start, min(start + _MAX_BATCH_ROWS, len(lines))))

    def _get_plain_kinds(self, name: str) -> int:
        """Return the mask of the kinds of values that the column `name` reads without conversion."""
        if self.binding.null_values.get(name) or pa.types.is_list(self.schema.field(name).type):
            return 0
        if self.binding.types.get(name) == "token":
            return _PLAIN_TOKEN_KINDS & ~((name in self.binding.hex_columns) << syntax.INTEGER)
        return _PLAIN_NUMBER_KINDS if self.binding.types.get(name) == "number" else 0

    def _convert_values(self, name: str, values: JsonValues) -> tuple[pa.Array, np.ndarray | None]:
        """Return the text or token lists of `values` for the column `name`, and the mask of those that have none."""
        column_type = self.binding.types.get(name)
        if column_type == "number":
            return values.convert_to_text(json_conversion.AS_NUMBER)
        if column_type == "text":
            is_invalid = ~values.is_string_or_missing & (values.kinds != syntax.NAN)
            if self._content == "texts":
                is_invalid |= values.kinds == syntax.ABSENT
            return values.convert_to_text(json_conversion.AS_TEXT)[0], is_invalid
        sampled_type = self.schema.field(name).type
        if pa.types.is_list(sampled_type) or (pa.types.is_null(sampled_type) and syntax.ARRAY in values.kinds):
            return values.convert_to_lists()
        conversion = json_conversion.AS_TOKEN if column_type == "token" else json_conversion.AS_TEXT
        return values.convert_to_text(conversion, name in self.binding.hex_columns)

    def _describe_invalid_value(self, name: str, values: JsonValues, row: int) -> str:
        field = f"the field {quote_value(self._keys[name])}"
        if values.kinds[row] == syntax.ABSENT:
            return f"{field} is absent; an empty text is null or an empty string"
        if self.binding.types.get(name) == "text":
            return f"{field} should be of type string, not {_KIND_NAMES.get(values.kinds[row], 'number')}"
        is_list = pa.types.is_list(self.schema.field(name).type)
        expected = "an array of strings or integers" if is_list else "a string, an integer or a boolean"
        return f"{field} is {quote_value(values.texts.get_bytes(row))}, but should be {expected}"


def _infer_type(values: JsonValues, location: str) -> pa.DataType:
    """Return the narrowest type that holds `values`."""
    data_type = values.convert_to_type(None, location).type
    return pa.string() if data_type == pa.large_binary() else data_type


def _describe_syntax_error(line: bytes) -> str:
    try:
        if isinstance(json.loads(line.decode(errors="replace"), strict=False), dict):
            raise RecursionError
    except ValueError as error:
        return f"the line is not one valid JSON object: {str(error).replace('line 1 ', '')}"
    except RecursionError:
        return f"the line nests objects and arrays more than {kernels.MAX_DEPTH} deep, which is the limit"
    return f"expected one whole JSON object, found {quote_value(line)}"


def _sample_types(source: Source, request: ReadRequest) -> dict[str, pa.DataType]:
    """Return the fields in the first lines of `source`, by dotted name, each with the type of its first value."""
    types: dict[str, pa.DataType] = {}
    blocks = read_lines(Split(0, source, 0, None, 1 << 62, source.size), _SAMPLE_BLOCK_BYTES)
    for block in itertools.islice(blocks, _MAX_SAMPLE_BLOCKS):
        for line in block.data[: block.size].tobytes().split(b"\n"):
            with contextlib.suppress(ValueError, RecursionError):
                record = json.loads(line.decode(errors="replace"), strict=False, parse_constant=lambda _: None)
                _collect_types(record if isinstance(record, dict) else {}, "", types)
        with contextlib.suppress(FeatmillError):
            fields = request.bind_names(list(types), source.name).fields.values()
            sampled_types = list(types.values())
            if not any(pa.types.is_null(sampled_types[index]) for index in fields):
                break
    return types


def _collect_types(record: dict[str, Any], prefix: str, types: dict[str, pa.DataType]) -> None:
    """Add the fields of `record`, nested ones included, to `types`, unless they already have a type there."""
    for key, value in record.items():
        name = prefix + key
        if name not in types or (value is not None and types[name] is pa.null()):
            types[name] = _SAMPLE_TYPES.get(type(value), pa.null())
        if isinstance(value, dict) and prefix.count(".") < _MAX_SAMPLE_DEPTH:
            _collect_types(value, f"{name}.", types)
