"""Where the nodes and node pairs of a batch lie when nothing is padded.

Nodes are packed as [sum N, width] and pairs as [sum N², width]. Every index is made here, on the CPU, so that the
model only gathers and never has to ask the device for a size.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...pipeline.ragged import all_pairs, offsets_of, ranges

MAX_STRETCH = 1.5


def stretch_for(device: torch.device) -> float:
    """A GPU would rather have one large rectangle than several launches."""
    return MAX_STRETCH if device.type == "cpu" else np.inf


@dataclass(frozen=True)
class Tensors:
    """A record whose tensors, nested ones too, can be handled together."""

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        def apply(value: object) -> object:
            if isinstance(value, Tensors):
                return value.map(function)
            return function(value) if isinstance(value, Tensor) else value

        return replace(self, **{name: apply(value) for name, value in vars(self).items()})

    def tensors(self) -> list[Tensor]:
        """In the order in which `map` visits them."""
        found: list[Tensor] = []
        for value in vars(self).values():
            found += value.tensors() if isinstance(value, Tensors) else [value] * isinstance(value, Tensor)
        return found


def indices(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.int64, copy=False))


@dataclass(frozen=True)
class Rectangles(Tensors):
    """Attention alone needs padding. Examples of like length form a rectangle, whose cells are called slots."""

    shapes: tuple[tuple[int, int], ...]
    """(examples, length) of each rectangle."""
    slot_nodes: Tensor
    """[slots] the node in each slot. Padding repeats its example's last node."""
    padding_bias: Tensor
    """[slots] 0, or -inf for padding."""
    node_slots: Tensor
    """[nodes] the slot of each node."""
    slot_pairs: Tensor | None
    """[sum examples * length²] the pair behind each cell of each attention matrix."""

    @classmethod
    def of(cls, lengths: np.ndarray, max_stretch: float, with_pairs: bool) -> "Rectangles":
        """No example is padded to more than `max_stretch` times its length."""
        node_starts, pair_starts = offsets_of(lengths), offsets_of(lengths**2)
        shapes, nodes, real, pairs = [], [], [], []
        waiting = np.argsort(-lengths, kind="stable")
        while len(waiting):
            longest = int(lengths[waiting[0]])
            group, waiting = np.split(waiting, [np.count_nonzero(lengths[waiting] * max_stretch >= longest)])
            own_lengths = lengths[group, None]
            places = np.minimum(np.arange(longest), own_lengths - 1)  # [examples, longest]
            shapes.append((len(group), longest))
            nodes.append((node_starts[group, None] + places).ravel())
            real.append((np.arange(longest) < own_lengths).ravel())
            if with_pairs:
                row_starts = pair_starts[group, None] + places * own_lengths
                pairs.append((row_starts[:, :, None] + places[:, None, :]).ravel())

        slot_nodes, is_real = np.concatenate(nodes), np.concatenate(real)
        node_slots = np.empty(node_starts[-1], np.int64)
        node_slots[slot_nodes[is_real]] = np.flatnonzero(is_real)
        return cls(
            shapes=tuple(shapes),
            slot_nodes=indices(slot_nodes),
            padding_bias=torch.from_numpy(np.where(is_real, 0, -np.inf).astype(np.float32)),
            node_slots=indices(node_slots),
            slot_pairs=indices(np.concatenate(pairs)) if with_pairs else None,
        )

    def blocks(self, values: Tensor) -> list[Tensor]:
        """[slots, ...] -> per rectangle, [examples, length, ...]."""
        parts = values.split([examples * length for examples, length in self.shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]


@dataclass(frozen=True)
class Pairs(Tensors):
    """The ordered pairs (i, j) within each example, row by row. Node n has two terms: 2n as i and 2n + 1 as j."""

    first: Tensor
    """[pairs] i."""
    terms: Tensor
    """[pairs, 2] the terms of i and j."""
    term_pairs: Tensor
    """[2 * pairs] the pairs that use each term, term after term."""
    term_offsets: Tensor
    """[2 * nodes] where each term's pairs start."""
    row_offsets: Tensor
    """[nodes] where each node's row of pairs starts."""
    row_shares: Tensor
    """[nodes, 1] one over the length of that row."""

    @classmethod
    def of(cls, lengths: np.ndarray) -> "Pairs":
        first, second = all_pairs(lengths)
        row_lengths = np.repeat(lengths, lengths)
        row_offsets = offsets_of(row_lengths)[:-1]
        columns = ranges(np.zeros_like(lengths), lengths)  # each node's place in its example
        mirrored = row_offsets[second] + columns[first]  # the pair (j, i)
        term_pairs = np.empty(2 * len(first), np.int64)
        as_first = np.arange(len(first)) + row_offsets[first]
        term_pairs[as_first] = np.arange(len(first))
        term_pairs[as_first + row_lengths[first]] = mirrored
        return cls(
            first=indices(first),
            terms=indices(np.stack([2 * first, 2 * second + 1], axis=1)),
            term_pairs=indices(term_pairs),
            term_offsets=indices(offsets_of(np.repeat(row_lengths, 2))[:-1]),
            row_offsets=indices(row_offsets),
            row_shares=torch.from_numpy((1 / row_lengths[:, None]).astype(np.float32)),
        )
