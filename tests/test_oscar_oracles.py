"""What the OSCAR authors' code computed from tiny checkpoints."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from vlg.model.oscar.constraints import Demand
from vlg.model.oscar.decoder import Decoder
from vlg.model.oscar.items import Picture
from vlg.model.oscar.recipes import AnswerRecipe, CaptionRecipe
from vlg.model.oscar.search import beam_search, draw
from vlg.model.oscar.session import open_reader
from vlg.model.runs import Run
from vlg.pipeline.hardware import Hardware
from vlg.pipeline.workspace import Workspace


@pytest.fixture
def oracle(shared, vlg):
    def load(name):
        folder = shared / "oracles/checkpoints/oscar" / name
        run = Run.find(Workspace(), vlg.json("import-checkpoint", folder)["run"])
        reader, listed = (
            open_reader(run, Hardware.choose("cpu", "fp32")),
            json.loads((folder / "cases.json").read_text()),
        )
        limits, tensors = listed["settings"], load_file(folder / "cases.safetensors")
        reader.task.architecture = replace(reader.task.architecture, max_tokens=limits["max_seq_length"])
        for number, case in enumerate(listed["cases"]):
            case |= {key.partition(".")[2]: own for key, own in tensors.items() if key.startswith(f"{number}.")}
            for side in ("", "_left", "_right"):
                if f"features{side}" in case:
                    rows = case[f"features{side}"][: limits["max_img_seq_length"]]
                    tags = reader.task.vocabulary.pieces(case[f"tags{side}"] or "")
                    case[f"picture{side}"] = Picture("", "", [], np.zeros((0, 4)), tags, rows[:, :-6], rows[:, -6:])
            case["pieces"] = reader.task.vocabulary.pieces(case["sentence"])
        reader.model.eval()
        return reader, listed["cases"]

    return load


def close(ours, theirs):
    np.testing.assert_allclose(ours.detach().numpy(), theirs, atol=1e-4, rtol=0)


def unpadded(ids):
    return [piece for piece in ids.tolist() if piece]


@pytest.mark.parametrize("name", ["vqa", "retrieval", "nlvr2", "nlvr2-layernorm"])
def test_classifiers_give_the_authors_logits_and_losses(oracle, name):
    reader, cases = oracle(name)
    task, sides = reader.task, ("_left", "_right") if "nlvr2" in name else ("",)
    triples = [[task.triple(case["pieces"], case[f"picture{side}"]) for side in sides] for case in cases]
    together = reader.model(task.collate([triple for own in triples for triple in own]))
    close(together.classes, np.stack([case["logits"] for case in cases]))
    for case, own in zip(cases, triples, strict=True):
        targets = torch.from_numpy(case["labels"])[None]
        if "nlvr2" in name:
            targets = torch.nn.functional.one_hot(targets, 2).float()
        batch = replace(task.collate(own), targets=targets)
        recipe = AnswerRecipe(loss="bce" if name == "vqa" else "cross-entropy")
        close(task.loss(reader.model, recipe, reader.model(batch), batch), case["loss"])


def test_pretraining_gives_the_authors_logits_and_losses(oracle):
    reader, cases = oracle("pretraining")
    for case in cases:
        triple, labels = reader.task.triple(case["pieces"], case["picture"]), case["masked_lm_labels"]
        count, first, places = (
            len(triple.sentence) + len(triple.tags),
            len(triple.sentence),
            np.flatnonzero(labels >= 0),
        )
        assert [*triple.sentence, *triple.tags] == unpadded(np.where(labels[:35] >= 0, labels[:35], case["input_ids"]))
        masked = case["input_ids"][:count].tolist()
        triple = replace(triple, sentence=masked[:first], tags=masked[first:], predicted=places, targets=labels[places])
        batch = replace(reader.task.collate([triple]), targets=torch.from_numpy(case["next_sentence_label"])[None])
        outputs = reader.model(batch)
        close(outputs.words, case["word_logits"][places])
        close(outputs.classes[0], case["matching_logits"])
        close(reader.task.loss(reader.model, None, outputs, batch), case["loss"])


@pytest.mark.parametrize(("name", "smoothing"), [("captioning", 0.0), ("captioning-tied", 0.1)])
def test_captioning_gives_the_authors_logits_loss_and_tokens(oracle, name, smoothing):
    reader, cases = oracle(name)
    for case in cases:
        triple, places = reader.task.triple(case["pieces"], case["picture"]), np.flatnonzero(case["train.masked_pos"])
        assert triple.tags == unpadded(case["train.input_ids"][40:])
        masked, targets = case["train.input_ids"][: len(triple.sentence)].tolist(), unpadded(case["train.masked_ids"])
        assert targets == [triple.sentence[place] for place in places]
        batch = reader.task.collate([replace(triple, sentence=masked, predicted=places, targets=targets)])
        outputs = reader.model(batch)
        close(outputs.words, case["train.masked_logits"])
        close(
            reader.task.loss(reader.model, CaptionRecipe(label_smoothing=smoothing), outputs, batch), case["train.loss"]
        )

    pictures = [case["picture"] for case in cases]
    with reader:
        greedy = [caption for [caption] in draw(Decoder(reader, pictures, 1))]
        beamed = beam_search(Decoder(reader, pictures, 5), [Demand()] * len(cases))
    for way, captions in (("greedy", greedy), ("beam5", beamed)):
        assert [caption.pieces for caption in captions] == [unpadded(case[f"{way}.ids"])[1:-1] for case in cases]
        close(torch.tensor([caption.score for caption in captions]), [case[f"{way}.logprob"] for case in cases])


def test_a_missing_tensor_a_strange_one_and_a_short_answer_list_are_named(shared, vlg, tmp_path):
    folder = shutil.copytree(shared / "oracles/checkpoints/oscar/vqa", tmp_path / "vqa", copy_function=shutil.copyfile)
    (tmp_path / "answers.txt").write_text("yes\nno\n")
    assert "2 answers, and the model 11" in vlg.error(
        "import-checkpoint", folder, "--answers", tmp_path / "answers.txt"
    )
    state = torch.load(folder / "pytorch_model.bin")
    torch.save(state | {"bert.extra": torch.zeros(1)}, folder / "pytorch_model.bin")
    assert "bert.extra" in vlg.error("import-checkpoint", folder)
    del state["bert.pooler.dense.bias"]
    torch.save(state, folder / "pytorch_model.bin")
    assert "pooler.bias" in vlg.error("import-checkpoint", folder)
