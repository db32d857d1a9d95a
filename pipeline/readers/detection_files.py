"""Someone else's detections: a COCO results file, or MAttNet's."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..boxes import from_xywh
from ..corpus import UNNAMED, Objects, text_id
from ..errors import blame
from ..files import read_json
from ..picture_names import image_finder
from .coco import checked_xywh

MIN_SCORE = 0.5
MAX_DETECTIONS = 100  # per image, the surest first


def read_detections(
    path: Path, images: Mapping[str, str], categories: Mapping[str, str] | None, min_score: float | None
) -> dict[str, Objects]:
    """The detections on `images`, which maps ids to file names, by image id and the surest first.

    COCO results list every guess however faint, so they get a `min_score` by default. MAttNet's are already chosen.
    With no `categories`, a category_id is one of COCO's own.
    """
    mend = "Give a JSON list of detections, each with an image_id and a bbox (COCO results) or a box (MAttNet)."
    with blame(f"Cannot read {path} as detections", mend):
        records = read_json(path)
        records = records["dets"] if isinstance(records, dict) else list(records)

    find_image = image_finder(images)
    found: dict[str, list[tuple[float, Any, str]]] = defaultdict(list)
    for number, record in enumerate(records, start=1):
        with blame(f"{path}, detection number {number:,}"):
            given = text_id(record.get("file_name") or record["image_id"])
            if (image_id := find_image(given)) is None:
                continue
            box, score = record["bbox" if "box" not in record else "box"], float(record.get("score", 1))
            box = checked_xywh([box[key] for key in "xywh"] if isinstance(box, dict) else box, "it")
            name = record.get("category_name") or (categories or _coco_categories()).get(
                text_id(record.get("category_id")), UNNAMED
            )
            if not math.isfinite(score):
                raise ValueError(f"its score is {score}")
            threshold = min_score if min_score is not None else MIN_SCORE * ("box" not in record)
            own = found[image_id]
            if score >= threshold:
                own.append((score, box, text_id(name).strip()))
    return {image_id: _surest(own) for image_id, own in found.items()}


@cache
def _coco_categories() -> dict[str, str]:
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    names = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]  # nothing is downloaded
    return {str(number): name for number, name in enumerate(names) if number and name != "N/A"}


def _surest(detections: list[tuple[float, Any, str]]) -> Objects:
    kept = sorted(detections, key=lambda detection: -detection[0])[:MAX_DETECTIONS]
    corners = from_xywh(np.array([box for _, box, _ in kept]).reshape(-1, 4))
    return Objects(corners, [name for _, _, name in kept], len(detections) - len(kept))
