import hashlib
import json

import numpy as np
import pytest

from featmill import FeatmillError, egb
from support import DATA, get_sample_path

CASES = DATA / "egb"


def cases(name):
    return pytest.mark.parametrize("case", json.loads((CASES / name).read_text()), ids=lambda case: case["name"])


@cases("write.json")
@pytest.mark.parametrize(("layout", "dtype"), [("f32", "float32"), ("f64", "float64")])
def test_write_matches_java_writers(tmp_path, case, layout, dtype):
    inputs, end = case["inputs"], case["inputs"] + case["ideals"]
    rows = np.array(case["rows"], np.float64).reshape(-1, end + case["has_significance"])
    weights = rows[:, end] if case["has_significance"] else None
    egb.write(tmp_path / "a.egb", rows[:, :inputs], rows[:, inputs:end], weights, dtype)
    assert (tmp_path / "a.egb").read_bytes() == (CASES / case[layout]).read_bytes()


@cases("read.json")
def test_read_matches_reference_or_error_kind(case):
    expected = case["expected"]
    if "error" in expected:
        with pytest.raises(egb.EgbError, match=case["file"]) as raised:
            egb.read(CASES / case["file"])
        assert raised.value.kind == expected["error"]
        return
    file = egb.read(CASES / case["file"])
    assert (file.layout, file.ideals.shape[1]) == (expected["layout"], expected["ideals"])
    assert file.inputs.shape == (expected["count"], expected["inputs"])
    assert np.column_stack([file.inputs, file.ideals, file.significance]).tolist() == expected["rows"]


def test_read_encog_sample():
    expected, file = (
        json.loads(get_sample_path("egb/workbench-temp.json").read_text()),
        egb.read(get_sample_path("egb/workbench-temp.egb")),
    )
    assert (file.layout, file.inputs.shape, file.ideals.shape) == ("f64", (10_000, 10), (10_000, 10))
    assert (file.row(0).tolist(), file[-1].tolist()) == (expected["first_row"], expected["last_row"])


def test_encog_sample_round_trip(tmp_path):
    file = egb.read(get_sample_path("egb/workbench-temp.egb"))
    egb.write(tmp_path / "copy.egb", file.inputs, file.ideals, file.significance, "float64")
    expected = json.loads(get_sample_path("egb/workbench-temp.json").read_text())["sha256"]
    assert hashlib.sha256((tmp_path / "copy.egb").read_bytes()).hexdigest() == expected


def test_saved_network_is_identified():
    with pytest.raises(egb.EgbError, match="saved Encog network"):
        egb.read(get_sample_path("egb/network-not-data.egb"))


def test_layout_argument_resolves_ambiguity():
    path = CASES / "read/ambiguous-two-wide.egb"
    values = np.frombuffer(path.read_bytes(), "<f4", offset=16).reshape(-1, 2)
    assert egb.read(path, "f32-short").rows.tolist() == values.tolist()
    assert egb.read(path, "f32").rows.tolist() == values[1:].tolist()
    with pytest.raises(egb.EgbError, match="layout f32, not f64"):
        egb.read(CASES / "read/float32.egb", "f64")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("inputs", [0, 1, 2, 5, 78])
@pytest.mark.parametrize("rows", [0, 3, 70_000])
def test_concatenated_files_are_detected(tmp_path, dtype, inputs, rows):
    path = tmp_path / "a.egb"
    egb.write(path, np.ones((rows, inputs)), None, dtype=dtype)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(egb.EgbError, match=f"second header follows {rows:,} rows"):
        egb.read(path)


def test_cells_are_bounds_checked_and_read_only():
    file = egb.read(CASES / "read/float32.egb")
    assert file.cell(1, 3) == 20
    for row, column in (3, 0), (-1, 0), (0, 5), (0.5, 0):
        with pytest.raises(FeatmillError, match=r"out of range|not an integer"):
            file.cell(row, column)
    with pytest.raises(ValueError, match="read-only"):
        file.inputs[0, 0] = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]], [1, 0]), "1 rows and ideals 2"),
        (([[1], [1, 2]], [1, 0]), "rows of one length"),
        (([["a"]], [1]), "must be numbers"),
        (([[None]], [1]), "must be numbers"),
        (([[1]], [1], [1, 2]), "one value for each row"),
        (([[1]], [1], None, "int32"), "float32"),
        (([[2**24 + 1]], [1]), "16,777,217 as 16,777,216"),
        (([[2**63 - 1]], [1], None, "float64"), "float64 would store"),
        ((np.zeros((0, 2**21)), []), "at most 2,097,151"),
    ],
)
def test_invalid_write_keeps_original(tmp_path, arguments, message):
    (tmp_path / "a.egb").write_bytes(b"old")
    with pytest.raises(FeatmillError, match=message):
        egb.write(tmp_path / "a.egb", *arguments)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@cases("edit.json")
def test_edits_match_java_writers(tmp_path, case):
    path = tmp_path / "a.egb"
    path.write_bytes((CASES / case["before"]).read_bytes())

    def apply():
        with egb.edit(path) as file:
            getattr(file, case["op"])(
                *(case[key] for key in ("row", "column", "role", "value", "values") if key in case)
            )

    if case["after"]:
        apply()
    else:
        with pytest.raises(FeatmillError):
            apply()
    assert path.read_bytes() == (CASES / (case["after"] or case["before"])).read_bytes()
