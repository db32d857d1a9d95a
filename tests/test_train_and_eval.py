import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import yaml
from helpers import editing, lines, read_refer
from pycocotools import mask
from safetensors.torch import load_file

from vlg.model import RECIPES, loop
from vlg.model.data import Data
from vlg.model.refer.scoring import Choices, Outcomes, outcomes
from vlg.pipeline.workspace import Workspace


def test_training_learns_and_leaves_a_whole_run(train, vlg):
    result = train(epochs=12, learning_rate=3e-3, dropout=0, batch_size=32)
    folder = Path(result["folder"])
    metrics = lines(folder / "metrics.jsonl")
    accuracies = [line["val_score"] for line in metrics if "val_score" in line]
    assert len(accuracies) == 12 and result["val_score"] == max(accuracies)
    assert vlg.json("eval", "--precision=fp32")["splits"]["val"]["accuracy"] == max(accuracies)
    assert vlg.json("eval", "--split", "train")["splits"]["train"]["accuracy"] > 45  # chance is 20
    assert yaml.safe_load((folder / "recipe.yaml").read_text())["learning_rate"] == 3e-3
    assert max(line.get("learning_rate", 0) for line in metrics) <= 3e-3
    assert load_file(folder / "best.safetensors").keys() == load_file(folder / "last.safetensors").keys()


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "shuffled-output-mask"])
def test_every_recipe_trains_and_scores(train, vlg, name):
    if name.startswith("clip"):
        assert "Run `vlg build-edges --type clip`" in train("--recipe", name, how=vlg.error)
        vlg.json("build-edges", "--type", "clip", "--model", "sentence-transformers/all-MiniLM-L6-v2")
    assert train("--recipe", name, steps=2)["run"].startswith(name)
    score = vlg.json("eval")
    assert (score["boxes"], score["names"]) == ("annotated", "unused" if name == "baseline" else "annotated")
    assert len(score["edge_models"]) == (not name.startswith("baseline"))


def test_scores_follow_from_the_saved_predictions_and_the_annotations(train, vlg, scenes):
    train()
    scores = vlg.json("eval", "--split", "val", "--split", "test")["splits"]
    refs, instances = read_refer(scenes)
    bboxes = {annotation["id"]: annotation["bbox"] for annotation in instances["annotations"]}
    for split, score in scores.items():
        own = {str(s["sent_id"]): (ref, s["sent"]) for ref in refs if ref["split"] == split for s in ref["sentences"]}
        predictions = lines(score["predictions"])
        assert sorted(line["sentence_id"] for line in predictions) == sorted(own) and score["examples"] == len(own)
        hits = []
        for line in predictions:
            (ref, text), (x1, y1, x2, y2) = own[line["sentence_id"]], line["box"]
            assert (line["image_id"], line["sentence"]) == (str(ref["image_id"]), text)
            hits.append(mask.iou([[x1, y1, x2 - x1, y2 - y1]], [bboxes[ref["ann_id"]]], [0])[0, 0] >= 0.5)
        assert score["accuracy"] == score["exact"] == round(100 * np.mean(hits), 2)
        assert score["interval"][0] <= score["accuracy"] <= score["interval"][1]
        assert (score["chance"], score["ceiling"]) == (20, 100)
    assert "splits are: test, train, val" in vlg.error("eval", "--split", "testA")


def test_an_overlapping_neighbour_is_a_hit_but_not_exact(vlg, own_scenes):
    with editing(own_scenes) as (refs, instances):
        instances["annotations"][0]["bbox"], instances["annotations"][1]["bbox"] = [0, 0, 10, 10], [0, 0, 10, 6]
        refs[:] = [refs[0] | {"sentences": refs[0]["sentences"][:1]}]
    assert vlg.json("extract-rois", own_scenes, "--backbone", "none")["splits"]["train"]["chance"] == 40
    data = Data.for_recipe(Workspace(), RECIPES["baseline"], None, [])
    judged = outcomes(data, "train", Choices(np.array([2]), np.ones(1)))
    assert (judged.hits.tolist(), judged.exact.tolist()) == ([True], [False])


def test_the_interval_counts_images_and_not_sentences():
    hits = np.arange(400) % 2 == 0
    together = Outcomes(np.repeat(np.arange(400), 9), np.repeat(hits, 9), np.repeat(hits, 9)).interval()
    half_width = 100 * 1.96 * (0.25 / 400) ** 0.5
    assert together == pytest.approx((50 - half_width, 50 + half_width), abs=0.5)


def test_a_command_names_its_run_and_a_name_is_never_overwritten(train, vlg):
    first = train(steps=2)
    assert train(steps=2) == first
    second = train(steps=2, seed=1)
    assert second["run"] != first["run"] and vlg.json("eval")["run"] == second["run"]
    assert "differs in: seed" in train("--run", first["run"], steps=2, seed=1, how=vlg.error)
    assert "cannot name a run" in train("--run", "../up", how=vlg.error)


@pytest.mark.parametrize("stop_at", [3, 11, 21])
def test_an_interrupted_run_resumes_to_the_same_weights_and_log(train, vlg, monkeypatch, stop_at):
    whole, learn = Path(train("--run", "whole", epochs=3, dropout=0.1)["folder"]), loop.Learner.learn
    steps_taken = []

    def interrupt(self, batch, step, rate):
        steps_taken.append(step)
        if len(steps_taken) == stop_at + 1:
            raise KeyboardInterrupt
        return learn(self, batch, step, rate)

    monkeypatch.setattr(loop.Learner, "learn", interrupt)
    train("--run", "broken", "--checkpoint-every", 0, epochs=3, dropout=0.1, how=vlg.error)
    resumed = Path(train("--run", "broken", epochs=3, dropout=0.1)["folder"])
    assert stop_at - loop.STEPS_PER_RECORD < steps_taken[stop_at + 1] <= stop_at
    for name in ("best.safetensors", "last.safetensors"):
        torch.testing.assert_close(load_file(resumed / name), load_file(whole / name), atol=0, rtol=0)
    logs = [[(line["step"], line.get("loss")) for line in lines(run / "metrics.jsonl")] for run in (whole, resumed)]
    assert logs[0] == logs[1]


def test_a_loss_that_is_not_finite_stops_the_run(train, vlg):
    assert "stopped being finite" in train(learning_rate=1e30, how=vlg.error)
    assert "No run has been trained" in vlg.error("eval")
    status = vlg.json("status")
    assert (status["items"][-1]["state"], status["next"]) == ("failed", "vlg train")


def test_spatial_edges_are_built_when_they_are_named(train):
    assert train("--edges=glove-made-up", "--edges=spatial", steps=1)["steps"] == 1


def test_a_failed_validation_keeps_the_epoch(train, vlg, prepared, monkeypatch):
    whole = train("--run", "whole")
    with monkeypatch.context() as patch:
        patch.setattr("vlg.model.refer.session.outcomes", Mock(side_effect=OSError("the disk is gone")))
        assert "the disk is gone" in train("--run", "broken", how=vlg.error)
    assert "has not finished an epoch" in vlg.error("eval", "--run", "broken")
    assert "Carrying on from step 8" in train("--run", "broken", how=vlg.text)
    logs = [lines(prepared / "runs" / run / "metrics.jsonl") for run in (whole["run"], "broken")]
    assert len({tuple((line.get("loss"), line.get("val_score")) for line in log) for log in logs}) == 1


def test_an_overlong_sentence_is_refused_before_the_first_step(vlg, own_scenes, tiny_bert):
    with editing(own_scenes) as (refs, _):
        next(ref for ref in refs if ref["split"] == "val")["sentences"][0]["sent"] = "red " * 67
    vlg.json("extract-rois", own_scenes, "--backbone", "none")
    message = vlg.error("train", "--recipe", "baseline", "--set", f"encoder={tiny_bert}")
    assert "has over 66 word pieces" in message and "Training" not in message


def test_a_run_scores_elsewhere_only_on_its_own_backbone_and_edge_model(
    train, vlg, scenes, tiny_resnet, glove, tmp_path
):
    run = shutil.copytree(train()["folder"], tmp_path / "copied-run")
    expected = vlg.json("eval", "--precision=fp32")["splits"]["val"]["accuracy"]
    there = "--workdir", tmp_path / "there"
    vlg.json("extract-rois", scenes, "--backbone", tiny_resnet, "--image-size", 96, *there)
    assert "64`, and cannot use the region set tiny-resnet-96" in vlg.error("eval", "--run", run, *there)
    vlg.json("extract-rois", scenes, "--backbone", tiny_resnet, "--image-size", 64, "--precision=fp32", *there)
    (tmp_path / "other.txt").write_text("the 1 2 3 4\n")
    vlg.json("build-edges", "--type", "glove", "--model", tmp_path / "other.txt", *there)
    assert f"Run `vlg build-edges --type glove --model {glove} --workdir {there[1]}`" in vlg.error(
        "eval", "--run", run, *there
    )
    vlg.json("build-edges", "--type", "glove", "--model", shutil.copy(glove, tmp_path / "moved.txt"), *there)
    assert vlg.json("eval", "--run", run, "--precision=fp32", *there)["splits"]["val"]["accuracy"] == expected

    assert "tiny-resnet-64, tiny-resnet-96. Choose one with --regions" in train(*there, how=vlg.error)
    there += "--regions", "tiny-resnet-96"
    assert "glove-moved, glove-other. Choose one with --edges" in train(*there, how=vlg.error)
    train(*there, "--edges", "glove-moved", "--edges", "glove-other", steps=1)
    assert len(vlg.json("eval", *there)["edge_models"]) == 2


def test_a_missing_stage_names_its_command(vlg, scenes):
    assert "Run `vlg extract-rois DATA` first" in vlg.error("train")
    vlg.json("extract-rois", scenes, "--backbone", "none")
    assert "Run `vlg build-edges --type clip`" in vlg.error("train")
    assert "Run `vlg train` first" in vlg.error("eval")


def test_an_encoder_that_is_not_there_or_not_whole_is_an_error(train, vlg, tiny_bert, tmp_path):
    from safetensors.torch import save_file

    assert "Cannot load the encoder" in train(encoder=tmp_path, how=vlg.error)
    broken = shutil.copytree(tiny_bert, tmp_path / "broken")
    (broken / "vocab.txt").unlink()
    assert "tokenizer" in train(encoder=broken, how=vlg.error)
    weights = load_file(tiny_bert / "model.safetensors")
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, broken / "model.safetensors", {"format": "pt"})
    assert "lacks weights: bert.encoder.layer.1.output.dense.weight" in train(encoder=broken, how=vlg.error)


def test_a_tiny_set_is_learnt_by_heart_at_the_rate_that_is_printed(vlg, own_scenes, tiny_bert):
    with editing(own_scenes) as (refs, _):
        refs[:] = [ref | {"sentences": [{"sent_id": 0, "sent": "abcd"[n % 4]}]} for n, ref in enumerate(refs[:12])]
    vlg.json("extract-rois", own_scenes, "--backbone", "none")
    settings = f"encoder={tiny_bert}", "graph=none", "epochs=60", "learning_rate=3e-3", "box_jitter=0"
    assert "learning rate 0.003" in vlg.text("train", *(f"--set={own}" for own in settings))
    assert vlg.json("eval", "--split", "train")["splits"]["train"]["accuracy"] == 100
