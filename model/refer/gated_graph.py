"""GatedGCN (Bresson and Laurent, 2017), which the paper proposes as future work: edges gate the messages."""

import torch
from torch import Tensor, nn

from ..layers.encoder_shape import EncoderShape
from ..layers.packing import Pairs
from .architecture import GraphShape
from .graph import Graph, message_norm
from .pair_ops import row_sums, term_sums

GATE_EPSILON = 1e-6


class GatedGraph(Graph):
    """Nodes are narrowed once, so that they do not dwarf the edges. A message has a channel for each gate."""

    def __init__(self, shape: GraphShape, encoder: EncoderShape) -> None:
        super().__init__(shape)
        self.node_input = nn.Linear(encoder.width, shape.hidden_width)
        self.layers = nn.ModuleList(
            _Layer(shape, updates_edges=bool(shape.mask_layers) or number < shape.layers - 1)
            for number in range(shape.layers)
        )
        self.add_outputs(shape.hidden_width, encoder)

    def pass_messages(self, nodes: Tensor, edges: Tensor, pairs: Pairs, wanted: Tensor | None) -> tuple[Tensor, Tensor]:
        nodes, edges = self.node_input(nodes), self.edge_input(edges)
        for layer in self.layers:
            nodes, edges = layer(nodes, edges, pairs)
        return nodes if wanted is None else nodes.index_select(0, wanted), edges


class _Layer(nn.Module):
    def __init__(self, shape: GraphShape, updates_edges: bool) -> None:
        super().__init__()
        node, edge = shape.hidden_width, shape.edge_width
        self.updates_edges = updates_edges
        self.gate_terms = nn.Linear(node, 2 * edge)
        self.gate_edges = nn.Linear(edge, edge, bias=False)
        self.message = nn.Linear(node, edge)
        self.message_norm = message_norm(shape, edge)
        self.update = nn.Linear(edge + node, node)

    def forward(self, nodes: Tensor, edges: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor]:
        opening = term_sums(pairs, self.gate_terms(nodes)) + self.gate_edges(edges)
        gates = opening.sigmoid()
        sent = gates * self.message(nodes).index_select(0, pairs.terms[:, 1] // 2)
        received = row_sums(pairs, sent) / (row_sums(pairs, gates) + GATE_EPSILON)
        nodes = nodes + self.update(torch.cat([self.message_norm(received), nodes], dim=1)).relu()
        return nodes, edges + opening.relu() if self.updates_edges else edges
