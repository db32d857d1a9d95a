"""The inner loops of the offline stages, per second: vlg's, and the plain versions'."""

import json
import time
from pathlib import Path

import numpy as np

from vlg.pipeline.boxes import from_xywh
from vlg.pipeline.tables import Names, Words
from vlg.pipeline.vectors import VectorTable
from vlg.pipeline.words import vector_key
from vlg.pipeline.workspace import Workspace

BACKBONE, IMAGE_SIZE = "resnet50.a1_in1k", 600


def plain_extraction(annotations, pictures):
    """One image at a time, in eager float32. Images per second, once the network is loaded."""
    import timm
    from PIL import Image
    from plain_features import plain_fast_rcnn

    network = timm.create_model(BACKBONE, pretrained=True).eval()
    instances = json.loads(Path(annotations).read_bytes())
    started = time.perf_counter()
    for image in instances["images"]:
        picture = Image.open(Path(pictures, image["file_name"])).convert("RGB")
        boxes = [record["bbox"] for record in instances["annotations"] if record["image_id"] == image["id"]]
        scale = min(IMAGE_SIZE / min(picture.size), 1000 / max(picture.size))
        size = round(picture.width * scale), round(picture.height * scale)
        plain_fast_rcnn(network, picture, from_xywh(np.float32([[0, 0, *picture.size], *boxes])), size)
    return len(instances["images"]) / (time.perf_counter() - started)


def vlg_extraction(annotations, pictures, workdir, precision):
    """`extract_rois` from Python, once the network is loaded."""
    from vlg.pipeline import extract_rois
    from vlg.pipeline.files import remove

    options = {"images": pictures, "precision": precision, "device": "cpu", "workdir": workdir}
    instances = json.loads(Path(annotations).read_bytes())
    warm_up = Path(annotations).with_name("warm-up.json")
    warm_up.write_text(json.dumps({"images": instances["images"][:1], "annotations": []}))
    extract_rois(warm_up, **options)
    remove(Path(workdir))
    started = time.perf_counter()
    return extract_rois(annotations, **options).extracted_images / (time.perf_counter() - started)


def plain_edges(workdir, type, sentences):
    """A loop over pairs that fills a tensor from a warm dictionary of vectors, as the authors' loader does."""
    import torch

    workspace = Workspace(workdir)
    [vectors] = (found for found in workspace.sets("vectors") if found.settings["type"] == type)
    strings = [string for shard in vectors.shards for string in shard.facts["strings"]]
    cache = dict(zip(strings, torch.from_numpy(VectorTable(vectors.shards).look_up(strings)), strict=True))
    words, names = workspace.corpus().shards[0].read(Words), workspace.sets("regions")[0].shards[0].read(Names)

    examples = range(0, len(words.word_ids), max(len(words.word_ids) // sentences, 1))
    started = time.perf_counter()
    for example in examples:
        own_words = [words.words[word].lower() for word in words.word_ids[example]]
        own_names = [vector_key(names.names[name]) for name in names.name_ids[words.example_images[example]]]
        nodes = ["CLS", *own_words, "SEP", *own_names, "END"]
        edges = torch.zeros(1 if type == "clip" else len(cache["CLS"]), len(nodes), len(nodes))
        for i, first in enumerate(nodes):
            for j, second in enumerate(nodes):
                a, b = cache[first], cache[second]
                edges[:, i, j] = torch.cosine_similarity(a, b, dim=0) if type == "clip" else b - a
    return len(examples) / (time.perf_counter() - started)


def vlg_edges(workdir, type, model):
    """`build_edges` from Python."""
    from vlg.pipeline import build_edges

    started = time.perf_counter()
    return build_edges(type, model=model, workdir=workdir).built_examples / (time.perf_counter() - started)
