"""What MDETR's and the Hugging Face layouts share: they list only targets, so COCO's instances give the other boxes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..boxes import clip, from_xywh, iou
from ..corpus import Corpus, Example, Source
from ..errors import UserError
from ..pictures import COCO_FOLDERS
from .coco import read_instances

SAME_BOX_IOU = 0.95
_INSTANCES = "instances_train2014.json", "instances_train2017.json", "instances.json"


@dataclass(frozen=True, slots=True)
class Target:
    place: str
    """Where it is written, for messages."""
    image_id: str
    xywh: Sequence[float]
    split: str
    sentences: list[tuple[str, str]]
    """Each one's id and text."""


def joined_source(format: str, name: str, files: Sequence[Path], instances: Path | None) -> Source:
    near = list(files[0].parents)[:3]
    if instances is None:
        places = (
            root / inner / file
            for root in near
            for inner in (".", "annotations", "coco/annotations")
            for file in _INSTANCES
        )
        instances = next((place for place in places if place.is_file()), None)
    if instances is None or not instances.is_file():
        raise UserError(
            f"{files[0].name} lists only its targets. For the other boxes, give COCO's instances_train2014.json or "
            "instances_train2017.json with --instances."
        )
    roots = dict.fromkeys([*list(instances.parents)[:2], *near])
    return Source(format, name, (*files, instances), tuple(root / place for root in roots for place in COCO_FOLDERS))


def join(targets: Iterable[Target], instances: Path) -> Corpus:
    """A target is found by its box, as copies of these datasets renumber the annotations."""
    corpus = read_instances(instances)[0]
    images, refs, ref_counts = {image.id: image for image in corpus.images}, {}, Counter[str]()
    for target in targets:
        if (image := images.get(target.image_id)) is None:
            raise UserError(
                f"{target.place}: {instances} has no image {target.image_id}. Give another with --instances."
            )
        overlaps = iou(image.boxes, clip(from_xywh(np.array(target.xywh)), image.width, image.height))
        if not (overlaps >= SAME_BOX_IOU).any():
            raise UserError(
                f"{target.place}: {instances} has no box at x, y, width, height {list(target.xywh)} on image "
                f"{target.image_id}. Check that the two files belong together."
            )
        ref = target.split, image.id, int(overlaps.argmax())
        if ref not in refs:
            refs[ref] = ref_counts[target.split]
            ref_counts[target.split] += 1
        for sentence_id, text in target.sentences:
            image.examples.append(Example(sentence_id, target.split, text, image.boxes[ref[2]], refs[ref]))
    if not (described := [image for image in corpus.images if image.examples]):
        raise UserError("The dataset holds no sentences.")
    return Corpus(described, corpus.untidy, corpus.categories)
