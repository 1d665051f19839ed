"""featmill init prints settings that run as they are."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from support import ROOT, get_sample_path

ROW_COUNT = 300


def create_table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "request_id": [f"r{row}" for row in range(ROW_COUNT)],
            "ts": pd.Timestamp("2026-03-02") + pd.to_timedelta(random.integers(10**6, size=ROW_COUNT), "s"),
            "user_id": np.where(random.random(ROW_COUNT) < 0.1, np.nan, random.integers(500, 520, ROW_COUNT)),
            "device": random.choice(["ios", "web"], ROW_COUNT),
            "age": random.integers(18, 70, ROW_COUNT),
            "spend": random.lognormal(2, 2, ROW_COUNT).round(2),
            "rooms": random.choice(["1", "2", "?"], ROW_COUNT),
            "tags": random.choice(["a|b", "b|c", "a"], ROW_COUNT),
            "Bought": random.choice(["yes", "no"], ROW_COUNT),
        }
    )


@pytest.fixture
def init_and_run(cli, tmp_path, monkeypatch):
    """Return the proposed settings and the rows that they give."""
    monkeypatch.chdir(tmp_path)

    def run(path, label):
        proposed = cli("init", path, "--label", label)
        assert proposed.status == 0, proposed.err
        (tmp_path / "settings.toml").write_text(proposed.out)
        finished = cli("criteo", "--config", "settings.toml")
        assert finished.status == 0, finished.err + proposed.out
        settings = tomllib.loads(proposed.out)
        return settings, pd.read_parquet(settings["output"])

    return run


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv", lambda table, path: table.to_csv(path, index=False)),
        ("t.tsv.gz", lambda table, path: table.to_csv(path, sep="\t")),
        ("t.parquet", lambda table, path: table.to_parquet(path)),
        ("t.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True, date_format="iso")),
    ],
)
def test_proposal_gives_the_expected_features(init_and_run, tmp_path, name, write):
    table = create_table()
    write(table, tmp_path / name)
    settings, rows = init_and_run(name, "bought")
    entries = {entry.pop("name"): entry for entry in settings["columns"]}
    assert settings["keep"] == ["request_id"]
    assert entries["user_id"] == {"kind": "categorical", "token_type": "integer"}
    assert (entries["spend"]["transform"], entries["tags"]["list_separator"]) == ("log", "|")
    assert "?" in entries["rooms"]["null_values"]
    assert rows.request_id.tolist() == table.request_id.tolist()
    assert rows.Bought.tolist() == (table.Bought == "yes").astype(int).tolist()
    np.testing.assert_allclose(rows.age, (table.age - table.age.mean()) / table.age.std(ddof=0), atol=1e-6)
    assert pd.factorize(rows.ts_weekday)[0].tolist() == pd.factorize(table.ts.dt.weekday)[0].tolist()


def test_file_without_a_header_gets_positions(init_and_run, tmp_path):
    table = create_table()
    table.to_csv(tmp_path / "t.csv", header=False, index=False)
    settings, rows = init_and_run("t.csv", 9)
    assert [entry["position"] for entry in settings["columns"] if "source" not in entry] == list(range(1, 10))
    assert rows.field_1.tolist() == table.request_id.tolist()
    assert rows.field_9.tolist() == (table.Bought == "yes").astype(int).tolist()
    assert rows.field_2_hour.nunique() == 24


@pytest.mark.parametrize(
    ("get_path", "label", "row_count"),
    [
        (lambda: ROOT / "examples/shop.csv", "clicked", 200),
        (lambda: ROOT / "examples/criteo.tsv", 1, 1000),
        (lambda: get_sample_path("criteo/kaggle_train_1999_header.csv"), "label", 1999),
    ],
)
def test_example_logs_run(init_and_run, get_path, label, row_count):
    assert len(init_and_run(get_path(), label)[1]) == row_count


def test_ambiguous_dates_and_special_names_stay_text(init_and_run, tmp_path):
    name = 'a "b"\n[[columns]]'
    table = pd.DataFrame({"y": [0, 1] * 5, "day": ["01/02/2026", "03/04/2026"] * 5, name: ["x\ny = 1", "z"] * 5})
    table.to_csv(tmp_path / "t.csv", index=False)
    settings, rows = init_and_run("t.csv", "y")
    assert [entry["name"] for entry in settings["columns"]] == ["y", name]
    assert "set date_format to '%d/%m/%Y' or '%m/%d/%Y'" in (tmp_path / "settings.toml").read_text()
    assert rows[name].tolist() == [1, 2] * 5


def test_unknown_label_lists_the_columns(cli):
    failed = cli("init", ROOT / "examples/shop.csv", "--label", "click")
    assert (failed.status, "'clicked'" in failed.err) == (2, True)


def test_numbers_with_stray_words_or_formatting_are_not_tokens(init_and_run, tmp_path):
    prices = np.arange(100) * 17.25
    table = {"stray": ["#DIV/0!", *prices[1:]], "grouped": [f"{price:,}" for price in prices], "y": [0, 1] * 50}
    pd.DataFrame(table).to_csv(tmp_path / "log.csv", index=False)
    settings, rows = init_and_run("log.csv", "y")
    assert list(rows.columns) == ["stray", "y"]
    assert settings["columns"][0].items() >= {"kind": "numeric", "null_values": ["\\N", "#DIV/0!"]}.items()
    assert "# grouped: numbers formatted like '1,000.5', so not used" in (tmp_path / "settings.toml").read_text()
