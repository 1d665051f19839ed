"""What a pass of the click-log job measures: the features, and the evidence for the checks of its input."""

from collections.abc import Iterable, Iterator

import numpy as np

from featmill.jobs.criteo.float_ids import NotationScanner, TokenNotations
from featmill.jobs.criteo.overlap import RowChecksum, RowSample, SampleMatches, compute_checksum
from featmill.jobs.criteo.rows import Rows
from featmill.transforms.metrics import FeatureMetrics
from featmill.transforms.sketch import SketchBuffer


class CriteoMetrics(FeatureMetrics):
    # By column name.
    notations: dict[str, TokenNotations] = {}
    # For target encoding: the checksum of each file by its name, the fit's sample, and a later input's matches in it.
    checksums: dict[str, RowChecksum] = {}
    row_sample: RowSample = RowSample()
    sample_matches: SampleMatches = SampleMatches()
    # These buffer the measurements of many splits, as converting them takes longer than reading a small file.
    _sketch_buffer: SketchBuffer | None = None
    _scanner: NotationScanner | None = None

    def add_rows(self, rows: Rows) -> None:
        """Count `rows`, with their labels and their numbers."""
        self.count_rows(len(rows), rows.labels)
        self._sketch_buffer = self._sketch_buffer or SketchBuffer(list(self.sketches.values()))
        self._sketch_buffer.add(rows.numbers)

    def scan_notations(self, batches: Iterable[Rows], location: str) -> Iterator[Rows]:
        """Yield the non-empty `batches` of one split of the file `location`, and classify their tokens."""
        for index, rows in enumerate(filter(len, batches)):
            self._scanner = self._scanner or NotationScanner(rows.parser.schema)
            self._scanner.add(rows.columns, location, is_first_batch=not index)
            yield rows

    def flush(self) -> None:
        if self._sketch_buffer:
            self._sketch_buffer.flush()
        for name, notations in self._scanner.get_notations().items() if self._scanner else ():
            self.notations.setdefault(name, TokenNotations()).merge(notations)
        self._sketch_buffer = None
        self._scanner = None

    def add_checksum(self, file_name: str, fingerprints: np.ndarray) -> None:
        """Add the rows that have `fingerprints` to the checksum of `file_name`."""
        self.checksums.setdefault(file_name, RowChecksum()).merge(compute_checksum(fingerprints))
