"""Shuffle in bounded memory: spill rows into buckets by their random keys, then sort and write each bucket range."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from featmill.engine.checkpoint import StagedParts
from featmill.engine.context import JobContext
from featmill.engine.exchange import route_spills
from featmill.engine.executor import BroadcastHandle
from featmill.engine.sampling import Sampler
from featmill.engine.task import Task, create_attempt_path
from featmill.engine.transformer import OutputBatch, RowTransformer
from featmill.io import filesystem
from featmill.io.commit.manifest import Part
from featmill.io.layout import Layout, count_rows, from_arrow
from featmill.io.writers.parts import SplitParts
from featmill.metrics import Metrics

_BUCKET_BITS = 12
_BUCKET_COUNT = 1 << _BUCKET_BITS
_SPILL_BYTES = 1 << 26
_MAX_PART_BYTES = 1 << 27
_BYTES_PER_WRITE = 1 << 19
_LIST_ITEM_BYTES = 4
# Record fields beside the output columns, which cannot have these names.
_KEY = " key"
_SUBSET = " subset"


@dataclass(frozen=True)
class _Spill:
    """A file of rows in bucket order: the NumPy columns as records, then one Arrow IPC message for each bucket."""

    path: str
    record_type: np.dtype
    arrow_schema: pa.Schema
    # Where each bucket starts, in bytes, among the records and among the Arrow messages.
    record_offsets: np.ndarray
    arrow_offsets: np.ndarray
    # As `record_offsets`, plus the items of list columns. Unlike the messages, it does not depend on where spills end.
    content_offsets: np.ndarray


class _SpillWriter:
    def __init__(self, directory: str) -> None:
        self.spills: list[_Spill] = []
        self._directory = directory
        self._records: np.ndarray = np.empty(0)
        self._arrow_batches: list[pa.RecordBatch] = []
        self._row_count = 0
        self._arrow_bytes = 0

    def write(self, batch: OutputBatch) -> None:
        """Copy the rows of `batch` into the buffer, spilling it first if it is full."""
        self.write_columns({**batch.columns, _KEY: batch.sample.shuffle_keys, _SUBSET: batch.sample.subsets})

    def write_columns(self, columns: dict[str, Any]) -> None:
        """As `write`, for `columns` that include the shuffle key."""
        row_count = len(columns[_KEY])
        fixed = {name: values for name, values in columns.items() if isinstance(values, np.ndarray)}
        arrow = {name: pa.concat_arrays([values]) for name, values in columns.items() if isinstance(values, pa.Array)}
        buffered_bytes = (self._row_count + row_count) * self._records.itemsize + self._arrow_bytes
        if buffered_bytes > _SPILL_BYTES:
            self.flush()
        if row_count > len(self._records):
            fields = [(name, values.dtype, values.shape[1:]) for name, values in fixed.items()]
            record_type = np.dtype(fields, align=True)
            self._records = np.zeros(max(row_count, _SPILL_BYTES // record_type.itemsize), record_type)
        for name, values in fixed.items():
            self._records[name][self._row_count : self._row_count + row_count] = values
        if arrow:
            self._arrow_batches.append(pa.record_batch(arrow))
            self._arrow_bytes += self._arrow_batches[-1].nbytes
        self._row_count += row_count

    def flush(self) -> None:
        """Write the buffered rows as one spill."""
        if not self._row_count:
            return
        buckets = (self._records[_KEY][: self._row_count] >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint16)
        order = np.argsort(buckets, kind="stable")
        row_offsets = np.searchsorted(buckets[order], np.arange(_BUCKET_COUNT + 1))
        message_sizes = np.zeros(_BUCKET_COUNT + 1, np.int64)
        item_offsets = np.zeros(_BUCKET_COUNT + 1, np.int64)
        schema = pa.schema([])
        path = f"{self._directory}/shuffle-{len(self.spills)}"
        with filesystem.open_output(path) as stream:
            for rows in _slice_order(order, self._records.itemsize):
                stream.write(_take_records(self._records, rows).view(np.uint8))
            if self._arrow_batches:
                (ordered,) = pa.Table.from_batches(self._arrow_batches).take(order).combine_chunks().to_batches()
                schema = ordered.schema
                for column in ordered:
                    if pa.types.is_list(column.type):
                        item_offsets += from_arrow(column.offsets)[row_offsets]
                for bucket in np.flatnonzero(np.diff(row_offsets)):
                    message = ordered[row_offsets[bucket] : row_offsets[bucket + 1]].serialize()
                    message_sizes[bucket + 1] = stream.write(message)
        record_offsets = row_offsets * self._records.itemsize
        content_offsets = record_offsets + item_offsets * _LIST_ITEM_BYTES
        self.spills.append(
            _Spill(path, self._records.dtype, schema, record_offsets, np.cumsum(message_sizes), content_offsets)
        )
        self._arrow_batches = []
        self._row_count = 0
        self._arrow_bytes = 0


def write_shuffled_parts(
    context: JobContext, transformer: RowTransformer, sampler: Sampler, format_name: str
) -> StagedParts:
    """Write all rows in the order of their shuffle keys. --split-size decides only where parts end."""
    staged = StagedParts([], transformer.create_metrics())
    spills: list[_Spill] = []
    task_function = partial(_spill_rows, context.broadcast(transformer), sampler)
    for task_spills, metrics in context.run_pass("Featurizing", task_function).results:
        spills += task_spills
        staged.metrics.merge(metrics)
    if not spills:
        return staged
    offsets = sum((spill.content_offsets for spill in spills), np.zeros(_BUCKET_COUNT + 1, np.int64))
    part_indexes = (offsets[1:] - 1).clip(0) // min(context.settings.split_size, _MAX_PART_BYTES)
    boundaries = [0, *(np.flatnonzero(np.diff(part_indexes)) + 1).tolist(), _BUCKET_COUNT]
    bucket_ranges = list(enumerate(itertools.starmap(range, itertools.pairwise(boundaries))))
    routed_spills = route_spills(context, spills, [buckets for _, buckets in bucket_ranges], _combine_spills)
    write = partial(
        _write_part, context.broadcast(routed_spills), format_name, transformer.layout, context.scratch_directory
    )
    for parts in context.map_grouped("Shuffling", write, bucket_ranges, np.diff(offsets[boundaries]).tolist()):
        staged.parts.extend(parts)
    return staged


def _spill_rows(handle: BroadcastHandle[RowTransformer], sampler: Sampler, task: Task) -> tuple[list[_Spill], Metrics]:
    writer = _SpillWriter(task.directory)
    metrics = handle.value.create_metrics()
    for split, counters in task:
        for batch in handle.value.transform(split, counters, sampler, metrics):
            if row_count := count_rows(batch.columns):
                writer.write(batch)
                counters.written += row_count
    writer.flush()
    metrics.flush()
    return writer.spills, metrics


def _combine_spills(spills: list[_Spill], buckets: range, directory: str) -> list[_Spill]:
    records, arrow_columns = _read_buckets(spills, buckets.start, buckets.stop)
    writer = _SpillWriter(directory)
    if len(records):
        columns = {name: records[name] for name in records.dtype.names or ()}
        writer.write_columns(columns | {name: arrow_columns[name].chunk(0) for name in arrow_columns.column_names})
    writer.flush()
    return writer.spills


def _write_part(
    handle: BroadcastHandle[list[list[_Spill]]], format_name: str, layout: Layout, parent: str, item: tuple[int, range]
) -> list[tuple[str, Part]]:
    part_index, buckets = item
    if not (spills := handle.value[part_index]):
        return []
    writer = SplitParts(create_attempt_path(parent), part_index, format_name, layout)
    # Kept columns can outweigh the records many times, so a part is sorted in ranges that fit in memory.
    offsets = np.sum(
        [(spill.record_offsets + spill.arrow_offsets)[buckets.start : buckets.stop] for spill in spills], 0
    )
    range_indexes = (offsets - offsets[0]) // _MAX_PART_BYTES
    boundaries = [buckets.start, *(buckets.start + 1 + np.flatnonzero(np.diff(range_indexes))), buckets.stop]
    for start, stop in itertools.pairwise(boundaries):
        records, arrow_columns = _read_buckets(spills, start, stop)
        row_bytes = (records.nbytes + arrow_columns.nbytes) // max(len(records), 1)
        for rows in _slice_order(np.argsort(records[_KEY]), row_bytes):
            taken = _take_records(records, rows)
            batch = {
                column.name: np.ascontiguousarray(taken[column.name])
                if column.name in (records.dtype.names or ())
                else arrow_columns[column.name].chunk(0).take(rows)
                for column in layout.columns
            }
            writer.write(batch, subsets=taken[_SUBSET] if _SUBSET in (records.dtype.names or ()) else None)
    return [(writer.directory, part) for part in writer.finish()]


def _read_buckets(spills: list[_Spill], start: int, stop: int) -> tuple[np.ndarray, pa.Table]:
    """Return the records and the Arrow columns of the buckets from `start` to `stop`."""
    sizes = [int(spill.record_offsets[stop] - spill.record_offsets[start]) for spill in spills]
    content = np.empty(sum(sizes), np.uint8)
    batches: list[pa.RecordBatch] = []
    for spill, size, end in zip(spills, sizes, itertools.accumulate(sizes), strict=True):
        if not size:
            continue
        with filesystem.open_input(spill.path) as stream:
            stream.seek(spill.record_offsets[start])
            if stream.readinto(content[end - size : end]) != size:
                raise OSError(f"{spill.path} is truncated")
            if spill.arrow_schema.names:
                stream.seek(spill.record_offsets[-1] + spill.arrow_offsets[start])
                messages = stream.read_buffer(spill.arrow_offsets[stop] - spill.arrow_offsets[start])
                reader = pa.ipc.MessageReader.open_stream(messages)
                batches += [pa.ipc.read_record_batch(message, spill.arrow_schema) for message in reader]
    arrow_columns = pa.Table.from_batches(batches, spills[0].arrow_schema).combine_chunks()
    return content.view(spills[0].record_type), arrow_columns


def _slice_order(order: np.ndarray, row_bytes: int) -> Iterator[np.ndarray]:
    """Yield slices of `order` whose rows, of `row_bytes` each, fit in the CPU cache."""
    step = max(1, _BYTES_PER_WRITE // max(row_bytes, 1))
    return (order[start : start + step] for start in range(0, len(order), step))


def _take_records(records: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # As bytes, NumPy copies a record in one move instead of field by field.
    content = records.view(np.uint8).reshape(len(records), records.itemsize)
    return content.take(rows, axis=0).ravel().view(records.dtype)
