import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featmill.kernels import delimiter_scan
from featmill.kernels.spans import Spans

pytestmark = pytest.mark.kernel

lines = st.lists(st.text('\t\t\t\r"a17', max_size=90).map(str.encode), min_size=1, max_size=12)


@given(lines, st.lists(st.integers(0, 30), max_size=5))
def test_fields_are_those_of_split(lines, positions):
    text = b"".join(line + b"\n" for line in lines)
    data = np.frombuffer(bytearray(text + b'\t\n""' * 16), np.uint8)
    marks, found = np.empty(len(text) + delimiter_scan.DELIMITER_PADDING, np.int32), np.empty((len(text), 3), np.int32)
    count = delimiter_scan.scan_delimiters(data, len(text), ord("\t"), marks, found)
    rows = [line.removesuffix(b"\r").split(b"\t") for line in lines]
    assert count == len(lines)
    assert found[:count, delimiter_scan.FIELDS].tolist() == [len(row) for row in rows]

    expected = [row[position] if position < len(row) else b"" for row in rows for position in positions]
    starts, ends = np.empty((2, len(expected)), np.int64)
    delimiter_scan.gather_spans(marks, marks[1:], found[:count], np.array(positions, np.int64), starts, ends)
    assert Spans(data, starts, ends).to_arrow().to_pylist() == expected

    numbers = np.empty((count, len(positions)))
    delimiter_scan.gather_numbers(data, marks, marks[1:], found[:count], np.array(positions, np.int64), numbers)
    model = [float(field) if field.isdigit() else np.inf if field else np.nan for field in expected]
    np.testing.assert_array_equal(numbers.ravel(), model)


@given(st.lists(st.binary(max_size=20)))
def test_joined_lines_end_in_one_line_feed(strings):
    text = np.empty(sum(map(len, strings)) + len(strings) + 8, np.uint8)
    size = delimiter_scan.join_lines(*Spans.from_strings(strings), text)
    assert text[:size].tobytes() == b"".join(string.removesuffix(b"\n") + b"\n" for string in strings)


@pytest.mark.kernel
def test_line_feeds_match_numpy():
    data = np.random.default_rng(0).choice(np.frombuffer(b"\nab", np.uint8), 300)
    for size in range(len(data) - 64):
        assert delimiter_scan.find_line_feeds(data, size).tolist() == np.flatnonzero(data[:size] == 10).tolist()
