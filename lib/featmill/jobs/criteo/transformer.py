"""The click-log job's transform pass: write each row's features."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from featmill.engine.job import JobSummary
from featmill.engine.sampling import Sample, Sampler
from featmill.engine.transformer import OutputBatch, RowTransformer
from featmill.errors import FeatmillError
from featmill.io.layout import Layout
from featmill.io.readers.base import Split
from featmill.io.readers.texts import cast_column
from featmill.io.row_counters import RowCounters
from featmill.io.token_counts import release_tables
from featmill.jobs.criteo.drift import require_no_drift
from featmill.jobs.criteo.encoding import Encoder
from featmill.jobs.criteo.float_ids import check_notations
from featmill.jobs.criteo.folds import mark_training_rows
from featmill.jobs.criteo.history import History
from featmill.jobs.criteo.metrics import CriteoMetrics
from featmill.jobs.criteo.output_names import WEIGHT_NAME
from featmill.jobs.criteo.overlap import RowSample, compute_fingerprints
from featmill.jobs.criteo.rows import Rows
from featmill.jobs.criteo.settings import CriteoSettings
from featmill.kernels.buffers import Buffers
from featmill.transforms.base import InvalidValue

# A short input row can give a wide output row, so a batch is transformed in steps of about this many values.
_VALUES_PER_STEP = 1 << 22


@dataclass
class CriteoTransformer(RowTransformer[CriteoMetrics]):
    encoder: Encoder
    layout: Layout
    read_rows: Callable[[Split, RowCounters], Iterator[Rows]]
    kept_schema: pa.Schema
    # Whether the training rows are those that a target encoding was fitted on.
    is_out_of_fold: bool
    # False if the fit pass has checked the same input.
    checks_notations: bool
    # The training rows of a target encoding, if the input must not include them.
    fitted_rows: RowSample | None

    def create_metrics(self) -> CriteoMetrics:
        return CriteoMetrics.create_empty(self.encoder.schema)

    def transform(
        self, split: Split, counters: RowCounters, sampler: Sampler, metrics: CriteoMetrics
    ) -> Iterator[OutputBatch]:
        release_tables()
        buffers = Buffers()
        for rows, sample in self._select_rows(split, counters, sampler, metrics):
            metrics.add_rows(rows)
            batch = self.encoder.encode(rows, buffers, metrics)
            if sample.weight_factors is not None:
                batch[WEIGHT_NAME] = _compute_weights(rows, sample.weight_factors).astype(self.encoder.float_type)
            for field in self.kept_schema:
                batch[field.name] = cast_column(rows.columns.get_array(field.name), field, split.source)
            yield OutputBatch(batch, sample, rows.batch.chunk_index)

    def _select_rows(
        self, split: Split, counters: RowCounters, sampler: Sampler, metrics: CriteoMetrics
    ) -> Iterator[tuple[Rows, Sample]]:
        """Yield the rows of `split` that are written, with their draws."""
        step = max(1, _VALUES_PER_STEP // self.layout.count_values("input"))
        batches = filter(len, self.read_rows(split, counters))
        for rows in metrics.scan_notations(batches, split.source.name) if self.checks_notations else batches:
            if self.fitted_rows:
                fingerprints = compute_fingerprints(rows)
                metrics.add_checksum(split.source.name, fingerprints)
                metrics.sample_matches.add(self.fitted_rows, fingerprints)
            mask, sample = sampler.sample(split, counters, len(rows), rows.hash_keys, rows.labels, rows.times)
            selected = rows if mask is None else rows.take(mask)
            if self.is_out_of_fold:
                selected = mark_training_rows(selected, sampler, sample)
            # These rows are rejected after sampling, since the fit has given them an ordinal too.
            invalid_values = [
                *self.encoder.find_invalid_values(selected),
                *self._find_weight_overflows(selected, sample),
            ]
            if (mask := selected.reject(counters, invalid_values)) is not None:
                selected = selected.take(mask)
                sample = sample.take(mask)
            if 0 < len(selected) <= step:
                yield selected, sample
                continue
            steps = np.arange(len(selected)) // step
            for index in np.unique(steps):
                yield selected.take(steps == index), sample.take(steps == index)

    def _find_weight_overflows(self, rows: Rows, sample: Sample) -> Iterator[InvalidValue]:
        if sample.weight_factors is not None:
            weights = _compute_weights(rows, sample.weight_factors)
            for row in np.flatnonzero(weights > float(np.finfo(self.encoder.float_type).max)).tolist():
                message = f"--negative-rate raises the weight to {weights[row]:g}, beyond {self.encoder.float_type}"
                yield InvalidValue(row, "bad weight", message)


def _compute_weights(rows: Rows, factors: np.ndarray) -> np.ndarray:
    return factors if rows.weights is None else factors * rows.weights


def summarize_rows(
    settings: CriteoSettings, encoder: Encoder, history: History, metrics: CriteoMetrics, is_labelled: bool
) -> JobSummary:
    """Return the summary of the written rows' `metrics`, or raise FeatmillError if they show a broken feed."""
    check_notations(settings, metrics.notations, history.summary.notations)
    profile = metrics.create_profile(encoder.schema)
    if settings.dictionary and not settings.extend and not settings.allow_drift:
        known_counts = {name: column["known"] for name, column in profile["columns"].items()}
        require_no_drift(encoder.info, history, metrics.rows, known_counts, metrics.sketches)
    facts: dict[str, int | str] = {"embedding_table_rows": sum(encoder.table_sizes.values())}
    if is_labelled:
        facts["positive_rows"] = metrics.positive_rows
    if metrics.embedded_tokens and encoder.info.embedding:
        if not metrics.found_vectors and not settings.allow_drift:
            raise FeatmillError(
                f"{encoder.info.embedding.vectors}: the table has none of the {metrics.embedded_tokens:,} tokens of"
                f" {', '.join(encoder.info.embedding.columns)}; check --vectors and --embed, or add --allow-drift to"
                " write zeros"
            )
        facts["tokens_without_a_vector"] = f"{1 - metrics.found_vectors / metrics.embedded_tokens:.1%}"
    return JobSummary(facts, profile | {"table_sizes": encoder.table_sizes})
