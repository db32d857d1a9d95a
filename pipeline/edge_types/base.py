"""What an edge type is made from, and what it provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..ragged import Ragged
from ..tables import Boxes, Names, Words
from ..words import MARKERS, vector_key


@dataclass(frozen=True)
class Ingredients:
    """What one shard's edges can be made from."""

    words: Words
    boxes: Boxes
    names: Names
    look_up: Callable[[list[str]], np.ndarray]
    """The [strings, width] vectors of some strings."""
    crops: np.ndarray | None = None
    """[regions, width] the vectors of the regions' own pixels, to stand for them in place of their names'."""

    def node_vectors(self) -> tuple[np.ndarray, Ragged]:
        """[V, width] vectors, and each example's N nodes as rows of them: start, words, separator, regions, end."""
        words, names = self.words, self.names
        keys = [*MARKERS, *(word.lower() for word in words.words)]
        if self.crops is None:
            vectors, regions = self.look_up([*keys, *map(vector_key, names.names)]), names.name_ids
        else:
            vectors = np.concatenate([self.look_up(keys), self.crops])
            regions = Ragged(np.arange(len(self.crops)), names.name_ids.offsets)
        start, separator, end = (Ragged.constant(row, len(words.word_ids)) for row in range(len(MARKERS)))
        word_rows = words.word_ids.look_up(np.arange(len(MARKERS), len(keys)))
        region_rows = regions.take(words.example_images).look_up(np.arange(len(keys), len(vectors)))
        return vectors, Ragged.side_by_side([start, word_rows, separator, region_rows, end])


class View(NamedTuple):
    """The part of a shard's edges that a sample needs."""

    example: int
    image: int
    nodes: np.ndarray
    """[M] the stored node behind each of the sample's nodes. A word's pieces all repeat it."""
    stored_nodes: int
    regions: int
    mirrored: bool


@dataclass(frozen=True)
class EdgeType:
    connect: Callable[[Ingredients], Ragged]
    """What is stored."""
    expand: Callable[[Ragged, View], np.ndarray]
    """What is stored -> a sample's [M, M, D] edges."""
    vectors: str | None
    """The kind of word vector that it needs; None for edges between boxes alone."""
    show: Callable[[np.ndarray], np.ndarray]
    """[M, M, D] edges -> [M, M], for a heat map."""
    shown_as: str
    reads_crops: bool = False
    shuffled: bool = False
    """A control, in which every string gets some other string's vector."""
