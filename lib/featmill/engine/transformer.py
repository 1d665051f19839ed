"""The part of a job that runs in tasks: from a split's rows to batches of output columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sized
from typing import Generic, NamedTuple, TypeVar

from featmill.engine.sampling import Sample, Sampler
from featmill.io.layout import Batch, Layout
from featmill.io.readers.base import Split
from featmill.io.row_counters import RowCounters
from featmill.metrics import Metrics

M = TypeVar("M", bound=Metrics)

# Yields batches of a split's valid rows, and records all other rows in the counters. It is sent to the tasks.
RowReader = Callable[[Split, RowCounters], Iterator[Sized]]


class OutputBatch(NamedTuple):
    """Rows to write. `sample` has one entry for each; `chunk_index` selects the part within a streamed file."""

    columns: Batch
    sample: Sample
    chunk_index: int


class RowTransformer(ABC, Generic[M]):
    """Holds the fitted state, and is broadcast to the tasks."""

    layout: Layout

    @abstractmethod
    def create_metrics(self) -> M:
        """Return empty metrics."""

    @abstractmethod
    def transform(self, split: Split, counters: RowCounters, sampler: Sampler, metrics: M) -> Iterator[OutputBatch]:
        """Yield the output rows of `split` and update `metrics`. Call `sampler.sample` once for each input batch.

        Several splits may share `metrics`, which the caller flushes.
        """
