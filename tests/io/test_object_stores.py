"""pyarrow's real S3 and GCS clients, against a server on loopback that counts and fails requests."""

import gc
import gzip
import uuid

import deltalake
import pyarrow as pa
import pyarrow.parquet
import pytest

from click_logs import NAMES, generate_rows, write_log
from featmill import run_job
from featmill.errors import FeatmillError
from featmill.io import filesystem, stores
from featmill.io.commit.output_directory import OutputDirectory
from featmill.io.data_files import list_data_files
from object_store import start_object_store
from publishing import get_result_name
from stores import read_remote_parts, use_endpoint
from support import read_part_bytes

SPLIT_SIZE = 20_000
RETRY_COUNT = 2


@pytest.fixture(scope="module")
def server():
    with start_object_store() as server, use_endpoint(server.endpoint), pytest.MonkeyPatch.context() as patch:
        patch.setattr(stores, "RETRY_COUNT", RETRY_COUNT)
        yield server


@pytest.fixture
def store(server):
    yield server
    server.configure()


@pytest.fixture(scope="module")
def logs(server, tmp_path_factory):
    """A local directory with one log in each of three encodings, which is also at s3://data/logs."""
    directory = tmp_path_factory.mktemp("logs")
    rows = generate_rows(120)
    content = write_log(directory / "a.tsv", rows).read_bytes()
    (directory / "b.gz").write_bytes(gzip.compress(content))
    pyarrow.parquet.write_table(pa.table(list(zip(*rows, strict=True)), names=NAMES), directory / "c.parquet")
    for path in directory.iterdir():
        server.put_object(f"data/logs/{path.name}", path.read_bytes())
    return directory


@pytest.fixture(scope="module")
def expected_parts(logs, tmp_path_factory):
    run_job("criteo", input=logs, output=(output := tmp_path_factory.mktemp("expected")), split_size=SPLIT_SIZE)
    return read_part_bytes(output)


@pytest.mark.parametrize(
    ("pattern", "skip", "fault"),
    [
        ("GET .*prefix=logs/", 0, "503"),
        ("GET /data/logs/a.tsv", 1, "drop"),
        ("GET /data/logs/b.gz", 1, "503"),
        ("GET /data/logs/b.gz", 4, "drop"),
        ("GET /data/logs/c.parquet", 3, "503"),
        ("GET .*/counts-", 0, "drop"),
        (r"PUT .*/_part-.*\.staged", 1, "503"),
        ("PUT .*/journal.json", 0, "drop"),
        (r"PUT /data/\w+/part-", 1, "503"),
        (r"PUT /data/\w+/_SUCCESS", 0, "drop"),
    ],
)
@pytest.mark.parametrize("fault_count", [RETRY_COUNT, 10**6])
def test_fault_gives_right_output_or_clear_failure(cli, store, expected_parts, pattern, skip, fault, fault_count):
    output = f"s3://data/{uuid.uuid4().hex}"
    command = ["criteo", "--input", "s3://data/logs", "--output", output, "--split-size", SPLIT_SIZE]
    store.configure(fault=fault, fault_pattern=pattern, fault_skip=skip, fault_count=fault_count)
    outcome = cli(*command)
    assert store.configure()["faults"]
    if fault_count > RETRY_COUNT and outcome.status:
        assert outcome.status == 1
        assert "AWS Error" in outcome.err
        assert "damaged" not in outcome.err and "Traceback" not in outcome.err
        assert get_result_name(output) is None or read_remote_parts(output) == expected_parts
        outcome = cli(*command)
    assert outcome.status == 0, outcome.err
    assert get_result_name(output)
    assert read_remote_parts(output) == expected_parts


def test_failed_streamed_copy_keeps_target(store, monkeypatch):
    monkeypatch.setattr(filesystem, "_MAX_SERVER_COPY_BYTES", 10)
    store.put_object("data/copy/source", bytes(25 << 20))
    store.put_object("data/copy/target", b"previous")
    store.configure(fault="503", fault_pattern="GET /data/copy/source", fault_skip=2, fault_count=10**6)
    with pytest.raises(OSError, match="AWS Error"):
        filesystem.move("s3://data/copy/source", "s3://data/copy/target")
    gc.collect()
    store.configure()
    assert filesystem.read_bytes("s3://data/copy/target") == b"previous"
    filesystem.move("s3://data/copy/source", "s3://data/copy/target")
    assert [file[:2] for file in filesystem.list_files("s3://data/copy")] == [("s3://data/copy/target", 25 << 20)]


def test_object_over_part_limit_is_refused(store, monkeypatch):
    monkeypatch.setattr(filesystem, "_MAX_S3_OBJECT_BYTES", 5)
    with pytest.raises(FeatmillError, match="10,000 upload parts"):
        filesystem.write_bytes("s3://data/large", b"123456")
    assert filesystem.get_file_status("s3://data/large") is None


def test_listing_and_lookup_agree_on_modification_time(store):
    store.put_object("data/time/a", b"a")
    assert filesystem.list_files("s3://data/time") == [filesystem.get_file_status("s3://data/time/a")]


def test_delta_table_on_s3(store, tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"a": [1]}))
    deltalake.write_deltalake(tmp_path, pa.table({"a": [2]}), mode="overwrite")
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        store.put_object(f"data/delta/{path.relative_to(tmp_path)}", path.read_bytes())
    (file,) = list_data_files("s3a://data/delta").files
    assert pyarrow.parquet.read_table(filesystem.open_input(file.path)).to_pydict() == {"a": [2]}


def test_gcs_finds_directories_without_markers(store, tmp_path):
    content = write_log(tmp_path / "log.tsv", generate_rows(10)).read_bytes()
    store.put_object("gcs/log/day=1/", b"")
    for day in 1, 2, 3:
        store.put_object(f"gcs/log/day={day}/part-0", content)
    assert run_job("criteo", input="gs://gcs/log/day=*/part-*", output=tmp_path / "out").rows.read == 30


def test_gcs_recovery_sees_earlier_run_and_never_deletes_on_a_listing(store):
    store.put_object("gcs/out/test/", b"")
    store.put_object("gcs/out/test/notes/mine.txt", b"mine")
    store.put_object("gcs/out/_temporary/featmill/runs/earlier/journal.json", b"{}")
    filesystem.delete_if_empty("gs://gcs/out/test")
    assert filesystem.read_bytes("gs://gcs/out/test/notes/mine.txt") == b"mine"
    runs = OutputDirectory("gs://gcs/out")._ownership.list_other_runs()
    assert runs == ["gs://gcs/out/_temporary/featmill/runs/earlier"]


def test_gcs_object_with_content_encoding_is_refused(store, tmp_path):
    content = write_log(tmp_path / "log.tsv", generate_rows(100)).read_bytes()
    store.put_object("gcs/encoded.tsv", gzip.compress(content), content_encoding="gzip")
    with pytest.raises(FeatmillError, match=r"Content-Encoding: gzip.*--clear-content-encoding"):
        run_job("criteo", input="gs://gcs/encoded.tsv", output=tmp_path / "out")
    store.put_object("gcs/encoded.tsv", gzip.compress(content))
    assert run_job("criteo", input="gs://gcs/encoded.tsv", output=tmp_path / "out").rows.read == 100
