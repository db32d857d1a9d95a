"""MDETR's JSON, the Hugging Face parquet layouts, and COCO's pictures under other names or in a zip."""

import json
import shutil
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from helpers import contents, editing, examples_in, read_refer

JXU124_SPLITS = {"train": "train", "val": "validation", "testA": "test", "testB": "testB"}


@pytest.fixture
def refcoco(own_scenes, tmp_path):
    """The scenes, with COCO's file names and RefCOCO's splits."""
    with editing(own_scenes) as (refs, instances):
        for image in instances["images"]:
            name = f"COCO_train2014_{image['id']:012d}.jpg"
            (own_scenes / "images" / image["file_name"]).rename(own_scenes / "images" / name)
            image["file_name"] = name
        for ref in (ref for ref in refs if ref["split"] == "test"):
            ref["split"] = "testA" if ref["image_id"] % 2 else "testB"
    return own_scenes.rename(tmp_path / "refcoco+")


def by_split(folder):
    refs, instances = read_refer(folder)
    annotations = {annotation["id"]: annotation for annotation in instances["annotations"]}
    for split in JXU124_SPLITS:
        yield split, [(ref, annotations[ref["ann_id"]]) for ref in refs if ref["split"] == split]


def write_mdetr(source, folder):
    for split, refs in by_split(source):
        sentences = [(ref, box, sentence["sent"]) for ref, box in refs for sentence in ref["sentences"]]
        images = [
            {"id": n, "original_id": ref["image_id"], "caption": text} for n, (ref, _, text) in enumerate(sentences)
        ]
        boxes = [
            {"image_id": n, "bbox": box["bbox"], "original_id": box["id"]} for n, (_, box, _) in enumerate(sentences)
        ]
        (folder / f"finetune_refcoco+_{split}.json").write_text(json.dumps({"images": images, "annotations": boxes}))


def write_parquet(folder, split, rows):
    (folder / "data").mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / f"data/{split}-00000-of-00001.parquet")


def write_jxu124(source, folder):
    for split, refs in by_split(source):
        rows = [ref | {"raw_anns": json.dumps(box), "bbox": [0.0, 0.0, 1.0, 1.0]} for ref, box in refs]
        write_parquet(folder, JXU124_SPLITS[split], rows)


def write_lmms_lab(source, folder):
    for split, refs in by_split(source):
        rows = [
            {
                "question_id": str(ref["ann_id"]),
                "answer": [sentence["sent"] for sentence in ref["sentences"]],
                "bbox": box["bbox"],
                "file_name": f"COCO_train2014_{ref['image_id']:012d}_7.jpg",
            }
            for ref, box in refs
        ]
        write_parquet(folder, split, rows)


@pytest.mark.parametrize("write", [write_mdetr, write_jxu124, write_lmms_lab])
def test_each_layout_gives_the_examples_of_the_refer_folder(vlg, refcoco, tmp_path, write):
    vlg.json("extract-rois", refcoco, "--backbone", "none", "--workdir", tmp_path / "refer")
    (folder := tmp_path / "elsewhere/refcocoplus").mkdir(parents=True)
    write(refcoco, folder)
    assert "with --instances" in vlg.error("extract-rois", folder, "--backbone", "none")
    options = "extract-rois", folder, "--backbone", "none", "--instances", refcoco / "instances.json"
    result = vlg.json(*options)
    assert examples_in() == examples_in(tmp_path / "refer")
    assert result["official_sizes"] == {"train": 120_191, "val": 10_758, "testA": 5_726, "testB": 4_889}
    assert "sentences, and the official split 10,758." in vlg.text(*options)

    with editing(refcoco) as (_, instances):
        instances["annotations"][0]["bbox"][0] += 5
    assert "Check that the two files belong together" in vlg.error(*options)


def test_an_official_split_draws_no_remark(vlg, shared):
    result = vlg.json("extract-rois", shared / "data/refer/refcoco", "--backbone", "none")
    assert result["official_sizes"] == {"train": 120_624} and result["splits"]["val"]["examples"] == 10_834


def test_pictures_are_found_under_2017_names_and_inside_a_zip(vlg, refcoco, tiny_resnet, tmp_path):
    options = "extract-rois", refcoco, "--backbone", tiny_resnet, "--image-size", 32, "--precision", "fp32"
    vlg.json(*options, "--workdir", tmp_path / "plain")
    pictures = (refcoco / "images").rename(tmp_path / "train2017")
    for path in list(pictures.iterdir()):
        path.rename(path.with_name(path.name.removeprefix("COCO_train2014_")))
    vlg.json(*options, "--workdir", tmp_path / "renamed")
    with zipfile.ZipFile(tmp_path / "train2017.zip", "w") as archive:
        for path in pictures.iterdir():
            archive.write(path, f"train2017/{path.name}")
    shutil.rmtree(pictures)
    vlg.json(*options, "--workdir", tmp_path / "zipped")
    assert contents(tmp_path / "plain") == contents(tmp_path / "renamed") == contents(tmp_path / "zipped")
    assert vlg.json(*options, "--workdir", tmp_path / "zipped")["extracted_images"] == 0
