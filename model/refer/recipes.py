"""The recipes for referring expressions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from ...pipeline.edge_sets import ANY
from ...pipeline.edge_types import EDGE_TYPES
from ...pipeline.errors import listing
from ..base_recipe import BaseRecipe, Rule, load_among


@dataclass(frozen=True, kw_only=True)
class Recipe(BaseRecipe):
    """The defaults are the recipe `default`."""

    geometry_frequencies: int = 16
    """How many sinusoids encode each of a box's numbers. The paper's 256 drown out the region's features."""
    smooth_geometry: bool = True
    """Use only slow sinusoids. The paper's fast ones let a model learn boxes by heart."""
    box_jitter: float = 0.015
    """In training, the standard deviation of noise on each side of a box, as a fraction of the image."""
    region_gain: float = 0.05
    """How strongly a region's box and features enter its input at the start. 0.05 is as strongly as a word."""
    loss: Literal["softmax", "bce"] = "softmax"
    """One choice among an image's regions, or a yes or no for each."""

    graph: Literal["none", "input", "output"] = "input"
    """Whether the graph's node states are added before the encoder or after it."""
    edge_types: tuple[str, ...] = (ANY, "spatial")
    """The edge sets whose channels are joined, by type."""
    graph_update: Literal["mlp", "gated"] = "mlp"
    """The paper's MLPs, or GatedGCN."""
    graph_batch_norm: bool = False
    mask_layers: tuple[int, ...] = (0, 1)
    """The encoder layers, from 0, whose attention gets the edge mask."""
    graph_layers: int = 2
    graph_width: int = 32
    """The width of messages, of shrunken nodes and of the graph's hidden layers."""
    edge_width: int = 16
    graph_starts_at_zero: bool = True
    """Start with no contribution from the graph, so that it cannot hurt the pretrained encoder."""

    train_refs: int | None = None
    """Train on just this many refs, the first in the file."""
    mirror: bool = True
    """Half the time, show a sentence that says left or right in the mirror."""

    def _rules(self) -> list[Rule]:
        types = [ANY, *EDGE_TYPES]
        has_known_edges = 0 < len(self.edge_types) == len(set(self.edge_types).intersection(types))
        return [
            *super()._rules(),
            *self._at_least(1, "geometry_frequencies", "graph_layers", "graph_width", "edge_width", "train_refs"),
            *self._fractions("box_jitter"),
            ("edge_types", has_known_edges, f"some of {listing(types)}, each once"),
            ("region_gain", math.isfinite(self.region_gain), "a finite number"),
            ("mask_layers", all(layer >= 0 for layer in self.mask_layers), "layer numbers from 0"),
        ]


GRAPH_KEYS = "edge_types", "mask_layers", "edge_width", *(f.name for f in fields(Recipe) if f.name.startswith("graph_"))
"""Those that mean nothing without a graph."""

_PAPER = Recipe(
    encoder="google-bert/bert-base-uncased",
    layers=6,
    tags=False,
    geometry_frequencies=256,
    smooth_geometry=False,
    box_jitter=0.0,
    region_gain=0.0,
    loss="bce",
    graph="output",
    mask_layers=(0, 1),
    graph_layers=4,
    graph_width=128,
    edge_width=64,
    graph_starts_at_zero=False,
    mirror=False,
    new_weights_rate=None,
    epochs=12,
    learning_rate=5.12e-4,  # the authors' 8e-6 per sentence
    warmup=0.34,  # their 1,800 of about 5,300 steps
    dropout=0.1,
)

_BASELINE = replace(_PAPER, graph="none", mask_layers=())

TABLE_1 = {
    "baseline": _BASELINE,
    "glove-input": replace(_PAPER, edge_types=("glove",), graph="input", mask_layers=()),
    "glove-input-mask": replace(_PAPER, edge_types=("glove",), graph="input"),
    "glove-output-mask": replace(_PAPER, edge_types=("glove",)),
    "clip-input": replace(_PAPER, edge_types=("clip",), graph="input", mask_layers=()),
    "clip-input-mask": replace(_PAPER, edge_types=("clip",), graph="input"),
    "clip-output-mask": replace(_PAPER, edge_types=("clip",)),
}
CONTROLS = {
    "baseline-tags": replace(_BASELINE, tags=True),  # the names that only the paper's graph sees, with no graph
    "shuffled-output-mask": replace(_PAPER, edge_types=("clip-shuffled",)),  # the graph, with no word meanings
}
RECIPES = {
    "default": Recipe(),
    "large": Recipe(encoder="google-bert/bert-base-uncased", learning_rate=5e-5, new_weights_rate=5e-4, dropout=0.1),
    **TABLE_1,
    **CONTROLS,
}


def load_recipe(source: str | Path, settings: Mapping[str, object]) -> tuple[str, Recipe]:
    return load_among(RECIPES, source, settings)
