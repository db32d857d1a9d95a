import os
import shutil

import numpy as np
import pytest
import timm
import torch
from helpers import editing, only_set, read_refer
from PIL import Image
from plain_features import plain_fast_rcnn
from timm.models import save_for_hf

from vlg.pipeline import UserError
from vlg.pipeline.decoding import decode
from vlg.pipeline.tables import Boxes, Features, Names
from vlg.pipeline.vision.backbones import load_backbone
from vlg.pipeline.workspace import Workspace


@pytest.fixture
def extract(vlg, own_scenes, tiny_resnet):
    options = "--backbone", tiny_resnet, "--image-size", 64, "--shard-size", 5, "--precision", "fp32"
    return lambda *more, run=vlg.json: run("extract-rois", own_scenes, *options, *more)


def test_stored_features_are_fast_rcnns_for_the_whole_image_and_each_box(extract, own_scenes, tiny_resnet, tmp_path):
    extract()
    network = timm.create_model("test_resnet", checkpoint_path=str(tiny_resnet / "model.safetensors")).eval()
    shard, annotations = only_set(tmp_path / "work", "regions").shards[0], read_refer(own_scenes)[1]["annotations"]
    boxes, features = shard.read(Boxes).boxes, shard.read(Features).features

    for row, image_id in enumerate(map(int, Workspace().corpus().shards[0].facts["image_ids"])):
        objects = [a["bbox"] for a in annotations if a["image_id"] == image_id]
        assert boxes[row].tolist() == [[0, 0, 128, 128], *([x, y, x + w, y + h] for x, y, w, h in objects)]
        picture = Image.open(own_scenes / f"images/scene_{image_id:05d}.png")
        expected = plain_fast_rcnn(network, picture, boxes[row], (64, 64))
        np.testing.assert_allclose(
            features[boxes.offsets[row] : boxes.offsets[row + 1]], expected, rtol=2e-3, atol=1e-4
        )


@pytest.mark.parametrize(("shape", "scaled"), [((90, 140), (187, 120)), ((200, 50), (50, 200))])
def test_the_default_backbone_matches_plain_fast_rcnn(shape, scaled):
    generator = np.random.default_rng(0)
    picture = Image.fromarray(generator.integers(256, size=(*shape, 3), dtype=np.uint8))
    fractions = np.vstack([[0, 0, 1, 1], np.sort(generator.random((5, 2, 2)), axis=1).reshape(5, 4)]).astype(np.float32)
    features = load_backbone("timm/resnet50.a1_in1k", 120, "cpu", "fp32")(picture, fractions)
    network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    expected = plain_fast_rcnn(network, picture, fractions * np.float32(picture.size * 2), scaled)
    assert features.shape == (6, 2048) and features.dtype == np.float16
    np.testing.assert_allclose(features, expected, rtol=2e-3, atol=1e-3)


def test_the_default_backbone_is_used_when_none_is_named(vlg, scenes_table):
    result = vlg.json("extract-rois", scenes_table, "--boxes", "annotated", "--image-size", 32)
    assert (result["name"], result["feature_width"]) == ("resnet50.a1_in1k-32", 2048)


def tiny_timm(name):
    return lambda folder: save_for_hf(timm.create_model(name), folder, safe_serialization=True)


def tiny_vit(folder):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    ViTModel(ViTConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(folder)
    ViTImageProcessor().save_pretrained(folder)


def tiny_swin(folder):
    from transformers import SwinConfig, SwinModel, ViTImageProcessor

    SwinModel(SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2)).save_pretrained(folder)
    ViTImageProcessor().save_pretrained(folder)


@pytest.mark.parametrize("save", [tiny_swin, tiny_timm("test_convnext"), tiny_timm("test_vit"), tiny_vit])
def test_other_backbones_pool_the_right_part_of_their_final_map(save, tmp_path):
    torch.manual_seed(0)
    save(tmp_path)
    backbone = load_backbone(str(tmp_path), 192, "cpu", "fp32")
    boxes = np.float32([[0, 0, 0.3, 0.3], [0.7, 0, 1, 0.3], [0, 0.7, 0.3, 1], [0.7, 0.7, 1, 1], [0.5, 0.5, 0.5, 0.5]])
    picture = Image.new("RGB", (300, 200), "grey")
    before = backbone(picture, boxes).astype(np.float32)
    picture.paste("red", (210, 0, 300, 60))
    changes = np.linalg.norm(backbone(picture, boxes) - before, axis=1)
    assert changes[1] > 2 * max(changes[[0, 2, 3]])
    assert before[4].any()  # a box with no area still gets features


def test_a_panorama_does_not_change_a_swin(tmp_path):
    tiny_swin(tmp_path)
    backbone, whole = load_backbone(str(tmp_path), 192, "cpu", "fp32"), np.float32([[0, 0, 1, 1]])
    before = backbone(picture := Image.effect_mandelbrot((300, 200), (-2, -1, 1, 1), 50).convert("RGB"), whole)
    backbone(picture.resize((900, 60)), whole)
    assert (backbone(picture, whole) == before).all()


def test_pixels_are_normalised_as_the_backbones_processor_does_it(tmp_path):
    from transformers import EfficientNetImageProcessor, MobileViTImageProcessor

    tiny_vit(tmp_path)
    (processor := EfficientNetImageProcessor()).save_pretrained(tmp_path)  # it divides by the deviation twice
    backbone, picture, seen = load_backbone(str(tmp_path), 64, "cpu", "fp32"), Image.new("RGB", (9, 9), "orange"), []
    backbone.network.register_forward_pre_hook(lambda *call: seen.append(call[2]["pixel_values"]), with_kwargs=True)
    backbone(picture, np.float32([[0, 0, 1, 1]]))
    torch.testing.assert_close(seen[0][0, :, 0, 0], processor(picture, return_tensors="pt").pixel_values[0, :, 0, 0])
    MobileViTImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="as RGB"):
        load_backbone(str(tmp_path), 64, "cpu", "fp32")


def test_a_rerun_extracts_only_what_changed(extract, own_scenes):
    assert extract()["extracted_images"] == 40
    assert extract()["extracted_images"] == 0

    os.utime(own_scenes / "images/scene_00003.png")
    with editing(own_scenes) as (refs, _):
        refs[0]["sentences"][0]["sent"] = "a mended phrase"
    assert extract()["extracted_images"] == 0

    shutil.copy(own_scenes / "images/scene_00000.png", own_scenes / "images/new.png")
    with editing(own_scenes) as (refs, instances):
        instances["images"].insert(0, instances["images"][0] | {"id": 500, "file_name": "new.png"})
        instances["annotations"].append(instances["annotations"][0] | {"id": 5000, "image_id": 500})
        refs.append(refs[0] | {"ann_id": 5000, "image_id": 500})
    assert extract()["extracted_images"] == 1

    shutil.copy(own_scenes / "images/scene_00000.png", own_scenes / "images/scene_00001.png")
    assert extract()["extracted_images"] == 5
    with editing(own_scenes) as (_, instances):
        instances["annotations"][0]["bbox"][0] += 1
    assert extract()["extracted_images"] == 5


def test_renaming_dropping_a_split_or_moving_the_backbone_extracts_nothing(extract, own_scenes, tiny_resnet, tmp_path):
    extract()
    features = only_set(tmp_path / "work", "regions").digest(Features)
    with editing(own_scenes) as (_, instances):
        instances["categories"][0]["name"] = "disc"
    assert extract()["extracted_images"] == 0
    regions = only_set(tmp_path / "work", "regions")
    assert regions.digest(Features) == features and "disc" in regions.shards[1].read(Names).names

    with editing(own_scenes) as (refs, _):
        refs[:] = [ref for ref in refs if ref["split"] != "test"]
    moved = shutil.copytree(tiny_resnet, tmp_path / "elsewhere" / tiny_resnet.name)
    result = extract("--backbone", moved)
    assert (result["images"], result["extracted_images"], result["name"]) == (37, 0, regions.name)


def test_a_precision_that_is_asked_for_is_not_answered_from_another(extract):
    extract()
    assert extract("--precision", "auto")["extracted_images"] == 0
    assert extract("--precision", "bf16")["extracted_images"] == 40


def test_missing_and_broken_pictures_are_named_and_finished_shards_kept(extract, vlg, own_scenes, scenes):
    for number in (4, 31):
        (own_scenes / f"images/scene_{number:05d}.png").unlink()
    assert "scene_00004.png (missing), scene_00031.png (missing)" in extract(run=vlg.error)
    (own_scenes / "images/scene_00004.png").write_text("a note")
    assert "scene_00004.png (not a picture), scene_00031.png (missing)" in extract(run=vlg.error)

    shutil.copy(scenes / "images/scene_00031.png", own_scenes / "images")
    (own_scenes / "images/scene_00004.png").write_bytes((scenes / "images/scene_00004.png").read_bytes()[:200])
    assert "scene_00004.png" in extract(run=vlg.error)
    shutil.copy(scenes / "images/scene_00004.png", own_scenes / "images")
    assert 0 < extract()["extracted_images"] < 40


def test_pictures_outside_the_folder_are_refused(extract, vlg, own_scenes):
    with editing(own_scenes) as (_, instances):
        instances["images"][0]["file_name"] = "../instances.json"
    assert "must stay inside" in extract(run=vlg.error)


def test_a_workspace_keeps_to_one_dataset(extract, vlg, own_scenes, tmp_path):
    extract()
    with editing(shutil.copytree(own_scenes, tmp_path / "other")) as (refs, _):
        refs.pop()
    assert "holds another dataset, scenes (unc)" in vlg.error("extract-rois", tmp_path / "other", "--backbone", "none")
    with editing(shutil.copytree(own_scenes, tmp_path / "sample/scenes")) as (refs, _):
        del refs[8:]
    assert "holds another dataset" in vlg.error("extract-rois", tmp_path / "sample/scenes", "--backbone", "none")
    assert extract()["extracted_images"] == 0


def test_every_kind_of_picture_opens_as_its_annotator_saw_it(tmp_path):
    upright = np.zeros((4, 6), np.uint8)
    upright[0, :3] = 200
    turned = Image.Exif()
    turned[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(np.rot90(upright)).save(tmp_path / "exif.png", exif=turned)
    Image.fromarray(upright).save(tmp_path / "exif-ignored.png", exif=turned)
    Image.fromarray(upright.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(upright).convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(upright).convert("CMYK").save(tmp_path / "print.tiff")
    for path in tmp_path.iterdir():
        assert np.array_equal(decode(path, (6, 4)), np.dstack([upright] * 3)), path
