"""Each of OSCAR's tasks through the command line, on a few drawn scenes."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import lines
from PIL import Image
from processes import on_two_ranks
from safetensors.torch import load_file

from vlg.model.learner import Learner
from vlg.model.metrics import recall
from vlg.model.runs import Run
from vlg.pipeline import extract_rois
from vlg.workflows import Describer, Given
from vlg.workflows.task_scenes import draw_task_dataset

BOX = "--box=10,10,40,40,circle"


@pytest.fixture(scope="session")
def _task_data(tmp_path_factory, tiny_resnet):
    root = tmp_path_factory.mktemp("tasks")

    def make(layout):
        if not (root / layout).exists():
            draw_task_dataset(root / layout / "data", layout, {"train": 16, "val": 8, "test": 4})
            options = {"image_size": 64, "shard_size": 3, "precision": "fp32"}
            extract_rois(root / layout / "data", backbone=str(tiny_resnet), workdir=root / layout / "work", **options)
        return root / layout

    return make


@pytest.fixture
def begin(_task_data, vlg, tmp_path, tiny_bert, monkeypatch):
    """Use a copy of a task's workspace. Returns its data's folder, and what trains in it."""

    def use(task):
        layout = task if task in ("vqa", "gqa", "nlvr2") else "caption"
        if not (folder := tmp_path / layout).exists():
            shutil.copytree(_task_data(layout), folder)
        monkeypatch.setenv("VLG_WORKDIR", str(folder / "work"))

        def train(*more, how=vlg.json, **settings):
            settings = {"encoder": tiny_bert, "epochs": 1, "batch_size": 16} | settings
            return how(
                "train", "--task", task, *(f"--set={k}={v}" for k, v in settings.items()), "--precision=fp32", *more
            )

        return folder / "data", train

    return use


@pytest.mark.parametrize(
    ("task", "references"), [("vqa", "val_annotations.json"), ("gqa", "val_questions.json"), ("nlvr2", "val.json")]
)
def test_answers_are_scored_as_their_result_file_is(begin, vlg, task, references):
    data, train = begin(task)
    trained = train()
    scored = vlg.json("eval", "--precision=fp32")["splits"]["val"]
    assert scored["examples"] == 32 and scored["accuracy"] == trained["val_score"]
    rescored = vlg.json("score", "--task", task, scored["submission"], data / references)
    assert {key: scored[key] for key in rescored if key != "task"} == {k: v for k, v in rescored.items() if k != "task"}
    records = lines(scored["predictions"])
    assert scored["accuracy"] == pytest.approx(
        100 * np.mean([own["answer"] == own["answers"][0] for own in records]), abs=0.01
    )
    assert records[0]["answer"] in Path(vlg.json("report")["path"]).read_text()


def test_predict_answers_as_eval_does(begin, vlg):
    data, train = begin("vqa")
    train(loss="bce")
    record = lines(vlg.json("eval", "--precision=fp32")["splits"]["val"]["predictions"])[0]
    picture, options = data / "images" / record["file_name"], ("--boxes", data / "instances.json", "--precision=fp32")
    [reply] = vlg.json("predict", picture, record["sentence"], *options)["predictions"]
    assert (reply["text"], reply["score"]) == (record["answer"], pytest.approx(record["score"], abs=2e-4))
    assert "is for vqa. It needs a question" in vlg.error("predict", picture, BOX)
    assert "needs a run for refer" in vlg.error("explain")
    assert "no use for --beams" in vlg.error("eval", "--beams", 3)
    assert "not for caption" in vlg.error("train", "--task", "caption")
    assert "use edges" in vlg.error("build-edges", "--type", "spatial")


def test_answers_outside_the_list_count_and_a_split_without_any_gets_a_result_file(begin, vlg):
    data, train = begin("vqa")
    (data / "test_annotations.json").unlink()
    vlg.json("extract-rois", data, "--backbone=none")
    train("--regions=none", max_answers=2)
    val, test = vlg.json("eval", "--split=val", "--split=test")["splits"].values()
    assert val["examples"] == 32 and val["by_type"]["other"] == {"examples": 16, "accuracy": 0}
    submitted = json.loads(Path(test["submission"]).read_text())
    asked = json.loads((data / "test_questions.json").read_text())["questions"]
    assert "accuracy" not in test and {own["question_id"] for own in submitted} == {own["question_id"] for own in asked}


def test_nlvr2_reads_the_left_picture_first(begin, vlg):
    data, train = begin("nlvr2")
    train()
    record = lines(vlg.json("eval", "--precision=fp32")["splits"]["val"]["predictions"])[0]
    assert (record["file_name"][-8:], record["second_file_name"][-8:]) == ("img0.png", "img1.png")
    assert "--second-image" in vlg.error("predict", data / "images/val-0-0-img0.png", "it is red", BOX)


def test_a_full_shortlist_ranks_as_all_pairs_do_and_so_does_search(begin, vlg, monkeypatch):
    _, train = begin("retrieval")
    train(learning_rate=3e-3, epochs=2)
    monkeypatch.setattr(recall, "FOLD", 4)
    every = vlg.json("eval", "--precision=fp32")["splits"]["val"]
    records = lines(every["predictions"])
    full, short = (vlg.json("eval", "--precision=fp32", "--shortlist", n)["splits"]["val"] for n in (40, 2))
    assert (every["pairs_scored"], every["method"], full["method"]) == (320, "all pairs", "shortlist of 40, reranked")
    assert (
        full | {"method": "", "predictions": ""} == every | {"method": "", "predictions": ""}
        and short["pairs_scored"] < 200
    )
    assert every["by_type"]["1K, 2 folds"]["text_to_image_r5"] == 100 > every["text_to_image_r5"]

    found = vlg.json("search", records[0]["sentence"], "--top=99", "--precision=fp32")
    in_val = [own["file_name"] for own in found["matches"] if own["file_name"] in {r["file_name"] for r in records}]
    assert found["images"] == 28 and in_val[0] == records[0]["found"][0]
    assert "Its own picture" in Path(vlg.json("report")["path"]).read_text()


def test_pretraining_draws_on_several_workspaces_and_every_task_starts_from_it(begin, vlg, tmp_path, prepared):
    begin("vqa")
    trained = begin("pretrain")[1]("--also", tmp_path / "vqa/work", pollution="both")
    assert trained["steps"] == (16 * 5 + 16 * 4) / 16
    assert "[MASK]" in Path(vlg.json("report")["path"]).read_text()
    assert len(vlg.json("plot-features")["alignment"]) == 2
    parent, still = (
        load_file(f"{trained['folder']}/best.safetensors"),
        {"learning_rate": 1e-9, "new_weights_rate": 1e-9},
    )
    children = [begin(task)[1](init=trained["folder"], steps=1, **still) for task in ("vqa", "retrieval", "caption")]
    settings = {"init": trained["folder"], "steps": 1, **still}
    children.append(vlg.json("train", *(f"--set={k}={v}" for k, v in settings.items()), "--workdir", prepared))
    for child in children:
        own = load_file(f"{child['folder']}/best.safetensors")
        for name in ("encoder.layers.1.expand.weight", "embeddings.appearance.weight"):
            torch.testing.assert_close(own[name], parent[name])


@pytest.mark.parametrize("masking", ["all", "sampled"])
def test_captions_are_scored_saved_and_predicted_alike(begin, vlg, masking):
    data, train = begin("caption")
    train(masking=masking, learning_rate=3e-3, epochs=3)
    scored = vlg.json("eval", "--precision=fp32")["splits"]["val"]
    rescored = vlg.json("score", "--task=caption", scored["submission"], data / "captions_val.json")
    assert (rescored["examples"], rescored["cider"]) == (8, scored["cider"])
    record = lines(scored["predictions"])[0]
    options = "--boxes", data / "instances.json", "--precision=fp32"
    [reply] = vlg.json("predict", data / "images" / record["file_name"], *options)["predictions"]
    assert (reply["text"], reply["score"]) == (record["caption"], pytest.approx(np.exp(record["score"]), abs=2e-4))
    assert record["references"][1] in Path(vlg.json("report", "--precision=fp32")["path"]).read_text()

    for own in lines(vlg.json("eval", "--constrained")["splits"]["val"]["predictions"]):
        assert all(name in own["caption"] for name in own["tags"])
    assert lines(scored["predictions"])[0] == record


def test_a_folder_is_captioned_with_the_words_asked_for_and_a_broken_picture_is_named(begin, vlg, tmp_path):
    data, train = begin("caption")
    train()
    (folder := tmp_path / "my photos").mkdir()
    picture = Image.open(next((data / "images").iterdir()))
    for mode, name in (("L", "a.jpg"), ("RGBA", "b.png"), ("CMYK", "c.JPG")):
        picture.convert(mode).save(folder / name)
    (turned := Image.Exif())[0x0112] = 6
    picture.save(folder / "e.jpg", exif=turned)
    (folder / "d.jpg").write_bytes((folder / "a.jpg").read_bytes()[:300])
    result = vlg.json("predict", folder, BOX, "--include", "hot dog")
    assert ["hot dog" in own["text"] for own in result["predictions"]] == [True] * 4
    assert ["d.jpg" in message for message in result["unreadable"]] == [True]
    assert "cannot spell" in vlg.error("predict", folder, BOX, "--include", "犬")
    assert "do not fit" in vlg.error("predict", folder, BOX, "--include", "q" * 30)
    describer = Describer()
    assert len({describer.caption(picture, sample=True, boxes=Given([])).text for _ in range(8)}) > 1


@pytest.mark.parametrize(
    ("task", "settings"), [("pretrain", {}), ("retrieval", {}), ("caption", {"self_critical": True})]
)
def test_an_interrupted_run_ends_as_an_unbroken_one(begin, vlg, monkeypatch, task, settings):
    _, train = begin(task)
    if settings:
        assert "needs --set init" in train(how=vlg.error, **settings)
        settings = settings | {"init": train(learning_rate=3e-3, epochs=2)["run"], "batch_size": 6}
    settings = settings | {"epochs": 2, "dropout": 0.1}
    whole, learn = train("--run=whole", "--workers=1", **settings), Learner.learn

    def interrupted(self, batch, step, rate):
        if step == whole["steps"] - 1:
            raise KeyboardInterrupt
        return learn(self, batch, step, rate)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "learn", interrupted)
        train("--run=broken", how=vlg.error, **settings)
    weights = [load_file(f"{run['folder']}/last.safetensors") for run in (whole, train("--run=broken", **settings))]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_two_ranks_train_and_then_rank_as_one_process_does(begin, vlg, tiny_bert):
    begin("retrieval")
    on_two_ranks("train", "--task=retrieval", f"--set=encoder={tiny_bert}", "--set=epochs=1", "--set=batch_size=79")
    evaluate = "eval", "--shortlist=3", "--precision=fp32"
    together = on_two_ranks(*evaluate)["splits"]["val"]
    records = lines(together["predictions"])
    Path(together["predictions"]).unlink()
    assert vlg.json(*evaluate)["splits"]["val"]["pairs_scored"] == together["pairs_scored"]
    assert [set(own["found"]) for own in lines(together["predictions"])] == [set(own["found"]) for own in records]


def test_result_files_outlast_a_failing_scorer_and_damaged_ones_are_made_again(begin, vlg, monkeypatch):
    best = Path(begin("caption")[1](epochs=3, learning_rate=0.3)["folder"], "best.safetensors")
    monkeypatch.setattr("shutil.which", lambda _: None)
    assert "no java" in vlg.error("eval", "--metric=meteor")
    [submission] = best.parents[2].glob("predictions/*/val.submission.json")
    assert vlg.json("eval")["splits"]["val"]["submission"] == str(submission)
    for path, command in ((submission, "vlg eval"), (best, re.search("`(.*)`", Run(best.parent).mend())[1])):
        whole = path.read_bytes()
        path.write_bytes(whole[:-20])
        assert str(path) in vlg.text(*shlex.split(command)[1:]) and path.read_bytes() == whole
