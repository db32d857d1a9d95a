"""What shards hold. Each table is a set of arrays that can be read without the rest of its shard.

In the shapes, I counts a shard's images, E its examples, K an image's boxes and N an example's nodes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from .ragged import Ragged

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Table:
    """A field is an array, or ragged (`Ragged` or `list[str]`) and then stored as `name` and `name_offsets`."""

    @classmethod
    def array_names(cls) -> list[str]:
        ragged = [field.name for field in fields(cls) if field.type is not np.ndarray]
        return [field.name for field in fields(cls)] + [f"{name}_offsets" for name in ragged]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        values: dict[str, Any] = {}
        for field in fields(cls):
            value = arrays[field.name]
            if field.type is not np.ndarray:
                ragged = Ragged(value, arrays[f"{field.name}_offsets"])
                value = ragged if field.type is Ragged else ragged.to_strings()
            values[field.name] = value
        return cls(**values)

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        for name, value in vars(self).items():
            if isinstance(value, list):
                value = Ragged.from_strings(value)
            if isinstance(value, Ragged):
                arrays[f"{name}_offsets"], value = value.offsets, value.values
            arrays[name] = value
        return arrays


@dataclass(frozen=True)
class Boxes(Table):
    """Annotated objects in a corpus shard. In a region shard, the candidates: the whole image, then the objects."""

    image_sizes: np.ndarray
    """[I, 2] width and height, in the pixels that the boxes use."""
    boxes: Ragged
    """Per image, [K, 4]."""

    def fractions(self) -> Ragged:
        """The boxes as fractions of their image's width and height."""
        sizes = np.repeat(np.tile(self.image_sizes, 2), self.boxes.lengths, axis=0)
        return Ragged(self.boxes.values / sizes, self.boxes.offsets)


@dataclass(frozen=True)
class Names(Table):
    """The category name of each row of `Boxes`."""

    names: list[str]
    name_ids: Ragged
    """Per image, [K] indices into `names`."""


@dataclass(frozen=True)
class Features(Table):
    features: np.ndarray
    """[sum K, width] float16, a row for each row of `Boxes`."""


@dataclass(frozen=True)
class Words(Table):
    example_images: np.ndarray
    """[E] the image that each example is about."""
    words: list[str]
    word_ids: Ragged
    """Per example, its sentence as indices into `words`."""


@dataclass(frozen=True)
class Targets(Table):
    split_ids: np.ndarray
    """[E] indices into the splits that the shard's receipt counts."""
    target_boxes: np.ndarray
    """[E, 4]."""

    def rows_of(self, split: str, splits: Iterable[str]) -> np.ndarray:
        return np.flatnonzero(self.split_ids == list(splits).index(split))


@dataclass(frozen=True)
class Refs(Table):
    ref_numbers: np.ndarray
    """[E] the number of each example's ref among its split's, in file order."""


@dataclass(frozen=True)
class Sentences(Table):
    sentence_ids: list[str]
    texts: list[str]


@dataclass(frozen=True)
class Labels(Table):
    """Only in the corpus of captions or questions."""

    labels: list[str]
    """Per example, a JSON object."""


@dataclass(frozen=True)
class Vectors(Table):
    strings: list[str]
    vectors: np.ndarray
    """[strings, width] float32."""


@dataclass(frozen=True)
class Edges(Table):
    edges: Ragged
    """In its edge type's layout: per example, [N², 1] pairs or [N, width] factors; or per image, [K², D]."""


def number_strings(rows: Iterable[Iterable[str]]) -> tuple[list[str], Ragged]:
    """The distinct strings in order of appearance, and the rows as indices into them."""
    numbers: dict[str, int] = {}
    ids = Ragged.from_lists([[numbers.setdefault(string, len(numbers)) for string in row] for row in rows])
    return list(numbers), ids
