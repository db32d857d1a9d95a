"""VL-BERT-Graph's embeddings, graph and head around the shared encoder."""

import torch
from torch import Tensor, nn

from ..layers.encoder import Encoder
from ..layers.linear import INITIAL_SPREAD
from .architecture import Architecture
from .batch import Batch
from .embeddings import Embeddings
from .gated_graph import GatedGraph
from .graph import MlpGraph
from .recipes import Recipe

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
