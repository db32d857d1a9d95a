"""The one form that every reader produces."""

import reprlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .boxes import clip

UNNAMED = ""  # the name of a box with no usable category, and of the whole image
UNSPLIT = ""  # the split of an example whose dataset has none
MAX_BOXES_PER_IMAGE = 1000  # COCO's fullest picture has 93
MAX_CHARACTERS = 10_000  # in a sentence, a name or an id
MAX_WORDS = 250  # in a sentence; RefCOCOg's longest has under 50
UNKNOWN_SIZE = 1, 1  # of an image that neither its dataset nor a picture gives one for, so that boxes are fractions
REFER = "refer"
CAPTION_TASKS = "caption", "retrieval", "pretrain"
_NO_TARGET = np.zeros(4, np.float32)


@dataclass(frozen=True, slots=True)
class Example:
    """One sentence about an image."""

    id: str
    split: str
    text: str
    target: np.ndarray = field(default_factory=lambda: _NO_TARGET)
    """[4] the box that the sentence describes."""
    ref: int = 0
    """Its ref's number among the split's, in file order. A ref is one object, with all the sentences about it.

    For OSCAR's tasks, its own place in the files.
    """
    label: str = ""
    """For OSCAR's tasks, a JSON object with any of `answers`, `type`, `domain` and `second_image`."""


@dataclass(frozen=True, slots=True)
class Image:
    id: str
    file_name: str
    width: float
    height: float
    boxes: np.ndarray
    """[K, 4] every annotated object, inside the picture."""
    names: list[str]
    examples: list[Example] = field(default_factory=list)
    follows: str | None = None
    """The id of the image whose sentences are about this one too. The two share a shard."""


@dataclass(frozen=True, slots=True)
class Corpus:
    images: list[Image]
    untidy: Counter[str]
    """How often each kind of imperfect annotation was met."""
    categories: dict[str, str] = field(default_factory=dict)
    """Names by id, for detections that give only ids."""


@dataclass(frozen=True, slots=True)
class Objects:
    """What was found in one image."""

    boxes: np.ndarray
    """[K, 4]."""
    names: list[str]
    dropped: int = 0


@dataclass(frozen=True, slots=True)
class Request:
    """What the user said about where a dataset is."""

    data: Path
    split_by: str | None
    instances: Path | None


@dataclass(frozen=True, slots=True)
class Source:
    """A dataset's annotation files, found but not yet read."""

    format: str
    name: str
    files: tuple[Path, ...]
    picture_folders: tuple[Path, ...]
    """Where its pictures usually are."""
    default_boxes: str = "annotated"
    """"detect" where only targets may be listed, which would make the choice trivial."""
    sized_by_pictures: bool = False
    """Whether the images' sizes are read from the pictures."""
    tasks: tuple[str, ...] = (REFER,)
    """Those that it can train, the usual one first."""
    instances: tuple[Path, ...] = ()
    """Those of `files` that only add boxes to captions or questions."""

    @property
    def annotations(self) -> list[Path]:
        return [file for file in self.files if file not in self.instances]


def tidy_boxes(corners: np.ndarray, names: list[str], width: float, height: float, untidy: Counter[str]) -> np.ndarray:
    """An image's [K, 4] boxes inside its picture, with what was imperfect counted."""
    if len(corners) > MAX_BOXES_PER_IMAGE:
        raise ValueError(f"it has {len(corners):,} boxes, and the limit is {MAX_BOXES_PER_IMAGE:,}")
    for name in set(names):
        checked_text(name)
    clipped = clip(corners, width, height)
    # x + w is rounded in the file, so a box that ends on the border can pass it by a hair.
    untidy["boxes clipped to their picture"] += int((abs(clipped - corners) > 0.011).any(axis=1).sum())
    untidy["boxes under one pixel, kept"] += int((clipped[:, 2:] - clipped[:, :2] < 1).any(axis=1).sum())
    untidy["boxes with no category name"] += names.count(UNNAMED)
    return clipped.astype(np.float32)


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise ValueError(f"it has {reprlib.repr(text)} where text belongs")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"{reprlib.repr(text)} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}")
    text.encode()  # fails on half a surrogate pair
    return text


def text_id(value: object) -> str:
    """Real files mix 42, "42" and, after a spreadsheet, 42.0."""
    if isinstance(value, int) or value is None:
        return str(value)
    if isinstance(value, float):
        return str(int(value) if value.is_integer() else value)
    return checked_text(value)
