"""The planner: divide input files into splits that depend on the input and the split size alone."""

import os
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from featmill.display import format_list
from featmill.errors import FeatmillError, UsageError
from featmill.io import filesystem
from featmill.io.compressed_ranges import INDEXABLE_CODECS
from featmill.io.compression import SIGNATURE_BYTES, detect_compression, estimate_content_bytes, open_content
from featmill.io.filesystem import FileStatus
from featmill.io.format_detection import HEAD_BYTES, PARQUET_MAGIC, check_text_content
from featmill.io.readers.base import Reader, Source, Split, TableOrigin
from featmill.io.readers.buffered import open_buffer
from featmill.io.readers.decoding import Codec, is_ascii_compatible
from featmill.io.readers.request import ReadRequest
from featmill.io.readers.shared_header import check_column_order, read_header_file, share_header
from featmill.io.stores import CONCURRENT_REQUESTS

MAX_SPLITS = 1_000_000
# More threads than cores only contend for the interpreter lock.
_LOCAL_PLANNING_THREADS = min(os.cpu_count() or 1, 16)
_TYPICAL_COMPRESSION_RATIO = 4
# Among more compressed files than this, whole files are enough tasks.
_MAX_RANGED_FILES = 256
_MAX_FULLY_DETECTED_FILES = 256
_UNBOUNDED_OFFSET = 1 << 62


def plan_splits(
    files: Sequence[FileStatus],
    split_size: int,
    request: ReadRequest,
    table_origins: Mapping[str, TableOrigin] | None = None,
    partition_values: Mapping[str, Mapping[str, str | None]] | None = None,
) -> tuple[list[Source], list[Split]]:
    """Return a source for each of `files`, with its reader for `request`, and all their splits in order.

    `partition_values` has the partition columns of each file that has any, by its path.
    """
    from featmill.io.readers.partitions import create_partitioned_reader, infer_partition_types  # imports Numba

    total_bytes = sum(file.size for file in files)
    _check_split_count(max(total_bytes // split_size, len(files)))
    partitions = infer_partition_types([(partition_values or {}).get(file.path, {}) for file in files])

    sibling_readers: dict[Hashable, Reader] = {}

    def get_sibling_key(index: int) -> Hashable:
        path = files[index].path
        return filesystem.get_parent(path), os.path.splitext(path)[1], *partitions[index].items()

    def plan_file(request: ReadRequest, index: int) -> tuple[Source, list[Split]]:
        source, head = read_head(files[index])
        source = replace(source, table_origin=(table_origins or {}).get(source.path))
        options = request.options
        if not is_ascii_compatible(options.encoding) and not head.startswith(PARQUET_MAGIC):
            source = replace(source, codec=Codec(options.encoding, options.encoding_errors))
            request = request.with_options(encoding="utf-8")
            with open_buffer(source, 0, HEAD_BYTES) as window:
                head = window.peek(window.fill())
        if not head:
            return source, []
        sibling = sibling_readers.get(get_sibling_key(index))
        if sibling and sibling.fits_sibling(head):
            check_text_content(source.name, head, source.compression)
            source = replace(source, reader=sibling)
        else:
            source = replace(source, reader=create_partitioned_reader(source, head, request, partitions[index]))
        is_large = source.size > max(split_size // _TYPICAL_COMPRESSION_RATIO, total_bytes // _MAX_RANGED_FILES)
        if is_large and source.compression in INDEXABLE_CODECS and source.reader.is_splittable and not source.codec:
            return source, _plan_compressed_ranges(source, split_size)
        return source, list(source.reader.plan_splits(source, split_size))

    request = read_header_file(files[0].path, request)
    first_index = next((index for index, file in enumerate(files) if file.size), 0)
    plans = [plan_file(request, index) for index in range(first_index + 1)]
    request = share_header(plans[-1][0], request)
    is_local = all(filesystem.is_local(file.path) for file in files)
    with ThreadPoolExecutor(_LOCAL_PLANNING_THREADS if is_local else CONCURRENT_REQUESTS) as pool:
        indexes = range(len(plans), len(files))
        # Detection takes milliseconds, so among many files one in each directory stands for those that resemble it.
        has_many_files = len(files) > _MAX_FULLY_DETECTED_FILES
        samples = {get_sibling_key(index): index for index in indexes if has_many_files}
        sampled = dict(zip(samples.values(), pool.map(partial(plan_file, request), samples.values()), strict=True))
        sibling_readers.update((key, sampled[index][0].reader) for key, index in samples.items())
        plans += pool.map(lambda index: sampled.get(index) or plan_file(request, index), indexes)
    check_column_order([source for source, _ in plans])
    _require_present_columns([source for source, _ in plans if source.reader.has_rows])
    splits = [split for _, file_splits in plans for split in file_splits]
    if not splits:
        raise FeatmillError(f"{files[0].path}: the input is empty; check the step that writes it")
    _check_split_count(len(splits))
    return [source for source, _ in plans], [replace(split, index=index) for index, split in enumerate(splits)]


def exceeds_content_bytes(splits: Sequence[Split], limit: int) -> bool:
    """Return whether the uncompressed size of `splits` is estimated to be over `limit` bytes."""
    total = sum(split.size for split in splits)
    for split in splits:
        if total <= limit and split.source.compression and not split.start:
            total += estimate_content_bytes(split.source.path, split.source.compression) - split.source.size
    return total > limit


def read_head(file: FileStatus) -> tuple[Source, bytes]:
    """Return the source for `file`, without a reader, and its first HEAD_BYTES uncompressed bytes."""
    with filesystem.open_input(file.path) as stream:
        head = stream.read(HEAD_BYTES)
    if compression := detect_compression(head[:SIGNATURE_BYTES], file.path):
        with open_content(file.path, compression) as stream:
            head = stream.read(HEAD_BYTES)
    return Source(*file, compression), head


def _plan_compressed_ranges(source: Source, split_size: int) -> list[Split]:
    """Return the ranges that the uncompressed file would have.

    Its size is unknown until it has been read, so the ranges cover twice the estimate, and the last is unbounded.
    """
    estimate = estimate_content_bytes(source.path, source.compression)
    split_count = 2 * estimate // split_size + 1
    _check_split_count(split_count)
    offsets = [*range(0, split_count * split_size, split_size), _UNBOUNDED_OFFSET]
    stored_offsets = [min(offset, estimate) * source.size // estimate for offset in offsets]
    return [
        Split(
            0, source, offsets[index], offsets[index + 1], split_size, stored_offsets[index + 1] - stored_offsets[index]
        )
        for index in range(split_count)
    ]


def _require_present_columns(sources: Sequence[Source]) -> None:
    """Raise FeatmillError if a column is absent from the sampled rows of all `sources`."""
    if sources and (names := frozenset.intersection(*(source.reader.binding.absent_columns for source in sources))):
        raise FeatmillError(
            f"{sources[0].name}: there is no column {format_list(sorted(names), 3)} in the first rows of any file;"
            " check the names, or describe this log under [[columns]] in the settings file, which `featmill init FILE`"
            " proposes"
        )


def _check_split_count(split_count: int) -> None:
    if split_count > MAX_SPLITS:
        raise UsageError(f"the input would make over {MAX_SPLITS:,} splits, which is the limit; raise --split-size")
