"""The kinds of edge: what each is made from, how it is stored, and how a reader expands it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from . import spatial
from .errors import UserError, listing
from .ragged import Ragged, all_pairs, offsets_of
from .tables import Boxes, Names, Words
from .words import MARKERS, vector_key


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


def _cosines(ingredients: Ingredients) -> Ragged:
    """[N², 1] per example. One product of a shard's distinct vectors holds every pair that it needs."""
    vectors, nodes = ingredients.node_vectors()
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    if ingredients.crops is not None:  # every region has a vector of its own, so that product would be mostly waste
        cosines = np.concatenate([[], *(np.inner(unit[row], unit[row]).ravel() for row in nodes.rows())])
    else:
        first, second = all_pairs(nodes.lengths)
        cosines = (unit @ unit.T)[nodes.values[first], nodes.values[second]]
    return Ragged(cosines[:, None].astype(np.float32, copy=False), offsets_of(nodes.lengths**2))


def _select_pairs(stored: Ragged, view: View) -> np.ndarray:
    square = stored[view.example].reshape(view.stored_nodes, view.stored_nodes, -1)
    return square.take(view.nodes, axis=0).take(view.nodes, axis=1)


def _factors(ingredients: Ingredients) -> Ragged:
    """[N, width] per example, which holds all N² differences exactly."""
    vectors, nodes = ingredients.node_vectors()
    return nodes.look_up(vectors)


def _differences(stored: Ragged, view: View) -> np.ndarray:
    """Edge [i, j] is vector j minus vector i."""
    vectors = stored[view.example][view.nodes]
    return vectors[None, :] - vectors[:, None]


def _box_pairs(ingredients: Ingredients) -> Ragged:
    """[K², D] per image."""
    return spatial.spatial_edges(ingredients.boxes, ingredients.names)


def _among_regions(stored: Ragged, view: View) -> np.ndarray:
    """Zero wherever a word or a marker is at either end."""
    square = stored[view.image].astype(np.float32).reshape(view.regions, view.regions, -1)
    edges = np.zeros((len(view.nodes), len(view.nodes), square.shape[2]), np.float32)
    edges[-1 - view.regions : -1, -1 - view.regions : -1] = spatial.mirrored(square) if view.mirrored else square
    return edges


_CLIP = EdgeType(_cosines, _select_pairs, "clip", lambda edges: edges[..., 0], "cosine")
_GLOVE = EdgeType(_factors, _differences, "glove", lambda edges: np.linalg.norm(edges, axis=2), "distance")

EDGE_TYPES = {
    "clip": _CLIP,
    "glove": _GLOVE,
    "clip-image": replace(_CLIP, reads_crops=True),
    "spatial": EdgeType(
        _box_pairs, _among_regions, None, lambda edges: edges[..., spatial.CHANNELS.index("IoU")], "IoU"
    ),
    "clip-shuffled": replace(_CLIP, shuffled=True),
    "glove-shuffled": replace(_GLOVE, shuffled=True),
}


def edge_type(name: str) -> EdgeType:
    if name not in EDGE_TYPES:
        raise UserError(f"Unknown edge type {name!r}. The types are: {listing(list(EDGE_TYPES))}.")
    return EDGE_TYPES[name]
