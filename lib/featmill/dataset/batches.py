"""NumPy batches from finished outputs, partitioned over the ranks of a distributed trainer."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from featmill.dataset.compatibility import require_compatible
from featmill.dataset.output import Output
from featmill.display import format_list
from featmill.errors import FeatmillError, UsageError
from featmill.io.commit.manifest import Part
from featmill.io.layout import Batch, count_rows, flatten_lists, from_arrow, slice_rows, take_rows

_SHUFFLE_WINDOW_BYTES = 1 << 25
# The first row may be far shorter than the others, if it holds lists.
_MIN_ROW_BYTES = 512
# Shuffled rows stay in the CPU cache until they are copied to a batch.
_SHUFFLED_BLOCK_ROWS = 2048

PathLike = str | os.PathLike[str]


class Ragged(NamedTuple):
    """Variable-length lists: row i is values[offsets[i] : offsets[i + 1]]."""

    values: np.ndarray
    offsets: np.ndarray


@dataclass(repr=False)
class Batches:
    """One rank's batches of the rows of `parts`. It can be iterated repeatedly, and has one length on every rank."""

    parts: list[tuple[Output, Part]]
    column_names: list[str]
    batch_size: int
    rank: int
    world_size: int
    shuffle_seed: int | None

    def __post_init__(self) -> None:
        total_rows = sum(part.rows for _, part in self.parts)
        self._start = total_rows * self.rank // self.world_size
        self._stop = total_rows * (self.rank + 1) // self.world_size
        self._batch_count = -(-total_rows // (self.world_size * self.batch_size))
        self.rows = self._stop - self._start

    def __len__(self) -> int:
        return self._batch_count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        blocks = self._read_blocks(self._start, self._stop)
        reader = _RowReader(blocks if self.shuffle_seed is None else self._shuffle_blocks(blocks))
        start = 0
        for step in range(1, len(self) + 1):
            # A rank that is one row short keeps one row back, so that its last batch is not empty.
            stop = max(min(step * self.batch_size, self.rows - (len(self) - step)), min(step, self.rows))
            batch = reader.read(stop - start) if stop > start else slice_rows(self._read_first_row(), 0, 0)
            yield {name: _to_numpy(values) for name, values in batch.items()}
            start = stop

    def _read_first_row(self) -> Batch:
        return _RowReader(self._read_blocks(0, 1)).read(1)

    def _read_blocks(self, start: int, stop: int) -> Iterator[Batch]:
        for output, part in self.parts:
            if max(start, 0) < min(stop, part.rows):
                for block in output.read_part(part, max(start, 0), min(stop, part.rows)):
                    yield {name: block[name] for name in self.column_names}
            start -= part.rows
            stop -= part.rows

    def _shuffle_blocks(self, blocks: Iterator[Batch]) -> Iterator[Batch]:
        generator = np.random.default_rng([self.shuffle_seed or 0, self.rank])
        reader = _RowReader(blocks)
        row_bytes = sum(values.nbytes for values in self._read_first_row().values())
        window_rows = max(self.batch_size, _SHUFFLE_WINDOW_BYTES // max(row_bytes, _MIN_ROW_BYTES))
        for start in range(0, self.rows, window_rows):
            row_count = min(window_rows, self.rows - start)
            window = reader.read(row_count)
            order = generator.permutation(row_count)
            for first in range(0, row_count, _SHUFFLED_BLOCK_ROWS):
                yield take_rows(window, order[first : first + _SHUFFLED_BLOCK_ROWS])


class _RowReader:
    """Copies rows out of `blocks`, whose buffers are reused."""

    def __init__(self, blocks: Iterator[Batch]) -> None:
        self._blocks = blocks
        self._block: Batch = {}
        self._block_rows = 0
        self._position = 0

    def read(self, row_count: int) -> Batch:
        """Return the next `row_count` rows."""
        columns: dict[str, Any] = {}
        offset = 0
        while offset < row_count:
            if self._position == self._block_rows:
                self._block = next(self._blocks)
                self._block_rows = count_rows(self._block)
                self._position = 0
            count = min(row_count - offset, self._block_rows - self._position)
            for name, values in slice_rows(self._block, self._position, self._position + count).items():
                if not isinstance(values, np.ndarray):
                    columns.setdefault(name, []).append(values)
                    continue
                if name not in columns:
                    columns[name] = np.empty((row_count, *values.shape[1:]), values.dtype)
                elif values.dtype != columns[name].dtype:
                    # A label may be integers in one output and fractions in another.
                    columns[name] = columns[name].astype(np.result_type(values, columns[name]))
                columns[name][offset : offset + count] = values
            offset += count
            self._position += count
        return {name: pa.concat_arrays(data) if isinstance(data, list) else data for name, data in columns.items()}


def batches(
    path: PathLike | Sequence[PathLike],
    batch_size: int = 1024,
    *,
    subset: str | None = None,
    rank: int = 0,
    world_size: int = 1,
    shuffle_seed: int | None = None,
    columns: Sequence[str] | None = None,
) -> Batches:
    """Return an iterable of dicts of NumPy arrays by column name. Together the `world_size` ranks get every row once.

    `path` is one output directory, or several whose ids do not conflict. `shuffle_seed`, which must be the same on
    every rank, shuffles the parts and then the rows within windows of about 32 MiB.
    """
    _require_integer("batch_size", batch_size, 1)
    _require_integer("world_size", world_size, 1)
    _require_integer("rank", rank, 0)
    _require_integer("shuffle_seed", shuffle_seed or 0, 0)
    if rank >= world_size:
        raise UsageError(f"rank is {rank}, but ranks start at 0 and world_size is {world_size}; give a lower rank")
    outputs = [Output(path)] if isinstance(path, str | os.PathLike) else list(map(Output, path))
    if not outputs:
        raise UsageError("path is an empty list; name at least one output directory")
    require_compatible(outputs)
    column_names = _select_columns(outputs, [columns] if isinstance(columns, str) else columns)
    parts = [(output, part) for output in outputs for part in output.list_parts(subset)]
    if len({(output.directory, part.path) for output, part in parts}) < len(parts):
        raise UsageError("path names an output twice, which would repeat its rows; name it once")
    if shuffle_seed is not None:
        parts = [parts[index] for index in np.random.default_rng(shuffle_seed).permutation(len(parts))]
    return Batches(parts, column_names, int(batch_size), int(rank), int(world_size), shuffle_seed)


def _require_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise UsageError(f"{name} is {value!r}; give an integer of at least {minimum}")


def _select_columns(outputs: Sequence[Output], requested: Sequence[str] | None) -> list[str]:
    """Return `requested`, by default all column names, after checking that each of `outputs` has them alike."""
    layouts = [{column.name: column for column in output.layout.columns} for output in outputs]
    names = list(requested or dict.fromkeys(name for layout in layouts for name in layout))
    for output, layout in zip(outputs, layouts, strict=True):
        for name in names:
            if name not in layout:
                raise UsageError(
                    f"{output.directory}: there is no column {name!r}; set columns to some of {format_list(layout)}"
                )
            if (layout[name].width, layout[name].names) != (layouts[0][name].width, layouts[0][name].names):
                raise FeatmillError(
                    f"{outputs[0].directory} and {output.directory} conflict: the column {name!r} has another width or"
                    " other features; write both with the same settings"
                )
    return names


def _to_numpy(values: np.ndarray | pa.Array) -> Any:
    if isinstance(values, np.ndarray):
        return values
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        items, offsets = flatten_lists(values)
        return Ragged(items.copy() if isinstance(items, np.ndarray) else _to_numpy(items), offsets)
    array = from_arrow(values)
    return array.copy() if isinstance(array, np.ndarray) else values.to_numpy(zero_copy_only=False, writable=True)
