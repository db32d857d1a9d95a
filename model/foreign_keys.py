"""Translate other projects' state dicts through tables of key patterns."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..pipeline.errors import UserError, blame, listing
from ..pipeline.hub import read_weights

DROP = None
Rule = tuple[str, str | Callable[[Tensor], dict[str, Tensor]] | None]
"""A pattern for a whole key, then the new key, a function that gives new keys and tensors, or DROP."""


def bert_layer_rules(prefix: str) -> list[Rule]:
    """One BERT layer as every project here stores it. `translate` joins the keys that end in a part's name."""
    parts = {
        r"attention\.self\.(query|key|value)": r"query_key_value.\3:\2",
        r"attention\.output\.dense()": r"attention_output.\3",
        r"attention\.output\.LayerNorm()": r"attention_norm.\3",
        r"intermediate\.dense()": r"expand.\3",
        r"output\.dense()": r"contract.\3",
        r"output\.LayerNorm()": r"output_norm.\3",
    }
    return [
        (rf"{prefix}encoder\.layer\.(\d+)\.{theirs}\.(weight|bias)", rf"encoder.layers.\1.{ours}")
        for theirs, ours in parts.items()
    ]


def bert_rules(prefix: str) -> list[Rule]:
    """A whole BERT as transformers stores it, with its pooler and its head for masked words."""
    return [
        (rf"{prefix}embeddings\.word_embeddings\.weight", "embeddings.words.weight"),
        (rf"{prefix}embeddings\.position_embeddings\.weight", "embeddings.positions.weight"),
        (rf"{prefix}embeddings\.token_type_embeddings\.weight", "embeddings.segments.weight"),
        (rf"{prefix}embeddings\.LayerNorm\.(weight|bias)", r"embeddings.norm.\1"),
        *bert_layer_rules(prefix),
        (rf"{prefix}pooler\.dense\.(weight|bias)", r"pooler.\1"),
        (r"cls\.predictions\.transform\.dense\.(weight|bias)", r"word_head.transform.\1"),
        (r"cls\.predictions\.transform\.LayerNorm\.(weight|bias)", r"word_head.norm.\1"),
        (r"cls\.predictions\.(?:decoder\.)?bias", "word_head.bias"),
    ]


def read_state(path: Path) -> dict[str, Tensor]:
    """The tensors of a PyTorch or safetensors file, under today's names."""
    with blame(f"Cannot read {path} as a checkpoint of weights alone"):
        contents = read_weights(path)
        state: Any = contents.get("state_dict", contents)
        old_names = {".gamma": ".weight", ".beta": ".bias"}
        return {
            re.sub(r"\.(gamma|beta)$", lambda match: old_names[match[0]], key.removeprefix("module.")): tensor
            for key, tensor in state.items()
        }


def check_fit(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], path: Path, config: Path) -> None:
    if missing := sorted(expected.keys() - weights.keys()):
        raise UserError(f"{path} lacks the tensors for: {listing(missing)}.")
    if misfits := [name for name in weights if name not in expected or expected[name].shape != weights[name].shape]:
        raise UserError(f"{path} has tensors that do not fit the model in {config}: {listing(misfits)}.")


def translate(state: Mapping[str, Tensor], rules: Sequence[Rule], source: str) -> tuple[dict[str, Tensor], list[str]]:
    """The float32 tensors under our names, and the keys dropped on purpose. A key with no rule is an error."""
    weights: dict[str, Tensor] = {}
    dropped, unexplained = [], []
    for key, tensor in state.items():
        matches = ((match, target) for pattern, target in rules if (match := re.fullmatch(pattern, key)))
        match, target = next(matches, (None, DROP))
        if match is None:
            unexplained.append(key)
        elif target is None:
            dropped.append(key)
        else:
            renamed = {match.expand(target): tensor} if isinstance(target, str) else target(tensor)
            for name, value in renamed.items():
                if name in weights and not torch.equal(weights[name], value.float()):
                    raise UserError(f"{source}: {key} differs from another tensor that stands for {name}.")
                weights[name] = value.float().clone()
    if unexplained:
        raise UserError(f"{source} has tensors that vlg cannot place: {listing(unexplained)}.")
    return _join_attention(weights, source), dropped


def _join_attention(weights: dict[str, Tensor], source: str) -> dict[str, Tensor]:
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key in [key for key in weights if ":" in key]:
        name, part = key.split(":")
        parts[name][part] = weights.pop(key)
    for name, found in parts.items():
        if missing := [part for part in ("query", "key", "value") if part not in found]:
            raise UserError(f"{source} lacks the {listing(missing)} part of {name}.")
        weights[name] = torch.cat([found["query"], found["key"], found["value"]])
    return weights
