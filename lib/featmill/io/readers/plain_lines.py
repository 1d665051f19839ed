"""Plain text, in which each line is a row with the one column `text`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from featmill.errors import FeatmillError
from featmill.io.format_detection import detect_file_type
from featmill.io.readers.base import Reader, Source, Split
from featmill.io.readers.batch import RowBatch, SpanColumns
from featmill.io.readers.lines import Block, read_lines
from featmill.io.readers.request import ReadRequest
from featmill.io.row_counters import RowCounters
from featmill.kernels.delimiter_scan import CARRIAGE_RETURN, find_line_feeds
from featmill.kernels.spans import Spans

LINE_COLUMN = "text"


class PlainLinesReader(Reader):
    name = "text"
    contents = ("texts",)

    @classmethod
    def detect(cls, source: Source, head: bytes, request: ReadRequest) -> bool:
        return detect_file_type(head) is None

    def __init__(self, source: Source, head: bytes, request: ReadRequest) -> None:
        if request.needs_named_columns:
            raise FeatmillError(
                f"{source.name}: the file is read as plain lines, whose only column is {LINE_COLUMN!r}; other columns"
                " need JSONL, CSV or Parquet"
            )
        self.binding = replace(request.bind_names([LINE_COLUMN], source.name), encoding=request.options.encoding)
        self.schema = pa.schema((name, pa.string()) for name in self.binding.fields)

    def read(self, split: Split, counters: RowCounters, schema: pa.Schema) -> Iterator[RowBatch]:
        for block in read_lines(split):
            yield split_lines(block, counters)


def split_lines(block: Block, counters: RowCounters) -> RowBatch:
    """Return the lines of `block` without their line ends, and count them as read."""
    line_feeds = find_line_feeds(block.data, block.size)
    starts = np.concatenate([[0], line_feeds[:-1] + 1])
    has_cr = (block.data[line_feeds - 1] == CARRIAGE_RETURN) & (line_feeds > starts)
    lines = Spans(block.data, starts, line_feeds - has_cr)
    line_numbers = np.arange(counters.lines + 1, counters.lines + 1 + len(starts))
    counters.lines += len(starts)
    counters.read += len(starts)
    positions = {"line": line_numbers, "offset": starts + block.offset}
    return RowBatch(SpanColumns(lines), positions, lines.get_bytes, block.chunk_index)
