"""The driver's side of the tokenizer job: choose the sample's size, run the passes, and train."""

import heapq
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from featmill.engine.aggregation import reduce_counts
from featmill.engine.context import JobContext
from featmill.engine.job import JobSummary
from featmill.errors import FeatmillError, format_count
from featmill.io import filesystem
from featmill.io.commit.manifest import RowCounts
from featmill.io.row_counters import sum_row_counts
from featmill.jobs.tokenizer import tasks
from featmill.jobs.tokenizer.metrics import CorpusMetrics
from featmill.jobs.tokenizer.settings import TokenizerSettings
from featmill.tokenizer import summary, training, words
from featmill.tokenizer.bpe_training import train_from_counts
from featmill.tokenizer.export import create_output_files
from featmill.tokenizer.extension import extend_model
from featmill.tokenizer.sampling import LEVEL_COUNT, choose_cutoffs

# Training takes about 25 bytes of memory for each byte of lines or of distinct words.
_DEFAULT_COUNTED_BYTES = 1 << 30
_DEFAULT_LINE_BYTES = 1 << 26
_TYPICAL_COMPRESSION_RATIO = 4
# Distinct words shrink more slowly than their text.
_SHRINK_MARGIN = 0.8
_MIN_MERGE_FRACTION = 0.1  # of the vocabulary
_MAX_TOO_LONG_FRACTION = 0.05  # of the usable bytes


class Sample(NamedTuple):
    cutoffs: list[int]
    task_samples: list[tasks.TaskSample]
    metrics: CorpusMetrics
    rows: RowCounts

    @property
    def bytes_by_input(self) -> list[int]:
        return [int(row[:cutoff].sum()) for row, cutoff in zip(self.metrics.level_bytes, self.cutoffs, strict=True)]


class TokenizerFitter:
    """Trains with the trainer's `options`, and extends the ModelProto `base` unless it is None."""

    def __init__(self, context: JobContext, settings: TokenizerSettings, options: Mapping[str, Any], base: Any) -> None:
        self._base = base
        self._context = context
        self._settings = settings
        self._options = options
        self._log_message = context.progress.log_message
        self._segmenter = words.create_word_segmenter(options) if words.can_train_from_counts(options) else None
        self._weights = settings.weights or [1.0]
        weighted_groups = context.inputs.file_groups if settings.weights else []
        groups = {file.path: index for index, files in enumerate(weighted_groups) for file in files}
        self._file_indexes = {
            source.path: (index, groups.get(source.path, 0)) for index, source in enumerate(context.sources)
        }

    def train(self, directory: str) -> JobSummary:
        """Write the model's files under `directory`, and return the summary."""
        budget = self._settings.sample_bytes or (_DEFAULT_COUNTED_BYTES if self._segmenter else _DEFAULT_LINE_BYTES)
        sample = self._resample(budget, self._run_first_pass(budget))
        if self._segmenter:
            sample, paths = self._limit_word_bytes(sample)
            with self._context.track_stage("Training"):
                model = train_from_counts(self._options, tasks.read_word_counts(paths))
        else:
            lines = tasks.read_sampled_lines([task_sample.lines_path for task_sample in sample.task_samples])
            with self._context.track_stage("Training"):
                model = training.train_model(self._options, lines)
        if self._base:
            model = extend_model(self._base, model)
        for name, content in create_output_files(model).items():
            filesystem.write_bytes(f"{directory}/{name}", content)
        return self._summarize(model, sample)

    def _run_first_pass(self, budget: int) -> Sample:
        """Measure the text. The returned sample has all of it if it probably fits `budget`, and is otherwise empty."""
        size = sum(
            split.size * (_TYPICAL_COMPRESSION_RATIO if split.source.compression else 1)
            for split in self._context.splits
        )
        likely_fits = size <= budget and len(self._weights) == 1
        sample = self._run_pass([LEVEL_COUNT if likely_fits else 0] * len(self._weights))
        for group in np.flatnonzero(sample.metrics.level_bytes.sum(axis=1) == 0):
            inputs = [self._settings.input[group]] if self._settings.weights else self._settings.input
            raise FeatmillError(f"{', '.join(inputs)}: no usable line; {self._describe_unusable_lines(sample.rows)}")
        if sample.metrics.too_long_bytes > _MAX_TOO_LONG_FRACTION * sample.metrics.level_bytes.sum():
            self._log_message(
                f"Leaving out {format_count(sample.rows.skipped['too long'], 'line')} of over"
                f" {self._settings.max_sentence_length:,} bytes; raise --max-sentence-length to train on them"
            )
        return sample

    def _resample(self, budget: int, previous: Sample) -> Sample:
        cutoffs = choose_cutoffs(previous.metrics.level_bytes, budget, self._weights)
        if not all(previous._replace(cutoffs=cutoffs).bytes_by_input):
            raise FeatmillError(
                f"a sample of {budget:,} bytes is too small to hold a line of each input in proportion;"
                " raise --sample-bytes or --max-word-bytes, or even out --weights"
            )
        return previous if cutoffs == previous.cutoffs else self._run_pass(cutoffs)

    def _run_pass(self, cutoffs: list[int]) -> Sample:
        settings = self._settings
        title = "Measuring text" if not any(cutoffs) else "Counting words" if self._segmenter else "Sampling lines"
        plan = tasks.SamplingPlan(
            settings.seed, settings.max_sentence_length, self._file_indexes, cutoffs, self._segmenter
        )
        result = self._context.run_pass(title, partial(tasks.sample_splits, self._context.broadcast(plan)))
        metrics = result.results[0].metrics
        for task_sample in result.results[1:]:
            metrics.merge(task_sample.metrics)
        return Sample(cutoffs, result.results, metrics, sum_row_counts(result.split_counters))

    def _limit_word_bytes(self, sample: Sample) -> tuple[Sample, list[str]]:
        """Return `sample`, shrunk until its distinct words fit --max-word-bytes, and the paths of its word counts."""
        max_word_bytes = self._settings.max_word_bytes
        while True:
            paths, sizes = zip(*self._merge_counts(sample), strict=True)
            if sum(sizes) <= max_word_bytes:
                return sample, list(paths)
            self._log_message(
                f"The distinct words take {sum(sizes):,} bytes, over --max-word-bytes; taking a smaller sample"
            )
            sample = self._resample(
                int(sum(sample.bytes_by_input) * _SHRINK_MARGIN * max_word_bytes / sum(sizes)), sample
            )

    def _merge_counts(self, sample: Sample) -> list[tuple[str, int]]:
        spills = [spill for task_sample in sample.task_samples for spill in task_sample.spills]
        return reduce_counts(self._context, spills, tasks.write_word_counts)

    def _describe_unusable_lines(self, rows: RowCounts) -> str:
        hint = {
            "too long": f" (over {self._settings.max_sentence_length:,} bytes: raise --max-sentence-length)",
            "holds U+2585": " (a character that SentencePiece reserves)",
        }
        excluded_counts = {
            reason: count for reason, count in (rows.skipped | rows.rejected).items() if reason != "not sampled"
        }
        reasons = [f"{count:,} {reason}{hint.get(reason, '')}" for reason, count in sorted(excluded_counts.items())]
        return (
            f"of the {format_count(rows.read, 'line')} read: {', '.join(reasons)}"
            if reasons
            else "there is none to read"
        )

    def _summarize(self, model: Any, sample: Sample) -> JobSummary:
        evaluation_lines = heapq.nsmallest(
            tasks.EVALUATION_LINE_COUNT,
            (line for task_sample in sample.task_samples for line in task_sample.evaluation_lines),
        )
        lines = [line for _, line in evaluation_lines]
        facts, profile = summary.evaluate_model(model, lines)
        if self._base:
            facts = summary.compare_with_base(model, self._base, lines) | facts
            del facts["merges_learnt"]
        if facts.get("merges_learnt", np.inf) < _MIN_MERGE_FRACTION * len(model.pieces):
            self._log_message(
                f"Only {format_count(facts['merges_learnt'], 'merge')} learnt, as single characters and"
                " reserved ids take most of the vocabulary; raise --vocab-size"
            )
        sample_facts: dict[str, Any] = {
            "trained_from": "word counts" if self._segmenter else "lines",
            "usable_bytes": int(sample.metrics.level_bytes.sum()),
            "sampled_bytes": sum(sample.bytes_by_input),
        }
        if self._settings.weights:
            sample_facts["sampled_bytes_by_input"] = sample.bytes_by_input
        return JobSummary(sample_facts | facts, profile)
