"""Decode and hash DataRecords without Spark."""

import functools
import operator
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from featmill.datarecord import decoder, small_batches
from featmill.datarecord.feature_file import MODES, SAVED_FEATURES, read_feature_file
from featmill.datarecord.ids import feature_id
from featmill.datarecord.selection import select_features
from featmill.errors import FeatmillError
from featmill.io import filesystem
from featmill.io.commit.saved_state import locate_saved_state
from featmill.kernels.spans import Spans

_SCHEMA = pa.schema(
    (name, pa.list_(pa.from_numpy_dtype(dtype)))
    for name, dtype in (decoder.ENTRY_TYPES | {"labels": np.float32, "weights": np.float32}).items()
)
_MAX_LIST_VALUES = 2**31 - 1
_MIN_POOLED_ITEMS = 1 << 12


class HashedReader:
    """twml's hashed reader. A feature is given by its id or its name.

    `keep` maps features to codes, or lists features whose code is 0. With `keep_all`, every other feature but the
    labels and weights is kept too, with code 0.
    """

    def __init__(
        self,
        keep: Mapping[Any, int] | Iterable[int | str] = (),
        labels: Iterable[int | str] = (),
        weights: Iterable[int | str] = (),
        mode: str = "hash_valname",
        *,
        keep_all: bool = False,
    ) -> None:
        if mode not in MODES:
            raise FeatmillError(f"the mode is {mode!r}; it must be {' or '.join(MODES)}")
        kept_ids = _resolve_ids(keep, "keep")
        self.labels = _resolve_ids(labels, "labels")
        self.weights = _resolve_ids(weights, "weights")
        _require_one_role({"kept": kept_ids, "a label": self.labels, "a weight": self.weights})
        codes = (
            [_require_int64(code, "a code") for code in keep.values()]
            if isinstance(keep, Mapping)
            else [0] * len(kept_ids)
        )
        self.keep = dict(zip(kept_ids, codes, strict=True))
        self.mode = mode
        self.keep_all = bool(keep_all)
        self.roles = decoder.assign_roles(self.keep, self.labels, self.weights, self.keep_all, mode == MODES[0])
        # The kernel counts here, and nothing reads the counts, so threads may share it.
        self._occurrences = decoder.allocate_occurrences(self.roles)
        self._thread_state = threading.local()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return a reader for the feature file, or the hashed job's output directory, at `path`."""
        feature_file = read_feature_file(locate_saved_state(filesystem.resolve(path), "hashed", SAVED_FEATURES))
        selection = select_features(feature_file)
        return cls(
            selection.keep,
            selection.labels,
            selection.weights,
            feature_file.mode or MODES[0],
            keep_all=feature_file.keep_all,
        )

    def decode(self, records: "pa.Array | pa.ChunkedArray | Iterable[bytes]") -> pa.RecordBatch:
        """Return one row of list columns for each of `records`. An absent label is NaN, and an absent weight 0."""
        spans = _to_spans(records)
        if 0 < len(spans.starts) <= small_batches.MAX_ROWS:
            if not hasattr(self._thread_state, "decoder"):
                self._thread_state.decoder = small_batches.SmallBatchDecoder(self.roles, _SCHEMA)
            if (batch := self._thread_state.decoder.decode(spans)) is not None:
                return batch
        decoded = decoder.decode(spans, self.roles, self._occurrences, _allocate_from_pool)
        if decoded.errors.any():
            row = int(decoded.errors.nonzero()[0][0])
            raise FeatmillError(f"record {row + 1} (index {row}): {decoded.describe_error(spans, row)[1]}")
        if max(decoded.offsets[-1], decoded.targets.size) > _MAX_LIST_VALUES:
            raise FeatmillError("the records give over 2^31 - 1 entries, which is the limit; decode fewer at a time")
        offsets = decoded.offsets.astype(np.int32)
        columns = {
            name: to_list_array(_shrink_to_fit(flat_values), offsets)
            for name, flat_values in decoded.entries._asdict().items()
        }
        labels, weights = decoded.targets[:, : len(self.labels)], decoded.targets[:, len(self.labels) :]
        for name, rows in ("labels", labels), ("weights", weights):
            columns[name] = to_list_array(rows.ravel(), np.arange(len(offsets), dtype=np.int32) * rows.shape[1])
        return pa.RecordBatch.from_arrays(list(columns.values()), schema=_SCHEMA)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_reader, (self.keep, self.labels, self.weights, self.mode, self.keep_all)


def _unpickle_reader(
    keep: dict[int, int], labels: list[int], weights: list[int], mode: str, keep_all: bool
) -> HashedReader:
    return HashedReader(keep, labels, weights, mode, keep_all=keep_all)


def to_list_array(flat_values: np.ndarray, offsets: np.ndarray) -> pa.ListArray:
    """Return a list array that shares the memory of `flat_values` and the int32 `offsets`."""
    item_type, list_type = _get_arrow_types(flat_values.dtype)
    values = pa.Array.from_buffers(item_type, len(flat_values), [None, pa.py_buffer(flat_values)], 0)
    return pa.Array.from_buffers(list_type, len(offsets) - 1, [None, pa.py_buffer(offsets)], 0, children=[values])


@functools.cache
def _get_arrow_types(dtype: np.dtype) -> tuple[pa.DataType, pa.DataType]:
    return pa.from_numpy_dtype(dtype), pa.list_(pa.from_numpy_dtype(dtype))


def _allocate_from_pool(_: str, dtype: Any, size: int) -> np.ndarray:
    """Return an array from Arrow's pool, which reuses pages; page faults would cost more than decoding."""
    if size < _MIN_POOLED_ITEMS:
        return np.empty(size, dtype)
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def _shrink_to_fit(flat_values: np.ndarray) -> np.ndarray:
    """Return a copy of `flat_values` if it uses under half of its buffer, else itself."""
    return (
        flat_values.copy()
        if flat_values.base is not None and 2 * flat_values.nbytes < flat_values.base.nbytes
        else flat_values
    )


def _to_spans(records: Any) -> Spans:
    try:
        if not isinstance(records, bytes | bytearray | memoryview | str):
            return Spans.from_strings(records)
        cause = "it was given one value"
    except (pa.ArrowException, TypeError) as error:
        cause = str(error)
    raise FeatmillError(f"decode takes a list or an Arrow array of records, each as bytes ({cause})")


def _resolve_ids(features: Any, argument: str) -> list[int]:
    if isinstance(features, str | bytes) or not isinstance(features, Iterable):
        raise FeatmillError(f"`{argument}` is {features!r}; it must be a list of feature ids or names")
    return [
        feature_id(feature) if isinstance(feature, str) else _require_int64(feature, f"an id in `{argument}`")
        for feature in features
    ]


def _require_int64(value: Any, description: str) -> int:
    if not hasattr(value, "__index__") or not -(2**63) <= value < 2**63:
        raise FeatmillError(f"{description} is {value!r}; it must be a signed 64-bit integer")
    return operator.index(value)


def _require_one_role(ids_by_role: Mapping[str, list[int]]) -> None:
    counts = Counter(feature for ids in ids_by_role.values() for feature in ids)
    for feature, _ in (pair for pair in counts.most_common(1) if pair[1] > 1):
        roles = [role for role, ids in ids_by_role.items() if feature in ids]
        conflict = f"both {roles[0]} and {roles[1]}" if len(roles) > 1 else f"{roles[0]} twice"
        raise FeatmillError(f"the id {feature} is {conflict}; an id has one role, so list it once")
