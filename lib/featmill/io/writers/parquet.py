"""Parquet parts."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from featmill.io import filesystem
from featmill.io.layout import Batch, Column, Layout, from_arrow, to_arrow
from featmill.io.parquet_files import open_parquet, read_row_groups, report_corrupt_data
from featmill.io.writers.base import ChecksumWriter, FileFactory, PartWriter

if TYPE_CHECKING:
    from pyarrow.parquet import RowGroupMetaData

    from featmill.io.writers.parquet_encoder import NumericEncoder

ROW_GROUP_BYTES = 1 << 25
_READ_VALUES = 1 << 18
# A part with smaller row groups is read by pyarrow, which is slower but needs no import of Numba.
_MIN_KERNEL_VALUES = 1 << 21


class ParquetWriter(PartWriter):
    title = "Parquet"
    supports_lists = True
    supports_passthrough = True
    supports_weights = True
    is_read_by_directory = True

    def __init__(self, layout: Layout, create_file: FileFactory) -> None:
        self._file = create_file(".parquet")
        self._layout = layout
        self._encoder: NumericEncoder | _ArrowEncoder | None = None

    def write(self, batch: Batch) -> None:
        if self._encoder is None:
            from featmill.io.writers.parquet_encoder import NumericEncoder  # imports Numba

            if NumericEncoder.accepts(batch, self._layout):
                self._encoder = NumericEncoder(self._file, batch, ROW_GROUP_BYTES)
            else:
                self._encoder = _ArrowEncoder(self._file, to_arrow(batch).schema)
        self._encoder.write(batch)

    def finish(self) -> None:
        if self._encoder:
            self._encoder.finish()

    @classmethod
    def read_part(cls, stem: str, layout: Layout, start: int, stop: int) -> Iterator[Batch]:
        path = f"{stem}.parquet"
        first_group = 0
        first_row = 0
        with open_parquet(path) as file:
            metadata = file.metadata
        while first_group < metadata.num_row_groups and first_row + metadata.row_group(first_group).num_rows <= start:
            first_row += metadata.row_group(first_group).num_rows
            first_group += 1
        names = [column.name for column in layout.columns]
        groups = range(first_group, metadata.num_row_groups)
        if groups and _count_values(metadata.row_group(0)) >= _MIN_KERNEL_VALUES:
            blocks = _read_with_kernels(path, names, groups)
        else:
            blocks = read_row_groups(path, names, choose_batch_rows, groups)
        for block in blocks:
            if rows := block[max(start - first_row, 0) : stop - first_row]:
                yield {column.name: _get_column(rows, column) for column in layout.columns}
            first_row += len(block)
            if first_row >= stop:
                return


class _ArrowEncoder:
    """Writes batches of any `schema` to `file` through pyarrow.

    A dictionary pays for scalars and for variable-length lists of ids; on other lists it mostly costs time.
    """

    def __init__(self, file: ChecksumWriter, schema: pa.Schema) -> None:
        import pyarrow.parquet  # slow to import

        scalars = [field.name for field in schema if not pa.types.is_nested(field.type)]
        lists = [field for field in schema if pa.types.is_list(field.type) or pa.types.is_large_list(field.type)]
        ids = [f"{field.name}.list.element" for field in lists if not pa.types.is_floating(field.type.value_type)]
        self._writer = pyarrow.parquet.ParquetWriter(
            file,
            schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=scalars + ids,
            write_statistics=scalars,
        )
        self._batches: list[pa.RecordBatch] = []
        self._buffered_bytes = 0

    def write(self, batch: Batch) -> None:
        view = to_arrow(batch)
        if view.nbytes >= ROW_GROUP_BYTES:
            self._batches.append(view)
            self._write_row_group()
            return
        # Concatenating one array copies it, into memory that Arrow's pool reuses.
        copy = pa.RecordBatch.from_arrays([pa.concat_arrays([column]) for column in view], schema=view.schema)
        self._batches.append(copy)
        self._buffered_bytes += copy.get_total_buffer_size()
        if self._buffered_bytes >= ROW_GROUP_BYTES:
            self._write_row_group()

    def finish(self) -> None:
        if self._batches:
            self._write_row_group()
        self._writer.close()

    def _write_row_group(self) -> None:
        self._writer.write_table(pa.Table.from_batches(self._batches))
        self._batches = []
        self._buffered_bytes = 0


def choose_batch_rows(group: "RowGroupMetaData", value_count: int = _READ_VALUES) -> int:
    """Return how many rows of the row group `group` hold about `value_count` values."""
    return max(1, value_count * group.num_rows // max(_count_values(group), 1))


def _count_values(group: "RowGroupMetaData") -> int:
    return sum(group.column(index).num_values for index in range(group.num_columns))


def _read_with_kernels(path: str, names: list[str], groups: range) -> Iterator[pa.RecordBatch]:
    """As `read_row_groups`, with the input readers' page decoder."""
    from featmill.io.readers.encoded_array import decode_array
    from featmill.io.readers.parquet_columns import BatchLimits, ColumnReader

    with filesystem.open_input(path) as stream, report_corrupt_data(path):
        file = open_parquet(path, stream)
        limits = BatchLimits(choose_batch_rows(file.metadata.row_group(0), 4 * _READ_VALUES), ROW_GROUP_BYTES // 8)
        reader = ColumnReader(stream, file, [(name,) for name in names], limits)
        for index in groups:
            for fields in reader.read_batches(index):
                yield pa.RecordBatch.from_arrays([decode_array(fields[(name,)]) for name in names], names)


def _get_column(rows: pa.RecordBatch, column: Column) -> object:
    # A kept column may have nulls in one block and none in the next, so it stays an Arrow array throughout.
    return rows[column.name] if column.role == "kept" else from_arrow(rows[column.name])
