"""The click-log job's fit: one pass that feeds the training rows to every transform."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from featmill.display import format_list
from featmill.engine.aggregation import reduce_counts
from featmill.engine.context import JobContext
from featmill.engine.executor import BroadcastHandle
from featmill.engine.job import JobSummary
from featmill.engine.sampling import Sampler
from featmill.engine.task import Task
from featmill.errors import FeatmillError
from featmill.io.readers.base import Split
from featmill.io.row_counters import RowCounters
from featmill.io.token_counts import CountPartition, Spill
from featmill.jobs.criteo.dictionary import Dictionary, DictionaryInfo
from featmill.jobs.criteo.drift import compute_numeric_ranges, require_no_drift, require_same_columns
from featmill.jobs.criteo.float_ids import check_notations, check_vocabulary
from featmill.jobs.criteo.folds import describe_training_input, mark_training_rows
from featmill.jobs.criteo.history import MAX_ROW_COUNTS, History, LineFormat
from featmill.jobs.criteo.lineage import compute_input_digests, list_manifest_inputs, require_same_dictionary
from featmill.jobs.criteo.metrics import CriteoMetrics
from featmill.jobs.criteo.overlap import compute_fingerprints
from featmill.jobs.criteo.rows import Rows
from featmill.jobs.criteo.settings import CriteoSettings
from featmill.jobs.criteo.token_samples import MAX_SAMPLE_ROWS, sample_tokens
from featmill.transforms.base import Transform
from featmill.transforms.pipeline import create_transforms
from featmill.transforms.schema import Schema
from featmill.transforms.token_options import TargetOptions

R = TypeVar("R")


class FitInput(NamedTuple):
    context: JobContext
    settings: CriteoSettings
    read_rows: Callable[[Split, RowCounters], Iterator[Rows]]
    is_labelled: bool


class _TaskResult(NamedTuple):
    metrics: CriteoMetrics
    # One for each transform.
    accumulators: list[Any]


@dataclass(frozen=True)
class _FitPass:
    """The task of a pass over the training rows outside the files `counted_paths`."""

    schema: Schema
    read_rows: Callable[[Split, RowCounters], Iterator[Rows]]
    sampler: Sampler
    counted_paths: set[str]
    # The transforms that have folds, and can reject a training row.
    fold_transforms: list[Transform]

    def accumulate_rows(self, handle: BroadcastHandle[Sequence[Transform]], task: Task) -> _TaskResult:
        """Return the metrics of the training rows of `task`, and the accumulators of the transforms in `handle`."""
        transforms = handle.value
        metrics = CriteoMetrics.create_empty(self.schema)
        accumulators = [
            transform.create_accumulator(f"{task.directory}/{index}", task.input_bytes)
            for index, transform in enumerate(transforms)
        ]
        for split, counters in task:
            for rows in filter(len, self._read_training_rows(split, counters, metrics)):
                metrics.add_rows(rows)
                for transform, accumulator in zip(transforms, accumulators, strict=True):
                    transform.update(accumulator, rows)
        metrics.flush()
        for transform, accumulator in zip(transforms, accumulators, strict=True):
            transform.flush(accumulator)
        return _TaskResult(metrics, accumulators)

    def _read_training_rows(self, split: Split, counters: RowCounters, metrics: CriteoMetrics) -> Iterator[Rows]:
        for rows in metrics.scan_notations(self.read_rows(split, counters), split.source.name):
            if split.source.path in self.counted_paths:
                counters.valid += len(rows)
                counters.skip("already counted", len(rows))
                continue
            mask, sample = self.sampler.select_training_rows(
                split, counters, len(rows), rows.hash_keys, None, rows.times
            )
            training = rows.take(mask)
            if self.fold_transforms:
                fingerprints = compute_fingerprints(rows)
                metrics.add_checksum(split.source.name, fingerprints)
                metrics.row_sample.add(fingerprints[mask])
                training = mark_training_rows(training, self.sampler, sample)
                invalid_values = [
                    v for each in self.fold_transforms for v in each.find_invalid_training_values(training)
                ]
                if (is_valid := training.reject(counters, invalid_values)) is not None:
                    counters.written -= int(np.count_nonzero(~is_valid))
                    training = training.take(is_valid)
            yield training


class _FitContext:
    """The FitContext for a state that is fitted by `fit_pass` and will be saved in `directory`."""

    def __init__(self, context: JobContext, fit_pass: _FitPass, directory: str) -> None:
        self.directory = directory
        self.scratch_directory = context.scratch_directory
        self.broadcast = context.broadcast
        self.map = context.map
        self.time_stage = context.time_stage
        self._context = context
        self._fit_pass = fit_pass

    def reduce_counts(self, spills: Sequence[Spill], reducer: Callable[[CountPartition], R]) -> list[R]:
        return reduce_counts(self._context, spills, reducer)

    def accumulate(self, transform: Transform[Any, R]) -> R:
        return self.run_pass("Refining quantiles", [transform]).accumulators[0]

    def run_pass(self, title: str, transforms: Sequence[Transform]) -> _TaskResult:
        """Return the metrics of the training rows and the accumulators of `transforms`, merged over all tasks."""
        task_function = partial(self._fit_pass.accumulate_rows, self.broadcast(transforms))
        total, *others = self._context.run_pass(title, task_function).results
        for other in others:
            total.metrics.merge(other.metrics)
            for transform, accumulator, addend in zip(transforms, total.accumulators, other.accumulators, strict=True):
                transform.merge(accumulator, addend)
        return total


def fit_dictionary(fit_input: FitInput, dictionary: Dictionary, history: History, directory: str) -> JobSummary:
    """Fit or extend `dictionary` and its `history` in place, unless the settings only apply them, and save both."""
    context, settings, _, is_labelled = fit_input
    facts: dict[str, Any] = {} if is_labelled else {"label": "none: the rows are unlabelled"}
    profile: dict[str, Any] = {
        "fitted_known_shares": dictionary.info.known_shares,
        "fitted_row_counts": history.summary.row_counts,
    }
    previous_token_count = len(dictionary.vocabulary.ids)
    token_samples = sample_tokens(dictionary.info.log, context.splits, fit_input.read_rows)
    if not settings.allow_drift:
        require_same_columns(dictionary.info, history, token_samples)
    if settings.extend or not settings.dictionary:
        digests = compute_input_digests(context.sources)
        counted_paths = {path for path, digest in digests.items() if digest in history.input_digests}
        if dictionary.directory and not history.input_digests:
            counted_paths = list_manifest_inputs(dictionary.directory, context.sources)
        if counted_paths:
            names = list(dict.fromkeys(source.name for source in context.sources if source.path in counted_paths))
            facts["inputs_already_counted"] = len(names)
            context.progress.log_message(f"Not counted again, as the dictionary has counted them: {format_list(names)}")
        profile |= _fit_transforms(fit_input, dictionary, history, directory, counted_paths)
        if any(source.reader.binding.layout for source in context.sources):
            check_vocabulary(settings, dictionary.info.log, dictionary.vocabulary)
        paths = {context.splits[c.split_index].source.path for c in context.split_counters if c.written}
        history.input_digests |= {digests[path] for path in paths | counted_paths}
        if paths:
            _update_history(history, context, settings, token_samples)
    with context.time_stage("Numbering tokens"):
        dictionary.save(directory)
        history.save(directory)
    facts["dictionary_tokens"] = len(dictionary.vocabulary.ids)
    if settings.extend:
        require_same_dictionary(context.output.path, dictionary.info.fingerprint)
        facts["new_tokens"] = len(dictionary.vocabulary.ids) - previous_token_count
    return JobSummary(facts, profile)


def _update_history(
    history: History, context: JobContext, settings: CriteoSettings, token_samples: dict[str, dict[str, np.ndarray]]
) -> None:
    """Add the latest pass of `context` to `history`."""
    summary = history.summary
    summary.row_counts = [*summary.row_counts, sum(c.valid for c in context.split_counters)][-MAX_ROW_COUNTS:]
    # Samples of a feed that may be broken do not replace earlier ones.
    if token_samples and not (settings.allow_drift and history.token_samples):
        samples = list(token_samples.values())
        row_limit = MAX_SAMPLE_ROWS // len(samples)
        history.token_samples = {
            name: np.unique(np.concatenate([s[name][:row_limit] for s in samples])) for name in samples[0]
        }
    # An extension keeps the order that callers of the featurizer rely on.
    if not settings.extend:
        reader = next(source.reader for source in context.sources if source.reader.has_rows)
        summary.line_format = LineFormat.from_binding(reader.binding)


def _fit_transforms(
    fit_input: FitInput, dictionary: Dictionary, history: History, directory: str, counted_paths: set[str]
) -> dict[str, Any]:
    """Update `dictionary` from the training rows outside the files `counted_paths`, and return their profile."""
    context, settings, read_rows, is_labelled = fit_input
    info = dictionary.info
    # The reserved ids depend on the other transforms' state, and the vocabulary's ids follow them.
    transforms = sorted(create_transforms(info.log), key=lambda transform: transform.is_extensible)
    for transform in transforms if settings.extend else ():
        transform.freeze(dictionary)
    targets = [] if settings.extend else info.log.select(TargetOptions)
    sampler = context.prepare_sampler(not all(column.fold_column for column in targets))
    fold_transforms = [transform for transform in create_transforms(info.log) if transform.columns[0] in targets]
    fit_context = _FitContext(
        context, _FitPass(info.log, read_rows, sampler, counted_paths, fold_transforms), directory
    )
    if not settings.extend and any(c.quantile_count or c.needs_moments for c in info.log.crossed_buckets):
        # `read_rows` takes the tokens of a cross from the boundaries in `info`, so those need a pass of their own.
        bucketize = next(transform for transform in transforms if info.log.crossed_buckets[0] in transform.columns)
        transforms.remove(bucketize)
        (accumulator,) = fit_context.run_pass("Fitting buckets", [bucketize]).accumulators
        bucketize.finalize(accumulator, dictionary, fit_context)
        info.first_ids, info.table_sizes = info.log.reserve_ids(info)
    metrics, accumulators = fit_context.run_pass("Counting tokens", transforms)
    if not metrics.rows:
        if counted_paths:
            return {}
        raise FeatmillError(f"{', '.join(settings.input)}: there is no training row to fit on; check the input")
    check_notations(settings, metrics.notations, history.summary.notations)
    notations = {name: column.notation for name, column in metrics.notations.items() if column.notation}
    history.summary.notations = history.summary.notations if settings.extend else notations
    if is_labelled and not settings.extend:
        _require_positive_values(info.log, metrics)
    if targets:
        info.training_input = describe_training_input(context, settings, metrics)
        history.row_sample = np.stack([metrics.row_sample.fingerprints, metrics.row_sample.counts])
    profile = metrics.create_profile(info.log)
    for transform, accumulator in zip(transforms, accumulators, strict=True):
        if transform.is_extensible or not settings.extend:
            transform.finalize(accumulator, dictionary, fit_context)
        if not transform.is_extensible and not settings.extend:
            info.first_ids, info.table_sizes = info.log.reserve_ids(info)
        fit_profile = transform.describe_fit(accumulator)
        profile |= fit_profile.totals
        for name, column in fit_profile.columns.items():
            profile["columns"][name] |= column
    if settings.extend and not settings.allow_drift:
        require_no_drift(info, history, metrics.rows, _get_known_counts(profile, "known_before"), metrics.sketches)
    history.summary.numeric_ranges = compute_numeric_ranges(metrics.sketches) | history.summary.numeric_ranges
    info.known_shares = _average_known_shares(info, metrics.rows, _get_known_counts(profile, "known_unseen"))
    info.rows += metrics.rows
    return profile | ({"positive_rows": metrics.positive_rows} if is_labelled else {})


def _require_positive_values(schema: Schema, metrics: CriteoMetrics) -> None:
    for label in schema.labels:
        if label.positive_values and not metrics.labels[label.name].positive_rows:
            raise FeatmillError(
                f"column {label.name}: no training row has one of the `positive_values`"
                f" {format_list(map(repr, label.positive_values))}; check their spelling and letter case"
            )


def _get_known_counts(profile: dict[str, Any], key: str) -> dict[str, int]:
    """Return each feature's count under `key` in `profile`, or its `known` count if it has no vocabulary."""
    return {name: column.get(key, column["known"]) for name, column in profile["columns"].items()}


def _average_known_shares(info: DictionaryInfo, row_count: int, known_counts: dict[str, int]) -> dict[str, float]:
    """Return each feature's in-vocabulary rate over the fits of `info` and the current one, weighted by row count."""
    return {
        name: (info.known_shares.get(name, 0) * info.rows + count) / (info.rows + row_count)
        for name, count in known_counts.items()
    }
