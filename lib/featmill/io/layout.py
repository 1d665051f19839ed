"""The columns of a job's rows, independent of any file format."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

# Rows by column name: a NumPy array of shape (n,) or (n, width), or an Arrow array where lengths or types vary.
# The arrays may be reused buffers, so a consumer that keeps a batch must copy it.
Batch = Mapping[str, Any]


class Column(BaseModel, frozen=True):
    name: str
    # An ideal is a label. A kept column is passed through from the input.
    role: Literal["input", "ideal", "weight", "kept"]
    # None for a scalar or a variable-length list.
    width: int | None = None
    # A name for each of the `width` values, where they have names.
    names: tuple[str, ...] = ()
    # Set on id columns, which a format must store exactly.
    largest_id: int | None = None
    # Set on paired id and value columns: the number of leading features that are plain numbers, described by their
    # values. The others are tokens, described by their ids. None if that does not hold, as with a bucketized number.
    numeric: int | None = None
    # Set on a variable-length list, which a batch holds as an Arrow list array.
    is_list: bool = False
    # Set on labels that may be fractions. Otherwise multislot and npy store labels as int32.
    is_float: bool = False
    # Set on the only column of a packed output. A batch holds it as lists, which SplitParts concatenates and cuts into
    # rows of `width` ids. This id fills a part's last row.
    packing_pad_id: int | None = None

    @property
    def id_type(self) -> str:
        return "int32" if (self.largest_id or 0) < 1 << 31 else "int64"

    @property
    def value_count(self) -> int:
        return 1 if self.width is None else self.width


class Layout(BaseModel, frozen=True):
    """Columns in Parquet's order. An EGB row is the inputs, the ideals, then the weight or 1."""

    columns: tuple[Column, ...]

    @property
    def is_paired(self) -> bool:
        """Whether the first two inputs are the ids and the values of the same features."""
        inputs = self.select_columns("input")
        return len(inputs) > 1 and bool(inputs[0].names) and inputs[0].names == inputs[1].names

    def select_columns(self, role: str) -> list[Column]:
        """Return the columns that have `role`."""
        return [column for column in self.columns if column.role == role]

    def count_values(self, role: str) -> int:
        """Return the total width of the columns that have `role`."""
        return sum(column.value_count for column in self.select_columns(role))


def count_rows(batch: Batch) -> int:
    """Return the number of rows in `batch`."""
    return len(next(iter(batch.values())))


def take_rows(batch: Batch, rows: np.ndarray) -> Batch:
    """Return a copy of the rows of `batch` at the indexes `rows`."""
    return {
        name: values.take(rows, axis=0) if isinstance(values, np.ndarray) else values.take(rows)
        for name, values in batch.items()
    }


def slice_rows(batch: Batch, start: int, stop: int) -> Batch:
    """Return a view of the rows of `batch` from `start` to `stop`."""
    return {name: values[start:stop] for name, values in batch.items()}


def to_arrow(batch: Batch) -> pa.RecordBatch:
    """Return `batch` as Arrow, sharing contiguous memory. An (n, width) array becomes a column of fixed-size lists."""
    return pa.RecordBatch.from_arrays([_to_arrow_array(values) for values in batch.values()], list(batch))


def from_arrow(values: pa.Array) -> Any:
    """Return a NumPy view of numbers or fixed-size lists of numbers without nulls, and any other `values` unchanged."""
    is_matrix = pa.types.is_fixed_size_list(values.type)
    flat = values.flatten() if is_matrix else values
    if values.null_count or flat.null_count or not (pa.types.is_integer(flat.type) or pa.types.is_floating(flat.type)):
        return values
    # Array.to_numpy would import pandas.
    kind = "f" if pa.types.is_floating(flat.type) else "i" if pa.types.is_signed_integer(flat.type) else "u"
    size = flat.type.byte_width
    array = np.frombuffer(flat.buffers()[1] or b"", f"{kind}{size}", len(flat), flat.offset * size if len(flat) else 0)
    return array.reshape(len(values), values.type.list_size) if is_matrix else array


def flatten_lists(lists: pa.ListArray | pa.LargeListArray) -> tuple[np.ndarray, np.ndarray]:
    """Return a view of the numbers in `lists`, and its offsets as int64 from 0."""
    offsets = from_arrow(lists.offsets).astype(np.int64)
    return from_arrow(lists.values[offsets[0] : offsets[-1]]), offsets - offsets[0]


def to_list_array(values: np.ndarray, offsets: np.ndarray) -> pa.ListArray:
    """Return the lists values[offsets[i] : offsets[i + 1]], sharing the memory of `values`."""
    return pa.ListArray.from_arrays(_to_arrow_array(offsets.astype(np.int32)), _to_arrow_array(values))


def _to_arrow_array(values: np.ndarray | pa.Array) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return values
    # pyarrow.array would import pandas, and takes longer than featurizing a line.
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    flat = pa.Array.from_buffers(_get_arrow_type(values.dtype), values.size, buffers)
    if values.ndim == 1:
        return flat
    return pa.Array.from_buffers(_get_arrow_type(values.dtype, values.shape[1]), len(values), [None], children=[flat])


@functools.cache
def _get_arrow_type(dtype: np.dtype, width: int | None = None) -> pa.DataType:
    item_type = pa.from_numpy_dtype(dtype)
    return item_type if width is None else pa.list_(item_type, width)
