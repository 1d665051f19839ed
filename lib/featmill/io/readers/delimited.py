"""Delimited text: TSV, CSV and their dialects."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from featmill.errors import FeatmillError
from featmill.io import filesystem
from featmill.io.format_detection import detect_file_type, get_bom_size
from featmill.io.readers.base import Reader, Source, Split
from featmill.io.readers.batch import RowBatch
from featmill.io.readers.csv_dialect import CsvSample, SampledRow, decode_fields, sample_csv
from featmill.io.readers.decoding import describe_decode_error
from featmill.io.readers.delimited_parser import DelimitedParser, RowFormat
from featmill.io.readers.digit_groups import refuse_grouped_digits
from featmill.io.readers.lines import BLOCK_BYTES, Block, LineReader, open_lines
from featmill.io.readers.request import CsvDialect, FieldLayout, ReadOptions, ReadRequest, Row, count_usual_fields
from featmill.io.readers.totals_row import TOTALS_ROW_CAUSE, TotalsRowDetector
from featmill.io.row_counters import RowCounters, RowError

_TABLE_SUFFIX = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_COMPARED_LINES = 32
_GROUPED_DIGITS = re.compile(rb"\.\d{3}\b")
_BLANK_ROWS = re.compile(rb"[\s,;|]*")
_DIGIT = re.compile("[0-9]")
_COLUMN_NAME = re.compile(r"\s*[^\W\d][\w .:/()%#-]{0,40}")


class DelimitedReader(Reader):
    """A quoted field may hold line breaks, so a split guesses where its first row starts. The engine verifies that."""

    name = "csv"
    contents = ("table", "texts")

    @classmethod
    def detect(cls, source: Source, head: bytes, request: ReadRequest) -> bool:
        options = request.options
        if detect_file_type(head) not in (None, "cr text"):
            return False
        if options.input_format:
            return options.input_format == cls.name
        if request.content == "table" or request.needs_named_columns or options.separator or options.header:
            return True
        if options.shared_header and options.shared_header.directory == filesystem.get_parent(source.path):
            return True
        if not _TABLE_SUFFIX.search(source.path):
            return False
        # A file of sentences may well be named .csv, so only a header makes it a table.
        rows = [row.fields for row in sample_csv(head, options).rows]
        return any(map(_is_header, [rows[0], rows[request.find_header(rows) or 0]]))

    def __init__(self, source: Source, head: bytes, request: ReadRequest) -> None:
        options = request.options
        sample = sample_csv(head, options, request.expected_field_count)
        header_row, header = _find_header(source, sample, request)
        data_start = header_row.end_offset if header_row else 0
        stored_rows = [row for row in sample.rows if row.end_offset > data_start and any(row.fields)]
        rows = [row.fields for row in stored_rows]
        location = f"{source.name}: line {header_row.line_number}" if header_row else source.name
        if header is not None and _has_row_names(header, stored_rows):
            header = ["", *header]
        separator = sample.dialect.separator.decode()
        self._header_error = _check_header_encoding(header_row, options) if header_row else None
        try:
            binding = request.bind_rows(header, rows, separator, location)
        except FeatmillError:
            if not self._header_error:
                raise
            raise FeatmillError(f"{location}: {self._header_error.cause}") from None
        if header and self._header_error and any("\ufffd" in header[index] for index in binding.fields.values()):
            raise FeatmillError(f"{location}: {self._header_error.cause}")
        if header and header[-1] and len(rows) > 1 and all(row[len(header) :] == [""] for row in rows):
            binding = replace(binding, field_count=len(header) + 1, has_trailing_separator=True)
        layout = FieldLayout(
            filesystem.get_parent(source.path), sample.dialect, header, count_usual_fields(rows or [header or []])
        )
        hint = f"(--allow-short-rows accepts that){binding.short_row_hint}"
        self.binding = replace(binding, short_row_hint=hint, layout=layout, encoding=options.encoding)
        self.schema = pa.schema(
            (name, pa.float64() if binding.types.get(name) == "number" else pa.string()) for name in binding.fields
        )
        self.has_rows = bool(rows) or not (sample.is_whole_file or header is None)
        numeric = [(name, index) for name, index in binding.fields.items() if binding.types.get(name) == "number"]
        number_fields = tuple(i for _, i in numeric if any(_DIGIT.search(row[i]) for row in rows if i < len(row)))
        stored_header = header_row.content if header_row else b""
        self._format = RowFormat(sample.dialect, self.binding, stored_header, options.allow_short_rows, number_fields)
        self._data_start = data_start
        self._totals_row = TotalsRowDetector(rows) if header else None
        has_quotes = sample.dialect.has_quoted_fields or any(b"\n" in row.content for row in stored_rows)
        self._expects_line_breaks = has_quotes and not options.single_line_rows
        self._header_line_count = header_row.line_number + header_row.content.count(b"\n") if header_row else 0
        if not options.decimal_point and request.content == "table":
            refuse_grouped_digits(rows, numeric, source.path)
        self._shape = self._describe_shape(head)

    def fits_sibling(self, head: bytes) -> bool:
        return self._shape is not None and self._describe_shape(head) == self._shape

    def _describe_shape(self, head: bytes) -> tuple[int, bool] | None:
        """Return the separator count of the rows in `head`, and whether they all end in a separator.

        Returns None unless they are regular, have this file's header or none, and hold nothing that detection examines.
        """
        separator = self._format.dialect.separator
        lines = head.split(b"\n", _COMPARED_LINES)[:-1]
        text = b"\n".join(lines)
        counts = {line.count(separator) for line in lines}
        has_special_bytes = b'"' in head or b"\r" in head or get_bom_size(head) or separator + b" " in text
        if len(lines) < 3 or len(counts) > 1 or has_special_bytes or _GROUPED_DIGITS.search(text):
            return None
        if self._data_start:
            has_same_start = lines[0] == self._format.header and self._data_start == len(lines[0]) + 1
        else:
            fields = lines[0].split(separator)
            numbers = b"".join(fields[index] for index in self._format.number_fields if index < len(fields))
            has_same_start = numbers.translate(None, b"-.").isdigit()
        return (counts.pop(), all(line.endswith(separator) for line in lines[1:])) if has_same_start else None

    def read(self, split: Split, counters: RowCounters, schema: pa.Schema) -> Iterator[RowBatch]:
        dialect = self._format.dialect
        if not split.start:
            counters.read += self._header_line_count
            counters.lines += self._header_line_count
            counters.skip("header", self._header_line_count - bool(self._header_error))
            if self._header_error:
                counters.reject(self._header_error)
        row_start = self._data_start if split.start <= self._data_start else split.row_start
        offset = max(0, (row_start or split.start) - 1) if split.start else 0
        with open_lines(split, offset, BLOCK_BYTES, dialect.has_cr_line_ends) as lines:
            if row_start is not None:
                lines.skip_to(row_start)
            elif not lines.skip_line():
                return
            elif self._expects_line_breaks and lines.peek_block():
                lines.window.consume(_guess_row_start(lines.window.peek(lines.measure_lines()), dialect))
            counters.start_offset = lines.window.offset
            yield from _read_rows(lines, self._format, self._totals_row, counters)
            counters.end_offset = lines.window.offset


def _read_rows(
    lines: LineReader, row_format: RowFormat, totals_row: TotalsRowDetector | None, counters: RowCounters
) -> Iterator[RowBatch]:
    parser = DelimitedParser(row_format)
    separator = row_format.dialect.separator
    is_final = False
    while block := lines.peek_block():
        if is_final:
            block = _cut_first_line(block, lines)
        batch, size = parser.parse(block, counters, lines.measure_lines(), is_final)
        last_row = len(batch) - 1
        if (
            totals_row
            and len(batch)
            and _is_end_of_rows(lines, size)
            and totals_row.is_match(batch.get_content(last_row).split(separator))
        ):
            counters.defer(batch.create_error(last_row, "totals row", TOTALS_ROW_CAUSE))
            batch = batch.take(np.arange(last_row))
        yield batch
        lines.window.consume(size)
        # The first row is still open at the end of the window. If that cannot grow, its quotes are never closed.
        is_final = not size and not lines.read_more()


def _is_end_of_rows(lines: LineReader, size: int) -> bool:
    """Return whether the file has only blank rows after the next `size` bytes of `lines`."""
    window = lines.window
    return window.end < window.capacity and bool(_BLANK_ROWS.fullmatch(window.buffer, window.start + size, window.end))


def _cut_first_line(block: Block, lines: LineReader) -> Block:
    window = lines.window
    return block._replace(size=window.buffer.index(b"\n", window.start) + 1 - window.start)


def _guess_row_start(text: bytes, dialect: CsvDialect) -> int:
    """Return the offset of the first row in the whole lines `text`, which is right for well-formed CSV."""
    if dialect.escape:
        text = re.sub(re.escape(dialect.escape) + b"[^\n]", b"__", text)
    # A lone quotation mark opens a field if an ordinary byte follows it, and closes one if such a byte precedes it.
    ordinary = rb'[^"\r\n %b]' % re.escape(dialect.separator)
    evidence = re.search(rb'"(?:(?<!"")(?=%b)|(?<=%b")(?!")(?P<closing>))' % (ordinary, ordinary), text)
    if not evidence:
        return 0
    is_inside = (text.count(b'"', 0, evidence.start()) % 2 == 1) != (evidence["closing"] is not None)
    offset = 0
    while is_inside and offset < len(text):
        end = text.index(b"\n", offset) + 1
        is_inside = text.count(b'"', offset, end) % 2 == 0
        offset = end
    return offset


def _find_header(source: Source, sample: CsvSample, request: ReadRequest) -> tuple[SampledRow | None, Row | None]:
    """Return the file's header row, if it has one, and the column names, which may be those of another file."""
    options = request.options
    rows = [row.fields for row in sample.rows]
    index = None if options.header is False else request.find_header(rows)
    if index is not None:
        return sample.rows[index], decode_fields(rows[index], options._replace(encoding_errors="replace"), source.name)
    shared = options.shared_header
    if shared and shared.directory == filesystem.get_parent(source.path):
        return None, shared.header if shared.shape == (sample.dialect.separator, count_usual_fields(rows)) else None
    return None, None


def _check_header_encoding(header_row: SampledRow, options: ReadOptions) -> RowError | None:
    """Return the error that makes `header_row` a bad row, if it does not decode."""
    try:
        header_row.content.decode(options.encoding, options.encoding_errors)
    except UnicodeDecodeError as error:
        cause = describe_decode_error("header", error)
        return RowError("bad encoding", cause, header_row.content, {"line": header_row.line_number})
    return None


def _has_row_names(header: Row, rows: Sequence[SampledRow]) -> bool:
    """Return whether `rows` start with a field that `header` lacks, such as R's row names or a pandas index."""
    names = {row.fields[0] for row in rows}
    return (
        len(names) == len(rows) > 1
        and all(len(row.fields) == len(header) + 1 for row in rows)
        and any(row.fields[-1] for row in rows)
        and (all(row.content.startswith(b'"') for row in rows) or all(map(str.isdecimal, names)))
    )


def _is_header(row: Row) -> bool:
    """Return whether `row` looks like the names of several columns. An index column may be unnamed."""
    return len(set(row)) == len(row) > 1 and all(map(_COLUMN_NAME.fullmatch, row if row[0] else row[1:]))
