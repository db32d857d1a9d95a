"""The paper's CLIP edges: the cosine of two nodes' vectors."""

from dataclasses import replace

import numpy as np

from ..ragged import Ragged, all_pairs, offsets_of
from .base import EdgeType, Ingredients, View

MOST_SHARED_PAIRS = 2**23  # past this, the one product or its indices would take gigabytes


def _cosines(ingredients: Ingredients) -> Ragged:
    """[N², 1] per example. One product of a shard's distinct vectors holds every pair that it needs."""
    vectors, nodes = ingredients.node_vectors()
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    # With crops, every region has a vector of its own, so that product would be mostly waste.
    if ingredients.crops is not None or max(len(unit) ** 2, (nodes.lengths**2).sum()) > MOST_SHARED_PAIRS:
        cosines = np.concatenate([unit[:0, 0], *(np.inner(unit[row], unit[row]).ravel() for row in nodes.rows())])
    else:
        first, second = all_pairs(nodes.lengths)
        cosines = (unit @ unit.T)[nodes.values[first], nodes.values[second]]
    return Ragged(cosines[:, None].astype(np.float32, copy=False), offsets_of(nodes.lengths**2))


def _select_pairs(stored: Ragged, view: View) -> np.ndarray:
    square = stored[view.example].reshape(view.stored_nodes, view.stored_nodes, -1)
    return square.take(view.nodes, axis=0).take(view.nodes, axis=1)


_CLIP = EdgeType(_cosines, _select_pairs, "clip", lambda edges: edges[..., 0], "cosine")
TYPES = {"clip": _CLIP, "clip-image": replace(_CLIP, reads_crops=True), "clip-shuffled": replace(_CLIP, shuffled=True)}
