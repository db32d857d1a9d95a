"""VL-BERT's input: words and regions as one sequence (Su et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.dropout import Dropout
from ..layers.linear import Linear, table
from .architecture import Architecture
from .batch import Batch

VALUES_PER_FREQUENCY = 8  # a sine and a cosine for each of a box's four numbers
PAPER_SCALES, SMOOTH_SCALES = (1, 1000), (15, 100)  # percent of the image per radian
SEGMENTS = 3  # BERT's two, and one for regions


def encode_geometry(boxes: Tensor, frequencies: int, smooth: bool) -> Tensor:
    """[R, 4] boxes as fractions -> [R, 8 * frequencies]: sines, then cosines, of the centre and the size."""
    low, high = boxes[:, :2], boxes[:, 2:]
    percentages = 100 * torch.cat([(low + high) / 2, high - low], dim=1)
    finest, coarsest = SMOOTH_SCALES if smooth else PAPER_SCALES
    wavelengths = finest * (coarsest / finest) ** (torch.arange(frequencies, device=boxes.device) / frequencies)
    angles = percentages[:, :, None] / wavelengths
    return torch.cat([angles.sin(), angles.cos()], dim=2).flatten(1)


class Embeddings(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape = architecture.encoder
        self.tags, self.frequencies = architecture.tags, architecture.geometry_frequencies
        self.smooth, self.jitter = architecture.smooth_geometry, architecture.box_jitter
        self.words: nn.Module = table(shape.vocabulary, shape.width)
        self.positions = table(shape.positions, shape.width)
        self.segments = table(SEGMENTS, shape.width)
        self.region_word = table(1, shape.width)  # stands where a region's word would
        self.end_word = table(1, shape.width)
        self.geometry = Linear(VALUES_PER_FREQUENCY * self.frequencies, shape.width)
        self.appearance = None
        if architecture.feature_width:
            self.appearance = Linear(architecture.feature_width, shape.width, bias=False)
        self.text_visual_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.region_visual_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.dropout = Dropout(architecture.dropout)

    def forward(self, batch: Batch) -> Tensor:
        """-> [nodes, width]."""
        boxes = batch.boxes
        if self.training and self.jitter:
            boxes = boxes + self.jitter * torch.randn_like(boxes)
        visual = self.geometry(self.dropout(encode_geometry(boxes, self.frequencies, self.smooth)))
        if self.appearance is not None:
            visual = visual + self.appearance(self.dropout(batch.features.to(visual.dtype)))
        visual = visual.relu().to(self.norm.weight.dtype)

        words, tag_pieces = self.words(torch.cat([batch.token_ids, batch.tag_ids])).tensor_split([len(batch.token_ids)])
        whole_images = self.text_visual_norm(visual.index_select(0, batch.whole_images))
        tokens = words + whole_images.index_select(0, batch.token_images)
        regions = self.region_visual_norm(visual) + self.region_word.weight
        if self.tags:
            regions = regions.index_add(0, batch.tag_regions, tag_pieces * batch.tag_shares)

        nodes = torch.cat([tokens, regions, self.end_word.weight]).index_select(0, batch.node_sources)
        return self.dropout(self.norm(nodes + self.positions(batch.positions) + self.segments(batch.segments)))

    def train_only(self, token_ids: Tensor) -> None:
        """Promise that no other tokens will be seen. Their rows would get no gradient, yet cost most of an update."""
        assert isinstance(self.words, nn.Embedding)
        self.words = _UsedRows(self.words.weight.detach(), token_ids)


class _UsedRows(nn.Module):
    """An embedding table with only some rows as parameters. It is saved as the whole table."""

    places: Tensor

    def __init__(self, table: Tensor, used: Tensor) -> None:
        super().__init__()
        self.table, self.used = table, used  # plain attributes, so they stay on the CPU
        self.rows = nn.Parameter(table[used])
        places = torch.full((len(table),), -1).index_copy_(0, used, torch.arange(len(used)))
        self.register_buffer("places", places, persistent=False)

    def forward(self, token_ids: Tensor) -> Tensor:
        return functional.embedding(self.places[token_ids], self.rows)

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        destination[f"{prefix}weight"] = self.table.index_copy(0, self.used, self.rows.detach().cpu())
