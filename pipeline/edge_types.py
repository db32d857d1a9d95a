"""The kinds of edge: where their vectors come from, how they are stored, and how a reader expands them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .errors import UserError, listing
from .ragged import Ragged, all_pairs, offsets_of
from .word_models import WordModel, glove_vectors, sentence_vectors


@dataclass(frozen=True)
class EdgeType:
    default_model: str
    embed: Callable[[WordModel, list[str]], np.ndarray]
    connect: Callable[[np.ndarray, Ragged], Ragged]
    """([V, width] vectors, each example's N nodes as rows of them) -> what is stored per example."""
    expand: Callable[[np.ndarray, np.ndarray, int], np.ndarray]
    """(what is stored for one example, [M] of its nodes, N) -> their [M, M, D] edges."""


def _cosines(vectors: np.ndarray, nodes: Ragged) -> Ragged:
    """[N², 1] per example. One product of a shard's distinct strings holds every pair that it needs."""
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    first, second = all_pairs(nodes.lengths)
    cosines = (unit @ unit.T)[nodes.values[first], nodes.values[second]]
    return Ragged(cosines[:, None], offsets_of(nodes.lengths**2))


def _select_pairs(pairs: np.ndarray, nodes: np.ndarray, count: int) -> np.ndarray:
    square = pairs.reshape(count, count, -1)
    return square.take(nodes, axis=0).take(nodes, axis=1)


def _factors(vectors: np.ndarray, nodes: Ragged) -> Ragged:
    """[N, width] per example, which holds all N² differences exactly."""
    return nodes.look_up(vectors)


def _differences(factors: np.ndarray, nodes: np.ndarray, _count: int) -> np.ndarray:
    """Edge [i, j] is vector j minus vector i."""
    vectors = factors[nodes]
    return vectors[None, :] - vectors[:, None]


EDGE_TYPES = {
    "clip": EdgeType("sentence-transformers/clip-ViT-B-32", sentence_vectors, _cosines, _select_pairs),
    "glove": EdgeType("glove-wiki-gigaword-50", glove_vectors, _factors, _differences),  # Stanford's 6B, 50-d
}


def edge_type(name: str) -> EdgeType:
    if name not in EDGE_TYPES:
        raise UserError(f"Unknown edge type {name!r}. The types are: {listing(list(EDGE_TYPES))}.")
    return EDGE_TYPES[name]
