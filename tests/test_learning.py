"""Whole runs with real pretrained models."""

import shlex
from collections import Counter
from statistics import fmean

import pytest
from helpers import lines

from vlg.workflows.task_scenes import draw_task_dataset

pytestmark = pytest.mark.slow


def test_the_demo_learns_its_scenes_and_prints_commands_that_work(vlg, tmp_path):
    output = vlg.text("demo", "--workdir", tmp_path / "a demo")
    commands = [shlex.split(line)[2:] for line in output.splitlines() if line.startswith("$ vlg")]
    extracted, connected, trained, scored, page = (vlg.json(*command) for command in commands)
    assert extracted["extracted_images"] == connected["built_examples"] == 0
    assert trained["run"] == scored["run"] and scored["run"] in output and page["path"] in output
    assert scored["splits"]["test"]["accuracy"] >= 90


def test_real_sentences_are_learned_from_boxes_and_names(vlg, shared):
    vlg.json("extract-rois", shared / "data/refer/photos", "--backbone", "none")
    vlg.json("build-edges", "--type", "glove", "--model", shared / "data/glove/glove.6B.50d.subset.txt")
    vlg.json("train", "--set=encoder=google/bert_uncased_L-2_H-128_A-2", "--set=learning_rate=5e-4", "--set=epochs=2")
    assert vlg.json("eval")["splits"]["val"]["accuracy"] >= 58  # the largest box gets 31


@pytest.mark.parametrize(
    ("task", "metric", "least"),
    [
        ("vqa", "accuracy", 90),
        ("gqa", "accuracy", 90),
        ("nlvr2", "accuracy", 90),
        ("retrieval", "text_to_image_r10", 80),
        ("caption", "cider", 500),
        ("pretrain", "matching_accuracy", 80),
    ],
)
def test_each_task_ends_far_above_its_text_alone(vlg, task, metric, least):
    result = vlg.json("demo", "--task", task)
    assert result["splits"]["test"][metric] >= least > 1.25 * result["text_only"][metric]


def test_constrained_search_names_an_object_that_no_training_caption_does(vlg, tmp_path):
    draw_task_dataset(tmp_path / "data", "caption", {"train": 200, "val": 100})
    captions = tmp_path / "data/captions_train.json"
    captions.write_text(captions.read_text().replace("triangle", "shape"))
    vlg.json("extract-rois", tmp_path / "data", "--backbone=none")
    vlg.json("train", "--set=encoder=google/bert_uncased_L-2_H-128_A-2", "--set=learning_rate=1e-3")
    shares = []
    for options in ((), ("--constrained",)):
        records = lines(vlg.json("eval", *options)["splits"]["val"]["predictions"])
        shares.append(fmean("triangle" in own["caption"] for own in records if "triangle" in own["tags"]))
    assert shares[0] == 0 and shares[1] >= 0.95


@pytest.mark.parametrize("task", ["vqa", "gqa"])
def test_real_questions_train_and_score(vlg, shared, task):
    options = "--backbone=timm/resnet18.a1_in1k", "--image-size=64", "--boxes=annotated"
    vlg.json("extract-rois", shared / "data" / task, *options)
    vlg.json(
        "train", "--set=encoder=google/bert_uncased_L-2_H-128_A-2", "--set=learning_rate=1e-3", "--set=batch_size=16"
    )
    scored = vlg.json("eval")["splits"]["val"]
    records = lines(scored["predictions"])
    commonest = Counter(answer for own in records for answer in own["answers"]).most_common(1)[0][1]
    assert scored["accuracy"] > 100 * commonest / sum(len(own["answers"]) for own in records)  # any one fixed answer
