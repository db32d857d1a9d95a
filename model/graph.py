"""The paper's message-passing network (equations 1 to 4 and 6), on packed pairs."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from .architecture import EncoderShape, GraphShape
from .packing import Pairs
from .pair_ops import pair_layers, row_means


class Graph(nn.Module):
    """As in the authors' code, all layers share one set of weights and both updates are residual."""

    def __init__(self, shape: GraphShape, encoder: EncoderShape) -> None:
        super().__init__()
        hidden, node, edge = shape.hidden_width, encoder.width, shape.edge_width
        self.shape = shape
        # Nothing but the mask reads the last layer's edges.
        self.edge_updates = shape.layers if shape.mask_layers else shape.layers - 1
        self.edge_input = nn.Linear(shape.edge_channels, edge)
        self.message = Mlp(2 * node + edge, hidden, hidden, shape.message_width)
        self.node_update = Mlp(shape.message_width + node, hidden, hidden, node)
        if self.edge_updates:
            self.shrink = Mlp(node, hidden, shape.shrunken_width)
            self.edge_update = Mlp(2 * shape.shrunken_width + edge, hidden, hidden, edge)
        self.node_output = nn.Linear(node, node, bias=False)
        self.mask_output = nn.Linear(edge, encoder.heads) if shape.mask_layers else None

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
        # The first layer's edges are a linear map of the stored ones, which are narrower: a cosine is one number.
        lift = torch.cat([self.edge_input.weight, self.edge_input.bias[:, None]], dim=1)
        stored = functional.pad(edges, (0, 1), value=1)
        edges = functional.linear(stored, lift)
        for layer in range(self.shape.layers):
            read = (edges, None) if layer else (stored, lift)
            # The last linear layer commutes with the mean, so it runs per node and not per pair.
            messages = self.message[-1](row_means(self.message.hidden_of_pairs(nodes, pairs, *read), pairs))
            if layer < self.edge_updates:
                change = self.edge_update[-1](self.edge_update.hidden_of_pairs(self.shrink(nodes), pairs, *read))
                edges = torch.addcmul(edges, change, edges.detach().relu().sign_())  # only positive channels change
            if wanted is not None and layer == self.shape.layers - 1:
                nodes, messages = nodes.index_select(0, wanted), messages.index_select(0, wanted)
            nodes = nodes + self.node_update(torch.cat([messages, nodes], dim=1))
        return self.node_output(nodes), None if self.mask_output is None else self.mask_output(edges)


class Mlp(nn.ModuleList):
    """Linear layers without biases, with ReLUs between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(nn.Linear(inputs, outputs, bias=False) for inputs, outputs in pairwise(widths))

    def forward(self, values: Tensor) -> Tensor:
        *hidden_layers, last = self
        for layer in hidden_layers:
            values = layer(values).relu_()
        return last(values)

    def hidden_of_pairs(self, nodes: Tensor, pairs: Pairs, edges: Tensor, lift: Tensor | None) -> Tensor:
        """The first two layers on [h_i, h_j, e_ij], which is never built: [pairs, hidden]. e is `lift` times `edges`.

        The first layer is A h_i + B h_j + C e_ij, and only C has to run on pairs.
        """
        first, second, _ = self.parameters()
        as_first, as_second, from_edges = first.tensor_split([nodes.shape[1], 2 * nodes.shape[1]], dim=1)
        terms = functional.linear(nodes, torch.cat([as_first, as_second])).view(2 * len(nodes), -1)
        if lift is not None:
            from_edges = from_edges @ lift
        return pair_layers(terms, edges.to(terms.dtype), from_edges.to(terms.dtype), second.to(terms.dtype), pairs)
