"""key=value directories as columns."""

import pyarrow.parquet
import pytest

from click_logs import NAMES, generate_rows, write_log
from featmill import run_job
from input_cases import featurize_shop_log, read_truth
from support import DATA, read_part_bytes


def test_label_directory_case(tmp_path):
    log = DATA / "inputs/hive-label-directory/log"
    assert featurize_shop_log(log, tmp_path / "a") == read_truth("hive-label-directory")
    inputs = [log / "clicked=0", log / "clicked=1/part-0.parquet"]
    assert featurize_shop_log(inputs, tmp_path / "b") == read_truth("hive-label-directory")


@pytest.mark.parametrize(
    ("format_name", "header"), [("parquet", False), ("json", False), ("csv", True), ("csv", False)]
)
def test_spark_partitioned_output(spark, tmp_path, format_name, header):
    items = {"rug": "a/b:c=d", "lamp": "São 50%+", "mug": "007"}
    rows = sorted((*row[:3], items.get(row[3], "")) for row in read_truth("hive-label-directory"))
    frame = spark.createDataFrame(rows, "clicked int, price int, user string, item string")
    frame = frame.selectExpr("boolean(clicked) clicked", "price", "user", "item", "1 day").coalesce(1)
    frame.write.partitionBy("day", "clicked", "item").save(f"{tmp_path}/log", format_name, header=header)
    assert featurize_shop_log(tmp_path / "log", tmp_path / "out") == rows


@pytest.mark.parametrize("header", [[], [NAMES]])
@pytest.mark.parametrize(("directory", "first_field"), [("day=1", 0), ("day=1", 1), ("label=7/C1=x", 0)])
def test_unused_or_stored_key_changes_nothing(tmp_path, header, directory, first_field):
    rows = [row[first_field:] for row in header + generate_rows(40)]
    for index, name in enumerate(["plain", directory]):
        (tmp_path / name).mkdir(parents=True)
        log = write_log(tmp_path / name / "log.tsv", rows)
        run_job("criteo", input=log, output=tmp_path / f"out{index}", labelled=False if first_field else None)
    assert read_part_bytes(tmp_path / "out0") == read_part_bytes(tmp_path / "out1")


def test_text_job_keeps_partition_columns_of_plain_lines(tmp_path):
    for name in "year=2024/zip=007", "year=2025/zip=12":
        (tmp_path / "corpus" / name).mkdir(parents=True)
        (tmp_path / "corpus" / name / "a.txt").write_text("one line\n")
    tokenizer = DATA / "inputs/snappy-text/tiny.model"
    output = tmp_path / "out"
    run_job(
        "text", input=tmp_path / "corpus", output=output, tokenizer=tokenizer, keep=["year", "zip"], format="parquet"
    )
    table = pyarrow.parquet.read_table(output, columns=["year", "zip"])
    assert table.to_pydict() == {"year": [2024, 2025], "zip": ["007", "12"]}


@pytest.mark.parametrize("content", ["item\nmug\n", "item,unused\nmug,1\n"])
def test_header_with_one_requested_column(tmp_path, content):
    for label in 0, 1:
        (tmp_path / f"log/clicked={label}").mkdir(parents=True)
        (tmp_path / f"log/clicked={label}/part.csv").write_text(content)
    columns = [{"name": "clicked", "kind": "label"}, {"name": "item", "kind": "categorical"}]
    run_job("criteo", input=tmp_path / "log", output=tmp_path / "out", columns=columns, format="parquet", keep=["item"])
    table = pyarrow.parquet.read_table(tmp_path / "out", columns=["label", "item"])
    assert table.to_pydict() == {"label": [0, 1], "item": ["mug", "mug"]}


@pytest.mark.parametrize("content", ["clicked\n1\n", "clicked,unused\n1,2\n", "Clicks\nunused,clicked\n2,1\n", "1\n"])
def test_every_feature_is_a_partition_key(tmp_path, content):
    (tmp_path / "log/item=mug/user=7").mkdir(parents=True)
    (tmp_path / "log/item=mug/user=7/part.csv").write_text(content)
    columns = [{"name": "clicked", "kind": "label"}, {"names": ["user", "item"], "kind": "categorical"}]
    run_job("criteo", input=tmp_path / "log", output=tmp_path / "out", columns=columns, format="parquet", keep=["item"])
    table = pyarrow.parquet.read_table(tmp_path / "out", columns=["label", "item"])
    assert table.to_pydict() == {"label": [1], "item": ["mug"]}
