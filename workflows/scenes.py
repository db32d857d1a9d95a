"""Draw a dataset of coloured shapes in the REFER layout.

A shape's kind is its category name, its colour is only in the pixels, and its size and place are in its box. The
sentences need all three.
"""

import json
import pickle
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

SIDE = 128
GRID = 4  # cells along each side; shapes share no row or column, so "leftmost" and "above" are never close calls
CELL = SIDE // GRID
KINDS = "circle", "square", "triangle"
COLOURS = {"red": (220, 40, 40), "green": (40, 170, 60), "blue": (50, 80, 230), "yellow": (240, 210, 40)}
SIZES = {"small": (14, 18), "large": (26, 30)}  # pixels
BACKGROUND = 128, 128, 128
SENTENCES_PER_SHAPE = 5


@dataclass(frozen=True)
class Shape:
    kind: str
    colour: str
    size: str
    x: int
    y: int
    side: int


_EXTREMES: dict[str, Callable[[Shape], int]] = {
    "leftmost": lambda shape: shape.x,
    "rightmost": lambda shape: -shape.x,
    "highest": lambda shape: shape.y,
    "lowest": lambda shape: -shape.y,
}
_RELATIONS = {"left of": "leftmost", "right of": "rightmost", "above": "highest", "below": "lowest"}


def draw_dataset(folder: Path, scenes: dict[str, int], seed: int = 0) -> None:
    """Write `refs(unc).p`, `instances.json` and `images/`, with that many scenes in each split."""
    generator = random.Random(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    refs, sentence_count = [], 0
    for split in (split for split, count in scenes.items() for _ in range(count)):
        shapes, image_id = place_shapes(generator), len(images)
        images.append({"id": image_id, "file_name": f"scene_{image_id:05d}.png", "width": SIDE, "height": SIDE})
        paint(shapes).save(folder / "images" / images[-1]["file_name"])
        for shape in shapes:
            ids = {"image_id": image_id, "category_id": KINDS.index(shape.kind) + 1}
            annotation_id = len(annotations)
            annotations.append({"id": annotation_id, **ids, "bbox": [shape.x, shape.y, shape.side, shape.side]})
            sentences = [
                {"sent_id": number, "raw": text, "sent": text, "tokens": text.split()}
                for number, text in enumerate(_sentences(shape, shapes, generator), start=sentence_count)
            ]
            sentence_count += len(sentences)
            refs.append(
                {"ref_id": annotation_id, "ann_id": annotation_id, **ids, "split": split, "sentences": sentences}
            )
    categories = [{"id": number, "name": kind} for number, kind in enumerate(KINDS, start=1)]
    instances = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(instances))
    (folder / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=2))


def place_shapes(generator: random.Random) -> list[Shape]:
    shapes = []
    for column, row in zip(generator.sample(range(GRID), GRID), generator.sample(range(GRID), GRID), strict=True):
        size = generator.choice(list(SIZES))
        side = generator.randint(*SIZES[size])
        x, y = (cell * CELL + generator.randint(0, CELL - side) for cell in (column, row))
        shapes.append(Shape(generator.choice(KINDS), generator.choice(list(COLOURS)), size, x, y, side))
    return shapes


def paint(shapes: list[Shape]) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
    pen = ImageDraw.Draw(picture)
    for shape in shapes:
        left, top, right, bottom = shape.x, shape.y, shape.x + shape.side - 1, shape.y + shape.side - 1
        if shape.kind == "triangle":
            pen.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], COLOURS[shape.colour])
        else:
            (pen.ellipse if shape.kind == "circle" else pen.rectangle)(
                (left, top, right, bottom), COLOURS[shape.colour]
            )
    return picture


def _sentences(target: Shape, shapes: list[Shape], generator: random.Random) -> list[str]:
    """Some of the sentences that fit the target and no other shape."""
    plain, placed, related = [], [], []
    for noun, alike in _nouns(target, shapes):
        if len(alike) == 1:
            plain.append(f"the {noun}")
            continue
        placed += [f"the {word} {noun}" for word, key in _EXTREMES.items() if min(alike, key=key) is target]
        for anchor in shapes:
            if sum(other.kind == anchor.kind for other in shapes) == 1:
                for relation, extreme in _RELATIONS.items():
                    key = _EXTREMES[extreme]
                    if [shape for shape in alike if key(shape) < key(anchor)] == [target]:
                        related.append(f"the {noun} {relation} the {anchor.kind}")
    wanted = (plain, SENTENCES_PER_SHAPE - 2), (placed, 1), (related, 1)
    return [text for options, count in wanted for text in generator.sample(options, min(count, len(options)))]


def _nouns(target: Shape, shapes: list[Shape]) -> Iterator[tuple[str, list[Shape]]]:
    """Every way to name the target, such as "large shape" or "red circle", with the shapes that it fits."""
    for size in ("", target.size):
        for colour in ("", target.colour):
            for kind in ("", target.kind):
                alike = [
                    s for s in shapes if size in ("", s.size) and colour in ("", s.colour) and kind in ("", s.kind)
                ]
                yield " ".join(filter(None, (size, colour, kind or "shape"))), alike
