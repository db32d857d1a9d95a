"""The sizes of the BERT that every task shares. Reading them needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class EncoderShape:
    vocabulary: int
    positions: int
    width: int
    layers: int
    heads: int
    feed_forward_width: int
    norm_epsilon: float = 1e-12
