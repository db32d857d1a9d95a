"""status, report, explain and TensorBoard."""

import base64
import io
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import editing, lines, read_refer
from made_up import random_model, random_samples
from PIL import Image

from vlg.model import RECIPES, loop
from vlg.model.pretrained import start_from_bert
from vlg.model.refer.batch import collate
from vlg.model.refer.inspection import inspect


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.rows, self.text = set(), [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.rows += [[]] * (tag == "tr")
        for name, value in attributes:
            if name in ("src", "href"):
                assert value.startswith("data:image/")
                self.pictures.append(Image.open(io.BytesIO(base64.b64decode(value.partition(",")[2]))))

    def handle_data(self, data):
        self.text += data
        if self.rows and data.strip():
            self.rows[-1].append(data.strip())


def test_status_leads_from_nothing_to_a_report_and_through_edits(
    vlg, own_scenes, tiny_resnet, glove, tiny_bert, monkeypatch
):
    def states():
        status = vlg.json("status")
        return {(item["kind"], item["state"]) for item in status["items"] if item["state"] != "current"}, status["next"]

    def follow():
        return vlg.json(*shlex.split(states()[1])[1:])

    assert states() == (set(), "vlg extract-rois DATA") and "holds no dataset" in vlg.text("status")
    vlg.json("extract-rois", own_scenes, "--backbone", tiny_resnet, "--image-size", 32)
    assert states()[1] == "vlg build-edges --type clip"
    vlg.json("build-edges", "--type", "glove", "--model", glove)
    assert states()[1] == "vlg train"
    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "_keep_if_best", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        vlg.error("train", f"--set=encoder={tiny_bert}", "--set=steps=2")
    assert states()[0] == {("run", "unfinished")} and follow()["steps"] == 2
    assert states()[1] == "vlg eval" and follow() and states() == (set(), "vlg report")

    with editing(own_scenes) as (refs, _):
        refs[0]["sentences"][0]["sent"] = "mended"
    assert ("regions", "stale") in states()[0] and "older than the edits to" in vlg.error("eval")
    assert follow()["extracted_images"] == 0 and states()[0] == {("edges", "stale"), ("run", "stale")}
    assert follow()["built_examples"] > 0 and states()[0] == {("run", "stale")}
    shutil.copy(own_scenes / "images/scene_00000.png", own_scenes / "images/scene_00001.png")
    assert "older than the edits to scene_00001.png" in vlg.text("status")

    status = vlg.json("status")
    files = {file.stat().st_ino: file.stat().st_size for file in Path(status["workdir"]).rglob("*") if file.is_file()}
    assert status["bytes"] == sum(files.values())


def test_the_report_counts_what_the_predictions_hold(vlg, trained, scenes):
    result = vlg.json("report", "--split", "train")
    page, score = Page(result["path"]), vlg.json("eval", "--split", "train")["splits"]["train"]
    refs, instances = read_refer(scenes)
    by_sentence = {str(sentence["sent_id"]): ref for ref in refs for sentence in ref["sentences"]}

    def others(ref):
        kinds = [own["category_id"] for own in instances["annotations"] if own["image_id"] == ref["image_id"]]
        return kinds.count(ref["category_id"]) - 1

    groups = {
        "square": lambda line: by_sentence[line["sentence_id"]]["category_id"] == 2,
        "3": lambda line: len(line["sentence"].split()) == 3,
        "1": lambda line: others(by_sentence[line["sentence_id"]]) == 1,
    }
    for label, belongs in groups.items():
        hits = [line["hit"] for line in lines(score["predictions"]) if belongs(line)]
        assert [label, str(len(hits)), f"{100 * np.mean(hits):.1f}%"] in [row[:3] for row in page.rows]
    assert f"{score['accuracy']:.2f}%" in page.text and "NOT HELD OUT" in page.text
    assert len(page.pictures) == 1 + 24 and result["pictures_missing"] == 0
    assert abs(np.median(page.pictures[-1]) - 128) < 5  # the scenes' grey


def test_phrases_stay_text_and_pictures_may_be_missing(vlg, own_scenes, glove, tiny_bert, tmp_path):
    with editing(own_scenes) as (refs, instances):
        instances["categories"][0]["name"] = "<b>$x^$"
        for sentence in (sentence for ref in refs if ref["split"] == "val" for sentence in ref["sentences"]):
            sentence["sent"] = "<script>$^$ {{1}}"
    shutil.rmtree(own_scenes / "images")
    vlg.json("extract-rois", own_scenes, "--backbone", "none")
    options = "--glove-model", glove, f"--set=encoder={tiny_bert}", "--set=steps=1", "--seeds", 1, "--name", "study"
    vlg.json("ablate", "baseline", "default", *options)
    result = vlg.json("report", "--ablation", "study", "--out", tmp_path / "study.html")
    page = Page(tmp_path / "study.html")
    assert "<script>$^$ {{1}}" in page.text and "<b>$x^$" in page.text and "script" not in page.tags
    assert [row[0] for row in page.rows[:3]] == ["Recipe", "baseline", "default"]
    assert result["pictures_missing"] == len(page.pictures) - 2 > 0
    assert vlg.json("explain")["phrase"] == "<script>$^$ {{1}}"
    assert "The workspace has: study" in vlg.error("report", "--ablation", "other")


def test_explain_draws_the_choice_that_eval_made(vlg, trained, scenes, tmp_path):
    line = lines(vlg.json("eval", "--precision=fp32")["splits"]["val"]["predictions"])[7]
    stored = vlg.json("explain", "--example", line["sentence_id"], "--out", tmp_path / "one.png")
    own = vlg.json(
        "explain", scenes / "images" / line["file_name"], line["sentence"], "--boxes", scenes, "--precision=fp32"
    )
    for result in (stored, own):
        assert (result["box"], result["score"]) == (line["box"], pytest.approx(line["score"], abs=2e-4))
        assert Image.open(result["path"]).height > 1000
    assert stored["target"] == line["target"]
    assert "No sentence has the id nine" in vlg.error("explain", "--example", "nine")


def test_the_attention_and_mask_that_are_shown_are_those_used(tiny_bert):
    model = random_model(RECIPES["default"]).eval()
    [sample], layer, seen = random_samples(model, 1), model.encoder.layers[0], {}
    shown = inspect(model, start_from_bert(str(tiny_bert)).tokenizer_json, sample)
    layer.register_forward_pre_hook(lambda _, inputs: seen.update(nodes=inputs[0], bias=inputs[2][0]))
    layer.attention_output.register_forward_pre_hook(lambda _, inputs: seen.update(attended=inputs[0]))
    with torch.no_grad():
        model(collate([sample]))
        values = layer.query_key_value(seen["nodes"]).chunk(3, dim=1)[2].unflatten(1, (layer.heads, -1))
    attended = torch.einsum("hij,jhd->ihd", torch.from_numpy(shown.attention[0]), values).flatten(1)
    torch.testing.assert_close(attended, seen["attended"])
    np.testing.assert_allclose(shown.edge_mask, seen["bias"][0], atol=1e-6)


def test_tensorboard_gets_the_metrics(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events, metrics = EventAccumulator(str(trained / "tensorboard")).Reload(), lines(trained / "metrics.jsonl")
    for name in ("loss", "val_score"):
        expected = [(line["step"], pytest.approx(line[name])) for line in metrics if name in line]
        assert [(event.step, event.value) for event in events.Scalars(name)] == expected != []
