"""The readers of captions and questions."""

import json
import shutil

import pytest
from PIL import Image

from vlg.pipeline.readers import find_source, read_corpus

BARE = "--backbone=none", "--boxes=annotated"


def examples(data):
    corpus = read_corpus(find_source(data))
    return sorted(
        (own.split, image.file_name, own.text, own.label) for image in corpus.images for own in image.examples
    )


@pytest.mark.parametrize(
    ("name", "task", "sentences"),
    [
        ("flickr8k", "caption", {"test": 2500, "train": 10000, "val": 1000}),
        ("vqa", "vqa", {"train": 1406, "val": 325}),
        ("gqa", "gqa", {"train": 652, "val": 243}),
        ("nlvr2", "nlvr2", {"val": 400}),
    ],
)
def test_real_files_load(shared, vlg, name, task, sentences):
    result = vlg.json("extract-rois", shared / "data" / name, *BARE)
    assert (result["tasks"][0], result["sentences"]) == (task, sentences)


def test_coco_captions_take_their_boxes_from_the_instances(shared, vlg):
    annotations = shared / "data/coco/annotations"
    captions, objects = (
        json.loads((annotations / f"{kind}_train2017.json").read_text()) for kind in ("captions", "instances")
    )
    result = vlg.json("extract-rois", annotations.parent, "--backbone=none")
    assert result["sentences"] == {"train": len(captions["annotations"])}
    assert result["regions"] == len(objects["annotations"]) + 80


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_flickr_files_saved_on_windows_read_alike(shared, tmp_path, encoding):
    for file in (shared / "data/flickr8k").glob("*.txt"):
        (tmp_path / file.name).write_bytes(("\n" + file.read_text() + "\n\n").replace("\n", "\r\n").encode(encoding))
    assert examples(tmp_path) == examples(shared / "data/flickr8k")


def test_flickr30k_and_its_faults(vlg, tmp_path):
    (tmp_path / "results_20130124.token").write_text("1.jpg#0\tA dog.\n1.jpg#1\t\n2.jpg#0\tA cat.\n")
    (tmp_path / "train.txt").write_text("1\n")
    (tmp_path / "val.txt").write_text("2\n")
    assert examples(tmp_path) == [("train", "1.jpg", "A dog.", "{}"), ("val", "2.jpg", "A cat.", "{}")]
    assert vlg.json("extract-rois", tmp_path, *BARE)["untidy"] == {"blank sentences, skipped": 1}
    (tmp_path / "val.txt").write_text("1\n")
    assert "split train too" in vlg.error("extract-rois", tmp_path, *BARE)


def test_karpathy_splits_find_pictures_in_cocos_folders(vlg, tmp_path, tiny_resnet):
    images = []
    for number, (part, split) in enumerate([("train2014", "train"), ("val2014", "restval"), ("val2014", "test")]):
        (tmp_path / part).mkdir(exist_ok=True)
        Image.new("RGB", (40, 30)).save(tmp_path / part / (name := f"COCO_{part}_{number:012d}.jpg"))
        images.append(
            {"filepath": part, "filename": name, "cocoid": number, "split": split, "sentences": [{"raw": "A dog"}]}
        )
    (tmp_path / "dataset_coco.json").write_text(json.dumps({"images": images}))
    result = vlg.json("extract-rois", tmp_path, "--boxes=annotated", "--backbone", tiny_resnet, "--image-size=32")
    assert (result["sentences"], result["extracted_images"], result["untidy"]) == ({"test": 1, "train": 2}, 3, {})


def test_nocaps_has_domains_and_a_test_split_with_no_captions(vlg, tmp_path):
    domains = "in-domain", "in-domain", "out-domain", "out-domain"
    images = [{"id": n, "file_name": f"{n:016x}.jpg", "domain": own} for n, own in enumerate(domains)]
    texts = "a dog runs on grass", "two cats sit by windows", "an old harp stands there", "some lions sleep all day"
    captions = [{"id": n, "image_id": n, "caption": text} for n, text in enumerate(texts)]
    (references := tmp_path / "nocaps_val_4500_captions.json").write_text(
        json.dumps({"images": images, "annotations": captions})
    )
    (tmp_path / "nocaps_test_image_info.json").write_text(json.dumps({"images": [{"id": 9, "file_name": "z.jpg"}]}))
    assert vlg.json("extract-rois", tmp_path, *BARE)["sentences"] == {"test": 1, "val": 4}
    results = [{"image_id": n, "caption": text if n < 2 else "nothing"} for n, text in enumerate(texts)]
    (tmp_path / "results").write_text(json.dumps(results))
    by_domain = vlg.json("score", "--task=caption", tmp_path / "results", references)["by_type"]
    assert {name: own["cider"] for name, own in by_domain.items()} == {"in-domain": 1000, "out-domain": 0}


def test_vqa_files_that_do_not_belong_together_are_refused(shared, vlg, tmp_path):
    shutil.copy(shared / "data/vqa/val_questions.json", tmp_path / "v2_OpenEnded_mscoco_val2014_questions.json")
    shutil.copy(shared / "data/vqa/train_annotations.json", tmp_path / "v2_mscoco_val2014_annotations.json")
    assert "do not belong together" in vlg.error("extract-rois", tmp_path, *BARE)


def test_the_official_vqa_folders_and_test_files_load(shared, vlg, tmp_path):
    for folder, name, source in (
        ("Questions", "v2_OpenEnded_mscoco_val2014_questions.json", "val_questions.json"),
        ("Questions", "v2_OpenEnded_mscoco_test2015_questions.json", "train_questions.json"),
        ("Questions", "instances_val2014.json", "instances.json"),
        ("Annotations", "v2_mscoco_val2014_annotations.json", "val_annotations.json"),
    ):
        (tmp_path / folder).mkdir(exist_ok=True)
        shutil.copy(shared / "data/vqa" / source, tmp_path / folder / name)
    assert vlg.json("extract-rois", tmp_path, *BARE)["sentences"] == {"test": 1406, "val": 325}
    assert find_source(tmp_path / "Questions").files == find_source(tmp_path).files
    assert find_source(tmp_path).default_boxes == "detect"  # test has no instances
