"""The sizes of the BERT that every task shares. Reading them needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class EncoderShape:
    vocabulary: int
    positions: int
    width: int
    layers: int
    heads: int
    feed_forward_width: int
    norm_epsilon: float = 1e-12

    @classmethod
    def of_bert(cls, config: Mapping[str, Any]) -> "EncoderShape":
        """From the keys of transformers' config.json."""
        return cls(
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
            width=config["hidden_size"],
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            feed_forward_width=config["intermediate_size"],
            norm_epsilon=config.get("layer_norm_eps", 1e-12),
        )
