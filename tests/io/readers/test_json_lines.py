import gzip
import json
import math
import random
import re

import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import featmill
from click_logs import read_log, read_saved_ids
from featmill.errors import FeatmillError
from featmill.io.readers import inferred_types, json_conversion
from featmill.io.readers import json_kernels as kernels
from featmill.io.readers import json_syntax as syntax
from featmill.io.readers.json_values import FieldScanner
from featmill.kernels.spans import Spans
from support import DATA, read_manifest

CASES = DATA / "inputs"
MODEL = CASES / "jsonl-nan/tiny.model"
COLUMNS = [
    {"name": "clicked", "kind": "label"},
    {"names": ["price", "rare"], "kind": "numeric"},
    {"names": ["user", "ítem", "flag"], "kind": "categorical"},
]
CHARACTERS = 'ab "\\/\n\t\x00\x7f{}[]:,é中😀'


def replace_surrogates(text):
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def generate_value(generator, depth=0):
    text = "".join(generator.choices(CHARACTERS + "\ud83d", k=generator.choice([0, 1, 5, 70])))
    values = [text, None, True, False, generator.randint(-(10**20), 10**20), 0, -1.5e-7, 1e22, math.nan, -math.inf]
    if depth < 3 and generator.random() < 0.4:
        items = {generator.choice("abé"): generate_value(generator, depth + 1) for _ in range(generator.randrange(4))}
        return generator.choice([items, list(items.values())])
    return generator.choice([*values, text, text])


def scan_lines(lines, names):
    spans = Spans.from_strings([line + b"\n" for line in lines] + [b" " * 64]).take(slice(-1))
    scanner = FieldScanner(names)
    return scanner, scanner.scan(spans._replace(ends=spans.ends - 1))


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def run_text(source, output, **settings):
    featmill.run_job("text", input=source, tokenizer=MODEL, format="parquet", output=output, **settings)
    return pq.read_table(output)


@pytest.mark.kernel
def test_scanner_matches_python():
    """Half of the lines have one byte changed or removed, or are cut off."""
    generator = random.Random(0)
    lines = []
    for _ in range(4000):
        record = {key: generate_value(generator) for key in generator.sample("abé", generator.randrange(4))}
        separators = generator.choice([(",", ":"), (" , ", "\t: ")])
        line = json.dumps(record, separators=separators).encode()
        offset = generator.randrange(len(line))
        byte = generator.choice([b"", *(bytes([byte]) for byte in b'{}[]",:\\0-.eu ')])
        lines.append(generator.choice([line, line, line[:offset] + byte + line[offset + 1 :], line[: offset + 1]]))
    scanner, states = scan_lines(lines, ["é", "a.b"])
    values = scanner.get_values("é")
    texts = values.convert_to_text(json_conversion.AS_TEXT)[0].to_pylist()
    nested = scanner.get_values("a.b")
    for row, line in enumerate(lines):
        try:
            record = json.loads(line, strict=False)
        except ValueError:
            record = None
        assert (states[row] == kernels.VALID) == isinstance(record, dict), line
        if not isinstance(record, dict):
            continue
        assert (values.kinds[row] != syntax.ABSENT) == ("é" in record)
        if isinstance(record.get("é"), str):
            assert texts[row].decode() == replace_surrogates(record["é"])
        if isinstance(record.get("a"), dict) and "b" in record["a"]:
            assert repr(json.loads(nested.texts.get_bytes(row), strict=False)) == repr(record["a"]["b"])


@pytest.mark.kernel
def test_repeated_keys_match_python():
    """Lines mostly repeat the keys of the previous one, which the scanner predicts."""
    generator = random.Random(1)
    keys = ["a", "ab", "é", "k" * 28, "k" * 29, "k" * 40, "other"]
    lines = []
    for _ in range(3000):
        record = {key: generator.choice([0, -7, 123456789012, 1.5, "x", "", None]) for key in keys}
        record = {key: value for key, value in record.items() if generator.random() < 0.95}
        line = json.dumps({"nested": record, **record}, separators=(",", generator.choice([":"] * 9 + [":  "])))
        offset = generator.randrange(len(line) * 4)
        lines.append((line[:offset] + generator.choice(["", *'",:0 ']) + line[offset + 1 :]).encode())
    names = [*keys[:-1], "nested.a", "nested.other"]
    scanner, states = scan_lines(lines, names)
    columns = {name: scanner.get_values(name).texts for name in names}
    for row, line in enumerate(lines):
        try:
            record = json.loads(line)
        except ValueError:
            assert states[row] == kernels.MALFORMED, line
            continue
        record |= {f"nested.{key}": value for key, value in record.get("nested", {}).items()}
        found = {name: json.loads(text) for name, texts in columns.items() if (text := texts.get_bytes(row))}
        assert found == {name: record[name] for name in names if name in record}, line


@pytest.mark.kernel
def test_arrays_become_token_lists():
    texts = ['[1, "a\\"]" , null,2.0 ,true]', "[ ]", "null", "[0]", "[1, [2], 3]", "[1.5]", '"a"']
    scanner, _ = scan_lines([f'{{"a": {text}}}'.encode() for text in texts], ["a"])
    lists, is_invalid = scanner.get_values("a").convert_to_lists()
    assert lists.to_pylist()[:4] == [[b"1", b'a"]', b"", b"2", b"true"], [], [], [b"0"]]
    assert is_invalid.tolist() == [False] * 4 + [True] * 3


@pytest.mark.kernel
def test_nesting_limit():
    lines = [b'{"a":' + b"[" * depth + b"]" * depth + b"}" for depth in (kernels.MAX_DEPTH - 1, kernels.MAX_DEPTH)]
    assert scan_lines(lines, ["a"])[1].tolist() == [kernels.VALID, kernels.MALFORMED]


def generate_table(seed):
    generator = random.Random(seed)
    row_count = generator.randrange(50, 200)

    def generate_column(generate, null_share=0.2):
        return [generate() if not row or generator.random() >= null_share else None for row in range(row_count)]

    return pa.table(
        {
            "clicked": generate_column(lambda: generator.randrange(2), 0),
            "price": generate_column(lambda: generator.randrange(-4000, 4000) / 8),
            "rare": generate_column(lambda: generator.randrange(10**6), 0.995),
            "user": generate_column(lambda: generator.randrange(-(10**12), 10**12)),
            "ítem": generate_column(lambda: "".join(generator.choices(CHARACTERS, k=generator.randrange(12)))),
            "flag": generate_column(lambda: generator.random() < 0.5),
        }
    )


def assert_rows_at_any_split_size(paths, table):
    def format_token(value):
        return b"" if value is None else json.dumps(value).encode() if isinstance(value, int) else value.encode()

    expected = [
        (row["price"], row["rare"], row["clicked"], *(format_token(row[name]) for name in ("user", "ítem", "flag")))
        for row in table.to_pylist()
    ]
    for path in paths:
        for split_size in 301, 1 << 20:
            rows, rejected, _ = read_log(path, split_size, {"columns": COLUMNS})
            assert (rows, rejected) == (expected, []), path


@pytest.mark.parametrize("seed", range(4))
def test_python_writers_give_the_same_rows(tmp_path, seed):
    table = generate_table(seed)
    frame = table.to_pandas()
    assert pandas.api.types.is_float_dtype(frame["user"])
    frame.to_json(tmp_path / "pandas.jsonl", orient="records", lines=True, force_ascii=seed % 2)
    frame.to_parquet(tmp_path / "pandas.parquet", row_group_size=17)
    write_records(tmp_path / "json.jsonl", table.to_pylist())
    write_records(tmp_path / "nan.jsonl", frame.to_dict("records"))
    assert_rows_at_any_split_size(list(tmp_path.iterdir()), table)


def test_spark_writers_give_the_same_rows(tmp_path, spark):
    """Spark leaves out null fields, so some of its JSON files never name `rare`."""
    table = generate_table(4)
    pq.write_table(table, tmp_path / "table.parquet")
    writer = spark.read.parquet(str(tmp_path / "table.parquet")).write.option("maxRecordsPerFile", 20)
    writer.json(str(tmp_path / "json"))
    writer.parquet(str(tmp_path / "v1"))
    writer.option("parquet.writer.version", "v2").parquet(str(tmp_path / "v2"), compression="lz4")
    assert any(b"rare" not in path.read_bytes() for path in tmp_path.glob("json/*.json"))
    assert_rows_at_any_split_size([tmp_path / name for name in ("json", "v1", "v2")], table)


def test_column_absent_from_every_file_is_refused(tmp_path):
    path = write_records(tmp_path / "log.jsonl", generate_table(0).drop_columns("rare").to_pylist())
    with pytest.raises(FeatmillError, match="there is no column rare"):
        read_log(path, declared={"columns": COLUMNS})


def test_invalid_values_are_bad_rows_in_file_order(tmp_path):
    valid = {"clicked": True, "price": "2.5", "rare": None, "user": 501.0, "ítem": -0, "flag": "x"}
    changes = [{}, {"price": math.inf}, {"user": 1.5}, {"price": [1]}, {"flag": {}}, {"clicked": None}]
    path = write_records(tmp_path / "log.jsonl", [valid | change for change in changes])
    rows, rejected, _ = read_log(path, declared={"columns": COLUMNS})
    assert rows == [(2.5, None, 1, b"501", b"0", b"x")]
    reasons = ["bad number", "bad JSON", "bad number", "bad JSON", "bad label"]
    assert [(row["line"], row["reason"]) for row in rejected] == list(enumerate(reasons, 2))
    assert rejected[1]["cause"] == "the field 'user' is '1.5', but should be a string, an integer or a boolean"


def test_click_log_with_lists_and_kept_fields(tmp_path):
    records = [{"clicked": row % 2, "context": {"items": ["a", 7][: row % 3]}, "id": row} for row in range(9)]
    records.append({"clicked": 1, "id": 0.5})
    columns = [{"name": "clicked", "kind": "label"}, {"name": "items", "source": "context.items", "kind": "list"}]
    settings = {"columns": columns, "keep": ["id"], "min_count": 1, "recipe": "dcn", "format": "parquet"}
    featmill.run_job("criteo", input=write_records(tmp_path / "log", records), output=tmp_path / "out", **settings)
    ids = read_saved_ids(tmp_path / "out")
    table = pq.read_table(tmp_path / "out")
    assert table["items"].to_pylist() == [[], [ids["a"]], [ids["a"], ids["7"]]] * 3 + [[]]
    assert table["id"].to_pylist() == [*range(9), 0.5]


@pytest.mark.parametrize(
    ("case", "field"),
    [
        ("jsonl-nan", "score"),
        ("lone-surrogate", "title"),
        ("keep-nested-keys", "meta"),
        ("keep-int-then-float", "score"),
    ],
)
def test_case_keeps_every_text_and_value(tmp_path, monkeypatch, case, field):
    monkeypatch.setattr(inferred_types, "_MAX_DRIVER_BYTES", 10_000)
    (path,) = (CASES / case).glob("docs.*")
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    records = [json.loads(line) for line in content.splitlines()]
    table = run_text(path, tmp_path / "out", keep=[field])
    texts = [replace_surrogates(record["text"]) for record in records]
    assert table.column(0).to_pylist() == featmill.Tokenizer.load(MODEL).encode(texts).to_pylist()
    for record, value in zip(records, table[field].to_pylist(), strict=True):
        expected = record[field]
        if isinstance(expected, dict):
            assert {key: item for key, item in value.items() if item is not None} == expected
        elif isinstance(expected, str):
            assert value == replace_surrogates(expected)
        else:
            assert value == expected or (math.isnan(value) and math.isnan(expected))


@pytest.mark.parametrize(
    "values",
    [[1, 2**64 - 1], [None, "late"], [[], [1], [0.5]], [[{"a": 1, "b": None}], [{"a": 2, "b": "x"}]]],
    ids=["unsigned", "absent", "list", "list of objects"],
)
def test_kept_type_widens_between_splits(tmp_path, monkeypatch, values):
    monkeypatch.setattr(inferred_types, "_SPLIT_BYTES", 70_000)
    records = [{"text": "a" * 70_000} | ({} if value is None else {"value": value}) for value in values]
    table = run_text(write_records(tmp_path / "a.jsonl", records), tmp_path / "out", keep=["value"])
    assert table["value"].to_pylist() == values


@pytest.mark.parametrize("split_bytes", [10, 1 << 20])
@pytest.mark.parametrize(
    "values",
    [[1, "a"], [True, 2], [0.5, True], [{"a": 1}, [1]], [{"a": 1}, {"a": "b"}], [2**53 + 1, 0.5], [{}]],
    ids=str,
)
def test_kept_field_without_a_type_is_refused(tmp_path, monkeypatch, values, split_bytes):
    monkeypatch.setattr(inferred_types, "_SPLIT_BYTES", split_bytes)
    path = write_records(tmp_path / "a.jsonl", [{"text": "a", "value": value} for value in values])
    with pytest.raises(FeatmillError, match=r"a\.jsonl: the (field|column) 'value'"):
        run_text(path, tmp_path / "out", keep=["value"])


def test_nan_beside_strings_or_integers_is_null(tmp_path):
    records = [{"text": "a", "title": "b", "count": 1}, {"text": "a", "title": math.nan, "count": math.nan}]
    table = run_text(write_records(tmp_path / "a.jsonl", records), tmp_path / "out", keep=["title", "count"])
    assert table.select(["title", "count"]).to_pydict() == {"title": ["b", None], "count": [1, None]}


def test_absent_text_is_a_bad_row_and_null_text_is_empty(tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"text": "a", "other": 1}, {"other": "b"}, {"text": None, "other": []}])
    table = run_text(path, tmp_path / "out", max_bad_rows=1)
    assert table.column(0).to_pylist() == featmill.Tokenizer.load(MODEL).encode(["a", ""]).to_pylist()
    assert read_manifest(tmp_path / "out")["rows"]["rejected"] == {"bad JSON": 1}


def test_line_of_several_megabytes(tmp_path):
    record = {"y": 1, "item": "mug", "unused": "x" * 3_000_000}
    (tmp_path / "log.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
    columns = [{"name": "y", "kind": "label"}, {"name": "item", "kind": "categorical"}]
    assert read_log(tmp_path / "log.jsonl", declared={"columns": columns})[:2] == ([(1, b"mug")] * 2, [])
