import json
import os
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import read_refer

from vlg import model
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
    BertModel(BertConfig(vocab_size=len(vocabulary), max_position_embeddings=70, **sizes)).save_pretrained(folder)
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
def tiny_clip(tmp_path_factory):
    """A random CLIP, saved as sentence-transformers saves the real one."""
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer

    try:
        from sentence_transformers.sentence_transformer.modules import CLIPModel
    except ImportError:  # as in version 5.1
        from sentence_transformers.models import CLIPModel

    raw, folder = tmp_path_factory.mktemp("raw-clip"), tmp_path_factory.mktemp("models") / "tiny-clip"
    characters = string.ascii_letters + string.punctuation
    tokens = [*characters, *(f"{character}</w>" for character in characters), "<|startoftext|>", "<|endoftext|>"]
    (raw / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (raw / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.CLIPTokenizer.from_pretrained(raw, model_max_length=77)
    transformers.CLIPProcessor(transformers.CLIPImageProcessor(), tokenizer).save_pretrained(raw)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    torch.manual_seed(0)
    config = transformers.CLIPConfig(text_config=sizes | ids, vision_config=sizes, projection_dim=8)
    transformers.CLIPModel(config).save_pretrained(raw)
    SentenceTransformer(modules=[CLIPModel(str(raw))]).save(str(folder))
    return folder


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    """A random YOLOS. Its boxes are fair-sized and spread out, so that some land on targets, and it is sure of them."""
    import torch
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    labels = {0: "circle", 1: "blob"}
    network = YolosForObjectDetection(
        YolosConfig(**sizes, image_size=[32, 32], num_detection_tokens=12, id2label=labels)
    )
    with torch.no_grad():
        network.vit.embeddings.detection_tokens.normal_()
        for layer in (*network.bbox_predictor.layers, *network.class_labels_classifier.layers):
            layer.weight.normal_(std=0.35)
        network.bbox_predictor.layers[-1].weight[2:] *= 0.1
        network.bbox_predictor.layers[-1].bias[2:] = -1.4
        network.class_labels_classifier.layers[-1].bias[-1] = -9
    folder = tmp_path_factory.mktemp("models") / "tiny-detector"
    network.save_pretrained(folder)
    YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}).save_pretrained(folder)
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


@pytest.fixture(scope="session")
def _trained(tmp_path_factory, _prepared, tiny_bert):
    workdir = shutil.copytree(_prepared, tmp_path_factory.mktemp("trained") / "work")
    settings = {"encoder": tiny_bert, "epochs": 3, "learning_rate": 1e-3}
    return Path(model.train(settings=settings, workdir=workdir, precision="fp32").folder)


@pytest.fixture
def trained(_trained, vlg, monkeypatch):
    """The folder of a run of the default recipe. Its workspace, which tests share, is the one in use."""
    monkeypatch.setenv("VLG_WORKDIR", str(_trained.parents[1]))
    return _trained


@pytest.fixture
def scenes_table(own_scenes):
    """A few of the scenes' sentences, with only their targets."""
    refs, instances = read_refer(own_scenes)
    boxes = {annotation["id"]: annotation["bbox"] for annotation in instances["annotations"]}
    rows = [
        [f"scene_{ref['image_id']:05d}.png", ref["sentences"][0]["sent"], *boxes[ref["ann_id"]]] for ref in refs[:12]
    ]
    (own_scenes / "labels.csv").write_text(
        "\n".join(["image,phrase,x,y,w,h", *(",".join(map(str, row)) for row in rows)])
    )
    return own_scenes / "labels.csv"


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
