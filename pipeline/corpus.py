"""The one form that every reader produces."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

UNNAMED = ""  # the name of a box with no usable category, and of the whole image


@dataclass(frozen=True, slots=True)
class Example:
    """One sentence about an image."""

    id: str
    split: str
    text: str
    target: np.ndarray
    """[4] the box that the sentence describes."""
    ref: int
    """Its ref's number among the split's, in file order. A ref is one object, with all the sentences about it."""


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


@dataclass(frozen=True, slots=True)
class Corpus:
    images: list[Image]
    untidy: Counter[str]
    """How often each kind of imperfect annotation was met."""


@dataclass(frozen=True, slots=True)
class Source:
    """A dataset's annotation files, found but not yet read."""

    format: str
    name: str
    files: tuple[Path, ...]
    picture_folders: tuple[Path, ...]
    """Where its pictures usually are."""
