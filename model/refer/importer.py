"""Read the checkpoints of the VL-BERT and VL-BERT-Graph authors."""

import re
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from ...pipeline.errors import UserError, blame, listing
from ...pipeline.files import read_text
from ..foreign_keys import DROP, Rule, bert_layer_rules, check_fit, read_state, translate
from ..layers.encoder_shape import EncoderShape
from ..weights import Weights, empty_model, model_around
from .architecture import Architecture, GraphShape
from .embeddings import VALUES_PER_FREQUENCY
from .network import ReferModel

GEOMETRY_FREQUENCIES = 256


def _split_region_layer(weight: Tensor) -> Weights:
    geometry, appearance = weight.tensor_split([VALUES_PER_FREQUENCY * GEOMETRY_FREQUENCIES], dim=1)
    return {"embeddings.geometry.weight": geometry, "embeddings.appearance.weight": appearance}


_GNN = r"vlbert\.gnn\.(?:GNN_layers\.\d+\.)?"  # every layer repeats the same tensors
_GNN_MLPS = {
    "message_gen_network": "message",
    "node_update_network": "node_update",
    "edge_update_network": "edge_update",
}
_MLP_LAYERS = r"to_hidden", r"linears\.0", r"out"

RULES: list[Rule] = [
    (r"vlbert\.word_embeddings\.weight", "embeddings.words.weight"),
    (r"vlbert\.position_embeddings\.weight", "embeddings.positions.weight"),
    (r"vlbert\.token_type_embeddings\.weight", "embeddings.segments.weight"),
    (r"vlbert\.end_embedding\.weight", "embeddings.end_word.weight"),
    (r"object_linguistic_embeddings\.weight", "embeddings.region_word.weight"),
    (r"vlbert\.embedding_LayerNorm\.(weight|bias)", r"embeddings.norm.\1"),
    (r"vlbert\.visual_ln_text\.(weight|bias)", r"embeddings.text_visual_norm.\1"),
    (r"vlbert\.visual_ln_object\.(weight|bias)", r"embeddings.region_visual_norm.\1"),
    (r"image_feature_extractor\.obj_downsample\.1\.weight", _split_region_layer),
    (r"image_feature_extractor\.obj_downsample\.1\.bias", "embeddings.geometry.bias"),
    *bert_layer_rules(r"vlbert\."),
    # The graph.
    (r"vlbert\.edge_emb\.(weight|bias)", r"graph.edge_input.\1"),
    (r"vlbert\.gnn_weight\.weight", "graph.node_output.weight"),
    (r"vlbert\.gnn\.edge_mask_layer\.(weight|bias)", r"graph.mask_output.\1"),
    (rf"{_GNN}node_shrink_layer\.to_hidden\.weight", "graph.shrink.0.weight"),
    (rf"{_GNN}node_shrink_layer\.out\.weight", "graph.shrink.1.weight"),
    *(
        (rf"{_GNN}{theirs}\.{layer}\.weight", f"graph.{ours}.{number}.weight")
        for theirs, ours in _GNN_MLPS.items()
        for number, layer in enumerate(_MLP_LAYERS)
    ),
    # The head. A pre-training checkpoint has only its first layer, under another name.
    (r"(?:final_mlp\.0|vlbert\.mvrc_head\.transform)\.dense\.(weight|bias)", r"head.0.\1"),
    (r"final_mlp\.2\.(weight|bias)", r"head.2.\1"),
    # The CNN, since features are cached here; and what only pre-training uses.
    (r"image_feature_extractor\.(?:backbone|roi_head_feature_extractor|head)\..+", DROP),
    (r"vlbert\.(?:mlm_head|mvrc_head\.region_cls_pred|relationsip_head|pooler)\..+", DROP),
    (r"(?:object_mask_word|object_mask_visual|aux_text_visual)_embedding\.weight", DROP),
]

# Options of the authors' that change the arithmetic but leave no trace in the keys, and the values read here.
_ASSUMED = {"hidden_act": "gelu", "position_padding_idx": -1, "obj_pos_id_relative": True}


def read_checkpoint(path: Path, config_path: Path) -> tuple[ReferModel, list[str], list[str]]:
    """The model; the file's keys that it has no use for; and its own weights that the file leaves untrained."""
    with blame(f"Cannot read {config_path} as the authors' configuration", "It needs a NETWORK.VLBERT section."):
        config = dict(yaml.safe_load(read_text(config_path))["NETWORK"]["VLBERT"])
    if unusual := [key for key, value in _ASSUMED.items() if config.get(key, value) != value]:
        raise UserError(f"{config_path} changes {listing(unusual)}, and vlg implements only the authors' defaults.")
    state = read_state(path)
    weights, dropped = translate(state, RULES, str(path))

    untrained = []
    with blame(f"{path} does not fit {config_path}"):
        architecture = _architecture(weights, config)
        if "vlbert.mvrc_head.transform.dense.weight" in state and "head.2.weight" not in weights:
            untrained = ["head.2.weight", "head.2.bias"]
            weights |= {"head.2.weight": torch.zeros(1, architecture.encoder.width), "head.2.bias": torch.zeros(1)}
    check_fit(weights, empty_model(architecture).state_dict(), path, config_path)
    return model_around(architecture, weights), dropped, untrained


def _architecture(weights: Weights, config: dict[str, Any]) -> Architecture:
    """Widths come from the tensors, and the rest from the configuration, with the authors' defaults."""
    vocabulary, width = weights["embeddings.words.weight"].shape
    encoder = EncoderShape(
        vocabulary=vocabulary,
        positions=len(weights["embeddings.positions.weight"]),
        width=width,
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        feed_forward_width=config["intermediate_size"],
    )
    graph = None
    joins = config.get("gnn_type", "input" if "graph.edge_input.weight" in weights else "none")
    if joins in ("input", "output"):
        edge_width, edge_channels = weights["graph.edge_input.weight"].shape
        message_width, hidden_width = weights["graph.message.2.weight"].shape
        graph = GraphShape(
            joins=joins,
            mask_layers=tuple(map(int, re.findall(r"\d+", str(config.get("gnn_edge_mask_layers", "0,1"))))),
            layers=config.get("num_GNN_layers", 4),
            edge_channels=edge_channels,
            edge_width=edge_width,
            hidden_width=hidden_width,
            message_width=message_width,
            shrunken_width=len(weights["graph.shrink.1.weight"]),
        )
    feature_width = weights["embeddings.appearance.weight"].shape[1]
    dropout = config.get("hidden_dropout_prob", 0.1)
    return Architecture(
        encoder=encoder,
        graph=graph,
        feature_width=feature_width,
        geometry_frequencies=GEOMETRY_FREQUENCIES,
        tags=False,
        dropout=dropout,
    )
