"""The paper's GloVe edges: one node's vector minus another's."""

from dataclasses import replace

import numpy as np

from ..ragged import Ragged
from .base import EdgeType, Ingredients, View


def _factors(ingredients: Ingredients) -> Ragged:
    """[N, width] per example, which holds all N² differences exactly."""
    vectors, nodes = ingredients.node_vectors()
    return nodes.look_up(vectors)


def _differences(stored: Ragged, view: View) -> np.ndarray:
    """Edge [i, j] is vector j minus vector i."""
    vectors = stored[view.example][view.nodes]
    return vectors[None, :] - vectors[:, None]


_GLOVE = EdgeType(_factors, _differences, "glove", lambda edges: np.linalg.norm(edges, axis=2), "distance")
TYPES = {"glove": _GLOVE, "glove-shuffled": replace(_GLOVE, shuffled=True)}
