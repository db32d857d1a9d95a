"""Look inside the model as it reads one example."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from ..tasks import refer
from .batch import collate
from .network import ReferModel
from .samples import Sample


@dataclass(frozen=True)
class Inspection:
    """N counts the example's nodes: its tokens, its K candidates and [END]."""

    tokens: list[str]
    scores: np.ndarray
    """[K]."""
    edges: np.ndarray | None
    """[N, N, D] as stored."""
    edge_mask: np.ndarray | None
    """[heads, N, N] what is added to the attention's scores."""
    attention: np.ndarray
    """[layers, heads, N, N] how much row i reads from column j."""


@torch.inference_mode()
def inspect(model: ReferModel, tokenizer_json: str, sample: Sample) -> Inspection:
    """In float32, wherever the model is."""
    device = model.head[0].get_parameter("weight").device
    batch, attention, masks = collate([sample]).map(lambda tensor: tensor.to(device)), [], []

    def before_layer(layer: Any, inputs: tuple[Any, ...]) -> None:
        nodes, _, [bias], _ = inputs
        attention.append(layer.attention_of(nodes, bias[0]).cpu().numpy())

    with ExitStack() as hooks:
        for layer in model.encoder.layers:
            hooks.enter_context(layer.register_forward_pre_hook(before_layer))
        if model.graph and model.graph.mask_output:
            hooks.enter_context(model.graph.mask_output.register_forward_hook(lambda *seen: masks.append(seen[2])))
        scores = refer.shares(model.eval()(batch), batch)[0].cpu().numpy()
    count, tokenizer = len(batch.positions), Tokenizer.from_str(tokenizer_json)
    return Inspection(
        tokens=[tokenizer.id_to_token(int(token)) or "?" for token in sample.token_ids],
        scores=scores,
        edges=sample.edges,
        edge_mask=masks[0].T.reshape(-1, count, count).cpu().numpy() if masks else None,
        attention=np.stack(attention),
    )
