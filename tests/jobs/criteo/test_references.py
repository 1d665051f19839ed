"""The job against the answers of Paddle and of NVIDIA's Spark job."""

import json
import pickle

import numpy as np
import pytest

from click_logs import (
    CASES,
    NAMES,
    compute_expected_egb,
    compute_expected_ids,
    read_fields,
    read_saved_ids,
    read_saved_tokens,
)
from featmill import CriteoFeaturizer, run_job, udfs
from support import get_sample_path, read_egb_rows


def test_the_fit_keeps_paddles_tokens(tmp_path):
    manifest = run_job("criteo", input=CASES / "train.tsv", output=tmp_path, fit_only=True)
    paddles = json.loads((CASES / "deepfm" / "feat_dict_py3.json").read_text())["tokens"]
    assert read_saved_ids(tmp_path).keys() == paddles.keys()
    assert read_saved_ids(tmp_path) == compute_expected_ids(read_fields(CASES / "train.tsv"))
    assert (manifest.parts, manifest.rows.read, list(tmp_path.glob("part-*"))) == ([], 48, [])
    python_2 = pickle.loads((CASES / "deepfm" / "feat_dict_py2.pkl2").read_bytes())
    assert read_saved_ids(tmp_path).keys() == python_2.keys() - range(1, 14)


@pytest.mark.parametrize(
    ("log", "dictionary", "expected_name"),
    [("train", "py3", "train"), ("score", "py3", "score"), ("train", "py2", "train.py2dict")],
)
def test_deepfm_rows_equal_paddles_bit_for_bit(spark, tmp_path, log, dictionary, expected_name):
    slots = np.loadtxt(CASES / "deepfm" / f"{expected_name}.multislot")
    expected = np.hstack([slots[:, 1:40], slots[:, 41:80], slots[:, 81:], np.ones((len(slots), 1))])
    source, dictionary = CASES / f"{log}.tsv", CASES / "deepfm" / f"feat_dict_{dictionary}.pkl2"
    run_job("criteo", input=source, output=tmp_path / "64", dictionary=dictionary, format="egb64")
    assert read_egb_rows(tmp_path / "64").tobytes() == expected.tobytes()
    # The imported dictionary is saved, and gives the same ids again.
    run_job("criteo", input=source, output=tmp_path / "32", dictionary=tmp_path / "64")
    assert read_egb_rows(tmp_path / "32").tobytes() == expected.astype(np.float32).tobytes()

    featurize = udfs.criteo(CriteoFeaturizer.load(dictionary))
    lines = spark.read.text(str(source)).select(featurize("value"))
    columns = spark.read.csv(str(source), sep="\t").toDF(*NAMES).selectExpr("struct(*) AS row").select(featurize("row"))
    for frame in lines, columns:
        rows = [[*row.feat_idx, *row.feat_value, row.label, 1] for (row,) in frame.collect()]
        assert np.array(rows, np.float32).tobytes() == expected.astype(np.float32).tobytes()


def read_tokens_by_column(output):
    return {name: {e["token"]: e for e in read_saved_tokens(output) if e["column"] == name} for name in NAMES[14:]}


def test_dcn_equals_paddles(tmp_path):
    run_job("criteo", input=CASES / "train.tsv", output=tmp_path, recipe="dcn", format="egb64")
    rows, slots = read_egb_rows(tmp_path), np.loadtxt(CASES / "dcn" / "train.multislot")[:, 1::2]
    np.testing.assert_array_equal(rows[:, :13], slots[:, 1:14])
    np.testing.assert_array_equal(rows[:, 39], slots[:, 0])
    for index, (name, actual_tokens) in enumerate(read_tokens_by_column(tmp_path).items()):
        vocabulary = (CASES / "dcn" / "vocab" / f"{name}.txt").read_text().split()
        assert actual_tokens.keys() == set(vocabulary)
        renumbered = np.array([0, *(actual_tokens[token]["id"] for token in vocabulary)])
        np.testing.assert_array_equal(rows[:, 13 + index], renumbered[slots[:, 14 + index].astype(int)])


def test_dcn_refuses_a_number_with_no_logarithm(cli, tmp_path):
    done = cli("criteo", "--input", CASES / "score.tsv", "--output", tmp_path, "--recipe", "dcn")
    assert done.status == 1
    assert "line 2: field 3 (I2) is '-4', so ln(x + 4) is undefined" in done.err


def test_dlrm_equals_nvidias_up_to_ties(tmp_path):
    cases, fitted = CASES / "nvidia_spark", tmp_path / "train"
    run_job("criteo", input=CASES / "train.tsv", output=fitted, recipe="dlrm", min_count=3, format="egb64")
    run_job("criteo", input=CASES / "score.tsv", output=tmp_path / "score", dictionary=fitted, format="egb64")
    renumbered = []
    expected_dictionaries = json.loads((cases / "dictionaries.json").read_text()).values()
    for actual_tokens, entries in zip(read_tokens_by_column(fitted).values(), expected_dictionaries, strict=True):
        assert {token: entry["count"] for token, entry in actual_tokens.items()} == {
            t: count for t, _, count in entries
        }
        assert list(actual_tokens) == sorted(actual_tokens, key=lambda token: (-actual_tokens[token]["count"], token))
        renumbered.append({0: 0} | {expected_id: actual_tokens[token]["id"] for token, expected_id, _ in entries})
    for name in "train", "score":
        expected = np.array([json.loads(line) for line in (cases / f"{name}.jsonl").read_text().splitlines()])
        if name == "score":  # NVIDIA's job reads these numbers as missing
            expected[2, 3:6], expected[6, 5] = np.log([263, 5.5, 1003]), np.log(2**31 + 3)
        rows = read_egb_rows(tmp_path / name)
        np.testing.assert_allclose(rows[:, :13], expected[:, 1:14], rtol=1e-15)
        assert rows[:, 13:39].tolist() == [
            [ids[i] for ids, i in zip(renumbered, r[14:], strict=True)] for r in expected
        ]


def test_real_rows(tmp_path):
    log = get_sample_path("criteo/kaggle_train_1999.tsv")
    run_job("criteo", input=log, output=tmp_path)
    np.testing.assert_array_equal(
        read_egb_rows(tmp_path), compute_expected_egb(read_fields(log), compute_expected_ids(read_fields(log)))
    )
