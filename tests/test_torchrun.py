import json
from pathlib import Path

import psutil
import pytest
import torch
from helpers import editing, lines
from processes import on_two_ranks, running, two_ranks, wait_until
from safetensors.torch import load_file

from vlg.model.checkpoints import checksum_of
from vlg.pipeline.corpus_facts import split_sizes
from vlg.pipeline.workspace import Workspace


@pytest.mark.parametrize("loss", ["softmax", "bce"])
def test_two_ranks_train_as_one_process_does(vlg, prepared, tiny_bert, loss):
    # Two odd batches and then one of a single sentence, which leaves the second rank with nothing.
    examples = split_sizes(Workspace(prepared).corpus())["train"]
    batch_size = next(size for size in range(examples - 1, 1, -1) if examples % size == 1 and size % 2)
    settings = f"encoder={tiny_bert}", f"loss={loss}", f"batch_size={batch_size}", "epochs=1", "learning_rate=1e-3"
    settings += ("box_jitter=0",)  # each process draws its own noise
    train = "train", *(f"--set={setting}" for setting in settings), "--precision=fp32", "--workdir", prepared
    alone, together = vlg.json(*train, "--run", "alone"), on_two_ranks(*train, "--run", "together")

    folders = [Path(result["folder"]) for result in (alone, together)]
    weights = [load_file(folder / "last.safetensors") for folder in folders]
    # Where a gradient is near zero, Adam turns its rounding into a step, so a few weights may differ.
    differing = torch.cat([(own - weights[1][name]).abs().flatten() > 2e-5 for name, own in weights[0].items()])
    assert differing.float().mean() < 0.01
    # Adam is blind to a gradient's scale, so that is checked apart.
    first, second = (json.loads((folder / "metrics.jsonl").read_text().splitlines()[0]) for folder in folders)
    assert (second["loss"], second["gradient_norm"]) == pytest.approx((first["loss"], first["gradient_norm"]), rel=1e-4)
    assert together["val_score"] == alone["val_score"]


def test_two_ranks_score_each_example_once(vlg, prepared, tiny_bert):
    vlg.json("train", "--set", f"encoder={tiny_bert}", "--set", "steps=2", "--workdir", prepared)
    # `test` is one batch, so the second rank has none.
    evaluate = "eval", "--split", "train", "--split", "test", "--precision=fp32", "--workdir", prepared

    def chosen(result):
        lines = [
            line for score in result["splits"].values() for line in Path(score["predictions"]).read_text().splitlines()
        ]
        return result, [(record["sentence_id"], record["box"]) for record in map(json.loads, lines)]

    alone = chosen(vlg.json(*evaluate))
    for score in alone[0]["splits"].values():
        Path(score["predictions"]).unlink()
    assert alone[0]["splits"]["test"]["examples"] <= 64
    assert chosen(on_two_ranks(*evaluate)) == alone


@pytest.mark.slow
def test_two_ranks_carry_on_from_a_checkpoint_with_batches_in_unequal_parts(vlg, own_scenes, tiny_bert, tmp_path):
    with editing(own_scenes) as (refs, instances):  # a sentence about the first image fills a part on its own
        instances["annotations"] += [{"id": f"x{n}", "image_id": 0, "bbox": [n % 99, 1, 2, 2]} for n in range(520)]
        del refs[1:4]
    vlg.json("extract-rois", own_scenes, "--backbone", "none")
    settings = f"encoder={tiny_bert}", "graph=none", "epochs=2", "dropout=0.1"
    train = "train", *(f"--set={setting}" for setting in settings), "--precision=fp32", "--run"
    whole = Path(on_two_ranks(*train, "whole")["folder"])

    broken = whole.with_name("broken")
    with running(*two_ranks(*train, "broken")) as launcher:
        wait_until((broken / "last.safetensors").exists)
        for process in psutil.Process(launcher.pid).children():
            process.kill()
    assert not (broken / "result.json").exists()
    on_two_ranks(*train, "broken")
    assert checksum_of(broken / "last.safetensors") == checksum_of(whole / "last.safetensors")

    # Without noise, the first steps are those of one process.
    plain = *train[:-1], "--set=dropout=0", "--set=box_jitter=0", "--set=epochs=1", "--run"
    results = vlg.json(*plain, "alone"), on_two_ranks(*plain, "together")
    alone, together = (lines(Path(own["folder"], "metrics.jsonl"))[0] for own in results)
    assert [together[key] for key in ("loss", "gradient_norm")] == pytest.approx(
        [alone[key] for key in ("loss", "gradient_norm")], rel=1e-3
    )
