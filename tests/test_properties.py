"""Seeded random datasets and batches, checked against what they were made from."""

import csv
import json
import pickle
import random

import numpy as np
import pytest
import torch
from helpers import examples_in
from made_up import random_model, random_samples
from PIL import Image

from vlg.model import RECIPES
from vlg.model.parcel import Parcel
from vlg.model.refer.batch import collate
from vlg.pipeline import UserError, extract_rois
from vlg.pipeline.readers import find_source, read_corpus
from vlg.workflows.scenes import draw_dataset
from vlg.workflows.task_scenes import draw_task_dataset

WORDS = ["dog", "café", "左", '"big"', "a,b", "x;y", "it's", "=1+1", "\\n", "#3", "NULL", "|"]
CONVENTIONS = {
    "x1 y1 x2 y2": lambda a, b, c, d: (a, b, c, d),
    "left top width height": lambda a, b, c, d: (a, b, c - a, d - b),
    "cx cy w h": lambda a, b, c, d: ((a + c) / 2, (b + d) / 2, c - a, d - b),
}


def random_dataset(generator, folder):
    """Pictures in `folder`, and for each its size and its objects: a box, a name and some sentences."""
    images = {}
    for number in range(generator.randint(1, 7)):
        size, objects = (generator.randint(20, 60), generator.randint(20, 60)), {}
        Image.new("L", size).save(folder / (name := f"é [{number}].png"))
        for _ in range(generator.randint(1, 5)):
            (x1, x2), (y1, y2) = (sorted(own / 4 for own in generator.sample(range(8, 4 * side), 2)) for side in size)
            count = generator.randint(not objects, 3)
            texts = [" ".join(generator.choices(WORDS, k=generator.randint(1, 6))) for _ in range(count)]
            objects.setdefault((x1, y1, x2, y2), (generator.choice(WORDS), texts))
        images[name] = size, generator.choice(["train", "val", "testA"]), objects
    return images


def expected_examples(images):
    return sorted(
        (name, split, text, list(box), [(kind, list(own)) for own, (kind, _) in objects.items()])
        for name, (_, split, objects) in images.items()
        for box, (_, texts) in objects.items()
        for text in texts
    )


@pytest.mark.parametrize("seed", range(24))
def test_a_table_comes_back_whatever_its_dialect_and_box_convention(tmp_path, seed):
    generator = random.Random(seed)
    images, columns = random_dataset(generator, tmp_path), generator.choice([*CONVENTIONS])
    as_fractions, rows = generator.random() < 0.3, [["image", "phrase", "name", "split", *columns.split()]]
    for name, (size, split, objects) in images.items():
        for box, (kind, texts) in objects.items():
            numbers = CONVENTIONS[columns](*np.divide(box, size * 2 if as_fractions else 1).tolist())
            rows += [[name, text, kind, split, *numbers] for text in texts or [""]]
    order, encoding = generator.sample(range(8), 8), generator.choice(["utf-8", "utf-8-sig", "utf-16"])
    with (tmp_path / "table.csv").open("w", encoding=encoding, newline="") as file:
        dialect = {"delimiter": generator.choice(",;\t"), "lineterminator": generator.choice(["\n", "\r\n"])}
        writer = csv.writer(file, **dialect, quoting=generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        writer.writerows([row[column] for column in order] for row in rows)
    extract_rois(tmp_path / "table.csv", backbone="none", boxes="annotated", workdir=tmp_path / "work")
    assert examples_in(tmp_path / "work") == expected_examples(images)


@pytest.mark.parametrize("seed", range(10))
def test_a_refer_folder_comes_back_from_either_store_at_any_shard_size(tmp_path, seed):
    generator = random.Random(seed)
    images, refs = random_dataset(generator, tmp_path), []
    coco = {"images": [], "annotations": [], "categories": [{"id": n, "name": own} for n, own in enumerate(WORDS)]}

    def an_id(number):
        return generator.choice([int, str, float])(number)

    for number, (name, (size, split, objects)) in enumerate(images.items()):
        coco["images"].append({"id": an_id(number), "file_name": name, "width": size[0], "height": size[1]})
        for box, (kind, texts) in objects.items():
            own, bbox = len(coco["annotations"]), CONVENTIONS["left top width height"](*box)
            ids = {"id": an_id(own), "image_id": an_id(number), "category_id": an_id(WORDS.index(kind))}
            coco["annotations"].append(ids | {"bbox": bbox})
            sentences = [{"sent_id": 0, "sent": text} for text in texts]
            refs.append({"ann_id": an_id(own), "image_id": an_id(number), "split": split, "sentences": sentences})
    generator.shuffle(refs)
    (tmp_path / "refs(unc).p").write_bytes(pickle.dumps(refs, generator.randint(0, 5)))
    (tmp_path / "instances.json").write_text(json.dumps(coco))
    options = {"store": generator.choice(["hdf5", "zarr"]), "shard_size": generator.randint(1, 9)}
    extract_rois(tmp_path, backbone="none", workdir=tmp_path / "work", **options)
    assert examples_in(tmp_path / "work") == expected_examples(images)


def spoil(value, generator):
    """Drop, or give another type to, one thing somewhere inside it."""
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], dict | list) and value[key] and generator.random() < 0.85:
        spoil(value[key], generator)
    elif generator.random() < 0.2:
        del value[key]
    else:
        value[key] = generator.choice([None, "", "\ud800", "a\0", -1, 1e300, float("nan"), True, [], [[1]], {"a": 1}])


@pytest.mark.parametrize("layout", ["refer", "caption", "vqa", "gqa", "nlvr2"])
def test_a_spoilt_value_is_read_or_refused_and_never_crashes(tmp_path, layout):
    data, generator, refused = tmp_path / "data", random.Random(0), 0
    draw_dataset(data, {"train": 2}) if layout == "refer" else draw_task_dataset(data, layout, {"train": 2})
    for attempt in range(120):
        path = generator.choice(sorted(file for file in data.iterdir() if file.is_file()))
        clean = path.read_bytes()
        records = [pickle.loads(clean)] if path.suffix == ".p" else [*map(json.loads, clean.splitlines())]
        spoil(generator.choice(records), generator)
        path.write_bytes(
            pickle.dumps(records[0]) if path.suffix == ".p" else "\n".join(map(json.dumps, records)).encode()
        )
        try:
            extract_rois(data, backbone="none", boxes="annotated", workdir=tmp_path / str(attempt))
        except UserError:
            refused += 1
        path.write_bytes(clean)
    assert 20 < refused < 120 and read_corpus(find_source(data)).images


@pytest.mark.parametrize("seed", range(10))
def test_a_batch_holds_each_node_and_pair_once_in_its_own_example(seed):
    samples = random_samples(random_model(RECIPES["default"]), 1 + 3 * seed, seed)
    batch = Parcel.of(collate(samples, max_stretch=1 + seed / 4)).open(torch.device("cpu"))
    rectangles, lengths = batch.rectangles, [len(sample.edges) for sample in samples]
    owners = torch.repeat_interleave(torch.tensor(lengths))
    assert rectangles.slot_nodes[rectangles.node_slots].tolist() == list(range(sum(lengths)))
    assert (rectangles.padding_bias == 0).sum() == sum(lengths)
    assert all((block == block[:, :1]).all() for block in rectangles.blocks(owners[rectangles.slot_nodes]))
    pairs = [[i, j] for i, own in enumerate(owners.tolist()) for j in (owners == own).nonzero()[:, 0].tolist()]
    assert (batch.pairs.terms // 2).tolist() == pairs
    for row, sample in zip(batch.choices, samples, strict=True):
        own = row[row < len(batch.right)]
        regions = batch.node_sources[batch.candidate_nodes[own]] - len(batch.token_ids)
        assert batch.right[own].tolist() == sample.right.tolist()
        assert batch.boxes[regions].tolist() == sample.regions.boxes.tolist()
