import gzip
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from click_logs import CASES, compute_expected_egb, compute_expected_ids, generate_rows, read_saved_ids, write_log
from featmill import CriteoFeaturizer, run_job
from support import read_egb_rows, read_part_bytes

ROWS = generate_rows(300)
EXPECTED = compute_expected_egb(ROWS, compute_expected_ids(ROWS))


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.tsv", ROWS)


@pytest.mark.parametrize("split_size", [150, 20_000, "128MiB"])
def test_rows_are_the_same_at_any_split_size(log, tmp_path, split_size):
    run_job("criteo", input=log, output=tmp_path / "out", split_size=split_size)
    np.testing.assert_array_equal(read_egb_rows(tmp_path / "out"), EXPECTED)


def test_one_core_and_two_write_the_same_bytes(log, tmp_path):
    run_job("criteo", input=log, output=tmp_path / "two", split_size=9000)
    flags = ["--input", log, "--output", tmp_path / "one", "--split-size", "9000", "--master", "local[1]"]
    done = subprocess.run([sys.executable, "-m", "featmill", "criteo", *flags], capture_output=True, text=True)
    assert read_part_bytes(tmp_path / "one") == read_part_bytes(tmp_path / "two")
    assert done.stderr.splitlines() == ["Starting Spark", "Counting tokens", "Merging counts", "Featurizing"]
    assert "rows written" in done.stdout and "rows a second" in done.stdout


def test_mixed_formats_are_read_in_natural_order(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    write_log(logs / "day_2", ROWS[:100], ",")
    (logs / "day_10.gz").write_bytes(gzip.compress(write_log(logs / "_unpacked", ROWS[100:]).read_bytes()))
    (logs / "day_11").touch()
    (logs / "day_12").write_text("\n\n")
    manifest = run_job("criteo", input=logs, output=tmp_path / "out", split_size=40_000)
    np.testing.assert_array_equal(read_egb_rows(tmp_path / "out"), EXPECTED)
    assert [part.stem[5:] for part in manifest.parts] == ["0000000-00000", "0000001-00000", "0000002-00000"]


def test_unlabelled_rows_have_no_ideal_and_do_not_mix(cli, log, tmp_path):
    unlabelled = write_log(tmp_path / "test.txt", [row[1:] for row in ROWS])
    run_job("criteo", input=unlabelled, output=tmp_path / "out", labelled=False)
    np.testing.assert_array_equal(read_egb_rows(tmp_path / "out"), np.delete(EXPECTED, 78, axis=1))
    done = cli("criteo", "--input", log, "--input", unlabelled, "--output", tmp_path / "mixed")
    assert done.status == 1
    assert f"labelled files ({log}) with unlabelled ones ({unlabelled})" in done.err


def test_bad_rows_fail_or_are_rejected_and_not_fitted(cli, tmp_path):
    bad = ["1", "12x", *[""] * 12, *["only-in-bad-rows"] * 26]
    log = write_log(tmp_path / "log", [*ROWS[:200], bad, [], *ROWS[200:], bad[:30]])
    command = ["criteo", "--input", log, "--output", tmp_path / "out", "--split-size", 5000]
    for allowed in 0, 1:
        done = cli(*command, "--max-bad-rows", allowed)
        assert done.status == 1
        assert f"{log}: line 201: field 2 (I1) is '12x'" in done.err
        assert not (tmp_path / "out" / "_SUCCESS").exists()
    assert cli(*command, "--max-bad-rows", 2).status == 0
    np.testing.assert_array_equal(read_egb_rows(tmp_path / "out"), EXPECTED)
    kept = [json.loads(line) for line in (tmp_path / "out" / "_rejected" / "rows.jsonl").read_text().splitlines()]
    assert [(row["line"], row["text"]) for row in kept] == [(201, "\t".join(bad)), (303, "\t".join(bad[:30]))]
    assert json.loads((tmp_path / "out" / "_manifest.json").read_text())["rows"] == {
        "read": 303,
        "written": 300,
        "rejected": {"bad number": 1, "field count": 1},
        "skipped": {"blank line": 1},
    }


def test_inexact_float32_id_is_refused_and_fit_is_kept(cli, tmp_path):
    (tmp_path / "dict").write_bytes(pickle.dumps({n: n for n in range(1, 14)} | {"ffffffff": 2**24 + 1}))
    command = [
        "criteo",
        "--input",
        CASES / "train.tsv",
        "--dictionary",
        tmp_path / "dict",
        "--output",
        tmp_path / "out",
    ]
    refused = cli(*command)
    assert (refused.status, "--format egb64" in refused.err, list(tmp_path.rglob("*part-*"))) == (1, True, [])
    assert "Keeping the fit" in cli(*command, "--format", "egb64").err
    assert read_egb_rows(tmp_path / "out").max() == 2**24 + 1


def test_non_utf8_tokens_stay_distinct(tmp_path):
    (tmp_path / "log").write_bytes(b"".join(b"1" + b"\t" * 39 + token + b"\n" for token in (b"\xff", b"\xfe", b"\xff")))
    run_job("criteo", input=tmp_path / "log", output=tmp_path / "out", min_count=1)
    assert read_saved_ids(tmp_path / "out") == {b"\xff": 14, b"\xfe": 15}


def test_dictionary_restores_settings_and_refuses_conflicts(cli, log, tmp_path):
    run_job("criteo", input=log, output=tmp_path / "fit", recipe="dlrm", min_count=3)
    command = ["criteo", "--input", log, "--dictionary", tmp_path / "fit", "--output", tmp_path / "out"]
    for flag, value in ("--recipe", "deepfm"), ("--min-count", 10):
        done = cli(*command, flag, value)
        assert (done.status, f"{flag} {value} conflicts" in done.err) == (2, True)
    assert cli(*command, "--recipe", "dlrm").status == 0
    assert read_part_bytes(tmp_path / "out") == read_part_bytes(tmp_path / "fit")


@pytest.mark.parametrize("format_name", ["egb", "parquet", "multislot", "npy"])
def test_vectors_are_appended_and_restored_with_the_dictionary(cli, log, tmp_path, format_name):
    table = {"2t1": [1.5, -2], "3t1": [3, 4], "3t2": [5, 6]}
    (tmp_path / "table").write_text("".join(f"{token} {a} {b}\n" for token, (a, b) in table.items()))
    expected = [table.get(row[16], [0, 0]) + table.get(row[17], [0, 0]) for row in ROWS]
    run_job("criteo", input=log, output=tmp_path / "fit", vectors=tmp_path / "table", embed="C3,c4")
    np.testing.assert_array_equal(
        read_egb_rows(tmp_path / "fit"), np.hstack([EXPECTED[:, :78], expected, EXPECTED[:, 78:]])
    )
    served = CriteoFeaturizer.load(tmp_path / "fit").transform(log.read_text().splitlines())
    assert served["vector"].to_pylist() == expected

    command = ["criteo", "--input", log, "--dictionary", tmp_path / "fit", "--output", tmp_path / "out"]
    assert cli(*command, "--embed", "C5").status == 2
    (tmp_path / "other").write_text("2t1 0 0\n")
    assert "conflict" in cli(*command, "--vectors", tmp_path / "other").err
    assert cli(*command, "--format", format_name).status == 0
    assert json.loads((tmp_path / "out" / "_manifest.json").read_text())["layout"]["columns"][2]["width"] == 4


def test_profile_counts_column_values(log, tmp_path):
    manifest = run_job("criteo", input=log, output=tmp_path / "out", split_size=30_000)
    ids, tokens, numbers = (
        compute_expected_ids(ROWS),
        [row[15] for row in ROWS if row[15]],
        [int(r[1]) for r in ROWS if r[1]],
    )
    for profile in manifest.profile, manifest.fit.profile:
        assert (profile["columns"]["C2"]["filled"], profile["columns"]["I1"]["filled"]) == (len(tokens), len(numbers))
        assert profile["columns"]["C2"]["known"] == sum(token in ids for token in tokens)
        assert profile["columns"]["I1"]["histogram"] == np.histogram(numbers, 20)[0].tolist()
    fitted = manifest.fit.profile["columns"]["C2"]
    assert (fitted["distinct"], fitted["top"][0]) == (len(set(tokens)), ["1t1", tokens.count("1t1")])


def test_top_tokens_that_tie_are_in_byte_order(tmp_path):
    tokens = [f"a shared start {number}" for number in range(40)]
    rows = [[*ROWS[0][:15], token, *ROWS[0][16:]] for token in [*tokens, tokens[-1]]]
    manifest = run_job("criteo", input=write_log(tmp_path / "log.tsv", rows), output=tmp_path / "out", min_count=1)
    assert manifest.fit.profile["columns"]["C2"]["top"] == [[tokens[-1], 2], *([tie, 1] for tie in sorted(tokens)[:9])]


def test_empty_dictionary_gives_warning(cli, log, tmp_path):
    done = cli("criteo", "--input", log, "--output", tmp_path / "out", "--min-count=1000000", "--fit-only")
    assert done.status == 0 and "The dictionary is empty" in done.err
