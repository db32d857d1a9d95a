import json
import subprocess
import sys

import pytest
from distributed import Client
from helpers import contents, editing
from processes import VLG, free_port, is_listening, running, wait_until

DASK = sys.executable, "-m", "dask"
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler's address, and its two worker processes."""
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    worker = *DASK, "worker", address, *LOOPBACK, "--nthreads", 2, "--no-nanny", "--local-directory", tmp_path
    with running(*DASK, "scheduler", "--port", port, *LOOPBACK), running(*worker) as first, running(*worker) as second:
        wait_until(lambda: is_listening(port))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, (first, second)


def test_a_cluster_that_loses_a_worker_gives_the_local_output(vlg, cluster, own_scenes, tiny_resnet, glove, tmp_path):
    address, (doomed, _) = cluster
    extract = "extract-rois", own_scenes, "--backbone", tiny_resnet, "--shard-size", 1, "--precision", "fp32"
    edges = "build-edges", "--type", "glove", "--model", glove
    for stage in (extract, edges):
        vlg.json(*stage, "--workdir", tmp_path / "local")

    remote = "--scheduler", address, "--workdir", tmp_path / "remote"
    with running(*VLG, *extract, *remote, "--json", stdout=subprocess.PIPE) as client:
        wait_until(lambda: len(list(tmp_path.glob("remote/regions/*/*.h5"))) >= 8)
        doomed.kill()
        assert len(list(tmp_path.glob("remote/regions/*/*.h5"))) < 30, "the worker was killed too late to matter"
        assert json.loads(client.communicate(timeout=120)[0])["extracted_images"] == 40
    with Client(address, set_as_default=False) as inspector:
        loads = inspector.run(lambda: sys.modules["vlg.pipeline.runner"]._load.cache_info().misses)
    assert list(loads.values()) == [1]
    vlg.json(*edges, *remote)
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")

    with editing(own_scenes) as (_, instances):
        instances["images"][0]["file_name"] = "broken.png"
    (own_scenes / "images/broken.png").write_text("not a picture")
    assert "broken.png (not a picture)" in vlg.error(*extract, *remote).splitlines()[-1]
