"""What a pass saw in each feature, for the report and the drift check."""

import math
from typing import Any, Self

import numpy as np

from featmill.metrics import CountArray, Metrics, ValueRange
from featmill.transforms.schema import Schema
from featmill.transforms.sketch import QuantileSketch

_SKETCH_BINS = 512
_HISTOGRAM_BINS = 20


class LabelMetrics(Metrics):
    positive_rows: int = 0
    range: ValueRange = ValueRange()


class FeatureMetrics(Metrics):
    rows: int = 0
    labels: dict[str, LabelMetrics]
    # For each of Schema.features that is not numeric: its tokens, and its known tokens.
    filled: CountArray
    known: CountArray
    # For each feature that has several tokens in a row: the rows with a token.
    filled_lists: CountArray
    # The input values of each numeric column.
    sketches: dict[str, QuantileSketch]
    # The tokens of the --embed columns, and those that have a vector.
    embedded_tokens: int = 0
    found_vectors: int = 0

    @classmethod
    def create_empty(cls, schema: Schema) -> Self:
        """Return zero counts for the features of `schema`."""
        return cls(
            labels={column.name: LabelMetrics() for column in schema.labels},
            filled=np.zeros(len(schema.features)),
            known=np.zeros(len(schema.features)),
            filled_lists=np.zeros(len(schema.features)),
            sketches={column.name: QuantileSketch(max_bins=_SKETCH_BINS) for column in schema.numeric},
        )

    @property
    def positive_rows(self) -> int:
        """The rows whose first label is above 0."""
        return next(iter(self.labels.values()), LabelMetrics()).positive_rows

    def count_rows(self, row_count: int, labels: np.ndarray | None) -> None:
        """Add `row_count` rows, which have the matrix `labels` unless the input is unlabelled."""
        self.rows += row_count
        if labels is not None:
            for label, values in zip(self.labels.values(), labels.T, strict=True):
                label.positive_rows += int(np.count_nonzero(values > 0))
                label.range.add(values)

    def count_tokens(self, feature_indexes: np.ndarray, counts: np.ndarray, offsets: np.ndarray | None = None) -> None:
        """Add `counts`, a result of `count_lookups`, to the features `feature_indexes`. Lists have `offsets`."""
        self.filled[feature_indexes] += counts[0]
        self.known[feature_indexes] += counts[1]
        if offsets is not None:
            self.filled_lists[feature_indexes] += np.count_nonzero(np.diff(offsets))

    def create_profile(self, schema: Schema) -> dict[str, Any]:
        """Return these metrics as JSON data, with an entry in `columns` for each feature of `schema`."""
        columns: dict[str, Any] = {}
        for index, column in enumerate(schema.features):
            profile = {"filled": int(self.filled[index]), "known": int(self.known[index])}
            if column.name in self.sketches:
                profile = _describe_numbers(self.sketches[column.name])
            elif column.output in ("list", "vector"):
                profile = scale_list_profile(profile, int(self.filled_lists[index]))
            columns[column.name] = profile | {"operation": column.describe()}
        labels = {
            name: {"positive_rows": label.positive_rows, "range": label.range.to_list()}
            for name, label in self.labels.items()
            if label.range.to_list()
        }
        label_range = next((label["range"] for label in labels.values()), [])
        return {"rows": self.rows, "label_range": label_range, "labels": labels, "columns": columns}


def scale_list_profile(profile: dict[str, Any], row_count: int) -> dict[str, Any]:
    """Return `profile`, which counts a list column's elements, with counts of its `row_count` non-empty rows."""
    keys = profile.keys() & {"filled", "known", "known_before", "known_unseen"}
    scaled = {key: round(profile[key] * row_count / max(profile["filled"], 1)) for key in keys}
    return profile | scaled | {"elements": profile["filled"]}


def _count_bins(sketch: QuantileSketch, boundaries: np.ndarray) -> np.ndarray:
    """Return how many values of `sketch` are between each pair of `boundaries`. The last bin includes the maximum."""
    return np.diff([*sketch.count_below(boundaries[:-1]).round().astype(int).tolist(), sketch.count])


def _describe_numbers(sketch: QuantileSketch) -> dict[str, Any]:
    """Return the profile of the values in `sketch`. Its bins have equal widths unless it has `bin_starts`."""
    profile: dict[str, Any] = {"filled": sketch.count, "known": sketch.count, "histogram": []}
    if not sketch.count:
        return profile
    minimum = float(sketch.minimums[0])
    maximum = float(sketch.maximums[-1])
    boundaries = np.linspace(minimum, maximum, _HISTOGRAM_BINS + 1 if minimum < maximum else 2)
    histogram = _count_bins(sketch, boundaries)
    # With a heavy tail, one equal bin holds most values. arcsinh is logarithmic on both sides of zero.
    if 2 * histogram.max() > sketch.count and minimum < maximum:
        boundaries = np.array(
            [minimum, *np.sinh(np.linspace(np.arcsinh(minimum), np.arcsinh(maximum), len(boundaries)))[1:]]
        )
        if (logarithmic := _count_bins(sketch, boundaries)).max() < histogram.max():
            histogram = logarithmic
            profile["bin_starts"] = [float(f"{boundary:.6g}") for boundary in boundaries[:-1]]
    # The last digits of the sum, relative to the largest value, depend on the order of the tasks.
    decimal_count = 12 - math.ceil(math.log10(max(-minimum, maximum) or 1))
    mean = float(f"{round(sketch.total / sketch.count, decimal_count):z.8g}")
    return profile | {"min": minimum, "max": maximum, "mean": mean, "histogram": histogram.tolist()}
