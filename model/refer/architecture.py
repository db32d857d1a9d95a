"""The sizes and wiring of a VL-BERT-Graph: all that is needed to rebuild it around its weights."""

from dataclasses import dataclass
from typing import Any, Literal

from ..layers.encoder_shape import EncoderShape
from .recipes import Recipe


@dataclass(frozen=True, kw_only=True)
class GraphShape:
    joins: Literal["input", "output"]
    mask_layers: tuple[int, ...]
    layers: int
    edge_channels: int
    """The width of the stored edges: 1 for a cosine, 50 for a GloVe difference."""
    edge_width: int
    hidden_width: int
    message_width: int
    shrunken_width: int
    update: Literal["mlp", "gated"] = "mlp"
    batch_norm: bool = False


@dataclass(frozen=True, kw_only=True)
class Architecture:
    encoder: EncoderShape
    graph: GraphShape | None
    feature_width: int
    """0 with no backbone."""
    geometry_frequencies: int
    tags: bool
    dropout: float
    smooth_geometry: bool = False
    box_jitter: float = 0.0

    @property
    def max_pieces(self) -> int:
        """The longest sentence. [CLS], [SEP], the regions and [END] take four positions."""
        return self.encoder.positions - 4

    @classmethod
    def of(cls, recipe: Recipe, encoder: EncoderShape, feature_width: int, edge_channels: int) -> "Architecture":
        graph = None
        if recipe.graph != "none":
            graph = GraphShape(
                joins=recipe.graph,
                mask_layers=tuple(layer for layer in recipe.mask_layers if layer < encoder.layers),
                layers=recipe.graph_layers,
                edge_channels=edge_channels,
                edge_width=recipe.edge_width,
                hidden_width=recipe.graph_width,
                message_width=recipe.graph_width,
                shrunken_width=recipe.graph_width,
                update=recipe.graph_update,
                batch_norm=recipe.graph_batch_norm,
            )
        return cls(
            encoder=encoder,
            graph=graph,
            feature_width=feature_width,
            geometry_frequencies=recipe.geometry_frequencies,
            tags=recipe.tags,
            dropout=recipe.dropout,
            smooth_geometry=recipe.smooth_geometry,
            box_jitter=recipe.box_jitter,
        )

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Architecture":
        graph = saved["graph"] and GraphShape(**{**saved["graph"], "mask_layers": tuple(saved["graph"]["mask_layers"])})
        return cls(**{**saved, "encoder": EncoderShape(**saved["encoder"]), "graph": graph})
