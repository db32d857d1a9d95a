import codecs
import collections
import json
import pickle
import shutil

import pytest
from helpers import contents, editing, read_refer

from vlg.pipeline.readers import find_source, read_corpus

NO_PIXELS = "--backbone", "none"


@pytest.mark.parametrize(
    ("folder", "sizes"),
    [
        ("refcoco", {"train": 23381, "val": 10834}),
        ("refcoco+", {"val": 10758, "testA": 5726, "testB": 4889}),
        ("refcocog", {"val": 4896}),
    ],
)
def test_real_datasets_have_their_published_sizes(vlg, shared, folder, sizes):
    splits = vlg.json("extract-rois", shared / "data/refer" / folder, *NO_PIXELS)["splits"]
    assert {name: split["examples"] for name, split in splits.items()} == sizes
    assert {split["ceiling"] for split in splits.values()} == {100}


def test_coco_instances_load_with_their_pictures_found(vlg, shared, tiny_resnet):
    result = vlg.json(
        "extract-rois",
        shared / "data/coco/annotations/instances_train2017.json",
        "--backbone",
        tiny_resnet,
        "--image-size",
        64,
    )
    assert (result["images"], result["regions"], result["splits"]) == (80, 739 + 80, {})
    assert "no sentences" in vlg.error("build-edges", "--type", "clip")
    assert "no examples in a split called train" in vlg.error("train", "--recipe", "baseline")


def test_each_sentence_is_an_example_with_its_refs_box(scenes):
    refs, instances = read_refer(scenes)
    bboxes = {annotation["id"]: annotation["bbox"] for annotation in instances["annotations"]}
    expected = [
        (str(sentence["sent_id"]), str(ref["image_id"]), ref["split"], sentence["sent"], [x, y, x + w, y + h])
        for ref in refs
        for x, y, w, h in [bboxes[ref["ann_id"]]]
        for sentence in ref["sentences"]
    ]
    images = read_corpus(find_source(scenes)).images
    assert [
        (e.id, image.id, e.split, e.text, e.target.tolist()) for image in images for e in image.examples
    ] == expected


def test_a_python_2_pickle_loads_from_an_awkward_path(tmp_path):
    folder = tmp_path / "ref coco+ (old) [1]"
    folder.mkdir()
    # What Python 2 writes for byte strings, one of them UTF-8.
    (folder / "refs(unc).p").write_bytes(
        b"(lp0\n(dp1\nS'image_id'\nI1\nsS'ann_id'\nL2L\nsS'split'\nS'testA'\nsS'sentences'\n"
        b"(lp2\n(dp3\nS'sent_id'\nI3\nsS'sent'\nS'caf\\xc3\\xa9'\nsasa."
    )
    image = {"id": 1, "file_name": "a.jpg", "width": 9, "height": 9}
    instances = {"images": [image], "annotations": [{"id": 2, "image_id": 1, "bbox": [1, 1, 2, 2]}]}
    (folder / "instances.json").write_text(json.dumps(instances))
    [example] = read_corpus(find_source(folder)).images[0].examples
    assert (example.text, example.split) == ("café", "testA")


@pytest.mark.parametrize(("encoding", "id_type"), [("utf-8-sig", str), ("utf-16", float)])
def test_text_ids_and_windows_encodings_give_the_same_shards(vlg, scenes, own_scenes, tmp_path, encoding, id_type):
    with editing(own_scenes) as (_, instances):
        for annotation in instances["annotations"]:
            annotation.update({key: id_type(annotation[key]) for key in ("id", "image_id", "category_id")})
    (own_scenes / "instances.json").write_bytes(codecs.encode(json.dumps(instances, indent=1), encoding))
    for name, data in (("clean", scenes), ("untidy", own_scenes)):
        vlg.json("extract-rois", data, *NO_PIXELS, "--workdir", tmp_path / name)
    assert contents(tmp_path / "clean") == contents(tmp_path / "untidy")


def test_untidy_boxes_are_mended_and_counted(vlg, own_scenes):
    with editing(own_scenes) as (_, instances):
        overhanging, sliver, unnamed = instances["annotations"][:3]
        overhanging["bbox"], sliver["bbox"], unnamed["category_id"] = [-5, 100, 20, 50], [3, 3, 0, 9], 99
    result = vlg.json("extract-rois", own_scenes, *NO_PIXELS)
    assert list(result["untidy"].values()) == [1, 1, 1] and result["splits"]["train"]["ceiling"] == 100
    image = read_corpus(find_source(own_scenes)).images[0]
    assert image.boxes[:2].tolist() == [[0, 100, 15, 128], [3, 3, 3, 12]] and image.names[2] == ""


def test_linked_files_and_other_names_are_recognised(scenes, tmp_path):
    for name in ("refs(unc).p", "instances.json"):
        (tmp_path / name).symlink_to(shutil.copy(scenes / name, tmp_path / f"blob-{len(name)}"))
    assert find_source(tmp_path / "refs(unc).p").format == "refer"
    (tmp_path / "export").mkdir()
    (tmp_path / "export/notes.json").write_text("{}")
    shutil.copy(scenes / "instances.json", tmp_path / "export/labels.json")
    assert len(read_corpus(find_source(tmp_path / "export")).images) == 40


def test_several_split_schemes_need_a_choice(vlg, own_scenes):
    shutil.copy(own_scenes / "refs(unc).p", own_scenes / "refs(google).p")
    assert "google, unc. Choose one with --split-by" in vlg.error("extract-rois", own_scenes, *NO_PIXELS)
    assert "no refs(umd).p" in vlg.error("extract-rois", own_scenes, "--split-by", "umd", *NO_PIXELS)
    assert vlg.json("extract-rois", own_scenes, "--split-by", "google", *NO_PIXELS)["dataset"] == "scenes (google)"
    assert vlg.json("extract-rois", own_scenes / "refs(google).p", *NO_PIXELS)["extracted_images"] == 0


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda refs, _: refs[1].update(ann_id=9999),
            "ref number 2: instances.json has no annotations with the id 9999",
        ),
        (lambda refs, _: refs[0].pop("split"), "no 'split' entry"),
        (lambda refs, _: refs.append(collections.OrderedDict()), "names the code collections.OrderedDict"),
        (lambda refs, _: refs[0]["sentences"][0].update(sent="half \ud83d"), "ref number 1: 'utf-8' codec"),
        (lambda refs, _: refs.clear(), "holds no sentences"),
        (lambda refs, _: refs[0]["sentences"][0].update(sent="a " * 251), "251 words"),
        (lambda _, coco: coco["annotations"][1].update(id=0), "has 2 annotations with the id 0"),
        (lambda _, coco: coco["annotations"][2].update(bbox=[5, 5, -2, 3]), "image 0: annotation 2 has the bbox"),
        (lambda _, coco: coco["annotations"][2].update(bbox=[float("nan"), 5, 2, 3]), "annotation 2 has the bbox"),
        (lambda _, coco: coco["images"][1].update(id=0), "two different images with the id 0"),
        (lambda _, coco: coco["images"].pop(0), "images that it does not list: 0"),
        (lambda _, coco: coco["images"][0].update(width=0), "its size is 0 x 128"),
        (lambda _, coco: coco.pop("annotations"), "no 'annotations' entry"),
    ],
)
def test_bad_annotations_are_refused_with_their_place(vlg, own_scenes, spoil, message):
    with editing(own_scenes) as files:
        spoil(*files)
    assert message in vlg.error("extract-rois", own_scenes, *NO_PIXELS)


def test_what_is_not_a_dataset_is_refused(vlg, own_scenes, tmp_path):
    assert "does not exist" in vlg.error("extract-rois", tmp_path / "nothing")
    assert "No dataset found" in vlg.error("extract-rois", own_scenes / "images")
    (own_scenes / "refs(unc).p").write_bytes(pickle.dumps(read_refer(own_scenes)[0])[:500])
    assert "Cannot read" in vlg.error("extract-rois", own_scenes)
