"""Ready-made region features, in bottom-up attention's TSV or OSCAR's. Only one row is in memory at a time."""

import binascii
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..boxes import iou
from ..corpus import MAX_BOXES_PER_IMAGE, UNNAMED
from ..errors import UserError, blame
from ..files import read_text

BOM = b"\xef\xbb\xbf"
OSCAR_GEOMETRY = 6  # x1, y1, x2, y2, width and height as fractions, after the appearance
CLASS_NAMES = "objects_vocab.txt"
LAYOUTS = "bottom-up features with 6 or 10 columns, or OSCAR's with 2 or 3"
SAME_BOX_IOU = 0.9


@dataclass(frozen=True)
class Place:
    """Where a row starts."""

    path: Path
    offset: int
    line: int

    def fields(self) -> list[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return _split(file.readline())


@dataclass(frozen=True)
class FeatureRow:
    boxes: np.ndarray
    """[K, 4] as fractions of the image."""
    features: np.ndarray
    """[K, width]."""
    names: list[str]


def rows_of(path: Path) -> Iterator[tuple[str, Place]]:
    """Each row's key and place. An index beside the file may be stale, so the file itself is walked."""
    offset = 0
    with path.open("rb", buffering=2**20) as file:
        for number, line in enumerate(file, start=1):
            if key := line[: max(line.find(b"\t"), 0)].removeprefix(BOM).strip():
                yield key.decode(errors="replace"), Place(path, offset, number)
            offset += len(line)


def companions(path: Path) -> list[Path]:
    """The files beside a features file that hold its names."""
    labels = [path.with_name(name) for name in (path.name.replace("feature", "label"), "predictions.tsv")]
    found = [label for label in labels if label != path and label.is_file()][:1]
    return found + [names for names in [path.with_name(CLASS_NAMES)] if names.is_file()]


def read_row(place: Place, labels: Place | None) -> FeatureRow:
    with blame(f"{place.path}, line {place.line:,}"):
        fields = place.fields()
        if len(fields) not in _LAYOUTS:
            raise ValueError(f"it has {len(fields)} columns, and vlg reads {LAYOUTS}")
        row = _LAYOUTS[len(fields)](fields, place.path, labels)
        if len(row.boxes) > MAX_BOXES_PER_IMAGE:
            raise ValueError(f"it has {len(row.boxes):,} boxes, and the limit is {MAX_BOXES_PER_IMAGE:,}")
        if not (abs(row.features) <= np.finfo(np.float16).max).all() or not np.isfinite(row.boxes).all():
            raise ValueError("some of its numbers are not finite, or too large for float16")
        if (row.boxes[:, 2:] < row.boxes[:, :2]).any() or (abs(row.boxes) > 2).any():
            raise ValueError("its boxes are inverted, or far outside the image")
        return row


def _split(line: bytes) -> list[bytes]:
    return line.rstrip(b"\r\n").split(b"\t")


def _array(text: bytes | str, count: int, width: int = -1, dtype: Any = np.float32) -> np.ndarray:
    """[count, width]. Python 3 ports of the authors' script wrote b'...' around the text."""
    data = text.encode() if isinstance(text, str) else text
    values = np.frombuffer(binascii.a2b_base64(data[2:-1] if data.startswith(b"b'") else data), dtype)
    if not count and not len(values):
        return values.reshape(0, max(width, 0))
    if count < 1 or not len(values) or len(values) % count or width not in (-1, len(values) // count):
        raise ValueError(f"a column has {len(values):,} numbers, which does not fit its {count} boxes")
    return values.reshape(count, -1)


def _bottom_up(fields: list[bytes], _path: Path, _labels: Place | None) -> FeatureRow:
    _, width, height, count, boxes, features = fields
    size = np.array([float(width), float(height)] * 2, np.float32)
    if not (size > 0).all():
        raise ValueError("its image has no size")
    return FeatureRow(_array(boxes, int(count), 4) / size, _array(features, int(count)), [UNNAMED] * int(count))


def _lxmert(fields: list[bytes], path: Path, _labels: Place | None) -> FeatureRow:
    """Its height comes before its width."""
    key, height, width, classes, _, _, _, *rest = fields
    row, names = _bottom_up([key, width, height, *rest], path, None), _class_names(path.with_name(CLASS_NAMES))
    numbers = _array(classes, len(row.boxes), 1, np.int64).ravel().tolist()
    if not all(0 <= number < len(names) for number in numbers):
        raise ValueError(f"it has class numbers that {CLASS_NAMES} lacks")
    return FeatureRow(row.boxes, row.features, [names[number] for number in numbers])


def _class_names(path: Path) -> list[str]:
    if not path.is_file():
        raise UserError(f"Ten-column features number their classes. Put bottom-up attention's list of them at {path}.")
    return _read_class_names(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _read_class_names(path: Path, _changed: int) -> list[str]:
    """A line lists a class's synonyms."""
    return [line.partition(",")[0].strip() for line in read_text(path).splitlines()]


def _oscar(fields: list[bytes], _path: Path, labels: Place | None) -> FeatureRow:
    if len(fields) == 2:
        record = json.loads(fields[1])
        vectors = _array(record["features"], int(record["num_boxes"]))
    else:
        vectors = _array(fields[2], int(fields[1]))
    if len(vectors) == 0:
        return FeatureRow(np.zeros((0, 4), np.float32), vectors, [])
    features, boxes, sides = np.split(vectors, [-OSCAR_GEOMETRY, -2], axis=1)
    # This also catches a wrong count of boxes, which would pass for another width.
    if not features.size or not np.allclose(boxes[:, 2:] - boxes[:, :2], sides, atol=0.02):
        raise ValueError(f"its {len(vectors)} vectors of {vectors.shape[1]:,} numbers do not end in a box's six")
    return FeatureRow(boxes, features, _oscar_names(boxes, labels) if labels else [UNNAMED] * len(boxes))


def _oscar_names(boxes: np.ndarray, labels: Place) -> list[str]:
    """Tag i is not always region i, so tags are matched to regions by their rectangles."""
    with blame(f"{labels.path}, line {labels.line:,}"):
        record = json.loads(labels.fields()[1])
        objects = record["objects"] if isinstance(record, dict) else record
        names = [str(found["class"]).strip() for found in objects]
        if not objects or not all("rect" in found for found in objects):
            return names if len(names) == len(boxes) else [UNNAMED] * len(boxes)
        rects = np.array([found["rect"] for found in objects], np.float32)
        if isinstance(record, dict):
            sizes = np.array([[record["image_w"], record["image_h"]]], np.float32)
        else:  # the picture's size is not given: try what each region would imply, were it the first tag's
            sizes = rects[0, 2:] / boxes[:, 2:].clip(min=1e-6)
        tried = (iou(boxes[:, None] * np.tile(size, 2), rects) for size in sizes)
        overlaps = max(tried, key=lambda overlaps: overlaps.max(axis=1).sum())
        best = zip(overlaps.argmax(axis=1), overlaps.max(axis=1), strict=True)
        return [names[tag] if overlap >= SAME_BOX_IOU else UNNAMED for tag, overlap in best]


_LAYOUTS = {2: _oscar, 3: _oscar, 6: _bottom_up, 10: _lxmert}
