"""Referring expressions: score every candidate region, and choose the best."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.encoder import Encoder
from ..refer.architecture import Architecture
from ..refer.batch import Batch
from ..refer.embeddings import Embeddings
from ..refer.gated_graph import GatedGraph
from ..refer.graph import MlpGraph
from ..refer.recipes import Recipe

INITIAL_SPREAD = 0.02  # BERT's
GRAPHS = {"mlp": MlpGraph, "gated": GatedGraph}


class ReferModel(nn.Module):
    """VL-BERT-Graph; with no graph, VL-BERT."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        encoder, graph = architecture.encoder, architecture.graph
        self.architecture = architecture
        self.embeddings = Embeddings(architecture)
        self.graph = GRAPHS[graph.update](graph, encoder) if graph else None
        self.encoder = Encoder(encoder, architecture.dropout, graph.mask_layers if graph else ())
        self.head = nn.Sequential(nn.Linear(encoder.width, encoder.width), nn.GELU(), nn.Linear(encoder.width, 1))

    def initialise(self, recipe: Recipe) -> None:
        """Starting values as the authors have them, or as the recipe says. Pretrained weights go over them."""
        for name, parameter in self.named_parameters():
            if name.endswith("bias") or "visual_norm" in name:  # BERT at first sees only what it knows
                nn.init.zeros_(parameter)
            elif "norm" in name:
                nn.init.ones_(parameter)
            elif name.startswith("head"):
                nn.init.xavier_uniform_(parameter)
            elif "geometry" in name or "appearance" in name:  # one linear layer over both
                bound = (self.embeddings.geometry.in_features + self.architecture.feature_width) ** -0.5
                nn.init.uniform_(parameter, -bound, bound)
            else:
                nn.init.normal_(parameter, std=INITIAL_SPREAD)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.reset_running_stats()
        nn.init.constant_(self.embeddings.region_visual_norm.weight, recipe.region_gain)
        if self.graph and recipe.graph_starts_at_zero:
            self.graph.start_at_zero()

    def forward(self, batch: Batch) -> Tensor:
        """-> [candidates] float32 logits."""
        nodes = self.embeddings(batch)
        added_after, edge_mask = 0, None
        if self.graph and self.graph.shape.joins == "input":
            added, edge_mask = self.graph(nodes, batch.edges, batch.pairs, None)
            nodes = nodes + added
        elif self.graph:
            added_after, edge_mask = self.graph(nodes, batch.edges, batch.pairs, batch.candidate_nodes)
        hidden = self.head[:-1](self.encoder(nodes, batch.rectangles, batch.candidate_nodes, edge_mask) + added_after)
        with torch.autocast(nodes.device.type, enabled=False):  # bfloat16 logits would often tie
            return self.head[-1](hidden.to(nodes.dtype)).squeeze(1)


def softmax_loss(logits: Tensor, batch: Batch) -> Tensor:
    """The negative log of the probability given to the right candidates together."""
    right_logits = logits.masked_fill(~batch.right, -math.inf)
    losses = _by_example(logits, batch).logsumexp(dim=1) - _by_example(right_logits, batch).logsumexp(dim=1)
    return losses.sum() * batch.example_weight


def bce_loss(logits: Tensor, batch: Batch) -> Tensor:
    """The paper's loss: binary cross-entropy, averaged over all the batch's candidates."""
    total = functional.binary_cross_entropy_with_logits(logits, batch.right.to(logits.dtype), reduction="sum")
    return total * batch.candidate_weight


LOSSES = {"softmax": softmax_loss, "bce": bce_loss}


def choose(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Per example, the best candidate's number and its share of a softmax over the candidates."""
    best, picks = shares(logits, batch).max(dim=1)
    return picks, best


def shares(logits: Tensor, batch: Batch) -> Tensor:
    """[examples, most K] a softmax over each example's candidates."""
    return _by_example(logits, batch).softmax(dim=1)


def _by_example(values: Tensor, batch: Batch) -> Tensor:
    """[candidates] -> [examples, most K], padded with -inf."""
    padded = functional.pad(values, (0, 1), value=-math.inf)
    return padded.index_select(0, batch.choices.flatten()).view_as(batch.choices)
