"""The classification of tokens as integers and whole floats, against a regular expression."""

import random
import re

import pytest

from featmill.io.readers.batch import SpanColumns
from featmill.jobs.criteo.float_ids import NotationScanner
from featmill.jobs.criteo.presets import SchemaSettings, build_schema
from featmill.kernels.spans import Spans


@pytest.mark.kernel
def test_notations_match_python():
    schema = build_schema(SchemaSettings(columns=[{"name": "item", "kind": "categorical"}]))
    rng = random.Random(0)
    tokens = ["".join(rng.choices("-.00019x", k=rng.randint(1, 5))) for _ in range(300)]
    for token in [*tokens, "9" * 18, "9" * 19, f"-{'9' * 18}.0"]:
        scanner = NotationScanner(schema)
        scanner.add(SpanColumns(Spans.from_strings([token, ""])), "log", is_first_batch=True)
        match = re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", token)
        column = scanner.get_notations()["item"]
        assert column.notation == (match and ("float" if match[2] else "integer")), token
        numbers = [*column.integers.minimums.values(), *column.floats.minimums.values()]
        assert (numbers, column.other_count) == (([int(match[1])], 0) if match else ([], 1))
