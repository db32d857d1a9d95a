import subprocess
import sys
import urllib.request

import fsspec
import pytest
import torch
from helpers import contents, only_set
from processes import free_port, is_listening, running, wait_until
from safetensors.torch import load_file


@pytest.fixture
def s3(monkeypatch):
    """An S3 server on loopback with one bucket, reached the way users reach theirs."""
    port = free_port()
    with running(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, stderr=subprocess.DEVNULL):
        wait_until(lambda: is_listening(port))
        urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT")).close()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        yield fsspec.filesystem("s3", use_listings_cache=False)


def test_shards_are_written_to_and_streamed_from_s3(vlg, s3, scenes, tiny_resnet, tiny_bert, glove, tmp_path):
    extract = "extract-rois", scenes, "--backbone", tiny_resnet, "--image-size", 64, "--shard-size", 15
    weights = []
    for name, store, workers in (("local", "hdf5", 0), ("remote", "s3://bucket/a prefix", 1)):
        place = "--workdir", tmp_path / name
        vlg.json(*extract, "--store", store, *place)
        vlg.json("build-edges", "--type", "glove", "--model", glove, *place)
        run = vlg.json("train", "--set", f"encoder={tiny_bert}", "--set", "steps=3", "--workers", workers, *place)
        weights.append(load_file(f"{run['folder']}/last.safetensors"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")
    assert not list(tmp_path.glob("remote/**/*.zarr")) and not list(tmp_path.glob("remote/**/*.h5"))

    assert vlg.json(*extract, "--store", f"{store}/", *place)["extracted_images"] == 0
    shard = only_set(tmp_path / "remote", "regions").shards[1]
    s3.rm(f"{shard.store.locate(shard.name)}/features/c/0/0")
    assert f"Cannot read the shard s3://bucket/a prefix/regions/tiny-resnet-64/{shard.name}" in vlg.error(
        "eval", "--split", "train", *place
    )
    assert vlg.json(*extract, *place)["extracted_images"] == 15

    assert "Cannot use the store s3://absent/corpus" in vlg.error(*extract, "--store", "s3://absent", *place)
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")
