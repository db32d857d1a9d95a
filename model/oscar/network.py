"""OSCAR's embeddings and heads around the shared encoder."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers.dropout import Dropout
from ..layers.encoder import Encoder
from ..layers.linear import INITIAL_SPREAD, Linear, linear, table
from .architecture import OscarArchitecture
from .triples import TripleBatch

BOX_NUMBERS = 6
SHORTLIST_WIDTH = 256


@dataclass(frozen=True)
class Outputs:
    """In float32. Those that the model has no head for are empty."""

    classes: Tensor
    """[examples, classes] logits."""
    words: Tensor
    """[predicted, known pieces] logits."""
    vectors: Tensor
    """[alone, SHORTLIST_WIDTH] of unit length."""


class OscarEmbeddings(nn.Module):
    """The authors' one layer over 2,054 numbers is `appearance` plus `placement`."""

    def __init__(self, architecture: OscarArchitecture) -> None:
        super().__init__()
        shape, epsilon = architecture.encoder, architecture.region_norm_epsilon
        self.words, self.positions = table(shape.vocabulary, shape.width), table(shape.positions, shape.width)
        self.segments = table(2, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.appearance = self.placement = None
        if architecture.max_regions:
            self.placement = Linear(BOX_NUMBERS, shape.width)
            if architecture.feature_width:
                self.appearance = Linear(architecture.feature_width, shape.width, bias=False)
        self.region_norm = nn.LayerNorm(shape.width, epsilon) if epsilon and self.placement else nn.Identity()
        self.dropout = Dropout(architecture.dropout)

    def forward(self, batch: TripleBatch) -> Tensor:
        """-> [nodes, width]. Regions get neither a position nor a segment."""
        sources = self.text(batch.token_ids, batch.positions, batch.segments)
        if self.placement and batch.geometry.shape[1]:
            regions = self.placement(batch.geometry)
            if self.appearance:
                regions = regions + self.appearance(batch.features.to(regions.dtype))
            sources = torch.cat([sources, self.region_norm(regions.to(sources.dtype))])
        return self.dropout(sources.index_select(0, batch.node_sources))

    def text(self, token_ids: Tensor, positions: Tensor, segments: Tensor) -> Tensor:
        return self.norm(self.words(token_ids) + self.positions(positions) + self.segments(segments))


class WordHead(nn.Module):
    known: Tensor
    """[vocabulary] the pieces that it predicts among. The rest would be most of a small model's work."""

    def __init__(self, architecture: OscarArchitecture) -> None:
        super().__init__()
        shape = architecture.encoder
        self.transform, self.norm = Linear(shape.width, shape.width), nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))
        self.decoder = table(shape.vocabulary, shape.width) if architecture.word_head == "untied" else None
        self.register_buffer("known", torch.ones(shape.vocabulary, dtype=torch.bool))

    @cached_property
    def ids(self) -> Tensor:
        """First read once the model is on its device."""
        return self.known.nonzero()[:, 0]

    def columns_of(self, ids: Tensor) -> Tensor:
        return torch.searchsorted(self.ids, ids)

    def rows(self, words: nn.Embedding, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's weights and biases for those pieces."""
        weight = (self.decoder or words).weight
        return (weight, self.bias) if len(ids) == len(weight) else (weight.index_select(0, ids), self.bias[ids])

    def forward(self, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return linear(self.norm(functional.gelu(self.transform(states)).float()), weight, bias).float()


class OscarModel(nn.Module):
    def __init__(self, architecture: OscarArchitecture) -> None:
        super().__init__()
        self.architecture, width = architecture, architecture.encoder.width
        self.embeddings = OscarEmbeddings(architecture)
        self.encoder = Encoder(architecture.encoder, architecture.dropout)
        self.pooler = Linear(width, width) if architecture.classes else None
        self.classifier = _classifier(architecture) if architecture.classes else None
        self.shortlist = Linear(width, SHORTLIST_WIDTH) if architecture.shortlist else None
        self.word_head = WordHead(architecture) if architecture.word_head != "none" else None
        self.dropout = Dropout(architecture.dropout)

    def initialise(self) -> None:
        """Pretrained weights go over these."""
        for module in self.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if name == "bias" or isinstance(module, nn.LayerNorm):
                    nn.init.constant_(parameter, name != "bias")
                else:
                    nn.init.normal_(parameter, std=INITIAL_SPREAD)

    def states(self, batch: TripleBatch, wanted: Tensor) -> Tensor:
        return self.encoder(self.embeddings(batch), batch.rectangles, wanted, biases=batch.biases())

    def forward(self, batch: TripleBatch) -> Outputs:
        firsts = batch.first_nodes if self.pooler else batch.first_nodes[:0]
        states = self.states(batch, torch.cat([firsts, batch.word_nodes]))
        paired, alone, masked = states.tensor_split([len(firsts) - batch.alone, len(firsts)])
        classes = words = vectors = states.new_empty(0, 0)
        with torch.autocast(states.device.type, enabled=False):  # bfloat16 scores would often tie
            if self.pooler and self.classifier:
                pooled = self.dropout(self.pooler(paired).tanh())
                classes = self.classifier(pooled.unflatten(0, (-1, self.architecture.images_per_example)).flatten(1))
            if self.shortlist:
                vectors = functional.normalize(self.shortlist(alone), dim=1)
        if head := self.word_head:
            words = head(masked, *head.rows(self.embeddings.words, head.ids))
        return Outputs(classes, words, vectors)


def _classifier(architecture: OscarArchitecture) -> nn.Sequential:
    shape = architecture.encoder
    inputs, hidden = shape.width * architecture.images_per_example, shape.width * architecture.hidden_scale
    if not hidden:
        return nn.Sequential(Linear(inputs, architecture.classes))
    norm = [nn.LayerNorm(hidden, shape.norm_epsilon)] * architecture.hidden_norm
    return nn.Sequential(Linear(inputs, hidden), nn.ReLU(), *norm, Linear(hidden, architecture.classes))
