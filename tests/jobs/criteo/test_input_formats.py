"""A log as people hold it gives the clean file's rows, or a message that names the cause."""

import csv
import io
import json
import shutil

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from click_logs import CASES, NAMES, generate_rows, read_fields, read_log, to_parsed_rows, write_log
from featmill import FeatmillError, run_job
from featmill.io.readers import delimited
from support import get_sample_path

pytestmark = pytest.mark.kernel

ROWS = generate_rows(40)
CLEAN = read_fields(CASES / "odd" / "lf.tsv")


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read_case(name, tmp_path, **options):
    return read_log(type(tmp_path)(shutil.copy(CASES / "odd" / f"{name}.tsv", tmp_path)), **options)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, to_parsed_rows(CLEAN)) for name in ("lf", "no_final_newline", "crlf", "header", "blank_line")),
        ("bom", to_parsed_rows(CLEAN[:1])),
        ("float_label", to_parsed_rows([["1", *CLEAN[0][1:]]])),
        ("unlabelled", to_parsed_rows(CLEAN, labelled=False)),
    ],
)
def test_valid_edge_cases(tmp_path, name, expected):
    assert read_case(name, tmp_path)[:2] == (expected, [])


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("tabs_stripped", 3, "--allow-short-rows"),
        ("extra_field", 1, "found 41 fields"),
        ("bad_number", 1, "(I"),
        ("empty_label", 1, "field 1 (label) is empty"),
        ("nan_inf", 1, "is 'inf'"),
    ],
)
def test_invalid_edge_cases(tmp_path, name, line, cause):
    first = read_case(name, tmp_path)[1][0]
    assert first["line"] == line
    assert cause in first["cause"]


def test_trimmed_rows_are_read_on_request(tmp_path):
    assert read_case("tabs_stripped", tmp_path, allow_short_rows=True)[:2] == (to_parsed_rows(CLEAN), [])


FORMS = {
    "comma": format_csv(ROWS),
    "semicolon with header": format_csv([NAMES, *ROWS], delimiter=";"),
    "upper case, reversed": format_csv([row[::-1] for row in [[name.upper() for name in NAMES], *ROWS]]),
    "kaggle id": format_csv([["Id", *NAMES], *([number, *row] for number, row in enumerate(ROWS))]),
    "pandas index": format_csv([["", *NAMES], *([number, *row] for number, row in enumerate(ROWS))]),
    "numbered header": format_csv([range(40), *ROWS]),
    "all quoted": format_csv([NAMES, *ROWS], quoting=csv.QUOTE_ALL),
    "quoted tabs": format_csv(ROWS, quoting=csv.QUOTE_ALL, delimiter="\t"),
    "floats": format_csv([[text and f"{text}.0" for text in row[:14]] + row[14:] for row in ROWS]),
    "bom, title, empty rows": "\ufeffClicks of May,,\n\n" + format_csv([NAMES, [""] * 40, *ROWS, [], [""] * 40]),
    "lone cr": format_csv([NAMES, *ROWS], lineterminator="\r"),
    "spaces after commas": format_csv([NAMES, *ROWS]).replace(",", ", "),
    "trailing separator": format_csv([[*row, ""] for row in ROWS], delimiter="\t"),
    "joined files": format_csv([NAMES, *ROWS[:5], NAMES, *ROWS[5:]]),
    "a note column": format_csv([[*NAMES, "note"], *([*row, 'a "b",\nc'] for row in ROWS)]),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("split_size", [97, 1 << 20])
def test_dialects_and_compression(tmp_path, name, split_size):
    (tmp_path / "log").write_bytes(FORMS[name].encode())
    assert read_log(tmp_path / "log", split_size)[:2] == (to_parsed_rows(ROWS), [])


@given(st.lists(st.tuples(*[st.text('a",\n é', max_size=4)] * 2), min_size=1, max_size=12), st.integers(8, 64))
def test_quoting_equals_the_csv_module(tmp_path_factory, pairs, block_bytes):
    path = tmp_path_factory.mktemp("quoted") / "log"
    path.write_bytes(format_csv([["y", "a", "b"], *([1, *pair] for pair in pairs), ["x", "", ""]]).encode())
    columns = [{"name": "y", "kind": "label"}, {"names": ["a", "b"], "kind": "categorical"}]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        rows, bad, _ = read_log(path, declared={"columns": columns})
    assert rows == [(1, a.encode(), b.encode()) for a, b in pairs]
    assert [row["line"] for row in bad] == [path.read_bytes().count(b"\n")]


def test_text_after_trailing_separator_is_not_ignored(tmp_path):
    _, bad, _ = read_log(write_log(tmp_path / "log", [*([*row, ""] for row in ROWS), [*ROWS[0], "more"]]))
    assert [row["line"] for row in bad] == [41]


def test_ambiguous_thousands_separator_is_refused(tmp_path):
    rows = [[row[0], number, *[""] * 12, *row[14:]] for row, number in zip(ROWS, ["12", "1.382"], strict=False)]
    with pytest.raises(FeatmillError, match=r"I1 has both 12 and 1\.382, which may mean 1382"):
        read_log(write_log(tmp_path / "log", rows, ";"))
    assert read_log(tmp_path / "log", decimal_point=True)[0] == to_parsed_rows(rows)


def test_grouped_thousands_are_detected_in_any_column(tmp_path):
    rows = [["0", "2.500", number, *[""] * 11, *ROWS[0][14:]] for number in ("12", "1.382")]
    with pytest.raises(FeatmillError, match=r"I2 has both 12 and 1\.382"):
        read_log(write_log(tmp_path / "log", rows, ";"))


def test_json_document_is_refused(tmp_path):
    (tmp_path / "log").write_text('[\n  {\n    "label": 1,\n    "C1": "a"}]')
    with pytest.raises(FeatmillError, match="one JSON document"):
        read_log(tmp_path / "log")


@pytest.mark.parametrize("split_size", [500, 1 << 20])
def test_json_lines(tmp_path, split_size):
    values = [[int(text) if text else None for text in row[:14]] + [text or None for text in row[14:]] for row in ROWS]
    (tmp_path / "log").write_text("".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in values))
    assert read_log(tmp_path / "log", split_size)[:2] == (to_parsed_rows(ROWS), [])


def test_unclosed_quote_rejects_one_row(tmp_path):
    rows = [list(row) for row in ROWS]
    rows[3][20] = '"open'
    found, bad, _ = read_log(write_log(tmp_path / "log", rows, ","))
    assert found == to_parsed_rows(ROWS[:3] + ROWS[4:])
    assert [(row["line"], row["reason"]) for row in bad] == [(4, "bad quoting")]
    assert read_log(write_log(tmp_path / "raw", rows))[:2] == (to_parsed_rows(rows), [])


def test_a_quoted_field_past_the_head_is_unquoted(tmp_path):
    rows = generate_rows(600)
    rows[-1][20] = "a,b"
    (tmp_path / "log").write_text(format_csv(rows))
    assert read_log(tmp_path / "log", 50_000)[:2] == (to_parsed_rows(rows), [])


def test_trimmed_labelled_row_is_not_read_as_unlabelled(tmp_path):
    _, bad, _ = read_log(write_log(tmp_path / "log", [[*row[:38], "last"] for row in ROWS]))
    assert len(bad) == len(ROWS)


def test_an_unlabelled_raw_row_may_be_all_empty(tmp_path):
    rows = [*ROWS, [""] * 40]
    assert read_log(write_log(tmp_path / "log", [row[1:] for row in rows]))[0] == to_parsed_rows(rows, labelled=False)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (["clicked", *NAMES[1:]], "line 1: there is no column label .*'clicked'"),
        ([*NAMES[:-1], "C25"], "2 columns are named C25"),
        (NAMES[:-1], "there is no column C26"),
    ],
)
def test_mismatched_header_is_refused(tmp_path, header, message):
    with pytest.raises(FeatmillError, match=message):
        read_log(write_log(tmp_path / "log", [header, *ROWS]))


def test_parquet_with_typed_columns(tmp_path):
    columns = [[row[at] or None for row in ROWS] for at in range(40)]
    arrays = [pa.array(column).cast(pa.int32() if at < 14 else pa.string()) for at, column in enumerate(columns)]
    arrays[2], arrays[20] = arrays[2].cast(pa.float32()), arrays[20].dictionary_encode()
    pyarrow.parquet.write_table(pa.table(arrays[::-1], NAMES[::-1]), tmp_path / "log", row_group_size=7)
    assert read_log(tmp_path / "log", 3000)[:2] == (to_parsed_rows(ROWS), [])

    arrays[0] = pa.array([0] * 30 + [7] * 10)
    pyarrow.parquet.write_table(pa.table(arrays, NAMES), tmp_path / "log", row_group_size=7)
    assert [row["row"] for row in read_log(tmp_path / "log", 3000)[1]] == list(range(31, 41))

    arrays[30] = pa.array([1.5] * 40)
    pyarrow.parquet.write_table(pa.table(arrays, NAMES), tmp_path / "log")
    with pytest.raises(FeatmillError, match="column C17 holds double values"):
        read_log(tmp_path / "log")


def test_nvtabular_parquet_gives_the_hexadecimal_tokens(tmp_path):
    rows = read_fields(CASES / "train.tsv")
    numbers = [pa.array([int(row[at]) if row[at] else None for row in rows], pa.int32()) for at in range(14)]
    tokens = [pa.array([int(row[at], 16) if row[at] else None for row in rows], pa.uint32()) for at in range(14, 40)]
    names = ["label", *(f"int_{n}" for n in range(13)), *(f"cat_{n}" for n in range(26))]
    pyarrow.parquet.write_table(pa.table(numbers + [t.view(pa.int32()) for t in tokens], names), tmp_path / "log")
    assert read_log(tmp_path / "log")[0] == to_parsed_rows(rows)


def test_real_logs(tmp_path):
    def read(name, **options):
        return read_log(type(tmp_path)(shutil.copy(get_sample_path(f"criteo/{name}"), tmp_path)), **options)

    clean = to_parsed_rows(read_fields(get_sample_path("criteo/kaggle_train_1999.tsv")))
    assert read("kaggle_train_1999.tsv")[0] == read("kaggle_train_1999_header.csv")[0] == clean
    assert read("kaggle_train_100.tsv")[0] == clean[:100]
    assert len(read("kaggle_train_1000_tabs_stripped.tsv")[1]) == 469 + 29
    padded = [
        row + [""] * (40 - len(row))
        for row in read_fields(get_sample_path("criteo/kaggle_train_1000_tabs_stripped.tsv"))
    ]
    assert read("kaggle_train_1000_tabs_stripped.tsv", allow_short_rows=True)[0] == to_parsed_rows(padded)
    for name, labelled in ("deepctr_200_floats_header.csv", True), ("kaggle_test_1999_unlabelled_header.csv", False):
        rows = list(csv.reader(get_sample_path(f"criteo/{name}").read_text().splitlines()))[1:]
        assert read(name)[0] == to_parsed_rows(rows, labelled)


def test_other_table_is_not_reported_as_truncated(tmp_path):
    (tmp_path / "shop.csv").write_text("clicked,price,item\n1,2.5,mug\n0,4,rug\n")
    with pytest.raises(FeatmillError, match=r"found 3 fields, but a row has 40.*featmill init") as caught:
        run_job("criteo", input=tmp_path / "shop.csv", output=tmp_path / "out")
    assert "--allow-short-rows" not in str(caught.value)
