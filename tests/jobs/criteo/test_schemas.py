import json
import math

import numpy as np
import pyarrow.parquet
import pytest

from click_logs import read_saved_tokens, write_log
from featmill import CriteoFeaturizer, run_job
from featmill.errors import UsageError
from featmill.kernels.spans import Spans
from support import DATA, ROOT, read_egb_rows

LOG = [
    ["when", "Price", "site", "clicked", "w"],
    ["mon", 10, "a", 1, 2.5],
    ["tue", "", "b", 0, 1],
    ["wed", 30, "a", 0, 0],
    ["thu", -10, "", 1, 1],
]


def run(tmp_path, price=None, site=None, **settings):
    columns = [
        {"name": "clicked", "kind": "label"},
        {"name": "w", "kind": "weight"},
        {"name": "price", "kind": "numeric", **(price or {})},
        {"name": "site", "kind": "categorical", **(site or {})},
    ]
    log, output = write_log(tmp_path / "log.csv", LOG, ","), tmp_path / "out"
    run_job("criteo", input=log, output=output, columns=columns, min_count=1, format="egb64", **settings)
    rows = read_egb_rows(output)
    assert rows[:, -2:].tolist() == [[1, 2.5], [0, 1], [0, 0], [1, 1]]
    served = CriteoFeaturizer.load(output).transform([dict(zip(LOG[0], map(str, row), strict=True)) for row in LOG[1:]])
    np.testing.assert_array_equal(np.column_stack([c.to_pylist() for c in served.columns]), rows.astype(np.float32))
    return rows[:, :-2].T.tolist()


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({}, [0.5, 0, 1, 0]),
        ({"min": 0, "max": 20}, [0.5, 0, 1.5, -0.5]),
        ({"clip": [0, 20]}, [0.5, 0, 1, 0]),
        ({"transform": "zscore"}, [0, 0, 1.5**0.5, -(1.5**0.5)]),
        ({"transform": "log", "offset": 1, "clip": [0, math.inf]}, [math.log(11), 0, math.log(31), 0]),
        ({"transform": "none", "fill": 7}, [10, 7, 30, -10]),
    ],
)
def test_numeric_options(tmp_path, options, values):
    price_ids, site_ids, prices, site_values = run(tmp_path, price=options)
    assert prices == pytest.approx(values)
    assert (price_ids, site_ids, site_values) == ([1, "fill" in options, 1, 1], [2, 3, 2, 0], [1, 1, 1, 0])


def test_buckets_and_hashes_have_reserved_ids(tmp_path):
    a, b = (Spans.from_strings(["a", "b"]).compute_hashes() % 1000).tolist()
    options = {"price": {"buckets": [0, 10]}, "site": {"hash_buckets": 1000}}
    assert run(tmp_path, **options) == [[3, 0, 3, 1], [4 + a, 4 + b, 4 + a, 0], [1, 0, 1, 1], [1, 1, 1, 0]]
    assert run(tmp_path, **options, recipe="dlrm", overwrite=True) == [[3, 0, 3, 1], [1 + a, 1 + b, 1 + a, 0]]


def test_max_size_keeps_most_frequent_tokens(tmp_path):
    assert run(tmp_path, site={"max_size": 1})[1] == [2, 0, 2, 0]


def test_columns_by_position_with_shared_and_own_dictionaries(tmp_path):
    columns = [
        {"position": 5, "kind": "label"},
        {"position": 2, "names": ["a", "b"], "kind": "categorical", "dictionary": "shared"},
        {"position": 1, "name": "c", "kind": "categorical"},
    ]
    log = write_log(tmp_path / "log", [["x", "x", "y", "-", 1, "-"], ["x", "y", "y", "-", 0, "-"]])
    run_job("criteo", input=log, output=tmp_path / "out", columns=columns, recipe="dcn", min_count=1)
    assert read_egb_rows(tmp_path / "out").tolist() == [[2, 1, 1, 1, 1], [1, 1, 1, 0, 1]]
    assert [tuple(entry.values()) for entry in read_saved_tokens(tmp_path / "out")] == [
        ("y", 1, 3, None),
        ("x", 1, 2, "c"),
        ("x", 2, 1, None),
    ]


def test_entries_override_preset_columns(tmp_path):
    columns = [{"name": "i1", "kind": "ignored"}, {"names": ["C3", "C4"], "hash_buckets": 50}]
    log = ROOT / "examples" / "criteo.tsv"
    manifest = run_job("criteo", input=log, output=tmp_path, preset="criteo", recipe="dlrm", columns=columns)
    assert [column.width for column in manifest.layout.columns] == [12, 26, None]
    assert CriteoFeaturizer.load(tmp_path).table_sizes["C3"] == 51


def test_avazu(tmp_path):
    header = "id,click,hour,C1,banner_pos,site_id,site_domain,site_category,app_id,app_domain,app_category,device_id"
    header += ",device_ip,device_model,device_type,device_conn_type,C14,C15,C16,C17,C18,C19,C20,C21"
    log = write_log(tmp_path / "train", [header.split(","), [10**19, 1, 14102100, *["0"] * 21]], ",")
    run_job("criteo", input=log, output=tmp_path / "out", preset="avazu", min_count=1)
    assert read_egb_rows(tmp_path / "out").tolist() == [[22, *range(1, 22), *[1] * 24]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([{"name": "x", "kind": "numeric", "max_size": 3}], "`max_size` is not an option of a numeric column"),
        ([{"name": "x", "kind": "numeric", "trasnform": "log"}], "column x: trasnform: there is no such setting"),
        ([{"names": ["x", "X"], "kind": "numeric"}], "two columns have the name x"),
        ([{"name": "y", "kind": "label"}], "no column is numeric or categorical"),
        ([{"name": "C99", "max_size": 3}], "the preset has no column C99"),
        ([{"name": "C1", "min_count": 3}], "columns that share a dictionary need one min_count"),
    ],
)
def test_wrong_columns(tmp_path, columns, message):
    with pytest.raises(UsageError, match=message):
        run_job("criteo", input=ROOT / "examples" / "criteo.tsv", output=tmp_path, columns=columns)


@pytest.mark.parametrize(("options", "expected"), [({}, [1, 2]), ({"dictionary": "shared"}, [1, 1])])
def test_custom_columns_share_ids_only_on_request(tmp_path, options, expected):
    log = write_log(tmp_path / "log.csv", [["user", "item"], [7, 7]], ",")
    columns = [{"names": ["user", "item"], "kind": "categorical", **options}]
    run_job("criteo", input=log, output=tmp_path / "out", columns=columns, min_count=1)
    assert read_egb_rows(tmp_path / "out")[0, :2].tolist() == expected


def test_dlrm_rejects_custom_value_without_logarithm(tmp_path):
    log = write_log(tmp_path / "log.csv", [["y", "balance"], [1, -40], [0, 5]], ",")
    columns = [{"name": "y", "kind": "label"}, {"name": "balance", "kind": "numeric"}]
    settings = {"input": log, "columns": columns, "recipe": "dlrm", "max_bad_rows": 1}
    assert run_job("criteo", output=tmp_path / "rejected", **settings).rows.rejected == {"bad number": 1}
    columns[1]["out_of_domain"] = "zero"
    run_job("criteo", output=tmp_path / "zero", **settings)
    assert read_egb_rows(tmp_path / "zero")[:, 0] == pytest.approx([0, math.log(8)])


@pytest.mark.parametrize("name", ["pairs_shared", "pairs_dlrm_embedded"])
def test_saved_dictionary_keeps_its_defaults_beside_its_settings(tmp_path, monkeypatch, name):
    monkeypatch.chdir(DATA / "format_v1")
    stored = DATA / "format_v1" / "outputs" / name
    settings = json.loads((stored / "_manifest.json").read_text())["settings"]
    run_job("criteo", **settings, dictionary=stored, output=tmp_path)
    assert pyarrow.parquet.read_table(tmp_path) == pyarrow.parquet.read_table(stored)
