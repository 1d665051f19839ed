"""Conversions between the tokenizer's arguments, its backends and Arrow.

The common cases build arrays from buffers, because `pyarrow.array` imports pandas.
"""

import contextlib
import io
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from featmill.errors import FeatmillError

if TYPE_CHECKING:
    from featmill.kernels.spans import Spans

_MAX_IDS = 2**31 - 1
_MIN_CONVERTED_ROWS = 256
_BINARY = pa.large_binary()
_ID = pa.int32()
_ID_LIST = pa.list_(_ID)

# The libraries take a list, and the kernels take Spans, without a copy. Only an Arrow array has nulls.
TextBatch: TypeAlias = "list[str] | list[bytes] | Spans | pa.LargeBinaryArray"


class EncodedBatch(NamedTuple):
    """Text i has the int32 ids[offsets[i] : offsets[i + 1]]."""

    ids: np.ndarray
    offsets: np.ndarray


def compute_offsets(sizes: Iterable[int]) -> np.ndarray:
    """Return 0 followed by the running totals of `sizes`, as int64."""
    return np.fromiter(itertools.accumulate(sizes, initial=0), np.int64)


def join_ids(buffers: Iterable[Any]) -> EncodedBatch:
    """Return the batch in which each text has the int32 ids of one of `buffers`."""
    stream = io.BytesIO()
    byte_offsets = compute_offsets(map(stream.write, buffers))
    ids = np.frombuffer(stream.getbuffer(), np.int32)
    return EncodedBatch(ids, byte_offsets // ids.itemsize)


def to_text_batch(texts: Any) -> TextBatch:
    """Return `texts` unchanged if it is Spans or a list of only str or only bytes, and otherwise as one Arrow array."""
    # Importing the class would import Numba.
    is_spans = isinstance(texts, tuple) and hasattr(texts, "to_arrow")
    return texts if is_spans or _is_uniform_list(texts) else to_binary_array(texts)


def to_binary_array(texts: Any) -> pa.LargeBinaryArray:
    """Return `texts` as one Arrow array. It is an iterable, an Arrow array, or an object with `to_arrow`."""
    if isinstance(texts, str | bytes):
        raise FeatmillError("a tokenizer takes a list of texts; put the one text in a list")
    try:
        if _is_uniform_list(texts):
            stream = io.BytesIO()
            offsets = compute_offsets(map(stream.write, _iter_bytes(texts)))
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(stream.getvalue())]
            return pa.Array.from_buffers(_BINARY, len(texts), buffers)
        if hasattr(texts, "to_arrow"):
            texts = texts.to_arrow()
        if not isinstance(texts, pa.Array | pa.ChunkedArray):
            texts = pa.array(texts, _BINARY, from_pandas=True)
        array = texts if texts.type == _BINARY else texts.cast(_BINARY)
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise _create_text_error(error) from None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def list_texts(texts: TextBatch) -> list[bytes]:
    """Return `texts` as a list, with b"" for null."""
    if isinstance(texts, list):
        try:
            return list(_iter_bytes(texts))
        except UnicodeError as error:
            raise _create_text_error(error) from None
    array = to_binary_array(texts)
    return (array.fill_null(b"") if array.null_count else array).to_pylist()


def to_id_lists(rows: Any) -> pa.ListArray | None:
    """Return `rows` as an Arrow array of lists of non-null integers, or None if it has other values.

    Python and NumPy rows are converted only if there are at least _MIN_CONVERTED_ROWS.
    """
    if isinstance(rows, list | np.ndarray) and len(rows) >= _MIN_CONVERTED_ROWS and _starts_with_id_list(rows):
        with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):
            rows = pa.array(list(rows))
    return rows if _is_id_list_array(rows) else None


def list_rows(array: pa.Array) -> list:
    """Return `array.to_pylist()`. Lists of ids are converted through NumPy, which is several times faster."""
    if not _is_id_list_array(array) or not len(array) or array.null_count:
        return array.to_pylist()
    ids = array.values.to_numpy()
    return [ids[start:end].tolist() for start, end in itertools.pairwise(array.offsets.to_numpy().tolist())]


def measure_texts(texts: TextBatch, max_size: int) -> tuple[int, bool]:
    """Return the total size of `texts`, and whether one exceeds `max_size`. A str is measured in characters."""
    if isinstance(texts, list):
        total_size = sum(map(len, texts))
        return total_size, total_size > max_size and max(map(len, texts)) > max_size
    if isinstance(texts, pa.Array):
        sizes = np.diff(np.frombuffer(texts.buffers()[1], np.int64)[texts.offset : texts.offset + len(texts) + 1])
    else:
        sizes = texts.ends - texts.starts
    return int(sizes.sum()), bool(sizes.max(initial=0) > max_size)


def to_list_array(batch: EncodedBatch, texts: TextBatch) -> pa.ListArray:
    """Return the ids of `batch` as a list array that is null wherever `texts` is."""
    if len(batch.ids) > _MAX_IDS:
        raise FeatmillError(f"one call gives at most {_MAX_IDS:,} ids; encode fewer texts at a time")
    values = pa.Array.from_buffers(_ID, len(batch.ids), [None, pa.py_buffer(batch.ids)])
    validity = texts.is_valid().buffers()[1] if isinstance(texts, pa.Array) and texts.null_count else None
    offsets = pa.py_buffer(batch.offsets.astype(np.int32))
    return pa.Array.from_buffers(_ID_LIST, len(batch.offsets) - 1, [validity, offsets], children=[values])


def _starts_with_id_list(rows: list | np.ndarray) -> bool:
    return isinstance(rows[0], list | np.ndarray) and not any(isinstance(item, str | bytes) for item in rows[0][:1])


def _is_id_list_array(array: Any) -> bool:
    is_list = isinstance(array, pa.ListArray | pa.LargeListArray)
    return is_list and pa.types.is_integer(array.type.value_type) and not array.values.null_count


def _is_uniform_list(texts: Any) -> bool:
    return isinstance(texts, list) and set(map(type, texts)) in ({str}, {bytes})


def _iter_bytes(texts: list) -> Iterable[bytes]:
    return map(str.encode, texts) if isinstance(texts[0], str) else texts


def _create_text_error(cause: Exception) -> FeatmillError:
    return FeatmillError(f"each text is a str, bytes or null ({cause})")
