"""SIGKILL at random moments; the same command then finishes as if nothing had happened."""

import json
import random
import re
import shutil

import pytest
from forked import Forked
from helpers import contents, lines

from vlg.model.checkpoints import checksum_of, load
from vlg.pipeline import extract_rois

pytestmark = pytest.mark.slow
KILLS = 20


def killed_and_finished(command, start, tmp_path):
    """Yields an unbroken workspace beside a broken one, and the last command's output. Half are killed twice."""
    whole, broken, generator = tmp_path / "whole", tmp_path / "broken", random.Random(0)
    (unbroken := Forked(*command, "--workdir", shutil.copytree(start, whole))).output()
    kills = 0
    while kills < KILLS:
        shutil.rmtree(broken, ignore_errors=True)
        shutil.copytree(start, broken)
        for _ in range(generator.choice((1, 2))):
            kills += Forked(*command, "--workdir", broken).kill_after(generator.uniform(0, unbroken.seconds))
        output = Forked(*command, "--workdir", broken, "--json").output()
        assert not [file for file in broken.rglob("*.partial") if re.search(r"\.(h5|zarr|safetensors)", file.name)]
        yield whole, broken, json.loads(re.search("(?m)^{.*", output)[0])


def shard_files(workdir):
    return len([file for file in workdir.rglob("*") if file.suffix in (".h5", ".zarr")])


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_killed_extraction_keeps_its_finished_shards(scenes, tiny_resnet, tiny_detector, tmp_path, store):
    command = "extract-rois", scenes, "--backbone", tiny_resnet, "--image-size", 256, "--shard-size", 5
    command += "--store", store, *("--detector", tiny_detector) * (store == "hdf5")
    (tmp_path / "empty").mkdir()
    extracted = set()
    for whole, broken, result in killed_and_finished(command, tmp_path / "empty", tmp_path):
        assert contents(broken) == contents(whole) and shard_files(broken) == shard_files(whole)
        extracted.add(result["extracted_images"])
    assert extracted - {0, 40}


@pytest.mark.parametrize(("stage", "type"), [("embed", "clip"), ("build-edges", "glove")])
def test_killed_word_stages_end_with_the_same_shards(scenes, glove, tiny_clip, tmp_path, stage, type):
    extract_rois(scenes, backbone="none", shard_size=1, workdir=tmp_path / "start")
    command = stage, "--type", type, "--model", glove if type == "glove" else tiny_clip
    for whole, broken, _ in killed_and_finished(command, tmp_path / "start", tmp_path):
        assert contents(broken) == contents(whole) and shard_files(broken) == shard_files(whole)


def test_killed_training_ends_with_the_weights_and_log_of_an_unbroken_run(prepared, tiny_bert, tmp_path):
    settings = f"encoder={tiny_bert}", "epochs=4", "batch_size=16", "dropout=0.1", "learning_rate=3e-2"
    command = "train", *(f"--set={own}" for own in settings), "--precision=fp32", "--run=it", "--checkpoint-every=0"
    for *workdirs, _ in killed_and_finished(command, prepared, tmp_path):
        whole, broken = (workdir / "runs/it" for workdir in workdirs)
        for name in ("best.safetensors", "last.safetensors"):
            assert checksum_of(broken / name) == checksum_of(whole / name) and load(broken / name)
        logs = [
            [(line["step"], line.get("loss"), line.get("val_score")) for line in lines(run / "metrics.jsonl")]
            for run in (whole, broken)
        ]
        assert logs[0] == logs[1]
        assert len({json.loads((run / "result.json").read_text())["best_step"] for run in (whole, broken)}) == 1


def test_killed_scoring_ends_with_the_same_predictions(trained, tmp_path):
    start = shutil.copytree(trained.parents[1], tmp_path / "start", ignore=shutil.ignore_patterns("predictions"))
    for *workdirs, _ in killed_and_finished(("eval", "--split=train", "--split=val"), start, tmp_path):
        whole, broken = ([*map(lines, sorted(own.glob("predictions/*/*.jsonl")))] for own in workdirs)
        assert broken == whole and len(whole) == 2
