"""SIGKILL at random moments; the same command then finishes as if nothing had happened."""

import json
import random
import time

import pytest
import torch
from helpers import contents
from processes import VLG, output_of, running, wait_until
from safetensors.torch import load_file

pytestmark = pytest.mark.slow


def size_of(path):
    return path.stat().st_size if path.exists() else 0


def test_killed_training_ends_with_the_weights_of_an_unbroken_run(prepared, tiny_bert):
    settings = f"encoder={tiny_bert}", "epochs=12", "batch_size=16", "dropout=0.1", "learning_rate=1e-3"
    train = *VLG, "train", *(f"--set={s}" for s in settings), "--precision=fp32", "--workdir", prepared
    whole, broken = prepared / "runs/whole", prepared / "runs/broken"
    output_of(*train, "--run", whole.name)

    generator = random.Random(0)
    for kill in range(8):
        with running(*train, "--run", broken.name, "--checkpoint-every", 0) as process:
            before = size_of(broken / "metrics.jsonl")
            wait_until(lambda before=before: size_of(broken / "metrics.jsonl") > before)
            time.sleep(generator.uniform(0, 0.4) if kill % 2 else 0)  # with no wait, a checkpoint is being written
            assert process.poll() is None
    assert not (broken / "result.json").exists()
    output_of(*train, "--run", broken.name)

    for name in ("best.safetensors", "last.safetensors"):
        torch.testing.assert_close(load_file(broken / name), load_file(whole / name), atol=0, rtol=0)
    logs = [map(json.loads, (run / "metrics.jsonl").read_text().splitlines()) for run in (whole, broken)]
    assert all((a["step"], a.get("loss")) == (b["step"], b.get("loss")) for a, b in zip(*logs, strict=True))
    assert not list(broken.glob("*.partial"))


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_killed_extraction_keeps_its_finished_shards(scenes, tiny_resnet, tmp_path, store):
    extract = *VLG, "extract-rois", scenes, "--backbone", tiny_resnet, "--shard-size", 1, "--store", store, "--json"
    output_of(*extract, "--workdir", tmp_path / "whole")

    journal, generator = tmp_path / "broken/regions/tiny-resnet-600/journal.jsonl", random.Random(0)
    for _ in range(3):
        with running(*extract, "--workdir", tmp_path / "broken"):
            before = size_of(journal)
            wait_until(lambda before=before: size_of(journal) > before)
            time.sleep(generator.uniform(0, 0.1))
    assert 0 < json.loads(output_of(*extract, "--workdir", tmp_path / "broken"))["extracted_images"] <= 37
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    assert not list(tmp_path.glob("broken/**/*.partial"))
