import numpy as np
import pytest

import featmill
from featmill import FeatmillError
from support import DATA, read_egb_rows, read_part_bytes


def collect_flat_rows(frame):
    return [[*row.inputs, *row.ideals, row.significance] for row in frame.collect()]


def test_directory_round_trip(spark, cli, output, tmp_path):
    frame = featmill.read_egb(spark, output("egb"))
    assert collect_flat_rows(frame) == read_egb_rows(output("egb")).tolist()
    assert featmill.write_egb(frame, tmp_path).rows.written == 1000
    assert np.array_equal(read_egb_rows(tmp_path), read_egb_rows(output("egb")))
    assert cli("verify", tmp_path).status == cli("inspect", tmp_path).status == 0
    assert not (tmp_path / "_temporary").exists()


@pytest.mark.parametrize("name", ["read/short-header", "read/float64", "write/no-ideals.f32", "write/no-rows.f32"])
def test_read_every_layout(spark, name):
    path = DATA / f"egb/{name}.egb"
    assert collect_flat_rows(featmill.read_egb(spark, path)) == featmill.egb.read(path).rows.tolist()


def test_write_every_numeric_type(spark, tmp_path):
    from pyspark.ml.functions import array_to_vector

    columns = "id > 1 AS y", "id + 16777217 AS `a.b`", "0.3 AS d", "array(id, 7) AS v", "id / 2 AS w", "'x' AS s"
    frame = spark.range(3, numPartitions=4).selectExpr(*columns).withColumn("m", array_to_vector("v"))
    featmill.write_egb(frame, tmp_path, inputs=["a.b", "d", "v", "m"], ideals="y", significance="w", dtype="float64")
    assert read_egb_rows(tmp_path).tolist() == [[i + 16777217, 0.3, i, 7, i, 7, i > 1, i / 2] for i in range(3)]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("'x'", "holds string"),
        ("nullif(id, 1)", "partition 1, row 0: column 'x' is empty"),
        ("id + 16777216", "16,777,217 as 16,777,216"),
        ("sequence(0, id)", "1 values in some rows and 2 in others"),
    ],
)
def test_invalid_frame_keeps_previous_result(spark, tmp_path, column, message):
    featmill.write_egb(spark.range(2, numPartitions=1), tmp_path, ideals=[])
    original_bytes, frame = read_part_bytes(tmp_path), spark.range(2, numPartitions=2).selectExpr(f"{column} AS x")
    with pytest.raises(FeatmillError, match=message):
        featmill.write_egb(frame, tmp_path, ideals=[], overwrite=True)
    assert read_part_bytes(tmp_path) == original_bytes and (tmp_path / "_SUCCESS").exists()


def test_replacing_requires_overwrite(spark, tmp_path):
    featmill.write_egb(spark.range(4), tmp_path, ideals=[])
    frame = featmill.read_egb(spark, tmp_path).where("inputs[0] > 2")
    with pytest.raises(FeatmillError, match="overwrite"):
        featmill.write_egb(frame, tmp_path)
    featmill.write_egb(frame, tmp_path, overwrite=True)
    assert read_egb_rows(tmp_path).tolist() == [[3, 1]]
