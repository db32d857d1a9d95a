"""The authors' checkpoints, and the logits that their own code computed from them."""

import json
import shutil

import numpy as np
import pytest
import torch
from plain import pad, plain_copy
from safetensors.numpy import load_file

from vlg.model import import_checkpoint
from vlg.model.lexicon import Lexicon
from vlg.model.refer.batch import collate
from vlg.model.refer.samples import Regions, Sample
from vlg.model.runs import Run
from vlg.model.weights import load_best
from vlg.pipeline.words import split_words
from vlg.pipeline.workspace import Workspace


@pytest.fixture
def authors(shared, tmp_path):
    """A writable copy of one oracle, and a function that saves an edited state dict over it."""
    folder = tmp_path / "authors"
    shutil.copytree(
        shared / "oracles/checkpoints/vl-bert-graph/clip-output-mask", folder, copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    path = folder / "checkpoint.model"

    def edited(change):
        state = torch.load(path)["state_dict"]
        torch.save({"state_dict": change(state), "optimizer": {"state": {}}}, path)
        return path

    return edited


@pytest.mark.parametrize("variant", ["baseline", "glove-input", "clip-output-mask"])
def test_logits_match_the_authors_code(shared, tmp_path, variant):
    folder = shared / "oracles/checkpoints/vl-bert-graph" / variant
    run = Run.find(Workspace(tmp_path), import_checkpoint(folder / "checkpoint.model", workdir=tmp_path).run)
    model, tensors = load_best(run).eval(), load_file(folder / "cases.safetensors")

    samples, expected = [], []
    for number, case in enumerate(json.loads((folder / "cases.json").read_text())["cases"]):
        own = {key.partition(".")[2]: value for key, value in tensors.items() if key.startswith(f"{number}.")}
        words = split_words(case["expression"])
        lexicon = Lexicon.build(run.tokenizer(), words, 60)
        pieces = lexicon.look_up(words).values
        assert pieces.tolist() == own["token_ids"].tolist()
        count = len(own["boxes"])
        boxes = (own["boxes"] / np.tile(own["image_size"], 2)).astype(np.float32)
        regions = Regions(boxes, own["features"], np.zeros(0, int), np.zeros(count, int))
        edges = None if variant == "baseline" else own["edges"].transpose(1, 2, 0).copy()
        samples.append(Sample(np.r_[lexicon.start, pieces, lexicon.separator], regions, edges, np.ones(count, bool)))
        expected.append(torch.from_numpy(own["logits"]))

    assert len(samples) == 3
    torch.testing.assert_close(model(collate(samples)), torch.cat(expected), atol=1e-4, rtol=0)
    padded = pad(samples)
    torch.testing.assert_close(
        plain_copy(model).eval()(padded)[padded.region_mask], torch.cat(expected), atol=1e-4, rtol=0
    )


def test_a_parallel_prefix_and_old_norm_names_import_alike(vlg, authors, tmp_path):
    vlg.json("import-checkpoint", authors(lambda state: state), "--run", "clean")

    def old(state):
        return {
            "module." + key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
            for key, value in state.items()
        }

    vlg.json("import-checkpoint", authors(old), "--run", "old")
    clean, other = (load_best(Run(tmp_path / "work/runs" / name)).state_dict() for name in ("clean", "old"))
    torch.testing.assert_close(other, clean, atol=0, rtol=0)
    assert "exists" in vlg.error("import-checkpoint", authors(lambda state: state), "--run", "old")


def test_a_pretraining_checkpoint_lends_its_head_and_sheds_the_rest(vlg, authors):
    def pretraining(state):
        state = {key.replace("final_mlp.0", "vlbert.mvrc_head.transform"): value for key, value in state.items()}
        extras = ["vlbert.mlm_head.predictions.bias", "image_feature_extractor.backbone.conv1.weight"]
        return {key: value for key, value in state.items() if "final_mlp" not in key} | dict.fromkeys(
            extras, torch.ones(1)
        )

    result = vlg.json("import-checkpoint", authors(pretraining))
    assert len(result["dropped"]) == 2 and result["untrained"] == ["head.2.weight", "head.2.bias"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("vlbert.mystery.weight", torch.ones(1), "cannot place: vlbert.mystery.weight"),
        ("vlbert.encoder.layer.1.output.dense.bias", None, "lacks the tensors for: encoder.layers.1.contract.bias"),
        ("vlbert.encoder.layer.0.attention.self.key.weight", None, "lacks the key part of encoder.layers.0"),
        ("final_mlp.2.weight", None, "lacks the tensors for: head.2.weight"),
        ("vlbert.gnn.GNN_layers.2.node_shrink_layer.out.weight", torch.ones(20, 128), "GNN_layers.2.node_shrink_layer"),
        ("vlbert.end_embedding.weight", torch.ones(1, 7), "do not fit"),
        ("vlbert.end_embedding.weight", shutil.ExecError(), "weights alone"),
    ],
)
def test_a_checkpoint_that_is_not_understood_is_refused(vlg, authors, tmp_path, key, value, message):
    path = authors(lambda state: {k: v for k, v in (state | {key: value}).items() if v is not None})
    assert message in vlg.error("import-checkpoint", path)
    assert not list(tmp_path.glob("work/runs/*"))


def test_an_imported_run_is_a_starting_point_but_is_not_scored_on_other_features(vlg, authors, prepared):
    vlg.json("import-checkpoint", authors(lambda state: state), "--workdir", prepared)
    assert "authors' 2,048-wide region features" in vlg.error("eval", "--run", "checkpoint", "--workdir", prepared)
    result = vlg.json(
        "train",
        "--set=init=checkpoint",
        "--set=steps=1",
        "--set=learning_rate=1e-9",
        "--set=new_weights_rate=none",
        "--workdir",
        prepared,
    )
    parent, child = (load_best(Run(prepared / "runs" / name)) for name in ("checkpoint", result["run"]))
    torch.testing.assert_close(child.encoder.state_dict(), parent.encoder.state_dict())
    torch.testing.assert_close(child.head.state_dict(), parent.head.state_dict())
