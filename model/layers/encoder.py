"""BERT's encoder on packed nodes, with the paper's edge mask (equation 5)."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn import functional

from .dropout import Dropout
from .encoder_shape import EncoderShape
from .linear import Linear
from .packing import Rectangles

SHORT = 48  # nodes


class Encoder(nn.Module):
    def __init__(self, shape: EncoderShape, dropout: float, mask_layers: Collection[int] = ()) -> None:
        super().__init__()
        self.mask_layers = mask_layers
        self.layers = nn.ModuleList(Layer(shape, dropout) for _ in range(shape.layers))

    def forward(
        self,
        nodes: Tensor,
        rectangles: Rectangles,
        wanted: Tensor,
        edge_mask: Tensor | None = None,
        biases: list[Tensor] | None = None,
    ) -> Tensor:
        """[nodes, width] -> the final states of the `wanted` nodes.

        `edge_mask` is [pairs, heads]. `biases`, one for each rectangle, hide more than the padding.
        """
        padding = biases or padding_biases(rectangles)
        masked = padding if edge_mask is None else _edge_biases(edge_mask, rectangles, padding)
        for number, layer in enumerate(self.layers):
            is_last = number == len(self.layers) - 1
            own = masked if number in self.mask_layers else padding
            nodes = layer(nodes, rectangles, own, wanted if is_last else None)
        return nodes


class Layer(nn.Module):
    def __init__(self, shape: EncoderShape, dropout: float) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query_key_value = Linear(shape.width, 3 * shape.width)
        self.attention_output = Linear(shape.width, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.expand = Linear(shape.width, shape.feed_forward_width)
        self.contract = Linear(shape.feed_forward_width, shape.width)
        self.output_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.dropout = Dropout(dropout)

    def forward(self, nodes: Tensor, rectangles: Rectangles, biases: list[Tensor], wanted: Tensor | None) -> Tensor:
        attended = self.attend(self.query_key_value(nodes), rectangles, biases)
        slots = rectangles.node_slots
        if wanted is not None:  # from here on nodes no longer interact
            nodes, slots = nodes.index_select(0, wanted), slots.index_select(0, wanted)
        return self.update(nodes, attended.index_select(0, slots))

    def update(self, nodes: Tensor, attended: Tensor) -> Tensor:
        """All that follows attention."""
        nodes = self.attention_norm(nodes + self.dropout(self.attention_output(attended)))
        return self.output_norm(nodes + self.dropout(self.contract(self.expand(nodes, gelu=True))))

    def attention_of(self, nodes: Tensor, bias: Tensor) -> Tensor:
        """For one example alone, the [heads, N, N] weights that the fused kernel never shows."""
        query, key, _ = self.query_key_value(nodes).view(len(nodes), 3, self.heads, -1).permute(1, 2, 0, 3)
        return _weights(query, key, bias)

    def attend(self, projected: Tensor, rectangles: Rectangles, biases: list[Tensor]) -> Tensor:
        """[nodes, 3 * width] queries, keys and values -> [slots, width]."""
        outputs = []
        for block, bias in zip(
            rectangles.blocks(projected.index_select(0, rectangles.slot_nodes)), biases, strict=True
        ):
            parts = block.unflatten(2, (3, self.heads, -1)).permute(
                2, 0, 3, 1, 4
            )  # [3, examples, heads, length, width]
            # The CPU's fused kernel takes neither dropout nor a mask that learns, and is slow on short bfloat16 rows.
            if block.is_cpu and (self.training or (block.dtype == torch.bfloat16 and block.shape[1] <= SHORT)):
                query, key, value = parts.contiguous()
                output = self.dropout(_weights(query, key, bias)) @ value
            else:
                query, key, value = parts
                output = functional.scaled_dot_product_attention(
                    query, key, value, bias, self.dropout.p * self.training
                )
            outputs.append(output.transpose(1, 2).flatten(2).flatten(0, 1))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def _weights(query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
    return torch.add(bias, query @ key.mT, alpha=query.shape[-1] ** -0.5).softmax(dim=-1)


def padding_biases(rectangles: Rectangles) -> list[Tensor]:
    """Per rectangle, [examples, 1, 1, length]."""
    return [block[:, None, None] for block in rectangles.blocks(rectangles.padding_bias)]


def _edge_biases(edge_mask: Tensor, rectangles: Rectangles, padding: list[Tensor]) -> list[Tensor]:
    """Per rectangle, [examples, heads, length, length]."""
    assert rectangles.slot_pairs is not None
    cells = edge_mask.index_select(0, rectangles.slot_pairs)
    blocks = cells.split([examples * length**2 for examples, length in rectangles.shapes])
    return [
        block.view(examples, length, length, -1).permute(0, 3, 1, 2).contiguous() + bias
        for block, (examples, length), bias in zip(blocks, rectangles.shapes, padding, strict=True)
    ]
