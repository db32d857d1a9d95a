"""Pack samples into the tensors that the model reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...pipeline.ragged import Ragged, offsets_of
from ..layers.packing import MAX_STRETCH, Pairs, Rectangles, Tensors, indices
from .samples import Sample

TEXT_SEGMENT, REGION_SEGMENT = 0, 2
PAIRS_AT_ONCE = {"cpu": 2**18, "cuda": 2**20}  # of nodes. 64 of RefCOCO's sentences have about 2**15


@dataclass(frozen=True)
class Batch(Tensors):
    """An image's regions appear once, however many of the batch's sentences are about it.

    A candidate is one region in one example.
    """

    token_ids: Tensor
    """[tokens]."""
    token_images: Tensor
    """[tokens] which image each token's sentence is about."""

    boxes: Tensor
    """[regions, 4] as fractions of the image."""
    features: Tensor
    """[regions, width]."""
    whole_images: Tensor
    """[images] each image's first region."""
    tag_ids: Tensor
    """[tag pieces]."""
    tag_regions: Tensor
    """[tag pieces] whose name each piece is part of."""
    tag_shares: Tensor
    """[tag pieces, 1] one over that name's length."""

    node_sources: Tensor
    """[nodes] rows of the tokens, the regions and one [END], stacked in that order."""
    positions: Tensor
    segments: Tensor
    rectangles: Rectangles
    pairs: Pairs | None
    edges: Tensor | None
    """[pairs, D]."""

    candidate_nodes: Tensor
    """[candidates]."""
    right: Tensor
    """[candidates] whether each counts as the target."""
    choices: Tensor
    """[examples, most K] each example's candidates, padded with the number of candidates."""
    example_weight: float
    """The factor that turns a sum over these examples into their part of a mean."""
    candidate_weight: float


def collate(samples: Sequence[Sample], max_stretch: float = MAX_STRETCH) -> Batch:
    image_numbers = {regions: number for number, regions in enumerate(dict.fromkeys(s.regions for s in samples))}
    images = list(image_numbers)
    example_images = np.array([image_numbers[sample.regions] for sample in samples])
    region_offsets = offsets_of([len(image.boxes) for image in images])
    tag_lengths = np.concatenate([image.tag_lengths for image in images])

    tokens = Ragged.from_arrays([sample.token_ids for sample in samples])
    token_counts, region_counts = tokens.lengths, np.diff(region_offsets)[example_images]
    lengths = token_counts + region_counts + 1
    node_sources = Ragged.side_by_side(
        [
            Ragged.counting(tokens.offsets[:-1], token_counts),
            Ragged.counting(len(tokens.values) + region_offsets[example_images], region_counts),
            Ragged.constant(len(tokens.values) + region_offsets[-1], len(samples)),
        ]
    )
    # Regions have no order: all share the position after the text, and [END] takes the next.
    places = Ragged.counting(np.zeros_like(lengths), lengths).values
    text_ends, is_end = np.repeat(token_counts, lengths), places == np.repeat(lengths - 1, lengths)
    candidate_nodes = np.flatnonzero((places >= text_ends) & ~is_end)

    columns = np.arange(region_counts.max())
    choices = offsets_of(region_counts)[:-1, None] + columns
    choices[columns >= region_counts[:, None]] = len(candidate_nodes)
    edges = [sample.edges.reshape(-1, sample.edges.shape[2]) for sample in samples if sample.edges is not None]
    return Batch(
        token_ids=indices(tokens.values),
        token_images=indices(np.repeat(example_images, token_counts)),
        boxes=torch.from_numpy(np.concatenate([image.boxes for image in images])),
        features=torch.from_numpy(np.concatenate([image.features for image in images])),
        whole_images=indices(region_offsets[:-1]),
        tag_ids=indices(np.concatenate([image.tag_ids for image in images])),
        tag_regions=indices(np.repeat(np.arange(len(tag_lengths)), tag_lengths)),
        tag_shares=torch.from_numpy(1 / np.repeat(tag_lengths, tag_lengths)[:, None].astype(np.float32)),
        node_sources=indices(node_sources.values),
        positions=indices(np.minimum(places, text_ends) + is_end),
        segments=indices(np.where(places < text_ends, TEXT_SEGMENT, REGION_SEGMENT)),
        rectangles=Rectangles.of(lengths, max_stretch, with_pairs=bool(edges)),
        pairs=Pairs.of(lengths) if edges else None,
        edges=torch.from_numpy(np.concatenate(edges)) if edges else None,
        candidate_nodes=indices(candidate_nodes),
        right=torch.from_numpy(np.concatenate([sample.right for sample in samples])),
        choices=indices(choices),
        example_weight=1 / len(samples),
        candidate_weight=1 / len(candidate_nodes),
    )
