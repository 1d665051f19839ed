"""Write each split's parts with a checkpoint, so that a rerun keeps the splits that were finished."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel

from featmill.engine.context import JobContext
from featmill.engine.executor import BroadcastHandle
from featmill.engine.sampling import Sampler
from featmill.engine.task import Task
from featmill.engine.transformer import RowTransformer
from featmill.errors import FeatmillError
from featmill.io import filesystem
from featmill.io.commit.manifest import InnerPath, OutputFile, Part, are_unchanged, describe_file
from featmill.io.commit.output_directory import OutputDirectory
from featmill.io.layout import count_rows
from featmill.io.listing import require_unchanged
from featmill.io.row_counters import RowCounters
from featmill.io.versioned import VersionedModel
from featmill.io.writers.parts import SplitParts, get_staged_name
from featmill.metrics import Metrics

_CHECKPOINT_DIRECTORY = "finished"
# Small splits share a checkpoint file, which would otherwise cost as much as they do.
_BYTES_PER_CHECKPOINT = 1 << 24


class StagedParts(NamedTuple):
    """The parts of a pass, each with the directory that holds it, and the merged metrics of their rows."""

    parts: list[tuple[str, Part]]
    metrics: Metrics


class _FinishedSplit(BaseModel):
    counters: RowCounters
    parts: list[Part]
    rejected_files: list[OutputFile]

    def list_files(self) -> list[OutputFile]:
        """Return the split's files, with their paths in the attempt's directory."""
        staged = [part.model_copy(update={"path": get_staged_name(part.path)}) for part in self.parts]
        return [*staged, *self.rejected_files]

    def list_paths(self) -> list[str]:
        return [f"{self.counters.directory}/{file.path}" for file in self.list_files()]


class _Checkpoint(VersionedModel):
    """Splits that are kept or written again together, since `metrics` is their total."""

    attempt: InnerPath
    splits: list[_FinishedSplit]
    metrics: dict[str, Any]

    def count_bytes(self) -> int:
        return sum(file.bytes for split in self.splits for file in split.list_files())

    def is_intact(self) -> bool:
        """A power failure can leave a file with the right size and the wrong bytes, so this reads the files."""
        return all(are_unchanged(split.counters.directory, split.list_files()) for split in self.splits)


def write_missing_parts(
    context: JobContext, transformer: RowTransformer, sampler: Sampler, format_name: str, directory: str
) -> tuple[StagedParts, int]:
    """Write the splits that have no intact checkpoint under `directory`.

    Returns all parts, and the number of splits that were kept from an earlier run.
    """
    kept = _read_checkpoints(directory, context.output)
    if kept:
        sizes = [checkpoint.count_bytes() for checkpoint in kept]
        are_intact = context.map_grouped("Checking earlier parts", _Checkpoint.is_intact, kept, sizes)
        kept = list(itertools.compress(kept, are_intact))
        count = len(_list_splits(kept))
        context.progress.log_message(f"Keeping {count:,} of {len(context.splits):,} splits from an earlier run")
    input_indexes = {source.path: index for index, source in enumerate(context.sources)}
    task_function = partial(_write_splits, context.broadcast(transformer), sampler, format_name, input_indexes)
    kept_counters = [split.counters for split in _list_splits(kept)]
    written = context.run_pass("Featurizing", task_function, directory, kept_counters)
    # A kept split is written again if it started at a wrong offset. Such a split has a checkpoint of its own.
    kept = [
        checkpoint
        for checkpoint in kept
        if all(split.counters is written.split_counters[split.counters.split_index] for split in checkpoint.splits)
    ]
    staged = StagedParts([], transformer.create_metrics())
    staged.parts.extend((split.counters.directory, part) for split in _list_splits(kept) for part in split.parts)
    for checkpoint in kept:
        staged.metrics.merge(staged.metrics.model_validate(checkpoint.metrics))
    for result in written.results:
        staged.parts.extend(result.parts)
        staged.metrics.merge(result.metrics)
    return staged, len(_list_splits(kept))


def _list_splits(checkpoints: Sequence[_Checkpoint]) -> list[_FinishedSplit]:
    return [split for checkpoint in checkpoints for split in checkpoint.splits]


def _write_splits(
    handle: BroadcastHandle[RowTransformer],
    sampler: Sampler,
    format_name: str,
    input_indexes: dict[str, int],
    task: Task,
) -> StagedParts:
    transformer = handle.value
    staged = StagedParts([], transformer.create_metrics())
    pending: list[_FinishedSplit] = []
    pending_bytes = 0
    metrics = transformer.create_metrics()
    for (split, counters), next_split in itertools.zip_longest(task, task.splits[1:]):
        source = split.source
        writer = SplitParts(task.directory, split.index, format_name, transformer.layout, input_indexes[source.path])
        for batch in transformer.transform(split, counters, sampler, metrics):
            writer.write(batch.columns, batch.chunk_index, batch.sample.subsets)
            counters.written += count_rows(batch.columns)
        parts = writer.finish()
        counters.close()
        require_unchanged(filesystem.FileStatus(source.path, source.size, source.modified_ns))
        pending.append(_describe_split(counters, parts))
        staged.parts.extend((task.directory, part) for part in parts)
        pending_bytes += split.size
        is_full = pending_bytes >= min(split.chunk_bytes, _BYTES_PER_CHECKPOINT)
        if is_full or next_split is None or split.start or next_split.start:
            metrics.flush()
            attempt = filesystem.get_name(task.directory)
            checkpoint = _Checkpoint(attempt=attempt, splits=pending, metrics=metrics.model_dump())
            checkpoint.write(f"{task.pass_directory}/{_CHECKPOINT_DIRECTORY}/{split.index}-{attempt}.json")
            staged.metrics.merge(metrics)
            metrics = transformer.create_metrics()
            pending = []
            pending_bytes = 0
    return staged


def _describe_split(counters: RowCounters, parts: list[Part]) -> _FinishedSplit:
    names = [filesystem.get_name(counters.rejected_rows_path)] if counters.rejected else []
    return _FinishedSplit(
        counters=RowCounters(**asdict(counters)),
        parts=parts,
        rejected_files=[describe_file(counters.directory, name) for name in names],
    )


def _read_checkpoints(directory: str, output: OutputDirectory) -> list[_Checkpoint]:
    """Return checkpoints of earlier runs in `directory` that share no split, in input order. Delete all other files."""

    def read_checkpoint(path: str) -> _Checkpoint | None:
        # The splits of a corrupt checkpoint are written again.
        with contextlib.suppress(FeatmillError):
            if checkpoint := _Checkpoint.read(path):
                for split in checkpoint.splits:
                    split.counters = replace(split.counters, directory=f"{directory}/{checkpoint.attempt}")
                return checkpoint
        return None

    existing = {file.path for file in filesystem.list_files(directory)}
    paths = sorted(path for path in existing if path.startswith(f"{directory}/{_CHECKPOINT_DIRECTORY}/"))
    kept = []
    kept_indexes: set[int] = set()
    referenced = set(paths)
    for checkpoint in filter(None, filesystem.map_requests(read_checkpoint, paths, directory)):
        indexes = {split.counters.split_index for split in checkpoint.splits}
        files = {path for split in checkpoint.splits for path in split.list_paths()}
        if indexes and kept_indexes.isdisjoint(indexes) and existing.issuperset(files):
            kept.append(checkpoint)
            kept_indexes |= indexes
            referenced |= files
    output.remove_files(list(existing - referenced))
    return sorted(kept, key=lambda checkpoint: checkpoint.splits[0].counters.split_index)
