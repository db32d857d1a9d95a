"""Word-tag-region triples, and the tensors that they are packed into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ...pipeline.ragged import Ragged, offsets_of
from ..layers.encoder import padding_biases
from ..layers.packing import MAX_STRETCH, Rectangles, Tensors, indices
from .architecture import CAPTION_SLOTS
from .items import Item, Picture

NEVER = 2**20  # a turn that no node waits for
WORD, GUESS, TAG = range(3)


@dataclass(slots=True)
class Triple:
    """Its nodes are its sentence, its guesses, its tags and its picture's regions, in that order."""

    sentence: list[int]
    """With [CLS] and [SEP]."""
    tags: list[int]
    """With a closing [SEP], unless there are none."""
    picture: Picture | None
    guesses: list[int] = field(default_factory=list)
    """A [MASK] for each position of a caption from 1 on. It sees only the tokens before it, and nothing sees it."""
    predicted: Sequence[int] = ()
    """The places, among its nodes, at which to predict a word."""
    targets: Sequence[int] = ()
    """Those words."""


@dataclass(frozen=True)
class TripleBatch(Tensors):
    """A picture's regions appear once, however many of the triples show it."""

    token_ids: Tensor
    positions: Tensor
    segments: Tensor
    features: Tensor
    """[regions, width]."""
    geometry: Tensor
    """[regions, 6]."""
    node_sources: Tensor
    """[nodes] rows of the tokens and the regions, stacked in that order."""
    rectangles: Rectangles
    turns: Tensor | None
    """For captions, [slots, 2]: the last turn that each sees, and the turn from which it is seen."""
    first_nodes: Tensor
    """[triples]."""
    word_nodes: Tensor
    word_targets: Tensor

    # What a task adds.
    alone: int = 0
    """How many of the last triples are a sentence or a picture alone, for the shortlist."""
    targets: Tensor | None = None
    weight: float = 1.0
    """This process's share of the loss, times the number of processes."""
    items: tuple[Item, ...] = ()

    def biases(self) -> list[Tensor] | None:
        """The sequence-to-sequence mask: per rectangle, [examples, 1, length, length]."""
        if self.turns is None:
            return None
        biases = []
        for turns, padding in zip(self.rectangles.blocks(self.turns), padding_biases(self.rectangles), strict=True):
            itself = torch.eye(turns.shape[1], dtype=torch.bool, device=turns.device)
            sees = (turns[:, None, :, 1] <= turns[:, :, None, 0]) | itself
            biases.append(torch.where(sees[:, None], padding, -torch.inf))
        return biases


def collate(triples: Sequence[Triple], causal: bool = False, max_stretch: float = MAX_STRETCH) -> TripleBatch:
    """With `causal`, sentences are captions: tags and regions never see them, and they do not see ahead."""
    numbers = {picture: n for n, picture in enumerate(dict.fromkeys(t.picture for t in triples if t.picture))}
    region_offsets = offsets_of([*(len(picture.geometry) for picture in numbers), 0])
    shown = np.array([numbers[triple.picture] if triple.picture else len(numbers) for triple in triples])
    sentences, guesses, tags = np.array([(len(t.sentence), len(t.guesses), len(t.tags)) for t in triples]).T
    token_counts, region_counts = sentences + guesses + tags, np.diff(region_offsets)[shown]
    token_offsets, zeros = offsets_of(token_counts), np.zeros_like(sentences)
    nodes = Ragged.side_by_side(
        [
            Ragged.counting(token_offsets[:-1], token_counts),
            Ragged.counting(token_offsets[-1] + region_offsets[shown], region_counts),
        ]
    )
    parts = (zeros, sentences), (zeros + 1, guesses), (zeros + CAPTION_SLOTS if causal else sentences, tags)
    positions = Ragged.side_by_side([Ragged.counting(*part) for part in parts]).values
    roles = np.repeat(np.tile(np.arange(3), len(triples)), np.column_stack([sentences, guesses, tags]).ravel())
    rectangles, turns = Rectangles.of(nodes.lengths, max_stretch, with_pairs=False), None
    if causal:  # tags and regions have turn 0, and the token at position p has turn p + 1
        sees = np.where(roles == TAG, 0, positions + (roles == WORD))
        seen = np.where(roles == GUESS, NEVER, sees)
        by_source = np.vstack([np.column_stack([sees, seen]), np.zeros((region_offsets[-1], 2), np.int64)])
        turns = indices(by_source[nodes.values[rectangles.slot_nodes.numpy()]])
    predicted = Ragged.from_lists([triple.predicted for triple in triples])
    token_ids = chain.from_iterable(part for t in triples for part in (t.sentence, t.guesses, t.tags))
    return TripleBatch(
        token_ids=indices(np.fromiter(token_ids, np.int64, token_offsets[-1])),
        positions=indices(positions),
        segments=indices(roles == TAG),
        features=_stacked([picture.features for picture in numbers]),
        geometry=_stacked([picture.geometry for picture in numbers]),
        node_sources=indices(nodes.values),
        rectangles=rectangles,
        turns=turns,
        first_nodes=indices(nodes.offsets[:-1]),
        word_nodes=indices(predicted.values + np.repeat(nodes.offsets[:-1], predicted.lengths)),
        word_targets=indices(np.fromiter(chain.from_iterable(triple.targets for triple in triples), np.int64)),
    )


def _stacked(rows: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(rows)) if rows else torch.empty(0, 0)
