import numpy as np
import pytest

from click_logs import NAMES, compute_expected_egb, compute_expected_ids, generate_rows, read_saved_ids, write_log
from featmill import run_job
from support import read_egb_rows

# I1 numbers the rows.
ROWS = [[row[0], str(number), *row[2:]] for number, row in enumerate(generate_rows(2000))]


def read_row_numbers(directory):
    return np.rint(read_egb_rows(directory)[:, 39] * 5775).astype(int).tolist()


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.tsv", ROWS)


def test_a_split_is_seeded_and_fitted_on_its_training_rows_alone(log, tmp_path):
    run_job("criteo", input=log, output=tmp_path / "a", split="0.8,0.1,0.1")
    train, valid, test = (read_row_numbers(tmp_path / "a" / subset) for subset in ("train", "valid", "test"))
    assert sorted(train + valid + test) == list(range(2000))
    assert [len(train), len(valid)] == pytest.approx([1600, 200], abs=50)
    ids = compute_expected_ids([ROWS[number] for number in train])
    np.testing.assert_array_equal(
        read_egb_rows(tmp_path / "a" / "test"), compute_expected_egb([ROWS[n] for n in test], ids)
    )

    other_form = write_log(tmp_path / "log.csv", [row[::-1] for row in [NAMES, *ROWS]], ";")
    run_job("criteo", input=other_form, output=tmp_path / "b", split="0.8,0.1,0.1", split_size=50_000)
    run_job("criteo", input=log, output=tmp_path / "c", split="0.8,0.1,0.1", seed=1)
    assert read_row_numbers(tmp_path / "b" / "test") == test != read_row_numbers(tmp_path / "c" / "test")


def test_a_split_by_file(tmp_path):
    logs = [write_log(tmp_path / "day_0", ROWS[:1500]), write_log(tmp_path / "day_1", ROWS[1500:])]
    run_job("criteo", input=logs, output=tmp_path / "out", split={"test": "day_1"})
    assert read_row_numbers(tmp_path / "out" / "test") == list(range(1500, 2000))
    assert read_saved_ids(tmp_path / "out") == compute_expected_ids(ROWS[:1500])


def test_a_shuffle_mixes_the_whole_set_the_same_way_at_any_split_size(log, tmp_path):
    for name, size in ("a", 40_000), ("b", "1GB"):
        run_job("criteo", input=log, output=tmp_path / name, shuffle=True, split_size=size)
    order = read_row_numbers(tmp_path / "a")
    assert order == read_row_numbers(tmp_path / "b")
    assert sorted(order) == list(range(2000))
    assert abs(np.corrcoef(order, range(2000))[0, 1]) < 0.08
    np.testing.assert_array_equal(
        read_egb_rows(tmp_path / "a"), compute_expected_egb(ROWS, compute_expected_ids(ROWS))[order]
    )


def test_negatives_are_down_sampled_and_weighted_in_training_rows_only(log, tmp_path):
    manifest = run_job("criteo", input=log, output=tmp_path / "a", split="0.8,0.2", negative_rate=0.25, shuffle=True)
    run_job("criteo", input=log, output=tmp_path / "b", split="0.8,0.2")
    sampled, whole = read_egb_rows(tmp_path / "a" / "train"), read_egb_rows(tmp_path / "b" / "train")
    assert sampled[:, 79].tolist() == [1 if label else 4 for label in sampled[:, 78]]
    assert sampled[:, 78].sum() == whole[:, 78].sum()
    assert sampled[:, 79].sum() == pytest.approx(len(whole), rel=0.12)
    assert manifest.rows.skipped == {"down-sampled": len(whole) - len(sampled)}
    assert sorted(read_egb_rows(tmp_path / "a" / "test").tolist()) == sorted(
        read_egb_rows(tmp_path / "b" / "test").tolist()
    )
