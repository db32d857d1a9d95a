"""Damaged files, full and read-only disks, and commands that meet. Nothing finished is lost."""

import os
import random
import re
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
from forked import Forked
from helpers import contents, editing, lines
from processes import VLG, free_port

from vlg.model import evaluate, loop
from vlg.model.checkpoints import Damaged, checksum_of, load
from vlg.pipeline import UserError
from vlg.pipeline.manifests import read_manifest, write_manifest
from vlg.pipeline.workspace import Workspace, locked


def decay(path, how, place=None):
    """As a disk does it, leaving the file's time as it was."""
    status, data = path.stat(), bytearray(path.read_bytes())
    if how == "cut":
        del data[len(data) // 2 :]
    else:
        data[len(data) * 2 // 3 if place is None else place] ^= 4
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def shard_names(workdir):
    return {file.relative_to(workdir) for file in workdir.rglob("*.h5")}


@pytest.fixture
def stages(vlg, prepared, scenes, tiny_resnet, glove, monkeypatch):
    """Repeats the commands that made the workspace, and says how much work they did."""
    monkeypatch.setenv("VLG_WORKDIR", str(prepared))

    def repeat():
        regions = vlg.json("extract-rois", scenes, "--backbone", tiny_resnet, "--image-size", 64, "--precision=fp32")
        edges = vlg.json("build-edges", "--type", "glove", "--model", glove)
        return regions["extracted_images"] + edges["built_examples"] + edges["vectors"]["embedded_strings"]

    repeat()
    return repeat


@pytest.fixture
def stopped(train, vlg, prepared, monkeypatch):
    """The folders of an unbroken run and of one stopped in its third epoch, and what carries that on."""
    settings = {"epochs": 3, "dropout": 0.1}
    whole, learn = Path(train("--run", "whole", **settings)["folder"]), loop.Learner.learn

    def interrupt(self, batch, step, rate):
        if step == 18:
            raise KeyboardInterrupt
        return learn(self, batch, step, rate)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Learner, "learn", interrupt)
        train("--run", "stopped", how=vlg.error, **settings)
    return whole, prepared / "runs/stopped", lambda: train("--run", "stopped", how=vlg.text, **settings)


def same_weights(first, second):
    names = "best.safetensors", "last.safetensors"
    return all(load(first / name) and checksum_of(first / name) == checksum_of(second / name) for name in names)


@pytest.mark.parametrize("how", ["cut", "flipped"])
@pytest.mark.parametrize("kind", ["corpus", "regions", "vectors", "edges"])
def test_a_damaged_shard_is_named_and_only_it_is_made_again(stages, train, vlg, prepared, kind, how):
    vlg.json("build-edges", "--type=spatial")
    before, names = contents(prepared), shard_names(prepared)
    shard = (Workspace().corpus() if kind == "corpus" else Workspace().sets(kind)[0]).shards[-1]
    path, array = Path(shard.store.locate(shard.name)), {"corpus": "word_ids", "regions": "features"}.get(kind, kind)
    decay(path, how, path.read_bytes().index(shard.read_arrays([array])[array].tobytes()))

    assert str(path) in train(how=vlg.error)
    assert "damaged shards" in vlg.text("status")
    stages()
    assert contents(prepared) == before and names - shard_names(prepared) == {path.relative_to(prepared)}
    assert "damaged shards" not in vlg.text("status")


def test_no_flipped_bit_in_a_shard_gives_other_values(prepared):
    shard, generator = Workspace(prepared).corpus().shards[0], random.Random(0)
    path, expected, refused = Path(shard.store.locate(shard.name)), shard.read_arrays([*shard.checksums]), 0
    for place in generator.sample(range(path.stat().st_size), 300):
        decay(path, "flipped", place)
        try:
            assert all((own == expected[name]).all() for name, own in shard.read_arrays([*expected]).items())
        except UserError as error:
            refused += str(path) in str(error)
        decay(path, "flipped", place)
    assert refused > 100


def test_a_table_keeps_its_splits_when_a_damaged_shard_is_made_again(vlg, scenes_table, tmp_path):
    extract = "extract-rois", scenes_table, "--boxes=annotated", "--backbone=none"
    vlg.json(*extract)
    before = contents(tmp_path / "work")
    decay(next(tmp_path.glob("work/corpus/*.h5")), "cut")
    vlg.json(*extract)
    assert contents(tmp_path / "work") == before


@pytest.mark.parametrize("how", ["cut", "flipped"])
def test_any_damaged_record_or_cache_is_named_and_costs_no_work(stages, train, vlg, prepared, how):
    def everything():
        return stages(), train(steps=2), vlg.json("eval"), vlg.json("status")["next"], contents(prepared)

    expected, files = everything(), [*prepared.rglob("*.json"), *prepared.glob("predictions/*/*.jsonl")]
    files = [file for file in files if "models" not in file.parts]
    assert len(files) > 12
    for file in files:
        before = file.read_bytes()
        decay(file, how)
        if file.parent.parent.name == "runs" or file.name == "strings.json":  # only real work reads some of these
            shutil.rmtree(prepared / "predictions")
        assert everything() == expected, file
        if file.name in ("manifest.json", "run.json", "result.json", "vocabulary.json", "images.json", "val.jsonl"):
            assert file.read_bytes() == before


def test_a_manifest_is_restored_from_its_spare_until_both_are_damaged(stages, vlg, prepared):
    (path := prepared / "regions/tiny-resnet-64/manifest.json").unlink()
    assert f"{path} is damaged or gone" in vlg.text("status") and stages() == 0
    for file in (path, path.with_name("manifest.json.spare")):
        decay(file, "flipped")
    assert f"{path} is damaged" in vlg.error("train")


def test_no_flipped_bit_in_a_manifest_or_a_checkpoint_goes_unnoticed(trained, tmp_path):
    write_manifest(manifest := tmp_path / "manifest.json", {"images": 12, "name": "café"})
    manifest.with_name("manifest.json.spare").unlink()
    checkpoint = Path(shutil.copy(trained / "best.safetensors", tmp_path))
    places = random.Random(0).sample(range(6000), 150)  # mostly in the header
    for path, read, own in ((manifest, read_manifest, range(manifest.stat().st_size)), (checkpoint, load, places)):
        for place in own:
            decay(path, "flipped", place)
            with pytest.raises(UserError, match=re.escape(str(path))):
                read(path)
            decay(path, "flipped", place)
        assert read(path)


@pytest.mark.parametrize(
    ("names", "how", "message"),
    [
        (["last"], "cut", "Carrying on from step 8"),
        (["last", "previous"], "flipped", "training starts over"),
        (["best"], "flipped", "best.safetensors again"),
    ],
)
def test_a_run_with_damaged_checkpoints_still_ends_as_an_unbroken_one(stopped, names, how, message):
    whole, broken, carry_on = stopped
    for name in names:
        decay(broken / f"{name}.safetensors", how)
    output = carry_on()
    assert message in output and all(f"{broken / name}.safetensors" in output for name in names)
    assert same_weights(broken, whole) and not (broken / "previous.safetensors").exists()


def test_a_finished_runs_damaged_best_weights_are_made_again_by_the_command_that_is_named(train, vlg, prepared):
    result = train(epochs=4, learning_rate=0.3, new_weights_rate=0.3)
    assert result["best_step"] < result["steps"]
    moved = shutil.move(prepared, prepared.with_name("moved [1]"))
    best = moved / "runs" / result["run"] / "best.safetensors"
    before = best.read_bytes()
    decay(best, "flipped")
    with pytest.raises(Damaged, match=re.escape(f"{best}: it fails its checksum")):
        evaluate(workdir=moved)
    command = re.search(r"Run `vlg (.*)`", vlg.error("eval", "--workdir", moved))[1]
    assert vlg.json(*shlex.split(command))["val_score"] == result["val_score"]
    assert best.read_bytes() == before


def test_the_last_weights_stand_in_for_lost_best_ones_that_cannot_be_trained_again(train, vlg, prepared):
    parent = train("--run=parent", steps=1)
    child = partial(train, "--run=child", init="parent", epochs=4, learning_rate=0.3, new_weights_rate=0.3)
    assert (result := child())["best_step"] < result["steps"]
    shutil.rmtree(parent["folder"])
    for file in (prepared / "runs/child/best.safetensors", *prepared.glob("runs/child/result.json*")):
        file.write_bytes(b"")
    assert "the weights of step 32 take their place" in child(how=vlg.text)
    assert child()["val_score"] == vlg.json("eval", "--precision=fp32")["splits"]["val"]["accuracy"]


def test_a_runs_damaged_vectors_and_models_are_named(trained, vlg, scenes, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    predict = "predict", scenes / "images/scene_00000.png", "the red circle", "--box=1,1,50,50,circle", "--run", run
    expected = vlg.json(*predict)
    decay(vectors := next(run.glob("vectors/*")), "flipped")
    assert str(vectors) in vlg.text(*predict) and vlg.json(*predict) == expected
    decay(weights := next(run.glob("models/*/*/model.safetensors")), "flipped")
    assert f"{weights.parent} is damaged" in vlg.error(*predict)


@pytest.mark.parametrize("store", ["hdf5", "zarr"])
def test_a_full_disk_is_named_at_whichever_file_meets_it(scenes, tiny_resnet, tmp_path, store):
    extract = "extract-rois", scenes, "--backbone", tiny_resnet, "--image-size=64", "--shard-size=20", "--store", store
    Forked(*extract, "--workdir", tmp_path / "whole").output()
    for size in (0, 700, 2000, 12_000):
        code, output = Forked(*extract, "--workdir", tmp_path / "full", largest_file=size).result()
        assert code == 1 and f"Cannot write {tmp_path / 'full'}/" in output
        assert not list(tmp_path.rglob("*.partial"))
    Forked(*extract, "--workdir", tmp_path / "full").output()
    assert contents(tmp_path / "full") == contents(tmp_path / "whole")


def test_a_full_disk_is_named_by_the_later_stages_too(prepared, tiny_bert, tiny_clip):
    train = "train", f"--set=encoder={tiny_bert}", "--set=steps=1", "--edges=glove-made-up"
    for command in (("embed", "--type=clip", "--model", tiny_clip), ("build-edges", "--type=spatial"), train, ["eval"]):
        code, output = Forked(*command, "--workdir", prepared, largest_file=1500).result()
        assert code == 1 and f"Cannot write {prepared}/" in output and "File too large" in output
        Forked(*command, "--workdir", prepared).output()


def test_the_last_checkpoint_survives_a_full_disk(stopped, vlg):
    whole, broken, carry_on = stopped
    before = {name: (broken / name).read_bytes() for name in ("last.safetensors", "previous.safetensors")}
    command = shlex.split(vlg.json("status")["next"])[1:]
    code, output = Forked(*command, "--workdir", broken.parents[1], largest_file=40_000).result()
    assert code == 1 and f"Cannot write {broken}/last.safetensors" in output
    assert before == {name: (broken / name).read_bytes() for name in before}
    assert "Carrying on from step 16" in carry_on() and same_weights(broken, whole)


def test_a_read_only_workspace_can_be_read_and_says_what_it_cannot_write(train, vlg, prepared, scenes, glove):
    train(steps=1)
    accuracy = vlg.json("eval")["splits"]["val"]["accuracy"]
    (prepared / "digests.json").unlink()
    subprocess.run(["chmod", "-R", "a-w", prepared], check=True)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)

    def run(*arguments):
        done = subprocess.run([*as_a_user, *VLG, *map(str, arguments)], capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.stderr if done.returncode else done.stdout

    try:
        assert "Next: vlg report" in run("status") and f"{accuracy:.2f}%" in run("eval")
        assert "at x1, y1" in run("predict", scenes / "images/scene_00000.png", "a circle", "--box=1,1,50,50")
        for command in (["eval", "--split=test"], ["report"], ["train"], ["embed", "--type=glove", "--model", glove]):
            assert re.search(rf"Cannot write {prepared}.*Permission denied", run(*command)), command
    finally:
        subprocess.run(["chmod", "-R", "u+w", prepared], check=True)


def test_commands_that_start_together_cooperate_or_one_is_refused(scenes, glove, tiny_bert, tmp_path):
    def together(*commands):
        results = [own.result() for own in [Forked(*own, "--workdir", tmp_path / "both") for own in commands]]
        assert all(code == 0 or "Another vlg command is writing" in output for code, output in results), results
        return [code for code, _ in results]

    extract = "extract-rois", scenes, "--backbone=none", "--shard-size=1"
    edges = "build-edges", "--type=glove", "--model", glove
    train = "train", f"--set=encoder={tiny_bert}", "--set=epochs=2", "--precision=fp32", "--run"
    for command in (extract, edges, (*train, "a")):
        Forked(*command, "--workdir", tmp_path / "alone").output()
    assert 0 in together(extract, extract) and 0 in together(edges, edges)
    codes = together((*train, "a"), (*train, "b"), (*train, "b"))  # each needs the spatial edges
    assert codes[0] == 0 and 0 in codes[1:]
    assert together(("eval", "--run=a", "--precision=fp32"), ("eval", "--run=a", "--precision=bf16")) == [0, 0]
    assert contents(tmp_path / "both") == contents(tmp_path / "alone")
    assert all(same_weights(tmp_path / "both/runs" / run, tmp_path / "alone/runs/a") for run in "ab")
    assert len(lines(tmp_path / "both/predictions/a/val.jsonl")) > 50


def test_a_copied_project_is_pointed_at_its_own_annotations(vlg, scenes, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    shutil.copytree(scenes, first / "scenes")
    vlg.json("extract-rois", first / "scenes", "--backbone=none", "--workdir", first / "work")
    shutil.copytree(first, second)
    with editing(second / "scenes") as (refs, _):
        refs.pop()
    assert f"Run `vlg extract-rois {second / 'scenes'} " in vlg.error("train", "--workdir", second / "work")


def test_status_repeats_a_first_extraction_that_stopped(vlg, own_scenes, tiny_resnet):
    (own_scenes / "images/scene_00003.png").write_bytes(b"")
    words = ["extract-rois", str(own_scenes), "--backbone", str(tiny_resnet), "--image-size", "64"]
    vlg.error(*words)
    assert shlex.split(vlg.json("status")["next"])[1:] == words


def test_a_busy_run_and_weights_that_lost_their_record_are_left_alone(train, vlg, prepared):
    folder = Path(train("--run", "mine", steps=1)["folder"])
    with locked(folder):
        assert "Another vlg command is writing" in train("--run", "mine", steps=1, how=vlg.error)
    (folder / "run.json").unlink()
    assert "differs in: steps" in train("--run", "mine", steps=2, how=vlg.error)
    for file in folder.glob("run.json*"):
        file.unlink()
    assert "holds weights but no run.json" in train("--run", "mine", steps=2, how=vlg.error)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["train", "--recipe=baseline"], "encoder google-bert/bert-base-uncased"),
        (["build-edges", "--type=clip"], "word model sentence-transformers/clip-ViT-B-32"),
        (["extract-rois", "DATA"], "backbone timm/resnet50.a1_in1k"),
        (["extract-rois", "DATA", "--boxes=detect"], "detector facebook/detr-resnet-50"),
    ],
)
def test_a_hub_that_cannot_be_reached_gives_one_message(prepared, scenes, tmp_path, command, name):
    closed = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_CACHE": str(tmp_path), "NO_PROXY": "127.0.0.1"}
    words = [*VLG, *(scenes if word == "DATA" else word for word in command), "--workdir", prepared]
    done = subprocess.run(words, env=os.environ | closed, capture_output=True, text=True, timeout=120)
    [error] = [line for line in done.stderr.splitlines() if not line.startswith(("Using", "Loading"))]
    assert done.returncode == 1 and f"Cannot load the {name}" in error and "does not answer" in error
