"""Training on part of a split, and knowing which images a run has seen."""

import shutil
from pathlib import Path

import pytest
from helpers import editing, lines, read_refer

from vlg.pipeline.picture_names import image_key


def sentences_per_epoch(result):
    metrics = lines(Path(result["folder"], "metrics.jsonl"))
    return sum(line.get("sentences", 0) for line in metrics if line["epoch"] == 1)


def count(refs):
    return sum(len(ref["sentences"]) for ref in refs)


@pytest.fixture
def resplit(scenes, tmp_path):
    """The same images, with the first five of train moved to val."""
    with editing(shutil.copytree(scenes, tmp_path / "C: other")) as (refs, _):
        for ref in refs:
            ref["split"] = "val" if ref["image_id"] < 5 else ref["split"]
    return tmp_path / "C: other"


def test_train_refs_keeps_the_first_of_the_train_split_in_file_order(vlg, own_scenes, tiny_bert):
    with editing(own_scenes) as (refs, _):
        refs.reverse()
    vlg.json("extract-rois", own_scenes, "--backbone", "none", "--shard-size", 4)
    settings = f"encoder={tiny_bert}", "epochs=1", "train_refs=10"
    result = vlg.json("train", "--recipe", "baseline", *(f"--set={setting}" for setting in settings))
    own = [ref for ref in refs if ref["split"] == "train"]
    assert sentences_per_epoch(result) == count(own[:10]) and result["left_out"] == {"past train_refs": count(own[10:])}
    [images] = lines(Path(result["folder"], "images.json"))
    assert images["images"] == [f"scene_{number:05d}.png" for number in (27, 28, 29)]


def test_scores_count_the_images_that_a_run_or_its_ancestors_trained_on(train, vlg, scenes, resplit, tmp_path):
    refs = [ref for ref in read_refer(scenes)[0] if ref["split"] == "train"]
    leaky, clean = train(epochs=1), train("--exclude-images", f"{resplit}:val", epochs=1)
    assert sentences_per_epoch(leaky) == count(refs) and leaky["val_images_trained_on"] == 0
    assert sentences_per_epoch(clean) == count(ref for ref in refs if ref["image_id"] >= 5)
    assert vlg.json("eval", "--split", "train")["splits"]["train"]["images_trained_on"] == 25

    there = "--workdir", tmp_path / "there"
    vlg.json("extract-rois", resplit, "--backbone", "none", *there)
    for parent, seen in ((clean, 0), (leaky, 5)):
        child = train(*there, init=parent["folder"], graph="none", steps=1)
        grandchild = train(*there, init=child["run"], graph="none", steps=1)
        assert grandchild["val_images_trained_on"] == seen
        assert vlg.json("eval", *there)["splits"]["val"]["images_trained_on"] == seen
        assert ("trained on 5 of the 12 images in val" in vlg.text("eval", *there)) == bool(seen)


def test_bad_exclusions_are_refused(train, vlg, scenes):
    assert "takes DATA:SPLIT" in train("--exclude-images", scenes, how=vlg.error)
    assert "Its splits are: test, train, val" in train("--exclude-images", f"{scenes}:testA", how=vlg.error)
    assert "No sentence is left" in train("--exclude-images", f"{scenes}:train", how=vlg.error)


def test_coco_2014_and_2017_names_are_one_image():
    names = "COCO_train2014_000000000113.jpg", "train2017/000000000113.jpg", "COCO_val2014_000000000113.JPG"
    assert len(set(map(image_key, names))) == 1 and image_key("a/1.jpg") != image_key("b/1.jpg")
