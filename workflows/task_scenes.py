"""Draw scenes of two shapes, with captions or questions in each benchmark's own layout.

Kinds are in the tags and colours only in the pixels, and answers are about as likely as their alternatives, so the text
alone tells little.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .scenes import KINDS, SIDE, Shape, paint, place_shapes

Scene = tuple[int, list[Shape]]
"""An image's id and its shapes, which are of two kinds."""

_OPENINGS = "", "there is ", "a picture of ", "we see ", "a drawing of "


def draw_task_dataset(folder: Path, task: str, scenes: dict[str, int], seed: int = 0) -> None:
    generator, images, annotations = random.Random(seed), [], []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for split, count in scenes.items():
        drawn = []
        for number in range(count):
            shapes = place_shapes(generator)[:2]
            while shapes[0].kind == shapes[1].kind:
                shapes = place_shapes(generator)[:2]
            image_id = len(images)
            name = {"gqa": f"{image_id}.jpg", "nlvr2": f"{split}/{split}-{number // 2}-0-img{number % 2}.png"}
            images.append(
                {"id": image_id, "file_name": name.get(task, f"{image_id:012d}.jpg"), "width": SIDE, "height": SIDE}
            )
            paint(shapes).save(folder / "images" / Path(images[-1]["file_name"]).name, quality=95)
            for shape in shapes:
                ids = {"id": len(annotations), "image_id": image_id, "category_id": KINDS.index(shape.kind)}
                annotations.append({**ids, "bbox": [shape.x, shape.y, shape.side, shape.side]})
            drawn.append((image_id, sorted(shapes, key=lambda shape: KINDS.index(shape.kind))))
        for name, text in _WRITERS.get(task, _captions)(split, drawn, generator).items():
            (folder / name).write_text(text)
    categories = [{"id": number, "name": kind} for number, kind in enumerate(KINDS)]
    (folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )


def _captions(split: str, scenes: list[Scene], _: random.Random) -> dict[str, str]:
    captions = [
        {"image_id": image_id, "caption": opening + " and ".join(f"a {s.colour} {s.kind}" for s in shapes)}
        for image_id, shapes in scenes
        for opening in _OPENINGS
    ]
    images = [{"id": image_id, "file_name": f"{image_id:012d}.jpg"} for image_id, _ in scenes]
    return {f"captions_{split}.json": json.dumps({"images": images, "annotations": captions})}


def _questions(scenes: list[Scene], generator: random.Random) -> list[dict[str, Any]]:
    asked = []
    for image_id, shapes in scenes:
        own = [(f"What colour is the {shape.kind}?", shape.colour, "other") for shape in shapes]
        [absent] = set(KINDS) - {shape.kind for shape in shapes}
        own += [
            (f"Is there a {generator.choice(shapes).kind}?", "yes", "yes/no"),
            (f"Is there a {absent}?", "no", "yes/no"),
        ]
        asked += [
            {
                "question_id": 10 * image_id + number,
                "image_id": image_id,
                "question": text,
                "answer": answer,
                "kind": kind,
            }
            for number, (text, answer, kind) in enumerate(own)
        ]
    return asked


def _vqa(split: str, scenes: list[Scene], generator: random.Random) -> dict[str, str]:
    asked = _questions(scenes, generator)
    questions = [{key: own[key] for key in ("question_id", "image_id", "question")} for own in asked]
    answers = [
        {"question_id": own["question_id"], "answer_type": own["kind"], "answers": [{"answer": own["answer"]}] * 10}
        for own in asked
    ]
    return {
        f"{split}_questions.json": json.dumps({"questions": questions}),
        f"{split}_annotations.json": json.dumps({"annotations": answers}),
    }


def _gqa(split: str, scenes: list[Scene], generator: random.Random) -> dict[str, str]:
    records = {
        own["question_id"]: {"imageId": str(own["image_id"]), "question": own["question"], "answer": own["answer"]}
        for own in _questions(scenes, generator)
    }
    return {f"{split}_questions.json": json.dumps(records)}


def _nlvr2(split: str, scenes: list[Scene], generator: random.Random) -> dict[str, str]:
    lines = []
    for group, pair in enumerate(zip(scenes[0::2], scenes[1::2], strict=False)):
        claims = []
        for side, (_, shapes) in zip(("left", "right"), pair, strict=True):
            [absent] = set(KINDS) - {shape.kind for shape in shapes}
            facts = {f"a {generator.choice(shapes).kind}": True, f"a {absent}": False}
            facts |= {f"something {own}": any(shape.colour == own for shape in shapes) for own in ("red", "blue")}
            claims += [(f"The {side} image has {what}.", truth) for what, truth in facts.items()]
        lines += [
            json.dumps({"identifier": f"{split}-{group}-0-{number}", "sentence": text, "label": str(truth)})
            for number, (text, truth) in enumerate(claims)
        ]
    return {f"{split}.json": "\n".join(lines)}


_WRITERS: dict[str, Callable[[str, list[Scene], random.Random], dict[str, str]]] = {
    "vqa": _vqa,
    "gqa": _gqa,
    "nlvr2": _nlvr2,
}
