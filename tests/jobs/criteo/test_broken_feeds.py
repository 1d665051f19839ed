"""Backfills and broken feeds under a dictionary that lives for many days."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from click_logs import NAMES, generate_rows, read_saved_tokens, write_log
from featmill import FeatmillError, run_job
from support import read_manifest, read_part_bytes

COLUMNS = [
    {"name": "clicked", "kind": "label"},
    {"name": "price", "kind": "numeric"},
    {"names": ["user", "item", "site"], "kind": "categorical", "dictionary": "shared"},
]


def create_day(seed, row_count=2000):
    random = np.random.default_rng(seed)
    tokens = {
        name: [f"{name}{index}" for index in random.integers(size, size=row_count)]
        for name, size in {"user": 900, "item": 500, "site": 5}.items()
    }
    numbers = {"clicked": random.integers(2, size=row_count), "price": random.uniform(5, 80, row_count).round(2)}
    return pd.DataFrame(numbers | tokens)


@pytest.fixture
def run(tmp_path):
    def run_day(name, day, previous=None, **settings):
        day.to_csv(tmp_path / f"{name}.csv", index=False)
        state = {"dictionary": tmp_path / previous} if previous else {"columns": COLUMNS, "min_count": 3}
        return run_job("criteo", input=tmp_path / f"{name}.csv", output=tmp_path / name, **state | settings)

    run_day("day1", create_day(1))
    return run_day


def test_backfill_cannot_fork_the_dictionary(run, cli, tmp_path):
    run("day2", create_day(2), "day1", extend=True)
    run("day3", create_day(3), "day2", extend=True)
    before = read_part_bytes(tmp_path / "day2")
    run("day2", create_day(2), "day1", extend=True, overwrite=True)
    with pytest.raises(FeatmillError, match="To backfill, leave --extend out"):
        run("day2", create_day(22), "day1", extend=True, overwrite=True)
    assert read_part_bytes(tmp_path / "day2") == before
    run("day2", create_day(22), "day3", overwrite=True)
    assert cli("verify", *(tmp_path / f"day{number}" for number in (1, 2, 3))).status == 0


def test_extend_counts_each_input_once(run, tmp_path):
    run("day2", create_day(2), "day1", extend=True)
    repeated = run("copy", create_day(1), "day2", extend=True)
    assert (repeated.facts["inputs_already_counted"], repeated.rows.written) == (1, 2000)
    assert read_saved_tokens(tmp_path / "copy") == read_saved_tokens(tmp_path / "day2")
    run("day3", create_day(3), "day2", extend=True)
    inputs = tmp_path / "day?.csv"
    overlapping = run_job("criteo", input=inputs, output=tmp_path / "all", dictionary=tmp_path / "day2", extend=True)
    assert overlapping.fit.rows.skipped["already counted"] == 4000
    assert read_saved_tokens(tmp_path / "all") == read_saved_tokens(tmp_path / "day3")


def test_extend_counts_a_file_that_was_held_out(run, tmp_path):
    create_day(2).to_csv(tmp_path / "day2.csv", index=False)
    inputs = tmp_path / "day?.csv"
    run_job("criteo", input=inputs, output=tmp_path / "split", columns=COLUMNS, split="test=day2.csv")
    assert run("day2", create_day(2), "split", extend=True).fit.rows.written == 2000


def test_dictionary_without_history_uses_its_manifest(run, tmp_path):
    for path in (tmp_path / "day1/_dictionary").glob("history.*"):
        path.unlink()
    settings = {"dictionary": tmp_path / "day1", "extend": True}
    run_job("criteo", input=tmp_path / "day1.csv", output=tmp_path / "again", **settings)
    assert read_saved_tokens(tmp_path / "again") == read_saved_tokens(tmp_path / "day1")


@pytest.mark.parametrize("extend", [False, True])
@pytest.mark.parametrize(
    ("corrupt_rows", "message"),
    [
        (lambda day: day.assign(price=day.price * 100), r"100.0% of price is outside 5\.\d+ to 79\.\d+"),
        (lambda day: day.assign(user=day.item, item=day.user), "user holds the tokens of item; item holds the"),
        (lambda day: day.assign(user=day.item, item=day.site, site=day.user), "item holds the tokens of site"),
    ],
)
def test_broken_feed_fails_unless_allowed(run, tmp_path, corrupt_rows, message, extend):
    with pytest.raises(FeatmillError, match=message):
        run("day2", corrupt_rows(create_day(2)), "day1", extend=extend)
    assert not (tmp_path / "day2" / "_SUCCESS").exists()
    assert run("day2", corrupt_rows(create_day(2)), "day1", extend=extend, allow_drift=True).rows.written == 2000


def test_check_drift_exempts_columns(run):
    day = create_day(2)
    run("exempt", create_day(1), columns=[COLUMNS[0], *(column | {"check_drift": False} for column in COLUMNS[1:])])
    assert run("day2", day.assign(price=day.price * 100, user=day.item, item=day.user), "exempt").rows.written == 2000


def test_values_that_equal_another_columns_are_no_swap(run):
    day = create_day(2)
    assert run("day2", day.assign(user=day.site), "day1").rows.written == 2000


def test_unusual_row_count_is_a_warning(run, cli, tmp_path):
    assert not any("usually" in text for text in run("day2", create_day(2, 1800), "day1", extend=True).warnings)
    expected = "The input has 90 rows, but this dictionary's inputs usually have 1,800."
    assert expected in run("day3", create_day(3, 90), "day2").warnings
    shutil.rmtree(tmp_path / "day3")
    flags = "--input", tmp_path / "day3.csv", "--dictionary", tmp_path / "day2", "--output", tmp_path / "day3"
    failed = cli("criteo", *flags, "--extend", "--fail-on-warning", "--json")
    assert (failed.status, expected in json.loads(failed.out)["error"]) == (1, True)
    assert not (tmp_path / "day3" / "_SUCCESS").exists()


def test_fit_requires_the_declared_label(run, tmp_path):
    unlabelled = create_day(2).drop(columns="clicked")
    with pytest.raises(FeatmillError, match=r"no label clicked.*--no-labelled"):
        run("fitted", unlabelled)
    run("fitted", unlabelled, labelled=False)
    run("applied", unlabelled, "day1")
    facts = [read_manifest(tmp_path / name)["facts"] for name in ("fitted", "applied", "day1")]
    assert ["unlabelled" in entry.get("label", "") for entry in facts] == [True, True, False]


@pytest.mark.parametrize("lost", ["I1", "I13", "C1", "C26"])
def test_labelled_log_that_lost_a_column_is_refused(tmp_path, lost):
    rows = generate_rows(60)
    run_job("criteo", input=write_log(tmp_path / "whole", rows), output=tmp_path / "fit", fit_only=True)
    damaged = write_log(tmp_path / "damaged", [np.delete(row, NAMES.index(lost)) for row in rows])
    with pytest.raises(FeatmillError, match="39 fields"):
        run_job("criteo", input=damaged, output=tmp_path / "out", dictionary=tmp_path / "fit")
