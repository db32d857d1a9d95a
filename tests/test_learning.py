"""Whole runs with real pretrained models."""

import shlex

import pytest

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
