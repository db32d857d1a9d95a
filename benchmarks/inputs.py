"""Workspaces to time on: real sentences and boxes at any size, with made-up features."""

import json
import pickle
from pathlib import Path

import numpy as np

from vlg.pipeline.building import Job, Plan, build
from vlg.pipeline.files import remove
from vlg.pipeline.tables import Boxes, Features, Names
from vlg.pipeline.workspace import Workspace

FEATURE_WIDTH = 2048
ID_STEP = 10**9  # between the copies of an id


class InOrder:
    """A runner that needs no Dask."""

    def run(self, tasks, on_result):
        for task in tasks:
            on_result(task())


def write_set(workdir, folder, settings, contents, store_kind="hdf5", inputs=""):
    """A shard set from one function per shard."""
    jobs = [Job(str(number), make, 1) for number, make in enumerate(contents)]
    place = {"workdir": Path(workdir), "folder": folder, "store_kind": store_kind}
    return build(Plan(**place, settings=settings, inputs=inputs, jobs=jobs, unit="shards"), InOrder())[0]


def made_up_features(count):
    features = np.random.default_rng(count).random((count, FEATURE_WIDTH), np.float32).astype(np.float16)
    return Features(features), {"regions": count, "feature_width": FEATURE_WIDTH}


def add_features(workdir):
    """Replace the workspace's featureless regions by the same with 2048 random values each."""
    [bare] = Workspace(workdir).sets("regions")

    def contents(shard):
        features, facts = made_up_features(shard.facts["regions"])
        return [shard.read(Boxes), shard.read(Names), features], facts

    makers = [lambda shard=shard: contents(shard) for shard in bare.shards]
    write_set(workdir, "regions/made-up", bare.settings, makers, bare.store_kind, bare.inputs)
    remove(Path(workdir) / bare.folder)


def resized_refer(source, folder, sentences):
    """Write a REFER folder of about that many sentences, by cutting or repeating the images of `source`."""
    refs = pickle.loads(Path(source, "refs(unc).p").read_bytes())
    instances = json.loads(Path(source, "instances.json").read_bytes())
    images = np.random.default_rng(0).permutation(instances["images"]).tolist()
    count = round(len(images) * sentences / sum(len(ref["sentences"]) for ref in refs))
    out_refs, out = [], {"images": [], "annotations": [], "categories": instances["categories"]}
    for copy, start in enumerate(range(0, count, len(images))):
        kept = {image["id"] for image in images[: count - start]}

        def moved(records, image_key, *keys, kept=kept, offset=copy * ID_STEP):
            own = (record for record in records if record[image_key] in kept)
            return [record | {key: record[key] + offset for key in (image_key, *keys)} for record in own]

        out["images"] += moved(images, "id")
        out["annotations"] += moved(instances["annotations"], "image_id", "id")
        # Through JSON, or the pickle would store the copies' sentences once.
        out_refs += json.loads(json.dumps(moved(refs, "image_id", "ann_id")))
    Path(folder).mkdir(parents=True)
    Path(folder, "refs(unc).p").write_bytes(pickle.dumps(out_refs, protocol=2))
    Path(folder, "instances.json").write_text(json.dumps(out))


def first_coco_images(source, folder, count):
    instances = json.loads(Path(source, "annotations/instances_train2017.json").read_bytes())
    instances["images"] = instances["images"][:count]
    kept = {image["id"] for image in instances["images"]}
    instances["annotations"] = [record for record in instances["annotations"] if record["image_id"] in kept]
    Path(folder).mkdir(parents=True)
    Path(folder, "instances.json").write_text(json.dumps(instances))


def made_up_captions(folder, count):
    """A caption and nine boxes on each image."""
    images = [{"id": number, "file_name": f"{number}.jpg", "width": 99, "height": 99} for number in range(count)]
    boxes = [{"id": n, "image_id": n // 9, "bbox": [n % 9, 0, 9, 9], "category_id": 1} for n in range(9 * count)]
    captions = [{"image_id": number, "caption": f"a dog with {number % 50} spots"} for number in range(count)]
    Path(folder).mkdir(parents=True)
    for name, annotations in (("instances_train.json", boxes), ("captions_train.json", captions)):
        contents = {"images": images, "categories": [{"id": 1, "name": "dog"}], "annotations": annotations}
        Path(folder, name).write_text(json.dumps(contents))


def narrow_encoder(folder):
    """A random one-layer BERT of width 16 with the usual vocabulary, so cheap that the cost of the data shows."""
    from transformers import AutoTokenizer, BertConfig, BertModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    BertModel(BertConfig(**sizes)).save_pretrained(folder)
    AutoTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2").save_pretrained(folder)
