"""Reading several outputs together, and an output that is replaced while it is read."""

import shutil

import numpy as np
import pytest

import featmill
from click_logs import write_log
from support import DATA, ROOT, read_egb_rows, read_manifest

COLUMNS = [
    {"name": "y", "kind": "label"},
    {"name": "x", "kind": "numeric", "transform": "zscore"},
    {"names": ["a", "b"], "kind": "categorical"},
]


def run_day(directory, name, token, scale=1, **settings):
    """Return the output of a log whose tokens are "common" and `token`."""
    rows = [[index % 2, index * scale, token if index % 3 else "common", "common"] for index in range(12)]
    settings = {"columns": COLUMNS, "min_count": 1} | settings
    featmill.run_job("criteo", input=write_log(directory / f"{name}.tsv", rows), output=directory / name, **settings)
    return directory / name


def assert_conflict(cli, directories, expected_message):
    result = cli("verify", *directories)
    assert result.status == 1 and expected_message in result.err
    with pytest.raises(featmill.FeatmillError, match=expected_message):
        featmill.batches(directories)


@pytest.mark.parametrize("recipe", ["deepfm", "dcn"])
def test_lineage_is_compatible_and_fork_is_not(cli, tmp_path, recipe):
    first = run_day(tmp_path, "first", "red", recipe=recipe)
    second = run_day(tmp_path, "second", "green", dictionary=first, extend=True)
    third = run_day(tmp_path, "third", "blue", dictionary=second, extend=True)
    days = [third, first, second]
    assert cli("verify", *days).status == 0
    ranks = [featmill.batches(days, 5, rank=rank, world_size=2) for rank in (0, 1)]
    rows = np.concatenate([np.column_stack(list(batch.values())) for rank in ranks for batch in rank])
    assert np.array_equal(rows, np.concatenate([read_egb_rows(day) for day in days])[:, :-1])
    fork = run_day(tmp_path, "fork", "pink", dictionary=first, extend=True)
    assert_conflict(cli, [first, fork, third], "'pink' in the first and 'green' in the second")
    assert "conflict" in cli("egb", "merge", fork, third, "--for=shifu", "-o", tmp_path / "all.egb").err


def test_other_scaling_or_columns_conflict(cli, tmp_path):
    first = run_day(tmp_path, "first", "red")
    assert cli("verify", first, run_day(tmp_path, "equal", "red", format="parquet")).status == 0
    assert_conflict(cli, [first, run_day(tmp_path, "scaled", "red", scale=100)], "the scaling of column x")
    columns = [*COLUMNS[:2], {"names": ["b", "a"], "kind": "categorical"}]
    assert_conflict(cli, [first, run_day(tmp_path, "swapped", "red", columns=columns)], "their columns")
    with pytest.raises(featmill.FeatmillError, match="twice"):
        featmill.batches([first, first])


def test_text_classes_and_pooling_conflict(cli, tmp_path):
    def run_text(name, labels, **settings):
        (tmp_path / f"{name}.jsonl").write_text("".join(f'{{"text": "", "y": "{label}"}}\n' for label in labels))
        settings |= {"vectors": ROOT / "examples/reviews.vec", "label": "y"}
        featmill.run_job("text", input=tmp_path / f"{name}.jsonl", output=tmp_path / name, **settings)
        return tmp_path / name

    first = run_text("first", "aab")
    assert featmill.batches([first, run_text("applied", "bba", dictionary=first)]).rows == 6
    assert_conflict(cli, [first, run_text("refitted", "bba")], "id 0 is 'a' in the first and 'b' in the second")
    assert_conflict(cli, [first, run_text("summed", "aab", pooling="sum")], "--pooling")
    assert_conflict(cli, [first, run_day(tmp_path, "clicks", "red")], "their job")


def test_tokenizer_does_not_conflict_with_its_text_output(cli, tmp_path):
    corpus = ROOT / "examples/corpus.txt"
    featmill.run_job("tokenizer", input=corpus, output=tmp_path / "tokenizer", vocab_size=500)
    featmill.run_job("text", input=corpus, output=tmp_path / "ids", tokenizer=tmp_path / "tokenizer")
    assert cli("verify", tmp_path / "tokenizer", tmp_path / "ids").status == 0


def test_hashed_key_widths_conflict(cli, tmp_path):
    for name, bits in ("first", 8), ("equal", 8), ("wider", 9):
        settings = {"input": DATA / "format_v1/inputs/records.b64", "keep_all": True, "format": "parquet"}
        featmill.run_job("hashed", output=tmp_path / name, bits=bits, **settings)
    assert cli("verify", tmp_path / "first", tmp_path / "equal").status == 0
    assert_conflict(cli, [tmp_path / "first", tmp_path / "wider"], "--bits")


@pytest.mark.parametrize("change", ["replace", "delete", "rewrite"])
def test_batches_detect_replaced_output(tmp_path, change):
    directory = run_day(tmp_path, "day", "red", split_size=100)
    iterator = iter(featmill.batches(directory, 1))
    next(iterator)
    if change == "delete":
        shutil.rmtree(directory)
    else:
        # Either way, the parts keep their names and sizes.
        run_day(tmp_path, "day", "tan" if change == "replace" else "red", split_size=100, overwrite=True)
    if change == "rewrite":
        assert len(list(iterator)) == 11
    else:
        with pytest.raises(featmill.FeatmillError, match="replaced or deleted while it was being read"):
            list(iterator)


@pytest.mark.parametrize("name", ["criteo_egb", "shop", "text_ids"])
def test_first_release_is_compatible_with_its_dictionary_applied_again(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(DATA / "format_v1")
    manifest = read_manifest(f"outputs/{name}")
    settings = {"input": manifest["settings"]["input"], "format": manifest["format"], "dictionary": f"outputs/{name}"}
    featmill.run_job(manifest["job"], output=tmp_path, **settings)
    assert cli("verify", f"outputs/{name}", tmp_path).status == 0
    assert featmill.batches([f"outputs/{name}", tmp_path]).rows == 2 * manifest["rows"]["written"]
