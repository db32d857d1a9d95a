"""Store tiny workspaces and runs of today's format, with what they give: `python tests/stored/make.py`.

Run it once for each new format version. The archives of released versions are never made again.
"""

import base64
import json
import shutil
import string
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from transformers import BertConfig, BertModel

from vlg.model import evaluate, train
from vlg.model.loop import Loop
from vlg.pipeline import build_edges, extract_rois
from vlg.pipeline.manifests import FORMAT_VERSION
from vlg.workflows import predict
from vlg.workflows.scenes import COLOURS, KINDS, draw_dataset
from vlg.workflows.task_scenes import draw_task_dataset

WORDS = [*KINDS, *COLOURS, "the", "small", "large", "shape", "left", "right", "of", "and", "there", "is"]
SETTINGS = {"epochs": 3, "batch_size": 4, "learning_rate": 3e-3}
SMALL_GRAPH = {"graph_width": 4, "edge_width": 4, "geometry_frequencies": 2}
generator = np.random.default_rng(0)


def write_bert(folder):
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters]
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(vocabulary), max_position_embeddings=70, **sizes)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary))


def write_features(path, images):
    def encoded(array):
        return base64.b64encode(array.astype(np.float32).tobytes()).decode()

    boxes = encoded(np.array([[0, 0, 64, 64], [30, 30, 128, 128]]))
    path.write_text("".join(f"{n}\t128\t128\t2\t{boxes}\t{encoded(generator.random(8))}\n" for n in range(images)))


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def make(root):
    write_bert(root / "bert")
    settings, expected = SETTINGS | {"encoder": root / "bert"}, {}
    pointing = {"workdir": root / "pointing", "precision": "fp32"}
    captions = pointing | {"workdir": root / "captions"}

    draw_dataset(root / "scenes", {"train": 4, "val": 2})
    (root / "glove.txt").write_text("".join(f"{w} {' '.join(map(str, generator.random(3).round(3)))}\n" for w in WORDS))
    extract_rois(root / "scenes", backbone="none", **pointing)
    build_edges("glove", model=root / "glove.txt", workdir=root / "pointing")
    with patch.object(Loop, "_keep_if_best", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
        train(settings=settings | SMALL_GRAPH, run="stopped", **pointing)
    finished = train(settings=settings | SMALL_GRAPH, run="finished", **pointing)
    expected["losses"] = [line["loss"] for line in lines(Path(finished.folder, "metrics.jsonl")) if "loss" in line]
    expected["pointing"] = lines(evaluate(**pointing).splits["val"].predictions)
    [answer] = predict(
        root / "scenes/images/scene_00000.png", "left circle", boxes=root / "scenes", **pointing
    ).predictions
    expected["answer"] = [*answer.box, answer.score]

    draw_task_dataset(root / "described", "caption", {"train": 4, "val": 2})
    write_features(root / "features.tsv", 6)
    extract_rois(root / "described", features=[root / "features.tsv"], store="zarr", **captions)
    train(settings=settings, run="finished", **captions)
    expected["captions"] = lines(evaluate(**captions).splits["val"]["predictions"])

    (root / "expected.json").write_text(json.dumps(expected))
    for folder in (root / "bert", root / "described/images", *root.glob("*/runs/*/tensorboard")):
        shutil.rmtree(folder)


with tempfile.TemporaryDirectory() as scratch:
    make(Path(scratch))
    shutil.make_archive(Path(__file__).with_name(f"format-{FORMAT_VERSION}"), "xztar", scratch)
