"""Input, dictionary, vectors and output on an S3 server on loopback."""

import contextlib
import gzip
import json
import os
import signal
import subprocess
import sys
import time

import boto3
import pytest
from moto.server import ThreadedMotoServer

from click_logs import generate_rows, write_log
from featmill import run_job
from featmill.io import filesystem
from featmill.io.commit import fenced_requests
from object_store import ACCESS_KEY, LOOPBACK, SECRET_KEY
from publishing import get_result_name, publish
from stores import start_minio, use_endpoint
from support import read_part_bytes, run_killed_job

SPLIT_SIZE = 20_000


@contextlib.contextmanager
def start_moto():
    server = ThreadedMotoServer(LOOPBACK, port=0, verbose=False)
    server.start()
    yield f"http://{LOOPBACK}:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(scope="module", params=["moto", "minio"])
def client(request, tmp_path_factory):
    server = start_moto() if request.param == "moto" else start_minio(tmp_path_factory.mktemp("minio"))
    with server as endpoint, use_endpoint(endpoint):
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="data")
        yield client


def list_keys(client, prefix):
    entries = client.list_objects_v2(Bucket="data", Prefix=prefix).get("Contents", [])
    return [entry["Key"] for entry in entries if not entry["Key"].endswith("/")]


def download_objects(client, prefix):
    keys = list_keys(client, prefix)
    return {key.removeprefix(prefix): client.get_object(Bucket="data", Key=key)["Body"].read() for key in keys}


def test_killed_run_resumes_and_writes_no_credentials(client, cli, tmp_path):
    log = write_log(tmp_path / "log.tsv", generate_rows(1500))
    (vectors := tmp_path / "tokens.vec").write_text("2t1 0.5 1.5\n2t2 2.5 3.5\n")
    for path in log, vectors:
        client.upload_file(path, "data", f"in put/{path.name}")
    run_job("criteo", input=log, output=tmp_path / "local", split_size=SPLIT_SIZE, vectors=vectors, embed="C3")
    job = ["criteo", "--input", "s3a://data/in put/*.tsv", "--output", "s3://data/out"]
    job += ["--split-size", str(SPLIT_SIZE), "--vectors", "s3://data/in put/tokens.vec", "--embed", "C3"]
    environment = os.environ | {"FEATMILL_SPARK_LOG": str(tmp_path / "spark.log")}

    status, messages = run_killed_job("driver", "_part-0000002", tmp_path, job)
    assert status == -signal.SIGKILL, messages
    assert "out/_SUCCESS" not in list_keys(client, "out/")

    command = [sys.executable, "-m", "featmill", *job, "--executor", "spark"]
    resumed = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr
    assert "Keeping the fit" in resumed.stderr
    assert "splits from an earlier run" in resumed.stderr
    stored = download_objects(client, "out/")
    assert {name: content for name, content in stored.items() if "part-" in name} == read_part_bytes(tmp_path / "local")
    assert json.loads(cli(*job, "--json").out)["status"] == "unchanged"
    assert cli("verify", "s3://data/out").status == 0

    written = b"".join([*stored.values(), (tmp_path / "spark.log").read_bytes(), resumed.stderr.encode()])
    assert ACCESS_KEY.encode() not in written
    assert SECRET_KEY.encode() not in written

    run_job("criteo", input=log, dictionary="s3://data/out", output=tmp_path / "applied", split_size=SPLIT_SIZE)
    assert read_part_bytes(tmp_path / "applied") == read_part_bytes(tmp_path / "local")


def test_directory_input_with_gzip_ranges_and_overwrite(client, tmp_path):
    log = write_log(tmp_path / "log.tsv", generate_rows(300))
    client.put_object(Bucket="data", Key="logs/day=1/log.gz", Body=gzip.compress(log.read_bytes()))
    settings = {"input": "s3://data/logs", "output": "s3://data/days", "overwrite": True}
    run_job("criteo", split_size=SPLIT_SIZE, format="egb", **settings)
    run_job("criteo", split_size=SPLIT_SIZE, format="multislot", **settings)
    run_job("criteo", input=log, output=tmp_path / "local", split_size=SPLIT_SIZE, format="multislot")
    stored = download_objects(client, "days/")
    assert {name: content for name, content in stored.items() if "part-" in name} == read_part_bytes(tmp_path / "local")
    assert not list_keys(client, "days/_temporary/")


def test_publish_aborts_uploads_to_large_files_of_previous_result(client, monkeypatch):
    monkeypatch.setattr(filesystem, "_MAX_SERVER_COPY_BYTES", 3)
    publish("s3://data/large", "old")
    client.create_multipart_upload(Bucket="data", Key="large/part-0")
    publish("s3://data/large", "new")
    assert not client.list_multipart_uploads(Bucket="data", Prefix="large/part-0").get("Uploads")
    assert get_result_name("s3://data/large") == "new"


def test_minio_rejects_expired_delete(client, monkeypatch, request):
    if request.node.callspec.params["client"] == "moto":
        pytest.skip("moto checks no signatures")
    client.put_object(Bucket="data", Key="late", Body=b"")
    monkeypatch.setattr(fenced_requests, "EXPIRY_SECONDS", 1)
    delete = fenced_requests.prepare_delete("s3://data/late")
    time.sleep(1.1)
    with pytest.raises(OSError, match="HTTP status 403"):
        delete()
    assert list_keys(client, "late") == ["late"]


def test_path_with_credentials_is_refused_without_repeating_them(cli, tmp_path):
    refused = cli("criteo", "--input", f"s3://{ACCESS_KEY}:{SECRET_KEY}@data/log.tsv", "--output", tmp_path, "--json")
    assert (refused.status, "holds credentials" in refused.err) == (2, True)
    assert SECRET_KEY not in refused.out + refused.err
