"""Read and edit REFER folders, and look inside workspaces."""

import json
import pickle
from contextlib import contextmanager
from pathlib import Path

from vlg.pipeline.tables import Boxes, Names, Sentences, Targets, Words
from vlg.pipeline.workspace import Workspace


def read_refer(folder):
    return pickle.loads((folder / "refs(unc).p").read_bytes()), json.loads((folder / "instances.json").read_bytes())


@contextmanager
def editing(folder):
    refs, instances = read_refer(folder)
    yield refs, instances
    (folder / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=2))
    (folder / "instances.json").write_text(json.dumps(instances))


def only_set(workdir, kind):
    [found] = Workspace(workdir).sets(kind)
    return found


def contents(workdir):
    """A checksum for every array of every shard, after checking that the stored arrays have them."""
    workspace = Workspace(workdir)
    sets = [workspace.corpus(), *(found for kind in ("regions", "vectors", "edges") for found in workspace.sets(kind))]
    assert all(shard.is_readable() for found in sets for shard in found.shards)
    return {found.folder: [shard.checksums for shard in found.shards] for found in sets}


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def _objects(shard):
    boxes, names = shard.read(Boxes).boxes, shard.read(Names)
    for own, numbers in zip(boxes.rows(), names.name_ids.rows(), strict=True):
        yield [
            (names.names[number], box) for number, box in zip(numbers, own.astype(float).round(3).tolist(), strict=True)
        ]


def examples_in(workdir=None):
    """Each example's file name, split, text and target, and its image's named boxes."""
    found = []
    for shard in Workspace(workdir).corpus().shards:
        objects, targets, splits = list(_objects(shard)), shard.read(Targets), list(shard.facts["splits"])
        boxes = targets.target_boxes.astype(float).round(3).tolist()
        for image, split, text, box in zip(
            shard.read(Words).example_images, targets.split_ids, shard.read(Sentences).texts, boxes, strict=True
        ):
            found.append((shard.facts["file_names"][image], splits[split], text, box, objects[image]))
    return sorted(found)


def regions_in(workdir=None):
    """By image id, the named candidates in the only region set."""
    objects = (own for shard in only_set(workdir, "regions").shards for own in _objects(shard))
    return dict(zip(Workspace(workdir).corpus().gathered("image_ids"), objects, strict=True))
