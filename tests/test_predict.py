import json
import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import lines
from PIL import Image, ImageColor

from vlg.pipeline import UserError
from vlg.report.drawing import GREEN
from vlg.workflows import Predictor

BOXES = [[4, 4, 30, 30], [60, 70, 100, 120]]
TYPED = "--box", "4,4,30,30,circle", "--box", "60,70,100,120"


def assert_predict_follows_eval(vlg, tmp_path, scenes, *options):
    scored = lines(vlg.json("eval", "--precision=fp32")["splits"]["val"]["predictions"])
    rows = [json.dumps({"image": line["file_name"], "phrase": line["sentence"]}) for line in reversed(scored)]
    (tmp_path / "requests.jsonl").write_text("\n".join(rows))
    asked = "predict", tmp_path / "requests.jsonl", "--images", scenes / "images", "--precision=fp32"
    answers = vlg.json(*asked, *options)["predictions"][::-1]
    assert [(own["box"], own["name"]) for own in answers] == [(line["box"], line["name"]) for line in scored]
    assert [own["score"] for own in answers] == pytest.approx([line["score"] for line in scored], abs=2e-4)
    assert len({own["score"] for own in answers}) > len(answers) / 3


def test_predict_and_eval_agree_on_annotated_boxes(vlg, trained, scenes, tmp_path):
    assert_predict_follows_eval(vlg, tmp_path, scenes, "--boxes", scenes)


def test_predict_and_eval_agree_on_detected_boxes_and_crop_edges(
    vlg, scenes, tiny_detector, tiny_resnet, tiny_clip, tiny_bert, tmp_path
):
    models = "--detector", tiny_detector, "--min-score", 0, "--backbone", tiny_resnet, "--image-size", 32
    vlg.json("extract-rois", scenes, *models, "--precision=fp32")
    vlg.json("build-edges", "--type", "clip-image", "--model", tiny_clip)
    settings = f"encoder={tiny_bert}", "steps=20", "learning_rate=1e-3", "graph_starts_at_zero=false"
    vlg.json("train", *(f"--set={setting}" for setting in settings))
    assert_predict_follows_eval(vlg, tmp_path, scenes)


def test_a_run_folder_works_with_all_that_made_it_gone(
    vlg, scenes, tiny_resnet, glove, tiny_bert, tmp_path, monkeypatch
):
    (models := tmp_path / "models").mkdir()
    backbone, encoder = (shutil.copytree(folder, models / folder.name) for folder in (tiny_resnet, tiny_bert))
    (models / "vectors.txt").write_text(glove.read_text() + "plugh 9 9 9 9\n")
    vlg.json("extract-rois", scenes, "--backbone", backbone, "--image-size", 32)
    vlg.json("build-edges", "--type", "glove", "--model", models / "vectors.txt")
    run = vlg.json("train", f"--set=encoder={encoder}", "--set=steps=9", "--set=learning_rate=1e-2")["folder"]
    asked = ["predict", str(scenes / "images/scene_00035.png"), "the plugh circle", *TYPED]
    expected = vlg.json(*asked)["predictions"]

    cached = tmp_path / "hub/models--someone--pointer"
    shutil.copytree(run, cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    copy = shutil.copytree(run, tmp_path / "another machine")
    shutil.rmtree(models)
    shutil.rmtree(tmp_path / "work")
    assert vlg.json(*asked, "--run", copy)["predictions"] == expected and not (tmp_path / "work").exists()

    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "vlg.cli", *asked, "--json", "--run"]
    from_hub = json.loads(subprocess.check_output([*command, "someone/pointer"], env=offline))
    assert (from_hub["run"], from_hub["predictions"]) == ("pointer", expected)
    refused = subprocess.run([*command, "someone/else"], env=offline, capture_output=True, text=True)
    assert "There is no run someone/else here, and the hub" in refused.stderr


def test_the_answer_is_printed_and_drawn(vlg, trained, scenes, tmp_path):
    picture = shutil.copy(scenes / "images/scene_00035.png", tmp_path / "my photo [1].png")
    (tmp_path / "phrases.txt").write_bytes("the circle\r\n\r\nnaïve \x1b[2J 猫\r\n".encode("utf-8-sig"))
    asked = "predict", picture, "--phrases", tmp_path / "phrases.txt", *TYPED
    answer, other = vlg.json(*asked, "--save", tmp_path / "out.png")["predictions"]
    ranked = [answer, *answer["runners_up"]]
    assert sorted(own["box"] for own in ranked) == [[0, 0, 128, 128], *BOXES] and other["phrase"].endswith("猫")
    assert [own["score"] for own in ranked] == sorted((own["score"] for own in ranked), reverse=True)
    x1, _, x2, y2 = (round(4 * value) for value in answer["box"])  # drawn four times as large
    assert Image.open(tmp_path / "out.png").getpixel(((x1 + x2) // 2, y2 - 2)) == ImageColor.getrgb(GREEN)
    text = vlg.text(*asked)
    assert f"score {answer['score']:.2f}" in text and "\x1b" not in text
    assert "would overwrite the picture" in vlg.error(*asked, "--save", picture)


def test_a_second_phrase_reuses_the_regions_until_the_picture_changes(trained, scenes, tmp_path):
    path, model = shutil.copy(scenes / "images/scene_00035.png", tmp_path), Predictor()
    model.observer.backbone = Mock(wraps=model.observer.backbone)
    [first] = model.predict(path, "the red shape", BOXES)
    assert (
        model.predict(path, ["the blue shape", "the red shape"], BOXES)[1] == first
        and model.observer.backbone.call_count == 1
    )
    picture = Image.open(path)
    assert model.predict(picture, "the red shape", np.array(BOXES))[0].runners_up == first.runners_up
    picture.paste("red", (0, 0, 50, 50))
    picture.save(path)
    edited = [model.predict(image, "the red shape", BOXES)[0].runners_up for image in (path, picture)]
    assert edited[0] == edited[1] != first.runners_up
    with pytest.raises(UserError, match="2 boxes and 1 names"):
        model.predict(path, "it", BOXES, ["circle"])


def test_a_photograph_with_no_detection_gets_no_box(vlg, trained, tiny_detector, scenes, tmp_path):
    (tmp_path / "none.json").write_text('[{"image_id": "scene_00035", "bbox": [1, 1, 5, 5], "score": 0.1}]')
    asked = "predict", scenes / "images/scene_00035.png", "the circle", "--boxes", tmp_path / "none.json"
    assert vlg.json(*asked, "--save", tmp_path / "out.jpg")["predictions"][0]["box"] is None
    assert "nothing was detected" in vlg.text(*asked)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a phrase"),
        ([" ", *TYPED], "no blank one"),
        (["it", "--box", "1,2,3"], "Cannot read --box 1,2,3"),
        (["it", "--box", "9,9,3,3"], "ends before it starts"),
        (["it", "--box", "200,9,300,30"], "outside the picture, which is 128 x 128"),
        (["red " * 300, *TYPED], "the limit is 250"),
        (["it", *TYPED, "--save", "out.txt"], "ends in .png"),
    ],
)
def test_mistakes_are_named(vlg, trained, scenes, arguments, message):
    assert message in vlg.error("predict", scenes / "images/scene_00035.png", *arguments)
