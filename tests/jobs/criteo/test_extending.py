import json

import numpy as np
import pytest

from click_logs import (
    compute_expected_egb,
    compute_expected_ids,
    generate_rows,
    read_saved_ids,
    read_saved_tokens,
    write_log,
)
from featmill import CriteoFeaturizer, FeatmillError, run_job
from featmill.transforms.vocabulary import frequency_filter
from support import read_egb_rows

DAYS = [generate_rows(700, seed) for seed in range(3)]


def read_dictionary_info(output):
    return json.loads((output / "_dictionary" / "dictionary.json").read_text())


@pytest.fixture(scope="module")
def first(spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("first")
    run_job("criteo", input=write_log(directory / "log", DAYS[0]), output=directory / "out", fit_only=True)
    return directory / "out"


def test_extend_equals_single_fit_and_keeps_ids(first, tmp_path):
    parent = first
    for day in 1, 2:
        output, seen = tmp_path / f"out{day}", [row for rows in DAYS[: day + 1] for row in rows]
        run_job(
            "criteo", input=write_log(tmp_path / f"log{day}", DAYS[day]), output=output, dictionary=parent, extend=True
        )
        old, ids = read_saved_ids(parent), read_saved_ids(output)
        added = [token for token in compute_expected_ids(seen) if token not in old]
        assert added
        assert ids == old | {token: 14 + len(old) + rank for rank, token in enumerate(added)}
        assert sum(entry["count"] for entry in read_saved_tokens(output)) == sum(t in ids for r in seen for t in r[14:])
        np.testing.assert_array_equal(read_egb_rows(output), compute_expected_egb(DAYS[day], ids))
        assert (
            read_dictionary_info(output)["parent"]
            == read_dictionary_info(parent)["fingerprint"]
            != read_dictionary_info(output)["fingerprint"]
        )
        parent = output

    lines, smaller = ["\t".join(row) for row in DAYS[2]], CriteoFeaturizer.load(first)
    capped = CriteoFeaturizer.load(parent, table_size=smaller.table_sizes["feat_idx"])
    assert capped.transform(lines) == smaller.transform(lines) != CriteoFeaturizer.load(parent).transform(lines)


def test_pending_counts_accumulate_and_statistics_stay_frozen(tmp_path):
    columns = [{"name": "x", "kind": "numeric"}, {"name": "site", "kind": "categorical"}]
    days = [write_log(tmp_path / f"day{n}", [[x * (n + 1), "slow"] for x in range(6)]) for n in range(2)]
    run_job("criteo", input=days[0], output=tmp_path / "a", columns=columns, recipe="deepfm")
    # Applying hands the waiting counts on too.
    run_job("criteo", input=days[1], output=tmp_path / "b", dictionary=tmp_path / "a")
    run_job("criteo", input=days[1], output=tmp_path / "c", dictionary=tmp_path / "b", extend=True)
    assert read_saved_ids(tmp_path / "b") == {}
    assert read_saved_tokens(tmp_path / "c") == [{"token": "slow", "id": 2, "count": 12, "column": "site"}]
    assert read_egb_rows(tmp_path / "c")[-1].tolist() == [1, 2, 2, 1, 1]


def test_pending_limit_drops_lowest_counts(monkeypatch):
    monkeypatch.setattr(frequency_filter, "MAX_PENDING", 3 * frequency_filter.BUCKETS)
    counts = np.array([1, 5, 2, 2, 9, 4, 1, 1])
    carried = frequency_filter.select_most_frequent(counts < 9, counts, np.array([0, 6, 8]))
    assert counts[carried].tolist() == [5, 4, 1, 1]


@pytest.mark.parametrize("extend", [False, True])
def test_drift_fails_unless_allowed(first, tmp_path, extend):
    rehashed = [[*row[:3], "", *row[4:20], f"new{row[20]}", *row[21:]] for row in DAYS[1]]
    settings = {"input": write_log(tmp_path / "log", rehashed), "dictionary": first, "extend": extend}
    with pytest.raises(
        FeatmillError, match=r"I3 was \d\d.\d% known and is now 0.0%; C7 was \d\d.\d% known .*--allow-drift"
    ):
        run_job("criteo", output=tmp_path / "out", **settings)
    assert not (tmp_path / "out" / "_SUCCESS").exists()
    assert run_job("criteo", output=tmp_path / "out", allow_drift=True, **settings).rows.written == 700
    settings["input"] = write_log(tmp_path / "too few to tell", rehashed[:50])
    assert run_job("criteo", output=tmp_path / "few", **settings).rows.written == 50


def test_unique_id_column_is_not_drift(tmp_path):
    logs = [write_log(tmp_path / day, [[1, f"{day}{n}"] for n in range(600)]) for day in "ab"]
    columns = [{"name": "y", "kind": "label"}, {"name": "request", "kind": "categorical"}]
    run_job("criteo", input=logs[0], output=tmp_path / "fit", columns=columns, min_count=1, fit_only=True)
    assert run_job("criteo", input=logs[1], output=tmp_path / "out", dictionary=tmp_path / "fit").rows.written == 600


def test_altered_or_newer_dictionary_is_refused(first, tmp_path):
    directory = tmp_path / "dictionary"
    directory.mkdir()
    (directory / "tokens.parquet").write_bytes((first / "_dictionary" / "tokens.parquet").read_bytes())
    for change, message in ({"table_sizes": {"feat_idx": 20}}, "fingerprint"), ({"format_version": 99}, "upgrade"):
        (directory / "dictionary.json").write_text(json.dumps(read_dictionary_info(first) | change))
        with pytest.raises(FeatmillError, match=message):
            CriteoFeaturizer.load(directory)
