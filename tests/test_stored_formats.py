"""Workspaces and runs that each format version wrote must open whole. `stored/make.py` made them."""

import json
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import contents, lines

from vlg.pipeline.manifests import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, vlg, tmp_path, monkeypatch):
    """The outputs that it gave then. It is unpacked in the current folder, far from where it was made."""
    with tarfile.open(Path(__file__).parent / f"stored/format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLG_WORKDIR", "pointing")
    return json.loads(Path("expected.json").read_text())


def test_its_shards_are_whole_and_need_no_work(stored, vlg):
    assert len(contents("pointing")) == 5 and len(contents("captions")) == 2
    assert vlg.json("extract-rois", "scenes", "--backbone=none")["extracted_images"] == 0
    assert vlg.json("build-edges", "--type=glove", "--model=glove.txt")["built_examples"] == 0
    assert [item["name"] for item in vlg.json("status")["items"] if item["state"] != "current"] == ["stopped"]


@pytest.mark.parametrize("workdir", ["pointing", "captions"])
def test_its_runs_score_as_they_did(stored, vlg, workdir):
    shutil.rmtree(f"{workdir}/predictions")
    found = lines(vlg.json("eval", "--precision=fp32", "--workdir", workdir)["splits"]["val"]["predictions"])
    assert found == [line | {"score": pytest.approx(line["score"], abs=2e-4)} for line in stored[workdir]]


def test_its_run_answers_as_it_did(stored, vlg):
    result = vlg.json("predict", "scenes/images/scene_00000.png", "left circle", "--boxes=scenes", "--precision=fp32")
    [answer] = result["predictions"]
    assert [*answer["box"], answer["score"]] == pytest.approx(stored["answer"], abs=2e-4)


def test_its_stopped_run_carries_on_along_the_stored_loss_curve(stored, vlg):
    folder = vlg.json(*shlex.split(vlg.json("status")["next"])[1:])["folder"]
    losses = [line["loss"] for line in lines(f"{folder}/metrics.jsonl") if "loss" in line]
    assert losses == pytest.approx(stored["losses"], rel=2e-3)
