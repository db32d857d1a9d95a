"""Candidates from a detector or a file of detections."""

import json

import numpy as np
import pytest
import torch
from helpers import editing, lines, only_set, read_refer, regions_in
from PIL import Image

from vlg.pipeline.boxes import from_xywh, iou
from vlg.pipeline.detections import DEFAULT_DETECTOR, DetectorSettings, load_detector
from vlg.pipeline.tables import Names

EMPTY, UNCOVERED = {0, 30}, {1, 31}  # images with no detection, and with one that misses everything


def detections(scenes):
    """The annotated boxes, moved by a pixel and under other names."""
    found = []
    for annotation in read_refer(scenes)[1]["annotations"]:
        (x, y, width, height), image = annotation["bbox"], annotation["image_id"]
        box = [0, 0, 2, 2] if image in UNCOVERED else [max(x - 1, 0), y, width, height]
        found += [{"image_id": image, "bbox": box, "category_id": 1, "score": 0.9}] * (image not in EMPTY)
    return found


def test_training_and_scoring_on_detections_never_see_the_annotated_boxes_or_names(
    vlg, scenes, glove, tiny_bert, tmp_path
):
    faint = {"image_id": 2, "bbox": [5, 5, 9, 9], "category_id": 2, "score": 0.4}
    (tmp_path / "found.json").write_text(json.dumps([*detections(scenes), faint, faint | {"image_id": 999}]))
    vlg.json("extract-rois", scenes, "--backbone", "none")
    result = vlg.json("extract-rois", scenes, "--backbone", "none", "--boxes", tmp_path / "found.json")
    assert (result["name"], result["untidy"]) == ("none+found", {"images with no detection": 2})
    lost = [s for ref in read_refer(scenes)[0] if ref["image_id"] in EMPTY | UNCOVERED for s in ref["sentences"]]
    assert result["splits"]["train"]["uncovered"] + result["splits"]["val"]["uncovered"] == len(lost)

    edges = "build-edges", "--type", "glove", "--model", glove
    assert "Choose one with --regions" in vlg.error(*edges)
    vlg.json(*edges, "--regions", "none")
    train = "train", f"--set=encoder={tiny_bert}", "--set=epochs=1", "--regions", "none+found"
    assert "--regions none+found`" in vlg.error(*train)
    assert "join other boxes" in vlg.error(*train, "--edges", "glove-made-up")
    vlg.json(*edges, "--regions", "none+found")
    left_out = vlg.json(*train)["left_out"]
    assert left_out == {"with no candidate on their target": result["splits"]["train"]["uncovered"]}

    scored = vlg.json("eval")
    assert (scored["boxes"], scored["names"], scored["detector_trained_on_coco"]) == ("found.json", "found.json", False)
    predictions = lines(scored["splits"]["val"]["predictions"])
    misses = [line for line in predictions if int(line["image_id"]) in EMPTY | UNCOVERED]
    assert len(misses) == result["splits"]["val"]["uncovered"] > 0 and not any(line["hit"] for line in misses)
    assert (
        {line["name"] for line in predictions} <= {"", "circle"} < {"", *(line["target_name"] for line in predictions)}
    )
    assert vlg.json("eval", "--regions", "none")["boxes"] == "annotated"


def test_the_whole_image_is_no_detection(vlg, own_scenes, tmp_path):
    with editing(own_scenes) as (refs, instances):
        instances["annotations"][0]["bbox"] = [0, 0, 120, 120]
        refs[:] = [refs[0], refs[-1]]
    (tmp_path / "found.json").write_text(json.dumps(detections(own_scenes)))
    result = vlg.json("extract-rois", own_scenes, "--backbone", "none", "--boxes", tmp_path / "found.json")
    assert (result["splits"]["train"]["ceiling"], result["splits"]["test"]["ceiling"]) == (0, 100)


@pytest.mark.parametrize("wrap", [list, lambda found: {"dets": found}])
def test_mattnets_detections_are_all_kept_with_their_own_names(vlg, scenes, tmp_path, wrap):
    found = [{"image_id": "3", "box": [120, 4, 20, 6], "category_id": 1, "category_name": "kite", "score": 0.15}]
    (tmp_path / "dets.json").write_text(json.dumps(wrap(found)))
    vlg.json("extract-rois", scenes, "--backbone", "none", "--boxes", tmp_path / "dets.json")
    assert regions_in()["3"] == [("", [0, 0, 128, 128]), ("kite", [120, 4, 128, 10])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "no detection on any image"),
        ('{"images": []}', "as detections"),
        ('[{"image_id": 1, "bbox": [1, 1, -3, 2]}]', "detection number 1: it has the bbox"),
    ],
)
def test_bad_detection_files_are_refused(vlg, scenes, tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    assert message in vlg.error("extract-rois", scenes, "--backbone", "none", "--boxes", tmp_path / "bad.json")


def test_the_default_detector_matches_transformers_own_pipeline_and_finds_cocos_objects(shared):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    instances = json.loads((shared / "data/coco/annotations/instances_train2017.json").read_bytes())
    image = instances["images"][0]
    picture = Image.open(shared / "data/coco/train2017" / image["file_name"]).convert("RGB")
    detector = load_detector(DetectorSettings(DEFAULT_DETECTOR, "", 320, 0.9), "cpu", "fp32")
    boxes, names = detector(picture)

    processor = AutoImageProcessor.from_pretrained(DEFAULT_DETECTOR, size={"shortest_edge": 320, "longest_edge": 533})
    network = AutoModelForObjectDetection.from_pretrained(DEFAULT_DETECTOR)
    with torch.no_grad():
        outputs = network(**processor(images=picture, return_tensors="pt"))
    [expected] = processor.post_process_object_detection(outputs, 0.9, [picture.size[::-1]])
    order = expected["scores"].argsort(descending=True)
    pixels = boxes * np.tile(picture.size, 2)
    np.testing.assert_allclose(pixels, expected["boxes"][order].numpy().clip(0, np.tile(picture.size, 2)), atol=0.1)
    assert names == [network.config.id2label[label] for label in expected["labels"][order].tolist()]

    categories = {category["id"]: category["name"] for category in instances["categories"]}
    own = [annotation for annotation in instances["annotations"] if annotation["image_id"] == image["id"]]
    overlaps = iou(pixels[0], from_xywh(np.array([annotation["bbox"] for annotation in own])))
    assert overlaps.max() > 0.7 and categories[own[overlaps.argmax()]["category_id"]] == names[0]
    assert detector.trained_on_coco


def test_a_table_defaults_to_detected_boxes_which_other_backbones_reuse(
    vlg, scenes_table, tiny_detector, tiny_resnet, tiny_bert, tmp_path, monkeypatch
):
    assert "Loading the detector facebook/detr-resnet-50" in vlg.text(
        "extract-rois", scenes_table, "--backbone", "none", "--detector-size", 32, "--workdir", tmp_path / "default"
    )
    options = "extract-rois", scenes_table, "--detector", tiny_detector, "--min-score", 0
    assert vlg.json(*options, "--backbone", "none")["boxes"] == str(tiny_detector)
    assert set(only_set(tmp_path / "work", "regions").shards[0].read(Names).names) <= {"", "circle", "blob"}
    monkeypatch.delattr("vlg.pipeline.detections.map_pictures")
    assert vlg.json(*options, "--backbone", tiny_resnet, "--image-size", 32)["name"] == "tiny-resnet-32+tiny-detector"
    assert "Leave out --detector, --min-score" in vlg.error(*options, "--boxes", "annotated")


def test_other_boxes_are_scored_into_other_files_and_a_coco_detector_is_flagged(vlg, scenes_table, tiny_bert):
    extract = "extract-rois", scenes_table, "--backbone=none"
    vlg.json(*extract, "--boxes=annotated")
    vlg.json("train", "--recipe=baseline", f"--set=encoder={tiny_bert}", "--set=steps=1")
    detected = vlg.json(*extract, "--detector-size=32")["name"]
    own, other = vlg.json("eval"), vlg.json("eval", "--regions", detected)
    assert own["splits"]["val"]["predictions"] != other["splits"]["val"]["predictions"]
    assert (own["detector_trained_on_coco"], other["detector_trained_on_coco"]) == (False, True)
