"""Translate other projects' state dicts through tables of key patterns."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from ..pipeline.errors import UserError, listing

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
