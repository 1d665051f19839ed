"""A spreadsheet may end in a row of totals, whose sums would pass for labels and features."""

import math
import re
from collections.abc import Sequence

from featmill.io.readers.request import Row

TOTALS_ROW_CAUSE = "the last row looks like a spreadsheet's totals, not data (delete it)"
_CAPTION = re.compile(rb'[" ]*((grand |sub-?)?totals?|sum)[:" ]*', re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


class TotalsRowDetector:
    """Compares a row with the first `rows` of a file."""

    def __init__(self, rows: Sequence[Row]) -> None:
        is_short_file = bool(rows and _CAPTION.fullmatch(rows[-1][0].encode(errors="replace")))
        first_cells, *columns = list(zip(*(rows[:-1] if is_short_file else rows), strict=False)) or [()]
        # A caption that other rows have too is one of the first column's values.
        self._first_cells = {cell.strip().encode(errors="replace") for cell in first_cells}
        self._are_filled = [all(map(str.strip, cells)) for cells in columns]
        self._maximums = [max(map(_parse_magnitude, cells)) for cells in columns]

    def is_match(self, fields: Sequence[bytes]) -> bool:
        """Return whether `fields` are a caption such as Total, then numbers and blanks unlike the first rows'."""
        caption, *rest = fields or [b""]
        if not _CAPTION.fullmatch(caption) or caption.strip(b'" ') in self._first_cells:
            return False
        cells = [cell.strip(b'" \r').decode(errors="replace") for cell in rest]
        return all(map(_NUMBER.fullmatch, filter(None, cells))) and any(
            _parse_magnitude(cell) > maximum if cell else is_filled
            for cell, is_filled, maximum in zip(cells, self._are_filled, self._maximums, strict=False)
        )


def _parse_magnitude(cell: str) -> float:
    return abs(float(cell)) if _NUMBER.fullmatch(cell.strip()) else -math.inf
