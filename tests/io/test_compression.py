import bz2
import gzip
import lzma
import random
import zlib

import pyarrow as pa
import pytest

from featmill import run_job
from featmill.errors import FeatmillError
from featmill.io.compressed_ranges import open_range
from featmill.io.compression import SIGNATURE_BYTES, detect_compression, zstd
from input_cases import featurize_shop_log, read_truth
from support import DATA, read_part_bytes

TEXT_CASE = DATA / "inputs/snappy-text"
CONTENT = b"".join(b"line %d\n" % random.Random(index).randrange(10**9) for index in range(3000))
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: 1}),
    "deflate": zlib.compress,
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
}


def read_content(path):
    compression = detect_compression(path.read_bytes()[:SIGNATURE_BYTES], str(path))
    assert compression
    with open_range(str(path), compression) as stream:
        return stream.read(1 << 22)


def tokenize_text(path, output):
    return run_job("text", input=path, output=output, tokenizer=TEXT_CASE / "tiny.model", format="parquet")


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_concatenated_streams_with_an_empty_one(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_bytes(b"".join(map(COMPRESSORS[suffix], [CONTENT, b"", CONTENT[:99]])))
    assert read_content(path) == CONTENT + CONTENT[:99]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_truncated_or_corrupt_later_stream_is_an_error(tmp_path, suffix):
    stream = COMPRESSORS[suffix](CONTENT)
    for corrupt in stream[:-3], stream + stream[:2], stream + stream[: len(stream) // 2], stream + b"XX" + stream[2:]:
        (path := tmp_path / f"a.{suffix}").write_bytes(corrupt)
        with pytest.raises(FeatmillError, match=f"a.{suffix}: the .* data is cut short or damaged"):
            read_content(path)


def test_zstd_long_window(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    (path := tmp_path / "a.zst").write_bytes(compressor.compress(CONTENT) + compressor.flush())
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(path.read_bytes())
    assert read_content(path) == CONTENT


@pytest.mark.parametrize("codec", ["snappy", "lz4", "deflate", "bzip2", "gzip"])
def test_spark_text_output(spark, tmp_path, codec):
    """A line that is longer than Hadoop's buffer makes a block of several chunks."""
    lines = [CONTENT.decode().replace("\n", " ") * 14, *CONTENT.decode().splitlines()]
    frame = spark.createDataFrame(pa.table({"value": lines}).to_pandas()).coalesce(1)
    frame.write.text(f"{tmp_path}/full", compression=codec)
    frame.where("length(value) = 0").write.text(f"{tmp_path}/empty", compression=codec)
    (path,) = (tmp_path / "full").glob("part-*")
    assert read_content(path).decode().splitlines() == lines
    assert read_content(next((tmp_path / "empty").glob("part-*"))) == b""
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(FeatmillError, match="cut short or damaged"):
        read_content(path)


def test_snappy_log_case(tmp_path):
    log = DATA / "inputs/snappy-log/part-00000.csv.snappy"
    assert featurize_shop_log(log, tmp_path) == read_truth("snappy-log")


def test_snappy_text_case(tmp_path):
    (plain := tmp_path / "plain.txt").write_bytes(zlib.decompress((TEXT_CASE / "part-00000.txt.deflate").read_bytes()))
    tokenize_text(plain, tmp_path / "expected")
    for suffix in "snappy", "deflate":
        tokenize_text(TEXT_CASE / f"part-00000.txt.{suffix}", tmp_path / suffix)
        assert read_part_bytes(tmp_path / suffix) == read_part_bytes(tmp_path / "expected")


@pytest.mark.parametrize("job", ["text", "criteo"])
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", random.Random(0).randbytes(5000), "binary"),
        ("a", (TEXT_CASE / "part-00000.txt.snappy").read_bytes(), "binary"),
        ("a.gz", gzip.compress(gzip.compress(CONTENT)), "binary"),
        ("a.txt", b"SEQ\x06\x19org.apache.hadoop.io.Text", "SequenceFile"),
        ("a.txt", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        ("a.parquet", b"Access denied\n", "contradicts its suffix"),
        ("a.csv", b"<!DOCTYPE html>\n<html>\n", "HTML page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_refused(tmp_path, job, name, content, message):
    (path := tmp_path / name).write_bytes(content)
    settings = {"tokenizer": TEXT_CASE / "tiny.model"} if job == "text" else {}
    with pytest.raises(FeatmillError, match=f"{name}: the file is .*{message}"):
        run_job(job, input=path, output=tmp_path / "out", **settings)


def test_text_with_tar_magic_is_text(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"x" * 255 + b"\nmustar d\n")
    assert path.read_bytes()[257:263] == b"ustar "
    assert tokenize_text(path, tmp_path / "out").rows.written == 2
