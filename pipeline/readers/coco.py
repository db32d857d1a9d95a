"""COCO instances: images and their objects, with no sentences."""

import io
import reprlib
from collections import Counter
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import boxes
from ..corpus import UNNAMED, Corpus, Image, Request, Source, checked_text, text_id, tidy_boxes
from ..decoding import MAX_PIXELS
from ..errors import UserError, blame, listing
from ..files import read_json

FORMAT = "coco"
RANK = 2  # most other formats have instances beside them


def find(request: Request) -> Source | None:
    data = request.data
    if data.is_dir():
        files = sorted([*data.glob("instances*.json"), *data.glob("annotations/instances*.json")])
        others = sorted([*data.glob("*.json"), *data.glob("annotations/*.json")])
        files = files or [file for file in others if b'"bbox"' in file.read_bytes().replace(b"\0", b"")]
    else:
        files = [data] if data.suffix.lower() == ".json" else []
    if not files:
        return None
    if len(files) > 1:
        raise UserError(f"{data} holds several datasets. Give one of: {listing([str(file) for file in files])}.")
    [file] = files
    root = file.parent.parent if file.parent.name == "annotations" else file.parent
    subset = file.stem.removeprefix("instances_")
    folders = root / subset, root / "images" / subset, root / "images", root, root / f"{subset}.zip"
    return Source(FORMAT, f"{root.name} ({subset})", (file,), folders)


def read(source: Source) -> Corpus:
    return read_instances(source.files[0])[0]


def read_instances(path: Path) -> tuple[Corpus, dict[str, list[str]]]:
    """The images in the file, and for each image's id the annotation ids of its boxes."""
    from pycocotools.coco import COCO

    with blame(f"Cannot read {path} as COCO instances", "It needs `images` and `annotations` in COCO's layout."):
        coco = COCO()
        coco.dataset = _with_text_ids(read_json(path, _slimmed))
        with redirect_stdout(io.StringIO()):
            coco.createIndex()
    _check_ids(path, coco)

    names = {str(key): str(category.get("name") or UNNAMED).strip() for key, category in coco.cats.items()}
    untidy: Counter[str] = Counter()
    images, annotation_ids = [], {}
    for image_id, record in coco.imgs.items():
        annotations = coco.imgToAnns[image_id]
        with blame(f"{path}, image {image_id}"):
            images.append(_image(record, annotations, names, untidy))
            annotation_ids[image_id] = [text_id(annotation.get("id")) for annotation in annotations]
    return Corpus(images, +untidy, names), annotation_ids


def _slimmed(record: dict[str, Any]) -> dict[str, Any]:
    """An annotation as it is parsed, without its outline and the rest that would be most of the memory."""
    if "bbox" not in record or "image_id" not in record:
        return record
    box = tuple(box) if isinstance(box := record["bbox"], list) else box
    image_id, category_id = record["image_id"], record.get("category_id")
    return {"id": record.get("id"), "image_id": image_id, "category_id": category_id, "bbox": box}


def _with_text_ids(dataset: Any) -> Any:
    if dataset["annotations"] and not any("bbox" in annotation for annotation in dataset["annotations"]):
        raise ValueError("its annotations have no boxes")
    for record in (*dataset["images"], *dataset.setdefault("categories", [])):
        record["id"] = text_id(record["id"])
    shared_id = lru_cache(maxsize=1024, typed=True)(text_id)  # one string serves all the annotations that have it
    for annotation in dataset["annotations"]:
        annotation["image_id"] = shared_id(annotation["image_id"])
        annotation["category_id"] = shared_id(annotation.get("category_id"))
    return dataset


def _check_ids(path: Path, coco: Any) -> None:
    if not coco.imgs:
        raise UserError(f"{path} lists no images.")
    for kind in ("images", "categories"):
        for record in coco.dataset[kind]:
            if record != (coco.imgs if kind == "images" else coco.cats)[record["id"]]:
                raise UserError(f"{path} has two different {kind} with the id {record['id']}. Give each its own.")
    if strays := sorted(coco.imgToAnns.keys() - coco.imgs.keys()):
        raise UserError(f"{path} has annotations of images that it does not list: {listing(strays)}.")


def _image(record: Any, annotations: list[Any], category_names: dict[Any, str], untidy: Counter[str]) -> Image:
    width, height = float(record["width"]), float(record["height"])
    if not (0 < width <= MAX_PIXELS and 0 < height <= MAX_PIXELS):
        raise ValueError(f"its size is {width:g} x {height:g}")
    xywh = [checked_xywh(annotation.get("bbox"), f"annotation {annotation.get('id')}") for annotation in annotations]
    names = [category_names.get(annotation["category_id"], UNNAMED) for annotation in annotations]
    corners = tidy_boxes(boxes.from_xywh(np.array(xywh).reshape(-1, 4)), names, width, height, untidy)
    return Image(checked_text(record["id"]), checked_text(record["file_name"]), width, height, corners, names)


def checked_xywh(box: Any, owner: str) -> tuple[float, float, float, float]:
    try:
        x, y, width, height = map(float, () if isinstance(box, str) else box)
        if abs(x + y) < np.inf and 0 <= width < np.inf and 0 <= height < np.inf:
            return x, y, width, height
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"{owner} has the bbox {reprlib.repr(box)}, where x, y and a width and height of 0 or more are needed"
    )
