import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from click_logs import CASES, NAMES, compute_expected_egb, generate_rows, read_fields
from featmill import CriteoFeaturizer, FeatmillError, run_job
from support import get_sample_path

pytestmark = pytest.mark.kernel

PICKLE = CASES / "deepfm" / "feat_dict_py3.pkl2"
LINES = (CASES / "train.tsv").read_text().splitlines()


@pytest.fixture(scope="module")
def featurizer():
    return CriteoFeaturizer.load(PICKLE)


def as_egb(batch):
    columns = [np.array(column.to_pylist()).reshape(len(batch), -1) for column in batch.columns]
    return np.hstack([*columns, np.ones((len(batch), 1))]).astype(np.float32)


def test_many_rows_equal_the_model(tmp_path):
    rows = generate_rows(5000)
    ids = {token: 14 + index for index, token in enumerate(sorted({t for row in rows[:50] for t in row[14:] if t}))}
    (tmp_path / "dict").write_bytes(pickle.dumps({n: n for n in range(1, 14)} | ids))
    featurizer = CriteoFeaturizer.load(tmp_path / "dict")
    for given in ["\t".join(row) for row in rows], pd.DataFrame(rows, columns=NAMES):
        np.testing.assert_array_equal(as_egb(featurizer.transform(given)), compute_expected_egb(rows, ids))


def test_all_request_types_give_equal_rows(featurizer):
    expected, rows = featurizer.transform(LINES), read_fields(CASES / "train.tsv")
    assert [f"{field.name}: {field.type}" for field in expected.schema] == [
        "feat_idx: fixed_size_list<item: int32>[39]",
        "feat_value: fixed_size_list<item: float>[39]",
        "label: int32",
    ]
    frame = pd.read_csv(CASES / "train.tsv", sep="\t", names=NAMES, dtype=dict.fromkeys(NAMES[14:], str))
    ways = [
        [f"{line}\r\n".encode() for line in LINES],
        iter(LINES),
        pa.chunked_array([LINES[:5], LINES[5:]]),
        pd.Series(LINES),
        frame,
        pa.Table.from_pandas(frame),
        {name.lower(): [row[at] for row in rows] for at, name in enumerate(NAMES)},
        [dict(zip(NAMES, row, strict=True)) for row in rows],
    ]
    for way in ways:
        assert featurizer.transform(way) == expected
    assert featurizer.transform(LINES[0]) == featurizer.transform(frame.iloc[0].to_dict()) == expected[:1]
    assert featurizer.transform([]) == expected[:0]
    unlabelled = expected.select(["feat_idx", "feat_value"])
    # Line 39 has I1 = 0 or 1 and an empty C1, so without its label it also reads as a stripped labelled line.
    assert CriteoFeaturizer(featurizer.encoder, labelled=False).transform([line[2:] for line in LINES]) == unlabelled
    assert featurizer.transform(frame.drop(columns="label")) == unlabelled


def test_result_is_not_overwritten_by_next_call(featurizer):
    first = featurizer.transform(LINES[:1])
    kept = first.to_pylist()
    featurizer.transform(LINES[1:2])
    assert first.to_pylist() == kept


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([LINES[0], "1\t2"], "line 2: found 2 fields"),
        ([LINES[0], LINES[0].replace("\t", "\tx", 1)], r"line 2: field 2 \(I1\) is 'x0'"),
        ([LINES[0], ""], "blank"),
        ([LINES[0], None], "blank"),
        ([f"{LINES[0]}\n{LINES[0]}"], "line break"),
        ({"I1": [1]}, "there is no column I2"),
        ([1, 2], "lines or named columns"),
    ],
)
def test_invalid_rows(featurizer, rows, message):
    with pytest.raises(FeatmillError, match=message):
        featurizer.transform(rows)


def test_pickle_with_global_is_refused(tmp_path):
    class MakesADirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in pickle.dumps({1: MakesADirectory()}), pickle.dumps([1]), pickle.dumps({"a": 1}), b"", b"text":
        (tmp_path / "dict").write_bytes(content)
        with pytest.raises(FeatmillError, match="not a Paddle dictionary"):
            CriteoFeaturizer.load(tmp_path / "dict")
    assert not (tmp_path / "ran").exists()


def test_numbers_equal_paddles_published_output(featurizer):
    lines = get_sample_path("criteo/kaggle_train_100.tsv").read_text().splitlines()
    slots = get_sample_path("criteo/paddle_deepfm_100_slots.txt").read_text().splitlines()
    published = [[float(item[11:]) for item in line.split() if item.startswith("feat_value:")][:13] for line in slots]
    values = np.array(featurizer.transform(lines)["feat_value"].to_pylist())[:, :13]
    np.testing.assert_allclose(values, published, rtol=1e-7)


def test_featurizer_does_not_import_spark():
    program = (
        f"import featmill, sys; featmill.CriteoFeaturizer.load({str(PICKLE)!r}); assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_errors_name_the_missing_key_and_the_output_directory(tmp_path):
    (tmp_path / "log.csv").write_text("y,user,item\n" + "0,a,b\n1,c,d\n" * 20)
    columns = [{"name": "y", "kind": "label"}, {"names": ["user", "item"], "kind": "categorical"}]
    run_job("criteo", input=tmp_path / "log.csv", output=tmp_path / "out", columns=columns, split="0.5,0.5")
    with pytest.raises(FeatmillError, match="row 1 has no key 'item'; give None"):
        CriteoFeaturizer.load(tmp_path / "out").transform({"user": "a"})
    with pytest.raises(FeatmillError, match=r"subdirectory of a featmill output; name .*out instead"):
        CriteoFeaturizer.load(tmp_path / "out/train")


def test_quoted_line_break_is_part_of_its_token(tmp_path):
    records = ['1,"red\nlamp",a', '0,"a,\r\nb",b', "0,mug,c"]
    (tmp_path / "log.csv").write_bytes("\n".join(["y,item,user", *records]).encode())
    columns = [{"name": "y", "kind": "label"}, {"names": ["item", "user"], "kind": "categorical", "min_count": 1}]
    run_job("criteo", input=tmp_path / "log.csv", output=tmp_path / "out", columns=columns, recipe="dcn")
    featurizer = CriteoFeaturizer.load(tmp_path / "out")
    assert featurizer.transform(records)["sparse"].to_pylist() == [[3, 1], [1, 2], [2, 3]]
    assert featurizer.transform(records[1] + "\n")["sparse"].to_pylist() == [[1, 2]]
    for lines in [records[2], *records[0].split("\n"), f"{records[2]}\n{records[2]}"], ["\n".join(records)]:
        with pytest.raises(FeatmillError, match="give each row as an item of its own"):
            featurizer.transform(lines)
