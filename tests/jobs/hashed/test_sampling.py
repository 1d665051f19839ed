"""--shuffle, --negative-rate and --split-by in the DataRecord job."""

from typing import NamedTuple

import numpy as np
import pyarrow.parquet
import pytest

from datarecords import block, record
from featmill import FeatmillError, feature_id, run_job
from support import read_egb_rows, read_manifest

RECORD_COUNT = 600
USER_COUNT = 60
# Folded into 4 bits, these ids are their own columns.
INDEX, LABEL, WEIGHT = 1, 2, 3
SPLIT_SIZES = 1 << 20, 20_000, 6001

pytestmark = pytest.mark.parametrize("format_name", ["egb", "parquet"])


class Row(NamedTuple):
    index: int
    label: float
    weight: float


INPUT_ROWS = [Row(index, index % 5 == 0, 1 + index % 3) for index in range(RECORD_COUNT)]


def encode_row(row):
    """The member order of `groups` alternates between the records of one user."""
    user = row.index % USER_COUNT
    groups = [f"a{user}", f"b{user * 7}"][:: 1 if row.index // USER_COUNT % 2 else -1]
    binary = [LABEL] if row.label else []
    continuous = {INDEX: row.index, WEIGHT: row.weight, feature_id("age"): user}
    return record(binary, continuous, {feature_id("user"): user}, sparse_binary={feature_id("groups"): groups})


def read_rows(directory, format_name):
    if format_name == "egb":
        return [Row(int(row[INDEX]), *row[-2:]) for row in read_egb_rows(directory).tolist()]
    tables = map(pyarrow.parquet.read_table, sorted(directory.glob("part-*")))
    return [Row(int(*row["values"]), *row["labels"], row["weight"]) for table in tables for row in table.to_pylist()]


@pytest.fixture
def run_sampled(tmp_path, format_name):
    """Return a function that runs the job, and returns the rows of each of `subsets`."""
    records = list(map(encode_row, INPUT_ROWS))
    (tmp_path / "in").write_bytes(b"".join(block(records[start : start + 25]) for start in range(0, RECORD_COUNT, 25)))
    (tmp_path / "features.toml").write_text(f"features = [{{id = {INDEX}}}]")
    paths = {"input": tmp_path / "in", "output": tmp_path / "out", "features": tmp_path / "features.toml"}
    defaults = {"label": LABEL, "weight": WEIGHT, "bits": 4, "format": format_name, "overwrite": True}

    def run(subsets=("",), **settings):
        run_job("hashed", **paths, **defaults | settings)
        return [read_rows(tmp_path / "out" / subset, format_name) for subset in subsets]

    return run


def test_shuffle_permutes_rows(run_sampled):
    (rows,), *others = [run_sampled(shuffle=True, split_size=size) for size in SPLIT_SIZES]
    assert others == [[rows]] * 2
    assert sorted(rows) == INPUT_ROWS
    assert abs(np.corrcoef([row.index for row in rows], range(RECORD_COUNT))[0, 1]) < 0.15
    assert run_sampled(shuffle=True, seed=1) != [rows]


def test_negative_rate_reweights_kept_negatives(run_sampled, tmp_path):
    (rows,), *others = [run_sampled(negative_rate=0.25, split_size=size) for size in SPLIT_SIZES]
    assert others == [[rows]] * 2
    assert [row for row in rows if row.label] == INPUT_ROWS[::5]
    negatives = [row for row in rows if not row.label]
    assert len(negatives) == pytest.approx(120, abs=30)
    assert [row.weight for row in negatives] == [4 * INPUT_ROWS[row.index].weight for row in negatives]
    manifest = read_manifest(tmp_path / "out")
    assert manifest["rows"]["written"] == manifest["facts"]["entries"] == len(rows)
    assert manifest["profile"]["features"] == [{"id": INDEX, "name": None, "count": len(rows)}]


@pytest.mark.parametrize("key", ["user", feature_id("age"), "groups"])
def test_split_by_keeps_each_key_in_one_subset(run_sampled, key):
    settings = {"subsets": ("train", "test"), "split": "0.5,0.5", "split_by": key}
    (train, test), other = [run_sampled(**settings, split_size=size) for size in SPLIT_SIZES[::2]]
    assert other == [train, test]
    assert sorted(train + test) == INPUT_ROWS
    train_users, test_users = ({row.index % USER_COUNT for row in rows} for rows in (train, test))
    assert not train_users & test_users
    assert len(train_users) == pytest.approx(30, abs=12)


def test_combined_sampling_drops_only_training_rows(run_sampled):
    settings = {"subsets": ("train", "test"), "split": "0.5,0.5", "split_by": "user"}
    all_train, all_test = run_sampled(**settings)
    # A low rate and small splits leave some batches without rows.
    settings |= {"shuffle": True, "negative_rate": 1 / 64}
    (train, test), other = [run_sampled(**settings, split_size=size) for size in SPLIT_SIZES[::2]]
    assert other == [train, test]
    assert sorted(test) == all_test
    assert sorted(row for row in train if row.label) == [row for row in all_train if row.label]
    assert sum(not row.label for row in train) < 15


def test_invalid_sampling_settings(run_sampled):
    with pytest.raises(FeatmillError, match="--split-by usr: no record has this feature"):
        run_sampled(split="0.5,0.5", split_by="usr")
    with pytest.raises(FeatmillError, match="--negative-rate needs a label"):
        run_sampled(negative_rate=0.5, label=[])
