import json
import os
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from vlg.cli import main
from vlg.pipeline import build_edges, extract_rois
from vlg.workflows.scenes import COLOURS, KINDS, SIZES, draw_dataset

SHARED = Path(__file__).resolve().parents[2] / "shared"
WORDS = [*KINDS, *COLOURS, *SIZES, "the", "shape", "left", "right", "high", "low", "of", "above", "below", "hot", "dog"]


@pytest.fixture(scope="session")
def shared():
    """Real data and the authors' outputs, which are kept beside the repository."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{SHARED} is absent")
    return SHARED


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A random BERT in which "leftmost" and "highest" are two pieces each."""
    import torch
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("tiny-bert")
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##most", "##est", *letters]
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
    BertModel(BertConfig(vocab_size=len(vocabulary), max_position_embeddings=40, **sizes)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    return folder


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    """A random timm ResNet in a folder, with batch norms that are far from the identity."""
    import timm
    import torch
    from timm.models import save_for_hf

    torch.manual_seed(0)
    network = timm.create_model("test_resnet")
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight.data, module.running_var):
                tensor.uniform_(0.5, 1.5)
            module.running_mean.normal_(std=0.1)
    folder = tmp_path_factory.mktemp("models") / "tiny-resnet"
    save_for_hf(network, folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def glove(tmp_path_factory):
    """Made-up vectors in Stanford's layout. "leftmost" has one of its own; "lowest" has none."""
    path = tmp_path_factory.mktemp("glove") / "made-up.txt"
    generator = np.random.default_rng(0)
    words = [*WORDS, "leftmost", "rightmost", "highest", "end"]
    path.write_text("".join(f"{word} {' '.join(map(str, generator.normal(size=4).round(4)))}\n" for word in words))
    return path


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "scenes"
    draw_dataset(folder, {"train": 30, "val": 7, "test": 3})
    return folder


@pytest.fixture
def own_scenes(scenes, tmp_path):
    """A copy that the test may edit."""
    return shutil.copytree(scenes, tmp_path / "scenes")


@pytest.fixture(scope="session")
def _prepared(tmp_path_factory, scenes, tiny_resnet, glove):
    workdir = tmp_path_factory.mktemp("prepared")
    extract_rois(scenes, backbone=str(tiny_resnet), image_size=64, shard_size=3, workdir=workdir, precision="fp32")
    build_edges("glove", model=glove, workdir=workdir)
    return workdir


@pytest.fixture
def prepared(_prepared, tmp_path):
    """A workspace of the scenes with features and GloVe edges, in more shards than a shuffling window holds."""
    return shutil.copytree(_prepared, tmp_path / "prepared")


class Vlg:
    """The command line, in this process."""

    def text(self, *arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def json(self, *arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def error(self, *arguments):
        """The message of a command that must fail cleanly: any traceback fails the test."""
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code != 0 and not result.stdout, result.output
        return result.stderr


@pytest.fixture
def vlg(monkeypatch, tmp_path):
    monkeypatch.setenv("VLG_WORKDIR", str(tmp_path / "work"))
    return Vlg()


@pytest.fixture
def train(vlg, prepared, tiny_bert, monkeypatch):
    monkeypatch.setenv("VLG_WORKDIR", str(prepared))

    def run(*more, how=vlg.json, **settings):
        settings = {"encoder": tiny_bert, "epochs": 2, "learning_rate": 1e-3} | settings
        return how("train", *(f"--set={key}={value}" for key, value in settings.items()), "--precision=fp32", *more)

    return run
