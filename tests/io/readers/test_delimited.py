"""Delimited text in each dialect, at any split size."""

import csv
import gzip
import io
import json
import random
import shutil
import tomllib

import pyarrow as pa
import pyarrow.parquet
import pytest

import featmill
from click_logs import read_log
from featmill import FeatmillError
from featmill.engine import row_boundaries
from featmill.io.listing import list_inputs
from featmill.io.readers import delimited, lines
from featmill.io.readers.base import read_batches
from featmill.io.row_counters import InMemoryCounters
from featmill.io.splits import plan_splits
from featmill.jobs.criteo.binding import LogRequest
from featmill.jobs.criteo.presets import SchemaSettings, build_schema
from support import DATA, read_egb_rows, read_manifest, read_part_bytes

NAMES = ["clicked", "price", "user", "item"]
COLUMNS = [
    {"name": "clicked", "kind": "label"},
    {"name": "price", "kind": "numeric"},
    {"names": ["user", "item"], "kind": "categorical"},
]
HEADER = "clicked,price,user,item\n"
# Puts the rows after it beyond the head, from which the dialect is detected.
PADDING_ROWS = "0,1,u,i\n" * 9000


def read_table(path, split_size=1 << 20, **options):
    """Return the rows of `path` in the order of NAMES, and the rejected rows."""
    rows, rejected, _ = read_log(path, split_size, {"columns": COLUMNS}, **options)
    return [[label, price, user.decode() or None, item.decode() or None] for price, label, user, item in rows], rejected


def read_text(tmp_path, text, split_size=1 << 20, **options):
    (tmp_path / "log").write_bytes(text.encode())
    return read_table(tmp_path / "log", split_size, **options)


def copy_case(name, tmp_path):
    """Return the input and the expected rows of a case."""
    directory = shutil.copytree(DATA / "inputs" / name, tmp_path / name)
    settings = tomllib.loads((directory / "settings.toml").read_text())
    return directory / settings["input"], json.loads((directory / "truth.json").read_text())


def run_job(tmp_path, source, name="out", **settings):
    featmill.run_job("criteo", input=source, output=tmp_path / name, **{"columns": COLUMNS, "min_count": 1} | settings)
    return tmp_path / name


def create_table(seed, row_count=60):
    generator = random.Random(seed)

    def create_token():
        middle = "".join(generator.choices('ab é,;|\t"\n\\', k=generator.randrange(4)))
        return None if generator.random() < 0.1 else generator.choice('x"') + middle + generator.choice('y"\\')

    prices = [None, 0.0, -3.0, 2.5, 1e-7, 123456789.0]
    rows = [
        [generator.randrange(2), generator.choice(prices), create_token(), create_token()] for _ in range(row_count)
    ]
    return pa.Table.from_pylist([dict(zip(NAMES, row, strict=True)) for row in rows])


def read_as_parquet(table, tmp_path):
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    return read_table(tmp_path / "log.parquet")


def write_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "name",
    [
        "backslash-quotes",
        "boolean-label-csv",
        "ctrl-a",
        "double-colon",
        "header-first-shard",
        "null-number",
        "null-token",
        "tsv-stray-quotes",
    ],
)
@pytest.mark.parametrize("split_size", [100, 1 << 20])
@pytest.mark.kernel
def test_reference_case(tmp_path, name, split_size):
    source, expected = copy_case(name, tmp_path)
    assert read_table(source, split_size) == (expected, [])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("separator", ",\t;|")
@pytest.mark.kernel
def test_written_tables_equal_parquet(tmp_path, seed, separator):
    table = create_table(seed)
    expected = read_as_parquet(table, tmp_path)
    rows = [NAMES, *(row.values() for row in table.to_pylist())]
    frame = table.to_pandas()
    texts = [
        write_csv(rows, delimiter=separator),
        write_csv(rows, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n"),
        write_csv(rows, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC, doublequote=False, escapechar="\\"),
        frame.to_csv(sep=separator),
        frame.to_csv(sep=separator, index=False, header=False),
        frame.astype({"clicked": bool}).to_csv(sep=separator, index_label=False),
    ]
    for text in texts:
        for split_size in 1 << 20, 37 + 50 * seed:
            assert read_text(tmp_path, text, split_size) == expected, text[:80]


def test_tables_written_by_spark_equal_parquet(tmp_path, spark):
    table = create_table(0, 300)
    expected = read_as_parquet(table, tmp_path)
    frame = spark.read.parquet(str(tmp_path / "log.parquet")).coalesce(1)
    dialects = [
        {},
        {"sep": "\t", "header": True},
        {"escape": '"', "quoteAll": True},
        {"sep": "::", "compression": "gzip"},
    ]
    for index, options in enumerate(dialects):
        frame.write.csv(str(tmp_path / str(index)), **options)
        for split_size in 1 << 20, 301:
            assert read_table(tmp_path / str(index), split_size) == expected, options


def test_line_breaks_at_every_split_size(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 32)
    table = create_table(5, 12)
    rows = [[*row.values()] for row in table.to_pylist()]
    rows[4][3] = "text\n1,2,inner,row\n\n0,3,inner,row\nend"
    text = write_csv([NAMES, *rows]) + "x,,,\n"
    for split_size in range(8, len(text) + 1):
        found, rejected = read_text(tmp_path, text, split_size)
        assert (found, [row["line"] for row in rejected]) == (rows, [text.count("\n")]), split_size


def test_rerun_repeats_wrongly_started_checkpoints(tmp_path, monkeypatch):
    # With --dictionary there is no fit pass, so the wrong guesses write parts and checkpoints.
    (tmp_path / "log").write_text(HEADER + PADDING_ROWS + '1,2,u,"text\n' + "1,5,inner,row\n" * 1500 + '1,5,a,b""c"\n')
    settings = {"split_size": 9000, "single_line_rows": False, "max_bad_rows": 9}
    expected = run_job(tmp_path, tmp_path / "log", "expected", **settings)
    with monkeypatch.context() as patch:
        patch.setattr(row_boundaries, "correct_row_starts", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_job(tmp_path, tmp_path / "log", dictionary=expected, **settings)
    assert list((tmp_path / "out").rglob("finished/*.json"))
    assert read_part_bytes(run_job(tmp_path, tmp_path / "log", dictionary=expected, **settings)) == read_part_bytes(
        expected
    )


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "split": "0.5,0.5"}, {"executor": "spark"}], ids=str)
def test_job_repeats_wrongly_started_splits(tmp_path, request, options):
    if "executor" in options:
        request.getfixturevalue("spark")
    # The head has no quotes, so each split guesses that it starts outside them, and reads the inner lines as rows.
    text = HEADER + PADDING_ROWS + ('1,2,u,"text\n' + "1,5,inner,row\nbad row\n" * 300 + 'end"\n0,3,v,w\n') * 4
    (tmp_path / "log.csv").write_text(text)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(text.encode()))
    output = run_job(tmp_path, tmp_path / "log.csv", split_size=9000, **options)
    assert read_manifest(output)["rows"]["written"] == 9008
    expected = run_job(tmp_path, tmp_path / "log.csv.gz", "expected", split_size=9000, **options | {"executor": "auto"})
    assert list(read_part_bytes(output).values()) == list(read_part_bytes(expected).values())
    applied = run_job(tmp_path, tmp_path / "log.csv", "applied", split_size=9000, dictionary=output, max_bad_rows=999)
    assert read_manifest(applied)["rows"]["written"] == 9008


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("prefix", ["", PADDING_ROWS], ids=["in head", "beyond head"])
def test_quotes_never_join_complete_rows(tmp_path, separator, prefix):
    text = (HEADER + prefix + '1,2,u,"blue tent\n0,NA,u,mug\n1,3,u,tv 55"\n').replace(",", separator)
    rows, rejected = read_text(tmp_path, text)
    expected = [[1, 2, "u", '"blue tent'], [0, None, "u", "mug"], [1, 3, "u", 'tv 55"']]
    if separator == "\t":
        assert (rows[-3:], rejected) == (expected, [])
    else:
        assert rows[-2:] == expected[1:]
        assert ["--no-quoting" in row["cause"] for row in rejected] == [True]
    assert read_text(tmp_path, text, quoting=False)[0][-3:] == expected
    assert read_text(tmp_path, text, single_line_rows=False)[0][-1][3].count("\n") == 2


@pytest.mark.parametrize("separator", "\t,")
def test_backslash_quotes_beyond_head_name_the_option(tmp_path, separator):
    text = (HEADER + PADDING_ROWS + '1,2,u,"tv 55\\" black"\n').replace(",", separator)
    assert "--escape-character" in read_text(tmp_path, text)[1][0]["cause"]
    assert read_text(tmp_path, text, escape_character="\\")[0][-1] == [1, 2, "u", 'tv 55" black']


def test_escapes_in_unquoted_fields(tmp_path):
    rows = [[1, 2, 'a"b', "c,d\\"], [0, 1, "u", "i"]]
    text = write_csv([NAMES, *rows], quoting=csv.QUOTE_NONE, escapechar="\\")
    assert read_text(tmp_path, text, escape_character="\\") == (rows, [])


def test_quoted_field_after_space(tmp_path):
    assert read_text(tmp_path, 'clicked, price, user, item\n1, 2, u, "a,b"\n0, 1,"v", w\n') == (
        [[1, 2, "u", "a,b"], [0, 1, "v", "w"]],
        [],
    )


def test_number_words(tmp_path):
    words = ["\\N", "NULL", "null", "NA", "N/A", "NaN", "nan", "None", "inf", "TRUE"]
    rows, rejected = read_text(tmp_path, HEADER + "".join(f"fALSE,{word},NA,i\n" for word in words))
    assert rows == [[0, None, "NA", "i"]] * 8 + [[0, 1, "NA", "i"]]
    assert [row["line"] for row in rejected] == [10]


def test_r_row_names(tmp_path):
    text = '"clicked" "price" "user" "item"\n"a" 1 NA "u" "x y"\n"b" 0 2 "v" "z"\n'
    assert read_text(tmp_path, text, separator=" ") == ([[1, None, "u", "x y"], [0, 2, "v", "z"]], [])


@pytest.mark.parametrize("name", [".pig_header", "a-header"])
def test_header_beside_data(tmp_path, name):
    (tmp_path / name).write_text("clicked,price,item,user\n")
    (tmp_path / "part-0").write_text("1,2,i,u\n")
    assert read_table(tmp_path) == ([[1, 2, "u", "i"]], [])


def test_header_in_later_file_with_other_order_is_refused(tmp_path):
    (tmp_path / "part-0").write_text("1,2,i,u\n")
    (tmp_path / "part-1").write_text("clicked,price,item,user\n1,2,i,u\n")
    with pytest.raises(FeatmillError, match=r"part-0: the file has no header.*another column order"):
        read_table(tmp_path)


def read_tokens(output):
    return sorted(pyarrow.parquet.read_table(output / "_dictionary" / "tokens.parquet")["token"].to_pylist())


@pytest.mark.parametrize("options", [{}, {"hash_buckets": 9}, {"dictionary": "shared"}, {"encoding": "count"}])
@pytest.mark.parametrize(("first", "others", "last"), [("501", "i", "501.0"), ("-7", "8", "-9.0"), ("7.0", "7.0", "8")])
def test_float_ids_beyond_head_are_refused(tmp_path, options, first, others, last):
    (tmp_path / "log").write_text(f"{HEADER}1,2,u,{first}\n" + f"0,1,u,{others}\n" * 9000 + f"1,2,u,{last}\n")
    columns = [*COLUMNS[:2], {"names": ["user", "item"], "kind": "categorical"} | options]
    with pytest.raises(FeatmillError, match=r"log: column item has tokens such as -?\d+\.0.*token_type"):
        run_job(tmp_path, tmp_path / "log", columns=columns, split_size=30_000)


def test_versions_are_not_float_ids(tmp_path):
    (tmp_path / "log").write_text(HEADER + "".join(f"1,2,u,{item}\n" for item in ["10.0", "9.3", "11", "011.0", ".0"]))
    assert len(read_tokens(run_job(tmp_path, tmp_path / "log"))) == 6


@pytest.mark.parametrize("extend", [False, True])
def test_float_ids_on_later_day_are_refused(tmp_path, extend):
    (tmp_path / "day_1").write_text(HEADER + "1,2,u,501\n")
    (tmp_path / "day_2").write_text(HEADER + "1,2,u,502.0\n")
    columns = [*COLUMNS[:2], {"name": "item", "kind": "categorical", "hash_buckets": 9}]
    settings = {"dictionary": run_job(tmp_path, tmp_path / "day_1", columns=columns), "extend": extend}
    settings |= {"input": tmp_path / "day_2", "output": tmp_path / "next"}
    with pytest.raises(FeatmillError, match=r"day_2: column item has tokens such as 502\.0, .* would spell 502;"):
        featmill.run_job("criteo", **settings)
    assert featmill.run_job("criteo", **settings, allow_drift=True).rows.written == 1


@pytest.mark.parametrize("extend", [False, True])
def test_allow_drift_accepts_mixed_notations_under_dictionary(tmp_path, extend):
    (tmp_path / "day_1").write_text(HEADER + "1,2,u,501\n")
    (tmp_path / "day_2").write_text(HEADER + "1,2,u,501\n0,2,u,501.0\n")
    settings = {"dictionary": run_job(tmp_path, tmp_path / "day_1"), "extend": extend}
    settings |= {"input": tmp_path / "day_2", "output": tmp_path / "next"}
    with pytest.raises(FeatmillError, match=r"day_2: column item has tokens such as 501\.0, .*--allow-drift"):
        featmill.run_job("criteo", **settings)
    assert featmill.run_job("criteo", **settings, allow_drift=True).rows.written == 2
    assert ("501.0" in read_tokens(tmp_path / "next")) == extend


def test_string_token_type_keeps_both_notations(tmp_path):
    (tmp_path / "log").write_text(HEADER + "1,2,u,501\n" + PADDING_ROWS + "1,2,u,501.0\n")
    columns = [*COLUMNS[:2], {"names": ["user", "item"], "kind": "categorical", "token_type": "string"}]
    assert read_tokens(run_job(tmp_path, tmp_path / "log", columns=columns)) == ["501", "501.0", "i", "u"]


def test_float_ids_are_one_token_on_request(tmp_path):
    source, expected = copy_case("float-ids-csv", tmp_path)
    columns = [*COLUMNS[:2], {"name": "item", "kind": "categorical", "token_type": "integer"}]
    assert read_tokens(run_job(tmp_path, source, columns=columns)) == sorted(
        {str(row[3]) for row in expected if row[3]}
    )


def test_word_labels_need_positive_values(tmp_path):
    source, expected = copy_case("word-label", tmp_path)
    with pytest.raises(FeatmillError, match="positive_values") as raised:
        run_job(tmp_path, source)
    assert "--max-bad-rows" not in str(raised.value)
    output = run_job(tmp_path, source, columns=[COLUMNS[0] | {"positive_values": [">50K"]}, *COLUMNS[1:]])
    assert read_egb_rows(output)[:, -2].tolist() == [row[0] for row in expected]


def test_null_values_replace_the_defaults(tmp_path):
    (tmp_path / "log").write_text(HEADER + "1,-999,?,\\N\n0,5,u,?\n0,7,u,none\n")
    columns = [*COLUMNS[:2], {"name": "user", "kind": "categorical"}, {"name": "item", "kind": "categorical"}]
    columns[3]["null_values"] = ["none"]
    output = run_job(tmp_path, tmp_path / "log", columns=columns, null_values="?,-999")
    assert read_tokens(output) == ["?", "\\N", "u"]
    assert read_egb_rows(output)[:, 3].tolist() == [0, 0, 1]


def test_version_1_dictionary_keeps_its_tokens(tmp_path):
    schema = build_schema(SchemaSettings(columns=COLUMNS)).model_copy(update={"token_version": None})
    (tmp_path / "log").write_text("1\t2\t\\N\t501.0\n1\t2\tu\t501\n")
    (split,) = plan_splits(list_inputs([str(tmp_path / "log")]), 100, LogRequest(schema))[1]
    assert next(read_batches(split, InMemoryCounters())).columns.get_array("user").to_pylist() == [b"\\N", b"u"]


@pytest.mark.parametrize(
    "lines", [['1\t2\tu\t"red lamp"', "0\t3\tv\t\\N"], ["1, 2, u, i", "0, 3, v, j"], ['1,2,u,"a\\"b"', "0,3,v,j"]]
)
def test_featurizer_reads_the_fitted_dialect(tmp_path, lines):
    (tmp_path / "log").write_text("\n".join(lines))
    output = run_job(tmp_path, tmp_path / "log", format="parquet")
    expected = pyarrow.parquet.read_table(next(output.glob("part-*"))).to_pylist()
    assert featmill.CriteoFeaturizer.load(output).transform(lines).to_pylist() == expected


def test_float_ids_are_refused(tmp_path):
    with pytest.raises(FeatmillError, match=r"day_\d.csv: column item has .* 5\d\d\.0.* 5\d\d .*token_type"):
        run_job(tmp_path, copy_case("float-ids-csv", tmp_path)[0])


@pytest.mark.parametrize("row", ["monday,b,c,d,e,f", "1,cheap,u,i", "1,2"])
@pytest.mark.parametrize("row_count", [3, 5000])
def test_mismatched_file_is_refused_before_any_task(tmp_path, row, row_count):
    (tmp_path / "log").write_text(f"{row}\n" * row_count)
    with pytest.raises(FeatmillError, match=r"line 1: .*featmill init") as raised:
        run_job(tmp_path, tmp_path / "log", executor="spark", master="invalid")
    assert "--max-bad-rows" not in str(raised.value)


def test_bad_first_rows_do_not_refuse_the_file(tmp_path):
    (tmp_path / "log").write_text(HEADER + "1,cheap,u,i\n" * 1500 + "1,2,u,i\n0,3,u,i\n")
    with pytest.raises(FeatmillError, match="--max-bad-rows"):
        run_job(tmp_path, tmp_path / "log")
    assert read_manifest(run_job(tmp_path, tmp_path / "log", max_bad_rows=1500))["rows"]["written"] == 2


def test_bad_rows_do_not_divide_a_batch(tmp_path, monkeypatch):
    calls = []
    parse = delimited.DelimitedParser.parse
    monkeypatch.setattr(delimited.DelimitedParser, "parse", lambda *arguments: calls.append(1) or parse(*arguments))
    rows, rejected = read_text(tmp_path, HEADER + '1,2,"u","i"\n1,"2"x,u,i\n1,x,u,i\n' * 500)
    assert (len(rows), len(calls)) == (500, 1)
    assert [row["line"] for row in rejected] == [line for line in range(2, 1502) if line % 3 != 2]


@pytest.mark.parametrize("line_end", ["\n", ""])
@pytest.mark.kernel
def test_line_limit_is_exact(tmp_path, monkeypatch, line_end):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1 << 20)
    line = "1,2,u,".ljust(1 << 20, "x")
    assert len(read_text(tmp_path, HEADER + "0,1,u,i\n" + line + line_end, 1 << 30)[0]) == 2
    with pytest.raises(FeatmillError, match="the line at byte 32 is over 1 MiB"):
        read_text(tmp_path, HEADER + "0,1,u,i\n" + line + "x" + line_end, 1 << 30)


@pytest.mark.kernel
def test_quote_that_is_open_past_the_limit_costs_one_row(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1 << 12)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 8)
    rows, rejected = read_text(tmp_path, HEADER + '1,2,u,"open\n' + "0,1,u,i\n" * 1000 + 'end"\n')
    assert (len(rows), [row["line"] for row in rejected]) == (1000, [2, 1003])


@pytest.mark.parametrize(("flag", "separator"), [("\\002", "\2"), ("\\x1f", "\x1f"), ("~|~", "~|~"), ("¦", "¦")])
def test_separator_setting(tmp_path, flag, separator):
    (tmp_path / "log").write_text((HEADER + "1,2,u~,i|\n0,3,u,i\n").replace(",", separator))
    assert read_tokens(run_job(tmp_path, tmp_path / "log", separator=flag)) == ["i", "i|", "u", "u~"]


@pytest.mark.parametrize("split_size", [50, 1 << 20])
@pytest.mark.parametrize("row_count", [3, 100])
@pytest.mark.parametrize(
    ("last_row", "is_totals"),
    [
        ("Total,50,,\n,,,\n", True),
        ('"Grand Total",1,900,7', True),
        ("Total,1,2,7\n", False),
        ("Total,1,900,i\n", False),
    ],
)
def test_totals_row_is_bad_row(tmp_path, last_row, is_totals, row_count, split_size):
    (tmp_path / "log").write_text("user,clicked,price,item\n" + "u,1,2,7\n" * row_count + last_row)
    rows, bad_rows = read_table(tmp_path / "log", split_size)
    assert len(rows) == row_count + (not is_totals)
    assert [row["reason"] for row in bad_rows] == ["totals row"] * is_totals


@pytest.mark.parametrize("row_count", [4, 100])
def test_caption_that_other_rows_have_is_data(tmp_path, row_count):
    lines = [f"{['sum', 'mean', 'max'][index % 3]},1,{index},7\n" for index in range(row_count)]
    rows, bad_rows = read_text(tmp_path, "user,clicked,price,item\n" + "".join(lines))
    assert (len(rows), rows[-1][2], bad_rows) == (row_count, "sum", [])


def test_undecodable_header_is_bad_row(tmp_path):
    (tmp_path / "log").write_bytes(b"clicked,price,user,item,r\xe9gion\n1,2,u,i,x\n")
    rows, (bad_row,) = read_table(tmp_path / "log")
    assert (rows, bad_row["line"]) == ([[1, 2, "u", "i"]], 1)
    with pytest.raises(FeatmillError, match=r"line 1: the header has the byte 0xe9.*--encoding.*--encoding-errors"):
        run_job(tmp_path, tmp_path / "log")
