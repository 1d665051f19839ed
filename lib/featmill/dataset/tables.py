"""Tables of numbers in CSV, Parquet and .npy files."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from featmill.dataset.egb_sources import list_column_names
from featmill.egb.layout import Shape, get_max_exact_integer
from featmill.errors import FeatmillError, quote_value
from featmill.io import filesystem
from featmill.io.compression import open_content
from featmill.io.layout import to_arrow
from featmill.io.parquet_files import open_parquet, read_row_groups
from featmill.io.readers.base import Source
from featmill.io.readers.csv_dialect import decode_fields, sample_csv
from featmill.io.readers.digit_groups import refuse_grouped_digits
from featmill.io.readers.request import ReadOptions
from featmill.io.readers.totals_row import TOTALS_ROW_CAUSE, TotalsRowDetector
from featmill.io.writers.npy import encode_array_header
from featmill.io.writers.parquet import ROW_GROUP_BYTES, choose_batch_rows

_BLOCK_BYTES = 1 << 22
_MIN_BLOCK_ROWS = 16
_LENIENT = ReadOptions(encoding_errors="replace")
_BAD_CELL = re.compile(
    r"In CSV column #(\d+): Row #(\d+): CSV conversion error to \w+: invalid value '(.*)'", re.DOTALL
)


class Table:
    """A file with a `schema`. Where it names no columns, they are "0", "1" and so on."""

    schema: pa.Schema
    has_names = True
    # Whether its types say how precise its numbers are.
    is_typed = True

    def __init__(self, source: Source) -> None:
        self.path = source.path

    def read_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches that have at least the columns `names`."""
        raise NotImplementedError


class ParquetTable(Table):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        with open_parquet(self.path) as file:
            schema = file.schema_arrow
        # pandas saves its row labels as a column.
        self.schema = pa.schema(field for field in schema if not field.name.startswith("__index_level_"))

    def read_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        return read_row_groups(self.path, names, lambda group: choose_batch_rows(group, _BLOCK_BYTES // 4))


class NpyTable(Table):
    has_names = False

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        with filesystem.open_input(self.path) as file, _translate_errors(self.path):
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
            )
            shape, self._is_column_major, self._dtype = read_header(file)
            self._data_offset = file.tell()
        if len(shape) not in (1, 2) or 0 in shape[1:] or self._dtype.kind not in "biuf" or self._dtype.itemsize > 8:
            raise FeatmillError(f"{self.path}: holds {self._dtype} of shape {shape}; save a table of plain numbers")
        self._row_count = shape[0]
        self._width = shape[1] if len(shape) == 2 else 1
        if source.size != self._data_offset + self._row_count * self._width * self._dtype.itemsize:
            raise FeatmillError(f"{self.path}: the size is not that of an array of shape {shape}; write it again")
        self._native_dtype = np.dtype(np.uint8) if self._dtype.kind == "b" else self._dtype.newbyteorder("=")
        self.schema = pa.schema((str(index), pa.from_numpy_dtype(self._native_dtype)) for index in range(self._width))

    def read_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        size = self._dtype.itemsize
        step = max(_MIN_BLOCK_ROWS, _BLOCK_BYTES // (self._width * size))
        with filesystem.open_input(self.path) as file:

            def read_values(start: int, count: int) -> np.ndarray:
                content = file.read_at(count * size, self._data_offset + start * size)
                return np.frombuffer(content, self._dtype).astype(self._native_dtype, copy=False)

            for start in range(0, self._row_count, step):
                count = min(step, self._row_count - start)
                if self._is_column_major:
                    yield to_arrow({name: read_values(int(name) * self._row_count + start, count) for name in names})
                else:
                    rows = read_values(start * self._width, count * self._width).reshape(count, self._width)
                    yield to_arrow({name: rows[:, int(name)] for name in names})


class CsvTable(Table):
    is_typed = False

    def __init__(self, source: Source, has_header: bool | None, decimal_point: bool) -> None:
        super().__init__(source)
        self._compression = source.compression
        with open_content(self.path, self._compression) as stream:
            head = stream.read(_BLOCK_BYTES)
        sample = sample_csv(head, ReadOptions())
        filled = [row for row in sample.rows if any(map(str.strip, row.fields))]
        self._separator = sample.dialect.separator.decode()
        if not filled or b"\0" in filled[0].content or len(self._separator) > 1:
            raise FeatmillError(f"{self.path}: this is not EGB, Parquet, .npy or CSV in UTF-8; check the file")
        rows = [[field.strip() for field in decode_fields(row.fields, _LENIENT, self.path)] for row in filled]
        title_count = 0 if has_header is False else _count_titles(rows)
        self._lines_above = filled[title_count].line_number - 1
        rows = rows[title_count:]
        self.has_names = self._is_header(rows) if has_header is None else has_header
        fields = rows[0]
        data_rows = rows[self.has_names :]
        self._fields = fields if self.has_names else [str(index) for index in range(len(fields))]
        # A separator at the end of each line makes no column, but only a header can show that.
        self._has_trailing_separator = self.has_names and not fields[-1] and all(fields[:-1])
        if not self.has_names and not any(row[-1] for row in data_rows):
            raise FeatmillError(
                f"{self.path}: the lines end in a separator, which could be an empty last column; remove it, or add a"
                " header line"
            )
        self.schema = pa.schema(
            (name, pa.float64()) for name in self._fields[: len(fields) - self._has_trailing_separator]
        )
        # Where points group digits, the comma is the decimal mark and so separates no columns.
        self._sample_rows = [] if decimal_point or self._separator == "," else data_rows
        self._totals_row = TotalsRowDetector(data_rows) if self.has_names else None

    def _is_header(self, rows: list[list[str]]) -> bool:
        fields = rows[0]
        location = f"{self.path}: line {self._lines_above + 1}"
        numbered = [str(index) for index in range(len(fields))]
        if len(fields) > 1 and fields in (numbered, ["", *numbered[:-1]]):
            raise FeatmillError(f"{location} could be column numbers or a row; add --header or --no-header")
        if all(map(_is_number, fields)):
            return False
        if number := next(filter(_is_number, filter(None, fields)), None):
            word = next(itertools.filterfalse(_is_number, fields))
            raise FeatmillError(
                f"{location} has both words, such as {quote_value(word)}, and numbers, such as {number}; add"
                " --header if it names the columns, or else --no-header"
            )
        if fields[0] and _count_filled(fields) == 1 < _count_filled(next(filter(_has_number, rows), [])):
            raise FeatmillError(
                f"{location} is {quote_value(fields[0])}, which does not name each column; remove it, or name them"
            )
        return True

    def read_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        refuse_grouped_digits(self._sample_rows, [(name, self._fields.index(name)) for name in names], self.path)
        skipped_count = self._lines_above + self.has_names
        read_options = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=_BLOCK_BYTES, skip_rows=skipped_count, column_names=self._fields
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self._separator,
            newlines_in_values=True,
            ignore_empty_lines=False,  # or they would be left out of a message's line number
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        )
        types = dict.fromkeys(self._fields, pa.binary()) | dict.fromkeys(names, pa.float64())
        types |= {"": pa.null()} if self._has_trailing_separator else {}
        convert_options = pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        last_row: list[float | bytes | None] = []
        with open_content(self.path, self._compression) as stream, _translate_errors(self.path, self._fields):
            for batch in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
                # Spreadsheets save an empty row as separators alone.
                if all(column.null_count for column in batch):
                    batch = batch.filter(np.any([column.is_valid() for column in batch], axis=0))
                last_row = [column[-1].as_py() for column in batch] if len(batch) else last_row
                yield batch
        cells = [b"%f" % cell if isinstance(cell, float) else cell or b"" for cell in last_row]
        if self._totals_row and self._totals_row.is_match(cells):
            raise FeatmillError(f"{self.path}: {TOTALS_ROW_CAUSE}")


def write_npy(stream: pa.NativeFile, shape: Shape, blocks: Iterable[np.ndarray]) -> None:
    stream.write(encode_array_header(shape.dtype, (shape.row_count, shape.width)))
    for rows in blocks:
        stream.write(rows.astype(shape.dtype, copy=False))


def write_csv(stream: pa.NativeFile, shape: Shape, blocks: Iterable[np.ndarray]) -> None:
    names = list_column_names(shape)
    stream.write(",".join(names).encode() + b"\n")
    for columns in _transpose_blocks(shape, blocks, _BLOCK_BYTES):
        # The shortest decimal representation of a large float32 is another integer.
        is_large = (np.abs(columns) > get_max_exact_integer(shape.dtype)).any(axis=1)
        widened = [
            column.astype(np.float64) if large else column for column, large in zip(columns, is_large, strict=True)
        ]
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(to_arrow(dict(zip(names, widened, strict=True))), stream, options)


def write_parquet(stream: pa.NativeFile, shape: Shape, blocks: Iterable[np.ndarray]) -> None:
    names = list_column_names(shape)
    schema = pa.schema(pa.field(name, pa.from_numpy_dtype(shape.dtype), nullable=False) for name in names)
    with pyarrow.parquet.ParquetWriter(stream, schema, compression="zstd", use_dictionary=False) as writer:
        for columns in _transpose_blocks(shape, blocks, ROW_GROUP_BYTES):
            arrays = to_arrow(dict(zip(names, columns, strict=True))).columns
            writer.write_batch(pa.RecordBatch.from_arrays(arrays, schema=schema))


def _transpose_blocks(shape: Shape, blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Yield `blocks` transposed, about `size` bytes at a time, in one reused array."""
    columns = np.empty((shape.width, max(size // shape.row_bytes, 2 * shape.block_rows + 1)), shape.dtype)
    row_count = 0
    for rows in blocks:
        if row_count + len(rows) > columns.shape[1]:
            yield columns[:, :row_count]
            row_count = 0
        columns[:, row_count : row_count + len(rows)] = rows.T
        row_count += len(rows)
    if row_count:
        yield columns[:, :row_count]


def _count_titles(rows: list[list[str]]) -> int:
    """Return how many of `rows` precede the header. They have no number, and at most half as many cells as it."""
    text_rows = list(itertools.takewhile(lambda row: not _has_number(row), rows))
    widths = list(map(_count_filled, text_rows))
    header = widths.index(max(widths)) if widths else 0
    return header if all(2 * width <= widths[header] for width in widths[:header]) else 0


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _has_number(row: list[str]) -> bool:
    return any(map(_is_number, filter(None, row)))


def _is_number(field: str) -> bool:
    try:
        float(field or 0)
    except ValueError:
        return False
    return True


@contextlib.contextmanager
def _translate_errors(path: str, columns: Sequence[str] = ()) -> Iterator[None]:
    try:
        yield
    except (ValueError, SyntaxError) as error:
        cause = ascii(str(error)[:200])[1:-1].replace("Row #", "line ")
        if cell := _BAD_CELL.fullmatch(str(error)):
            cause = f"line {cell[2]}: column {quote_value(columns[int(cell[1])])} holds {quote_value(cell[3])}"
        raise FeatmillError(
            f"{path}: {cause}; EGB takes plain numbers such as 1200.5, so fix the file or name other --inputs"
        ) from None
