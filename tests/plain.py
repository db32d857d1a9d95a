"""VL-BERT-Graph the textbook way: padded, with [h_i, h_j, e_ij] built for every pair, on PyTorch's own encoder layer.

The tests hold the real model to its outputs and gradients, and the benchmarks time it as the baseline.
"""

import re
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence


@dataclass
class PaddedBatch:
    token_ids: torch.Tensor  # [B, T]
    token_mask: torch.Tensor  # [B, T]
    boxes: torch.Tensor  # [B, K, 4]
    features: torch.Tensor  # [B, K, F]
    tag_ids: torch.Tensor  # [B, K, L]
    tag_mask: torch.Tensor  # [B, K, L]
    region_mask: torch.Tensor  # [B, K]
    right: torch.Tensor  # [B, K]
    edges: torch.Tensor | None  # [B, N, N, D]

    def map(self, function):
        return PaddedBatch(*(value if value is None else function(value) for value in vars(self).values()))


def pad(samples):
    def stack(arrays):
        return pad_sequence([torch.as_tensor(array) for array in arrays], batch_first=True)

    regions = [sample.regions for sample in samples]
    tag_lengths = stack([image.tag_lengths for image in regions])
    tag_mask = torch.arange(max(int(tag_lengths.max()), 1)) < tag_lengths[..., None]
    tag_ids = torch.zeros(tag_mask.shape, dtype=torch.long)
    tag_ids[tag_mask] = torch.cat([torch.as_tensor(image.tag_ids).long() for image in regions])
    edges = None
    if samples[0].edges is not None:
        longest = max(len(sample.edges) for sample in samples)
        edges = torch.zeros(len(samples), longest, longest, samples[0].edges.shape[2])
        for row, sample in zip(edges, samples, strict=True):
            row[: len(sample.edges), : len(sample.edges)] = torch.as_tensor(sample.edges)
    return PaddedBatch(
        token_ids=stack([sample.token_ids for sample in samples]).long(),
        token_mask=stack([[True] * len(sample.token_ids) for sample in samples]),
        boxes=stack([image.boxes for image in regions]),
        features=stack([image.features for image in regions]).float(),
        tag_ids=tag_ids,
        tag_mask=tag_mask,
        region_mask=stack([[True] * len(image.boxes) for image in regions]),
        right=stack([sample.right for sample in samples]),
        edges=edges,
    )


class PlainEmbeddings(nn.Module):
    def __init__(self, architecture):
        super().__init__()
        shape, width = architecture.encoder, architecture.encoder.width
        self.tags, self.frequencies = architecture.tags, architecture.geometry_frequencies
        self.smooth = architecture.smooth_geometry
        self.words = nn.Embedding(shape.vocabulary, width)
        self.positions = nn.Embedding(shape.positions, width)
        self.segments = nn.Embedding(3, width)
        self.region_word = nn.Embedding(1, width)
        self.end_word = nn.Embedding(1, width)
        self.region = nn.Linear(8 * self.frequencies + architecture.feature_width, width)
        self.text_visual_norm = nn.LayerNorm(width, shape.norm_epsilon)
        self.region_visual_norm = nn.LayerNorm(width, shape.norm_epsilon)
        self.norm = nn.LayerNorm(width, shape.norm_epsilon)
        self.dropout = nn.Dropout(architecture.dropout)

    def forward(self, batch):
        """-> [B, N, H] nodes; [B, N] masks of the real nodes and of the regions."""
        x1, y1, x2, y2 = batch.boxes[batch.region_mask].unbind(-1)
        coordinates = 100 * torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], dim=-1)
        steps = torch.arange(self.frequencies, device=x1.device) / self.frequencies
        angles = coordinates[..., None] / (15 * (100 / 15) ** steps if self.smooth else 1000**steps)
        geometry = torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2)
        described = self.region(self.dropout(torch.cat([geometry, batch.features[batch.region_mask]], dim=-1))).relu()
        visual = batch.boxes.new_zeros(*batch.region_mask.shape, described.shape[1])
        visual[batch.region_mask] = described.to(visual.dtype)

        text = self.words(batch.token_ids) + self.text_visual_norm(visual[:, :1])
        regions = self.region_visual_norm(visual) + self.region_word.weight
        if self.tags:
            pieces = self.words(batch.tag_ids) * batch.tag_mask[..., None]
            regions = regions + pieces.sum(2) / batch.tag_mask.sum(2, keepdim=True).clamp(min=1)

        text_end = batch.token_mask.sum(1, keepdim=True)
        region_end = text_end + batch.region_mask.sum(1, keepdim=True)
        place = torch.arange(int(region_end.max()) + 1, device=text.device).expand(len(text), -1)
        is_text, is_region = place < text_end, (place >= text_end) & (place < region_end)
        nodes = text.new_zeros(*place.shape, text.shape[2])
        nodes[is_text] = text[batch.token_mask]
        nodes[is_region] = regions[batch.region_mask]
        nodes[place == region_end] = self.end_word.weight
        positions = torch.where(is_text, place, torch.where(is_region, text_end, text_end + 1))
        nodes = nodes + self.positions(positions) + self.segments(torch.where(is_text, 0, 2))
        return self.dropout(self.norm(nodes)), place <= region_end, is_region


def mlp(*widths):
    return nn.ModuleList(nn.Linear(widths[i], widths[i + 1], bias=False) for i in range(len(widths) - 1))


def through(layers, values):
    for layer in layers[:-1]:
        values = layer(values).relu()
    return layers[-1](values)


def with_both_ends(nodes, edges):
    """[B, N, H] and [B, N, N, E] -> [B, N, N, 2H + E]."""
    count = nodes.shape[1]
    return torch.cat([nodes[:, :, None].expand(-1, -1, count, -1), nodes[:, None].expand(-1, count, -1, -1), edges], -1)


def batch_norm(shape, width):
    return nn.BatchNorm1d(width) if shape.batch_norm else None


def on_real(norm, values, is_real):
    """Padding must not enter a batch's statistics."""
    return values if norm is None else values.index_put((is_real,), norm(values[is_real]))


class PlainGatedGraph(nn.Module):
    def __init__(self, shape, encoder):
        super().__init__()
        node, edge = shape.hidden_width, shape.edge_width
        self.edge_input, self.node_input = nn.Linear(shape.edge_channels, edge), nn.Linear(encoder.width, node)
        self.layers = nn.ModuleList(nn.Module() for _ in range(shape.layers))
        for layer in self.layers:
            layer.gate_terms, layer.gate_edges = nn.Linear(node, 2 * edge), nn.Linear(edge, edge, bias=False)
            layer.message, layer.update = nn.Linear(node, edge), nn.Linear(edge + node, node)
            layer.message_norm = batch_norm(shape, edge)
        self.node_output = nn.Linear(node, encoder.width, bias=False)
        self.mask_output = nn.Linear(edge, encoder.heads) if shape.mask_layers else None

    def forward(self, nodes, edges, is_real):
        nodes, edges = self.node_input(nodes), self.edge_input(edges)
        for layer in self.layers:
            as_i, as_j = layer.gate_terms(nodes).chunk(2, dim=-1)
            opening = as_i[:, :, None] + as_j[:, None] + layer.gate_edges(edges)
            gates = opening.sigmoid() * is_real[:, None, :, None]
            message = (gates * layer.message(nodes)[:, None]).sum(2) / (gates.sum(2) + 1e-6)
            nodes = nodes + layer.update(torch.cat([on_real(layer.message_norm, message, is_real), nodes], -1)).relu()
            edges = edges + opening.relu()
        return self.node_output(nodes), self.mask_output and self.mask_output(edges)


class PlainGraph(nn.Module):
    def __init__(self, shape, encoder):
        super().__init__()
        hidden, node, edge = shape.hidden_width, encoder.width, shape.edge_width
        self.edge_input = nn.Linear(shape.edge_channels, edge)
        self.message = mlp(2 * node + edge, hidden, hidden, shape.message_width)
        self.message_norms = nn.ModuleList(batch_norm(shape, shape.message_width) for _ in range(shape.layers))
        self.node_update = mlp(shape.message_width + node, hidden, hidden, node)
        self.shrink = mlp(node, hidden, shape.shrunken_width)
        self.edge_update = mlp(2 * shape.shrunken_width + edge, hidden, hidden, edge)
        self.node_output = nn.Linear(node, node, bias=False)
        self.mask_output = nn.Linear(edge, encoder.heads) if shape.mask_layers else None

    def forward(self, nodes, edges, is_real):
        edges = self.edge_input(edges)
        neighbours = is_real[:, None, :, None]
        for norm in self.message_norms:
            messages = through(self.message, with_both_ends(nodes, edges))  # equation 1
            message = (messages * neighbours).sum(2) / neighbours.sum(2)  # 2
            message = on_real(norm, message, is_real)
            change = through(self.edge_update, with_both_ends(through(self.shrink, nodes), edges))  # 4
            nodes = nodes + through(self.node_update, torch.cat([message, nodes], dim=-1))  # 3
            edges = edges + change * (edges > 0)
        return self.node_output(nodes), self.mask_output and self.mask_output(edges)  # 6


class PlainModel(nn.Module):
    def __init__(self, architecture):
        super().__init__()
        shape = architecture.encoder
        self.architecture = architecture
        self.embeddings = PlainEmbeddings(architecture)
        graph = architecture.graph
        self.graph = graph and (PlainGraph if graph.update == "mlp" else PlainGatedGraph)(graph, shape)
        self.layers = nn.ModuleList()
        for _ in range(shape.layers):
            sizes = shape.width, shape.heads, shape.feed_forward_width
            layer = nn.TransformerEncoderLayer(
                *sizes, architecture.dropout, "gelu", shape.norm_epsilon, batch_first=True
            )
            layer.dropout = nn.Identity()  # BERT has none inside the feed-forward block
            self.layers.append(layer)
        self.head = nn.Sequential(nn.Linear(shape.width, shape.width), nn.GELU(), nn.Linear(shape.width, 1))
        torch.backends.mha.set_fastpath_enabled(False)  # it would read the edge mask as yes or no

    def forward(self, batch):
        """-> [B, K] logits, -inf where there is no region."""
        graph = self.architecture.graph
        nodes, is_real, is_region = self.embeddings(batch)
        if graph:
            added, edge_mask = self.graph(nodes, batch.edges, is_real)
        if graph and graph.joins == "input":
            nodes = nodes + added
        padding = torch.zeros_like(is_real, dtype=nodes.dtype).masked_fill(~is_real, -torch.inf)
        for number, layer in enumerate(self.layers):
            is_masked = graph and number in graph.mask_layers
            nodes = layer(
                nodes, edge_mask.permute(0, 3, 1, 2).flatten(0, 1).to(padding) if is_masked else None, padding
            )  # 5
        if graph and graph.joins == "output":
            nodes = nodes + added
        logits = torch.full_like(batch.region_mask, -torch.inf, dtype=padding.dtype)
        logits[batch.region_mask] = self.head(nodes[is_region]).squeeze(-1).to(logits)
        return logits


def plain_loss(kind, logits, batch):
    if kind == "bce":
        real = batch.region_mask
        return functional.binary_cross_entropy_with_logits(logits[real], batch.right[real].to(logits))
    return -(logits.softmax(dim=1) * batch.right).sum(dim=1).log().mean()


_LAYER_NAMES = {
    "query_key_value.": "self_attn.in_proj_",
    "attention_output.": "self_attn.out_proj.",
    "attention_norm.": "norm1.",
    "expand.": "linear1.",
    "contract.": "linear2.",
    "output_norm.": "norm2.",
}


def plain_names(tensors):
    """The real model's weights, or their gradients, under the plain model's names."""
    tensors = dict(tensors)
    parts = [tensors.pop(f"embeddings.{part}.weight", None) for part in ("geometry", "appearance")]
    tensors["embeddings.region.weight"] = torch.cat([part for part in parts if part is not None], dim=1)
    tensors["embeddings.region.bias"] = tensors.pop("embeddings.geometry.bias")
    return {
        re.sub(r"encoder\.(layers\.\d+\.)(\w+\.)", lambda match: match[1] + _LAYER_NAMES[match[2]], name): tensor
        for name, tensor in tensors.items()
    }


def plain_copy(model):
    plain = PlainModel(model.architecture)
    plain.load_state_dict(plain_names(model.state_dict()))
    return plain


def worst_gradient_error(gradients, expected):
    """The largest relative error of any weight matrix's gradient; NaN if any is. Pooling would hide the small ones."""
    errors = [(gradients[name] - value).norm() / value.norm() for name, value in expected.items() if value.ndim == 2]
    return float(torch.stack(errors).max())
