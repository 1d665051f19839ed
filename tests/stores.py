"""Object stores on loopback, and the environment that directs featmill to them."""

import contextlib
import http.client
import os
import shutil
import subprocess
import time

import pytest

from featmill.io import filesystem, stores
from object_store import ACCESS_KEY, LOOPBACK, SECRET_KEY, get_client_environment
from standalone import find_free_port

_START_TIMEOUT_SECONDS = 60


@contextlib.contextmanager
def use_endpoint(endpoint):
    """Within the block, s3:// and gs:// paths go to `endpoint`, in this process and its children."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
            patch.delenv(name)
        for name, value in get_client_environment(endpoint).items():
            patch.setenv(name, value)
        stores.connect.cache_clear()
        yield
        stores.connect.cache_clear()


@contextlib.contextmanager
def start_minio(directory):
    """Yield the endpoint of a MinIO server that keeps its data in `directory`, or skip if there is no `minio`."""
    if not shutil.which("minio"):
        pytest.skip("minio is not installed")
    port = find_free_port()
    variables = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = ["minio", "server", "--quiet", "--address", f"{LOOPBACK}:{port}", "--certs-dir", directory / "certs"]
    with subprocess.Popen([*command, directory / "data"], env=os.environ | variables) as server:
        try:
            deadline = time.monotonic() + _START_TIMEOUT_SECONDS
            while not _is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            yield f"http://{LOOPBACK}:{port}"
        finally:
            server.kill()


def read_remote_parts(directory):
    """As support.read_part_bytes, for any file system."""
    paths = sorted(file.path for file in filesystem.list_files(directory) if "/part-" in file.path)
    return {path.removeprefix(f"{directory}/"): filesystem.read_bytes(path) for path in paths}


def _is_ready(port):
    """MinIO accepts connections before it can store anything."""
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False
