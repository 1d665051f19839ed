"""Reading tables: the reference cases, real files, and the parsers against plain Python."""

import gzip
import hashlib
import json
import random
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featmill import CharNGram, FeatmillError, Vectors
from support import DATA, get_sample_path

pytestmark = pytest.mark.kernel

CASES = json.loads((DATA / "vectors" / "cases.json").read_text())
ERROR_MESSAGES = {
    "dimension": "the row is (short|long)",
    "number": "not a finite float32 number",
    "empty": "empty",
    "fewer rows than the header says": "truncated",
    "unk_init length": "unk_init",
    "fastText model, not a vector table": "fastText model",
}


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def load(content, *arguments, **options):
        path.write_bytes(content)
        return Vectors.load(path, *arguments, **options)

    return load


def run_case(case):
    options = case["options"]
    table_class = CharNGram if options.get("kind") == "char_ngram" else Vectors
    table = table_class.load(DATA / "vectors" / case["file"], options.get("max_vectors", 0))
    return table, table.lookup(case["queries"], options.get("unk_init"), options.get("lower_case_backup", False))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_case(case):
    expected = case["right"]
    if "error" in expected:
        location = f"line {expected['line']}: .*" if "line" in expected else ""
        with pytest.raises(FeatmillError, match=location + ERROR_MESSAGES[expected["error"]]):
            run_case(case)
    else:
        table, vectors = run_case(case)
        assert (table.dim, len(table)) == (expected["dim"], expected["size"])
        assert vectors.tobytes() == np.array(expected["vectors"], np.float32).tobytes()


@pytest.mark.parametrize(
    ("name", "shape", "gensim_digest"),
    [
        ("test_glove.txt", (76, 50), "1f3f1da48d935291"),
        ("word2vec_pre_kv_c", (1750, 10), "d1418b9f1dff3e1c"),
        ("EN.1-10.cbow1_wind5_hs0_neg10_size300_smpl1e-05.txt", (20, 300), "79e958777715335f"),
        ("lee_fasttext.vec", (1762, 10), "2870b96c89ea2d24"),
        ("crime-and-punishment.vec", (291, 5), "fe0c65c7e0d6aa7a"),
        ("pang_lee_polarity_fasttext.vec", (1694, 100), "8f5cb9f7ad6c85f3"),
        ("high_precision.kv.txt", (2, 2), "91cbdc099c4ee961"),
        ("high_precision.kv.bin", (2, 2), "e5147329d0601e19"),
        ("euclidean_vectors.bin", (2747, 10), "6c7e2bd93bab6b84"),
    ],
)
def test_real_file_equals_gensim(name, shape, gensim_digest):
    table = Vectors.load(get_sample_path(f"vectors/{name}"))
    assert table.matrix.shape == shape
    assert hashlib.sha256(table.lookup(table.tokens)).hexdigest()[:16] == gensim_digest


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pretrained.vec", "truncated: it has 1 row, fewer than the 3"),
        ("toy-model.bin", "fastText model"),
        ("mindspore_vectors_dim_different.txt", "line 3: the row is short"),
        ("mindspore_vectors_with_wrong_info.txt", "line 4: the row is short"),
    ],
)
def test_real_file_is_rejected(name, message):
    with pytest.raises(FeatmillError, match=message):
        Vectors.load(get_sample_path(f"vectors/{name}"))


def test_real_mindspore_files():
    assert Vectors.load(get_sample_path("vectors/mindspore_vectors_with_info.txt")).matrix.shape == (6, 6)
    grams = CharNGram.load(get_sample_path("vectors/mindspore_char_n_gram_20.txt"))
    assert (len(grams), grams.dim) == (20, 5)
    np.testing.assert_allclose(
        grams.lookup(["the"]), [[-0.840079, -0.02700025, -0.83347225, 0.588367, -0.21001177]], 1e-6
    )


def test_values_round_through_float64(load):
    generator, decimals = random.Random(0), []
    for _ in range(20_000):
        low = np.float32(
            generator.uniform(-10, 10) * 10 ** generator.choice([0, 0, -1, -2, generator.randrange(-12, 12)])
        )
        halfway = (float(low) + float(np.nextafter(low, np.float32(99)))) / 2
        digits = generator.randrange(26)
        decimals += [f"{halfway:.{digits}f}", f"{low:#.{digits}f}", f"{halfway:.{digits}e}"]
    rows = np.reshape(decimals, (-1, 100))
    table = load("".join(f"w{i} {' '.join(row)}\n" for i, row in enumerate(rows)).encode())
    assert table.matrix.tobytes() == np.array([float(text) for text in decimals], np.float32).tobytes()


@given(
    st.from_regex(rb"-?[0-9]\.[0-9]{0,24}(e[+-]0[0-9])?", fullmatch=True),
    st.integers(0, 30),
    st.sampled_from(b"x,:/_\xb0\x00"),
)
def test_invalid_byte_in_number_is_rejected(load, number, offset, byte):
    with pytest.raises(FeatmillError, match="line 2: value 2 is"):
        load(b"a 1 2\nb 1 %b\n" % (number[:offset] + bytes([byte]) + number[offset + 1 :]))


def write_table(tokens, matrix, binary, header=True):
    head = b"%d %d\n" % matrix.shape if header else b""
    rows = [row.tobytes() if binary else " ".join(map(repr, row.tolist())).encode() for row in matrix]
    return head + b"".join(b"%b %b\n" % pair for pair in zip(tokens, rows, strict=True))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("compression", ["plain", "gzip", "zip"])
def test_table_of_several_windows_with_duplicates(load, tmp_path, binary, compression):
    random = np.random.default_rng(0)
    tokens = [b"token-%d" % number for number in random.integers(0, 20_000, 12_000)]
    # So few values compress far better than the reader expects, which makes its matrix grow.
    matrix = np.tile(random.integers(-9, 9, (len(tokens), 1)) / 8, 50).astype(np.float32)
    content = write_table(tokens, matrix, binary, header=binary)
    compressed = {"plain": content, "gzip": gzip.compress(content, 1)}.get(compression)
    table = load(compressed or write_zip(tmp_path / "z", {"t": content}).read_bytes())
    expected = {}
    for token, row in zip(tokens, matrix, strict=True):
        expected.setdefault(token, row)
    assert table.tokens.to_pylist() == list(expected)
    np.testing.assert_array_equal(table.matrix, list(expected.values()))


def test_line_numbers_carry_over_windows(load):
    with pytest.raises(FeatmillError, match="line 200003: the row is short"):
        load(b"\n200001 2\n" + b"word 0.5 0.25\n" * 200_000 + b"last 1\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2 3\nb 1 2", "line 2: the row is short.*truncated"),
        (b"a 1 2\nb 1 nan\n", "line 2: value 2 is 'nan'"),
        (b"a 1 2\nb 1e39 0\n", "line 2: value 1 is '1e39'"),
        (b"a 1 2 3\nb 1  3\n", "line 2: value 2 is empty"),
        (b"a,1,2\n", "line 1 is .* separated by spaces or tabs"),
        (b"a\tb\t1 2 3\n", "line 1 is .* separated by spaces or tabs"),
        (b"word\tx\ty\na\t1\t2\n", "line 1: value 1 is 'x'"),
        (b"-0.25\t0.5\n0.1\t0.2\n", "seems to have no tokens"),
        (b"a\t1\t2\nb\tnoun\t1\t2\n", "line 2: the row is long: 3 values"),
        (b"a\t1 2\nb 1 2\n", "line 2: the row is short: 0 values"),
        (b"a\t1\t2\nb\t\t2\n", "line 2: value 1 is empty"),
        (b"a\t1\t2\nb\t1\t\n", "line 2: the row is short: 1 value "),
        (b"new york 1 2\nb 1 2\n", "line 1: .*--dim"),
        ("a 1 2\n".encode("utf-16"), "UTF-16"),
        (b"\x80\x04\x95gensim.models", "pickle"),
        (b"999999999999999 300\n", "truncated: it has 0 rows"),
        (b"0 300\n", "empty"),
        (b"1 99999999\n", "1 to 32,768 values"),
        (b"a 1\n" + b"b" * 2_000_000, "line 2: the row is over 1 MiB"),
        (b"2 2\na " + struct.pack("<2f", 1, float("nan")), "row 1.*'a' is not a finite"),
        (gzip.compress(b"a 1 2\n" * 99)[:-9], "gzip data is (cut short|truncated)"),
        (b"PK\x03\x04 and no more", "zip archive is truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_messages(load, content, message):
    with pytest.raises(FeatmillError, match=message):
        load(content)


def test_options_resolve_ambiguous_first_line(load):
    assert load(b"new york 1 2\nb 3 4\n", dim=2).lookup(["new york", "b"]).tolist() == [[1, 2], [3, 4]]
    assert load(b"2010 1\nb 2\n", header=False).lookup(["2010", "b"]).tolist() == [[1], [2]]


@pytest.mark.parametrize("name", ["table.txt", "token_tab.txt"])
def test_tab_separated_reference_case(name):
    path = DATA / "vectors" / "tabs" / name
    rows = [line.split() for line in path.read_bytes().splitlines()[1:]]
    table = Vectors.load(path)
    assert table.tokens.to_pylist() == [row[0] for row in rows]
    np.testing.assert_array_equal(table.matrix, np.array([row[1:] for row in rows], float).astype(np.float32))


@given(
    st.lists(st.text('ab é"7', max_size=5).map("w{}".format), min_size=1, unique=True),
    st.integers(1, 4),
    st.sampled_from(" \t"),
    st.sampled_from(["", "{} {}\n", "{}\t{}\n"]),
    st.sampled_from(["\n", "\r\n", "\t\n", " \n", "\n\t\n \n"]),
)
def test_tab_separated_tokens_keep_spaces(load, tokens, dim, value_separator, header, line_end):
    matrix = np.random.default_rng(dim).normal(size=(len(tokens), dim)).astype(np.float32)
    rows = (f"{token}\t{value_separator.join(map(str, row))}" for token, row in zip(tokens, matrix, strict=True))
    table = load((header.format(*matrix.shape) + line_end.join(rows)).encode())
    assert table.tokens.to_pylist() == [token.encode() for token in tokens]
    np.testing.assert_array_equal(table.matrix, matrix)


@pytest.mark.parametrize(("header", "token"), [(b"", b"\t"), (b"", b"a\tb"), (b"1 2\n", b"a\t1")])
def test_space_separated_token_may_contain_tab(load, header, token):
    assert load(header + token + b" 2 3\n").lookup([token]).tolist() == [[2, 3]]


@pytest.mark.parametrize(("index_name", "dim"), [(None, 2), ("word", 8)])
def test_tsv_written_by_pandas(load, index_name, dim):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2, dim)), pd.Index(["a", "new york"], name=index_name))
    content = frame.to_csv(sep="\t").encode()
    table = load(content)
    assert table.tokens.to_pylist() == [b"a", b"new york"]
    np.testing.assert_array_equal(table.matrix, frame.to_numpy(np.float32))
    assert len(load(content, header=False)) == 3
    assert load(b"a\t0\t1\n").matrix.tolist() == [[0, 1]]


def test_binary_table_without_a_control_byte(load):
    assert load(b"1 1\na \x9a\x99\x99\x3f").matrix.tolist() == [[np.float32(1.2)]]


def test_zip_member_selection(tmp_path):
    path = write_zip(tmp_path / "glove.zip", {"d/one.txt": "a 1\n", "d/two.txt": "a 1 2\n", "README": "x"})
    with pytest.raises(FeatmillError, match=r"several tables; specify which of 'd/one\.txt', 'd/two\.txt' to read"):
        Vectors.load(path)
    with pytest.raises(FeatmillError, match="no member 'three'"):
        Vectors.load(path, member="three")
    assert Vectors.load(path, member="two.txt").dim == 2
    assert Vectors.load(write_zip(path, {"one.txt": "a 1\n", "__MACOSX/._one.txt": "x", "LICENSE": "x"})).dim == 1


def test_corrupt_zip_member(load, tmp_path):
    content = bytearray(write_zip(tmp_path / "z", {"t": "".join(f"w{i} {i}\n" for i in range(999))}).read_bytes())
    content[len(content) // 2] ^= 0x55
    with pytest.raises(FeatmillError, match="zip archive is truncated or corrupt"):
        load(content)
