"""The next word of many captions at once, from cached keys and values."""

from collections.abc import Collection, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from ..layers.encoder import Layer, padding_biases
from .items import Picture
from .reader import Reader
from .triples import Triple, collate

MAX_LENGTH = 20  # tokens, with [CLS] and [SEP]


class Decoder:
    """Each picture has `rows` captions under way, which share one cache: its tags and regions, and then a slot for
    each row at each step. Nothing in it is ever moved; a row's mask says which slots are its ancestors'.
    """

    def __init__(
        self,
        reader: Reader,
        pictures: Sequence[Picture],
        rows: int,
        more_ids: Collection[int] = (),
        length: int = MAX_LENGTH,
    ) -> None:
        """`more_ids` are pieces to offer beside those that the model was trained to predict."""
        self.model, self.vocabulary, self.device = reader.model, reader.task.vocabulary, reader.hardware.device
        self.pictures, self.rows, self.length, self.position = len(pictures), rows, length, 0
        assert self.model.word_head
        self.head = self.model.word_head
        self.ids = torch.cat([self.head.ids, self.head.ids.new_tensor([*more_ids])]).unique()
        """[V] the piece behind each column of the log-probabilities."""
        self._weight, self._bias = (
            own.to(reader.hardware.dtype) for own in self.head.rows(self.model.embeddings.words, self.ids)
        )
        self._layers = cast(list[Layer], list(self.model.encoder.layers))
        self._encode(reader, pictures)

    def columns_of(self, ids: Tensor | int) -> Tensor:
        return torch.searchsorted(self.ids, torch.as_tensor(ids, device=self.device))

    def step(self, tokens: Tensor, parents: Tensor | None = None) -> Tensor:
        """[pictures, rows] the newest pieces, and the rows that they follow -> [pictures, rows, V] log-probabilities.

        Each row runs two nodes: that piece, and a [MASK] after it. The next step overwrites the [MASK]'s slot.
        """
        rows, first = self.rows, self._context + self.position * self.rows
        if parents is not None:
            self._sees = self._sees.gather(1, parents[:, :, None].expand_as(self._sees))
        self._sees[:, :, first : first + rows] = itself = torch.eye(rows, dtype=torch.bool, device=self.device)
        sees = self._sees[:, None, :, : first + 2 * rows].repeat(1, 1, 2, 1)
        sees[:, :, rows:, first + rows :] = itself
        bias = torch.where(sees, 0.0, -torch.inf).to(self._cache.dtype)

        ids = torch.cat([tokens, torch.full_like(tokens, self.vocabulary.mask)], dim=1)  # [pictures, 2 * rows]
        positions = self.position + torch.arange(2, device=self.device).repeat_interleave(rows)
        nodes = self.model.embeddings.text(ids, positions, torch.zeros_like(positions))
        for layer, cache in zip(self._layers, self._cache, strict=True):
            parts = _by_head(layer.query_key_value(nodes.flatten(0, 1)).unflatten(0, ids.shape), layer.heads)
            cache[:, :, :, first : first + 2 * rows] = parts[1:]
            key, value = cache[:, :, :, : first + 2 * rows]
            attended = functional.scaled_dot_product_attention(parts[0], key, value, bias).transpose(1, 2).flatten(2)
            if layer is self._layers[-1]:
                nodes, attended = nodes[:, rows:], attended[:, rows:]
            nodes = layer.update(nodes.flatten(0, 1), attended.flatten(0, 1)).unflatten(0, nodes.shape[:2])
        self.position += 1
        return self.head(nodes.flatten(0, 1), self._weight, self._bias).log_softmax(dim=1).unflatten(0, tokens.shape)

    def _encode(self, reader: Reader, pictures: Sequence[Picture]) -> None:
        """Tags and regions never see the caption, so they are encoded once."""
        layers, shape = self._layers, self.model.architecture.encoder
        contexts = [Triple([], reader.task.triple([], picture).tags, picture) for picture in pictures]
        lengths = [len(own.tags) + len(picture.geometry) for own, picture in zip(contexts, pictures, strict=True)]
        self._context = max(lengths)
        slots = self._context + self.length * self.rows
        size = len(layers), 2, len(pictures), shape.heads, slots, shape.width // shape.heads
        self._cache = torch.zeros(size, dtype=reader.hardware.dtype, device=self.device)
        filled = torch.arange(slots, device=self.device) < torch.tensor(lengths, device=self.device)[:, None]
        self._sees = filled[:, None].repeat(1, self.rows, 1)
        if not self._context:
            return
        batch = reader.on_device(collate([own for own, n in zip(contexts, lengths, strict=True) if n], causal=True))
        nodes, rectangles, (owners, places) = self.model.embeddings(batch), batch.rectangles, filled.nonzero().T
        for layer, cache in zip(layers, self._cache, strict=True):
            projected = layer.query_key_value(nodes)
            cache.permute(1, 3, 0, 2, 4)[owners, places] = projected.unflatten(1, (3, shape.heads, -1))[:, 1:]
            if layer is not layers[-1]:
                attended = layer.attend(projected, rectangles, padding_biases(rectangles))
                nodes = layer.update(nodes, attended.index_select(0, rectangles.node_slots))


def _by_head(projected: Tensor, heads: int) -> Tensor:
    """[pictures, nodes, 3 * width] -> [3, pictures, heads, nodes, head width]."""
    return projected.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
