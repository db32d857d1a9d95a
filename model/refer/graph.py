"""The paper's message-passing network (equations 1 to 4 and 6), on packed pairs."""

from abc import ABC, abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..layers.encoder_shape import EncoderShape
from ..layers.linear import Linear, linear
from ..layers.packing import Pairs
from .architecture import GraphShape
from .pair_ops import pair_means, pair_outputs


class Graph(nn.Module, ABC):
    """What every graph has: stored edges come in, and node states and an attention mask go out."""

    def __init__(self, shape: GraphShape) -> None:
        super().__init__()
        self.shape = shape
        self.edge_input = nn.Linear(shape.edge_channels, shape.edge_width)

    def add_outputs(self, node_width: int, encoder: EncoderShape) -> None:
        self.node_output = Linear(node_width, encoder.width, bias=False)
        self.mask_output = nn.Linear(self.shape.edge_width, encoder.heads) if self.shape.mask_layers else None

    def start_at_zero(self) -> None:
        """Silence both outputs. Inside, weights are scaled to keep a signal's size, or nothing would reach them."""
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=module.in_features**-0.5)
        for output in filter(None, (self.node_output, self.mask_output)):
            nn.init.zeros_(output.weight)

    def forward(
        self, nodes: Tensor, edges: Tensor, pairs: Pairs, wanted: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """[nodes, width] and [pairs, D] -> what to add to the `wanted` nodes, or to all; the [pairs, heads] mask."""
        nodes, edges = self.pass_messages(nodes, edges, pairs, wanted)
        return self.node_output(nodes), None if self.mask_output is None else self.mask_output(edges)

    @abstractmethod
    def pass_messages(self, nodes: Tensor, edges: Tensor, pairs: Pairs, wanted: Tensor | None) -> tuple[Tensor, Tensor]:
        """The final states of the `wanted` nodes, and of all edges."""


def message_norm(shape: GraphShape, width: int) -> nn.Module:
    """As where the authors tried it: on each node's message, once that is gathered."""
    return nn.BatchNorm1d(width) if shape.batch_norm else nn.Identity()


class MlpGraph(Graph):
    """As in the authors' code, all layers share one set of weights and both updates are residual."""

    def __init__(self, shape: GraphShape, encoder: EncoderShape) -> None:
        super().__init__(shape)
        hidden, node, edge = shape.hidden_width, encoder.width, shape.edge_width
        # Nothing but the mask reads the last layer's edges.
        self.edge_updates = shape.layers if shape.mask_layers else shape.layers - 1
        self.message = Mlp(2 * node + edge, hidden, hidden, shape.message_width)
        # One each: running statistics shared by layers would fit none of them.
        self.message_norms = nn.ModuleList(message_norm(shape, shape.message_width) for _ in range(shape.layers))
        self.node_update = Mlp(shape.message_width + node, hidden, hidden, node)
        if self.edge_updates:
            self.shrink = Mlp(node, hidden, shape.shrunken_width)
            self.edge_update = Mlp(2 * shape.shrunken_width + edge, hidden, hidden, edge)
        self.add_outputs(node, encoder)

    def pass_messages(self, nodes: Tensor, edges: Tensor, pairs: Pairs, wanted: Tensor | None) -> tuple[Tensor, Tensor]:
        to_terms, message_from_edges, message_second, message_last = self.message.on_pairs(nodes.shape[1])
        update_first, update_second, update_last = self.node_update.weights()
        from_messages, from_own = update_first.tensor_split([self.shape.message_width], dim=1)
        # Layers see the wide nodes only through a few narrow readings, and change them only through `update_last`.
        # So it is the readings that are updated, and the nodes just once, at the end.
        readers = [to_terms, from_own, *(self.shrink.weights()[:1] if self.edge_updates else [])]
        reader = torch.cat(readers)
        readings, change_to_readings = linear(nodes, reader), reader @ update_last
        # The first layer's edges are a linear map of the stored ones, which are narrower: a cosine is one number.
        lift = torch.cat([self.edge_input.weight, self.edge_input.bias[:, None]], dim=1)
        stored = pad(edges, (0, 1), value=1)
        edges, changes = linear(stored, lift), []

        def reading_edges(weights: Tensor) -> tuple[Tensor, Tensor]:
            return (edges, weights) if changes else (stored, weights @ lift)

        for layer in range(self.shape.layers):
            if changes:
                readings = readings + linear(changes[-1], change_to_readings)
            terms, own, *half_shrunken = readings.split([len(weights) for weights in readers], dim=1)
            # The last linear layer commutes with the mean, so it runs per node and not per pair.
            hidden = pair_means(pairs, terms, *reading_edges(message_from_edges), message_second)
            messages = self.message_norms[layer](linear(hidden, message_last))
            if layer < self.edge_updates:
                to_terms, from_edges, *later = self.edge_update.on_pairs(self.shape.shrunken_width)
                terms = linear(self.shrink[1](half_shrunken[0].relu()), to_terms)
                change = pair_outputs(pairs, terms, *reading_edges(from_edges), *later)
                edges = torch.addcmul(edges, change, edges.detach().relu().sign_())  # only positive channels change
            changes.append(linear((own + linear(messages, from_messages)).relu_(), update_second).relu_())

        change = torch.stack(changes).sum(dim=0)
        if wanted is not None:
            nodes, change = nodes.index_select(0, wanted), change.index_select(0, wanted)
        return nodes + linear(change, update_last), edges


class Mlp(nn.ModuleList):
    """The weights of linear layers without biases, with ReLUs between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in pairwise(widths))

    def weights(self) -> list[Tensor]:
        return list(self.parameters())

    def on_pairs(self, node_width: int) -> list[Tensor]:
        """[h_i, h_j, e_ij] is never built: the first layer is A h_i + B h_j + C e_ij, and only C runs on pairs.

        Returns A above B, which give a node its two terms; then C and the later layers.
        """
        first, *later = self.weights()
        as_first, as_second, from_edges = first.tensor_split([node_width, 2 * node_width], dim=1)
        return [torch.cat([as_first, as_second]), from_edges, *later]
