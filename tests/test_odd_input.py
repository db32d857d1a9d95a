"""Phrases, boxes and files at and past the limits."""

import os
import pickle
import resource
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
import torch
from helpers import contents, editing, lines
from processes import ONE_THREAD, VLG

from vlg.model.refer.batch import PAIRS_AT_ONCE
from vlg.pipeline.readers import find_source, read_corpus
from vlg.pipeline.workspace import Workspace
from vlg.workflows.task_scenes import draw_task_dataset

PHRASES = [
    "",
    "  ",
    "le café à gauche",
    "左边的红色圆圈",
    "الدائرة",
    "🙂",
    "x" * 9000,
    "\x1b[2J\x00red",
    "rightest guyin black",
]
MEMORY_CAP = 1500 * 2**20


@pytest.mark.parametrize("type", ["glove", "clip"])
def test_odd_phrases_are_kept_counted_and_scored(vlg, own_scenes, glove, tiny_clip, tiny_bert, tmp_path, type):
    data = shutil.move(own_scenes, tmp_path / "my [odd] data (1)")
    with editing(data) as (refs, instances):
        for split in ("train", "val"):
            own = next(ref for ref in refs if ref["split"] == split)
            own["sentences"] = [{"sent_id": 7, "sent": text} for text in PHRASES]
        instances["annotations"][1]["bbox"] = [500, 500, 10, 10]
    where = "--workdir", tmp_path / "work [a] *"
    untidy = vlg.json("extract-rois", data, "--backbone=none", *where)["untidy"]
    assert untidy["blank sentences, kept"] == 4 and untidy["boxes clipped to their picture"] == 1
    built = vlg.text("build-edges", "--type", type, "--model", glove if type == "glove" else tiny_clip, *where)
    assert ("cut to the 77 tokens" in built) == (type == "clip")
    trained = vlg.text("train", f"--set=encoder={tiny_bert}", "--set=epochs=1", *where)
    assert "tokenizer cannot spell" in trained and "\x1b" not in built + trained
    predictions = lines(vlg.json("eval", *where)["splits"]["val"]["predictions"])
    assert sorted(own["sentence"] for own in predictions if own["sentence_id"] == "7") == sorted(PHRASES)
    assert all(0 < own["score"] <= 1 for own in predictions) and vlg.json("report", *where)
    assert not vlg.json("status", *where)["next"].startswith("vlg extract")
    asked = vlg.text("predict", data / "images/scene_00000.png", *PHRASES[2:], "--box=1,1,9,9", *where)
    assert "\x1b" not in asked and "\\x1b[2J" in asked and "左边" in asked


def test_crowded_images_get_small_shards(vlg, own_scenes):
    with editing(own_scenes) as (_, instances):
        instances["annotations"] += [
            {"id": f"{image}-{n}", "image_id": image, "category_id": 1, "bbox": [n % 100, n // 100, 9, 9]}
            for image in range(30)
            for n in range(400)
        ]
    assert vlg.json("extract-rois", own_scenes, "--backbone=none")["regions"] == 40 * 5 + 30 * 400
    assert max(shard.facts["splits"].get("train", 0) for shard in Workspace().corpus().shards) < 60


@pytest.mark.parametrize(("loss", "workers"), [("softmax", 0), ("bce", 1)])
def test_a_batch_in_parts_learns_and_scores_as_it_does_whole(train, vlg, monkeypatch, loss, workers):
    def run(name):
        folder = train("--run", name, "--workers", workers, steps=3, loss=loss, box_jitter=0)["folder"]
        predictions = lines(vlg.json("eval", "--precision=fp32")["splits"]["val"]["predictions"])
        [log] = [line for line in lines(f"{folder}/metrics.jsonl") if "loss" in line]
        return [log["loss"], log["gradient_norm"], *(line["score"] for line in predictions)]

    whole = run("whole")
    monkeypatch.setitem(PAIRS_AT_ONCE, "cpu", 700)
    assert run("parts") == pytest.approx(whole, rel=1e-3, abs=2e-3)


def test_what_oscar_cuts_is_counted(vlg, tiny_bert, tmp_path):
    draw_task_dataset(tmp_path / "data", "gqa", {"train": 4})
    vlg.json("extract-rois", tmp_path / "data", "--backbone=none")
    output = vlg.text("train", *(f"--set={own}" for own in (f"encoder={tiny_bert}", "max_tokens=5", "max_regions=2")))
    assert all(f"{way}: 16" in output for way in ("sentence that is cut", "cut by max_tokens", "past max_regions"))


@pytest.mark.parametrize(("task", "name"), [("vqa", "train_questions.json"), ("nlvr2", "train.json")])
def test_questions_that_share_an_id_are_refused(vlg, tmp_path, task, name):
    draw_task_dataset(tmp_path, task, {"train": 2})
    text = (tmp_path / name).read_text()
    (tmp_path / name).write_text(text.replace('"question_id": 1,', '"question_id": 0,').replace("0-0-1", "0-0-0"))
    assert f"{name} repeats the ids" in vlg.error("extract-rois", tmp_path, "--backbone=none")


def test_a_zipped_dataset_gives_the_shards_of_its_folder(vlg, own_scenes, tiny_resnet, tiny_bert, tmp_path):
    options = "--backbone", tiny_resnet, "--image-size=64"
    vlg.json("extract-rois", own_scenes, *options, "--workdir", tmp_path / "plain")
    archive = shutil.make_archive(tmp_path / "download (1)", "zip", tmp_path, "scenes")
    assert vlg.json("extract-rois", archive, *options)["dataset"] == "scenes (unc)"
    assert contents(tmp_path / "work") == contents(tmp_path / "plain")

    with editing(own_scenes) as (refs, _):
        refs[0]["sentences"][0]["sent"] = "mended"
    shutil.make_archive(tmp_path / "download (1)", "zip", tmp_path, "scenes")
    assert "older than the edits to" in vlg.error("train", f"--set=encoder={tiny_bert}")
    (mine := tmp_path / "work/unpacked/mine").mkdir()
    assert vlg.json("extract-rois", archive, *options)["extracted_images"] == 0
    [unpacked] = tmp_path.glob("work/unpacked/*/*/scenes")
    (unpacked / "instances.json").write_text("{")
    assert f"delete {unpacked}" in vlg.error("extract-rois", archive, *options)
    shutil.rmtree(unpacked)
    assert vlg.json("extract-rois", archive, *options)["extracted_images"] == 0 and mine.exists()


def huge_png(path):
    """Only its header, which claims 30,000 pixels a side."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT") + chunk(b"IEND"))


def shared_lists():
    """A few hundred bytes as a pickle, and gigabytes as text."""
    nested = ["x"]
    for _ in range(40):
        nested = [nested, nested]
    return nested


TABLE = "image,phrase,x1,y1,x2,y2\n"
PAST_LIMITS = {
    "pixels": ("a.csv", TABLE + "huge.png,a dog,1,1,9,9", "over the limit of 250,000,000 pixels"),
    "boxes": ("a.csv", TABLE + "".join(f"ok.png,a,1,1,9,{n + 2}\n" for n in range(5000)), "5,000 boxes, and the limit"),
    "words": ("a.csv", TABLE + f"ok.png,{'a ' * 4000},1,1,9,9", "4,000 words, and the limit"),
    "characters": ("a.csv", TABLE + f"ok.png,{'a' * 500_000},1,1,9,9", "500,000 characters, and the limit"),
    "JSON": ("a.json", '{"images": ' + "[" * 10**6, "nested"),
    "JSON Lines": ("a.jsonl", '{"image": ' + "[" * 10**6, "nested"),
    "YAML": ("a.yaml", "seed: " + "[" * 10**5, "nested"),
    "YAML aliases": (
        "a.yaml",
        "seed: [&a0 [x]" + "".join(f", &a{n + 1} [*a{n}, *a{n}]" for n in range(40)) + "]",
        "line 1 nests",
    ),
    "pickle": ("refs(unc).p", pickle.dumps([{"split": shared_lists()}]), "where text belongs"),
    "pickle memo": ("refs(unc).p", b"\x80\x02]r\xff\xff\xff\x7f.", "refs(unc).p"),
}


@pytest.mark.parametrize("case", PAST_LIMITS)
def test_input_past_a_limit_is_refused_under_a_memory_cap(scenes, prepared, tmp_path, case):
    name, data, message = PAST_LIMITS[case]
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    huge_png(tmp_path / "huge.png")
    shutil.copy(scenes / "images/scene_00000.png", tmp_path / "ok.png")
    if name.endswith(".p"):
        shutil.copy(scenes / "instances.json", tmp_path)
    command = ["extract-rois", tmp_path / name, "--backbone=none", "--boxes=annotated", "--workdir", tmp_path / "work"]
    if name.endswith(".yaml"):
        command = ["train", "--recipe", tmp_path / name, "--workdir", prepared]
    done = subprocess.run(
        [*VLG, *command],
        env=os.environ | ONE_THREAD,  # each thread reserves address space
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1 and message in done.stderr and len(done.stderr) < 999, done.stderr[-999:]


@pytest.mark.parametrize("name", ["../outside.png", "images/../../outside.png", "..\\outside.png", "ABSOLUTE"])
def test_a_report_shows_no_picture_from_outside_the_folder(vlg, own_scenes, tiny_bert, tmp_path, name):
    for folder in (tmp_path, own_scenes):
        shutil.copy(own_scenes / "images/scene_00000.png", folder / "outside.png")
    with editing(own_scenes) as (_, instances):
        for image in instances["images"][30:]:
            image["file_name"] = name.replace("ABSOLUTE", str(tmp_path / "outside.png"))
    vlg.json("extract-rois", own_scenes, "--backbone=none")
    vlg.json("train", "--recipe=baseline", f"--set=encoder={tiny_bert}", "--set=steps=1")
    report = vlg.json("report")
    assert report["pictures_missing"] == Path(report["path"]).read_text().count("data:image/jpeg") > 0
    assert "must stay inside" in vlg.error("report", "--images", own_scenes / "images")


@pytest.mark.parametrize("kept", [0, 30])
@pytest.mark.parametrize(("task", "name"), [("caption", "captions_val.json"), ("vqa", "val_annotations.json")])
def test_a_failed_download_does_not_make_its_split_vanish(vlg, tmp_path, task, name, kept):
    draw_task_dataset(tmp_path, task, {"train": 2, "val": 2})
    (tmp_path / name).write_text((tmp_path / name).read_text()[:kept])
    assert f"{name} is empty, cut short" in vlg.error("extract-rois", tmp_path, "--backbone=none")


@pytest.mark.parametrize(
    ("captions", "listed"),
    [
        ('a.jpg#0\tA "café" , red\n', "a.jpg"),
        ('"a.jpg#0"\t"A ""café"" , red"\t\r\n', '"A.JPG",\r\n'),
        ('a.jpg#0\t"A ""café"" , red"\r', "\ufeffa.jpg\n\n"),
    ],
)
def test_flickr_files_that_went_through_a_spreadsheet(vlg, tmp_path, captions, listed):
    (tmp_path / "Flickr8k.token.txt").write_bytes(captions.encode())
    (tmp_path / "train.txt").write_bytes(listed.encode())
    [image] = read_corpus(find_source(tmp_path)).images
    assert [(own.split, own.text) for own in image.examples] == [("train", 'A "café" , red')]
    (tmp_path / "Flickr8k.token.txt").write_text("a.jpg#0\tA dog\tchecked")
    assert "line 1 is not" in vlg.error("extract-rois", tmp_path)


@pytest.mark.parametrize("line", ["{},{}\n", '"{}";"{}";\r', "{}\t{}\r\n\r\n"])
def test_nlvr2_results_as_a_spreadsheet_saves_them(vlg, tmp_path, line):
    draw_task_dataset(tmp_path, "nlvr2", {"val": 2})
    verdicts = [(own["identifier"], own["label"].upper()) for own in lines(tmp_path / "val.json")]
    text = "".join(line.format(*row) for row in [("My results", ""), ("id", "label"), *verdicts])
    score = "score", "--task=nlvr2", tmp_path / "results.csv", tmp_path / "val.json"
    (tmp_path / "results.csv").write_bytes(text.encode("utf-8-sig"))
    assert vlg.json(*score)["accuracy"] == 100
    (tmp_path / "results.csv").write_bytes(text.encode() + b"val-9-0-0,maybe")
    assert "is not an identifier" in vlg.error(*score)


def test_accents_are_found_however_they_are_composed(vlg, scenes, tmp_path):
    shutil.copy(scenes / "images/scene_00000.png", tmp_path / "caf\u00e9.png")
    (tmp_path / "a.csv").write_bytes(f"{TABLE}cafe\u0301.png,cafe\u0301,1,1,9,9".encode())
    (tmp_path / "glove.txt").write_bytes("caf\u00e9 1 2 3".encode())
    vlg.json("extract-rois", tmp_path / "a.csv", "--backbone=none", "--boxes=annotated")
    assert vlg.json("embed", "--type=glove", "--model", tmp_path / "glove.txt")["out_of_vocabulary"] == 0


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("role", ["resnet", "detector", "bert", "clip"])
def test_a_model_whose_weights_name_code_is_refused(request, vlg, prepared, scenes, tmp_path, role):
    folder = shutil.copytree(request.getfixturevalue(f"tiny_{role}"), tmp_path / "model")
    [weights] = folder.rglob("model.safetensors")
    torch.save({"weight": MakesAFolder(tmp_path / "ran")}, weights.with_name("pytorch_model.bin"))
    weights.unlink()
    command = {
        "resnet": ["extract-rois", scenes, "--backbone", folder],
        "detector": ["extract-rois", scenes, "--detector", folder],
        "bert": ["train", f"--set=encoder={folder}"],
        "clip": ["build-edges", "--type=clip", "--model", folder],
    }[role]
    assert "names code" in vlg.error(*command, "--workdir", prepared) and not (tmp_path / "ran").exists()
