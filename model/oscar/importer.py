"""Read the folders of the OSCAR and VinVL authors."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...pipeline.errors import UserError, blame
from ...pipeline.files import read_json, read_text
from ...pipeline.hub import weights_in
from ...pipeline.readers.nlvr2 import TRUTHS
from ...pipeline.readers.refer import read_plain_pickle
from ..foreign_keys import DROP, Rule, bert_rules, check_fit, read_state, translate
from ..layers.encoder_shape import EncoderShape
from ..weights import Weights, empty_model, model_around
from .architecture import OscarArchitecture
from .network import BOX_NUMBERS, OscarModel
from .recipes import OSCAR_RECIPES

_TASKS = {"image_captioning": "caption", "ir": "retrieval", "nlvr": "nlvr2", "vqa_text": "vqa", "gqa": "gqa"}


def _split_region_layer(weight: Tensor) -> Weights:
    appearance, placement = weight.tensor_split([-BOX_NUMBERS], dim=1)
    return {"embeddings.appearance.weight": appearance, "embeddings.placement.weight": placement}


RULES: list[Rule] = [
    *bert_rules(r"bert\."),
    (r"bert\.img_embedding\.weight", _split_region_layer),
    (r"bert\.img_embedding\.bias", "embeddings.placement.bias"),
    (r"bert\.LayerNorm\.(weight|bias)", r"embeddings.region_norm.\1"),
    (r"(?:classifier|cls\.seq_relationship)\.(weight|bias)", r"classifier.0.\1"),
    (r"classifier\.(\d)\.(weight|bias)", r"classifier.\1.\2"),
    (r"cls\.predictions\.decoder\.weight", "word_head.decoder.weight"),
    (r"bert\.embeddings\.position_ids", DROP),
]


def read_folder(folder: Path, task: str | None, answers: Path | None) -> tuple[OscarModel, list[str]]:
    """The model, and the file's keys that it has no use for. `training_args.bin` is a pickle, and is never opened."""
    config_path = folder / "config.json"
    path = weights_in(folder)
    with blame(f"Cannot read {config_path}", "An OSCAR folder has config.json, pytorch_model.bin and vocab.txt."):
        config = dict(read_json(config_path))
    if config.get("hidden_act", "gelu") != "gelu":
        raise UserError(f"{config_path} changes hidden_act, and vlg implements only the authors' gelu.")
    state = read_state(path)
    is_pretraining = "cls.seq_relationship.weight" in state
    task = task or ("pretrain" if is_pretraining else _TASKS.get(str(config.get("finetuning_task"))))
    if task not in OSCAR_RECIPES:
        raise UserError(f"{config_path} does not say which of OSCAR's tasks it is for. Give one with --task.")
    weights, dropped = translate(state, RULES, str(path))
    if task == "caption":
        dropped += [key for key in state if key.startswith("bert.pooler.")]
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith("pooler.")}
    with blame(f"{path} does not fit {config_path}"):
        if task in ("caption", "pretrain"):
            words = weights["embeddings.words.weight"]
            weights["word_head.known"] = torch.ones(len(words), dtype=torch.bool)
            is_tied = is_pretraining or config.get("tie_weights")
            if is_tied and torch.equal(weights.get("word_head.decoder.weight", words), words):
                weights.pop("word_head.decoder.weight", None)
        architecture = _architecture(task, weights, config, _read_answers(answers) if answers else ())
    check_fit(weights, empty_model(architecture).state_dict(), path, config_path)
    if answers and len(architecture.answers) != architecture.classes:
        raise UserError(f"{answers} has {len(architecture.answers):,} answers, and the model {architecture.classes:,}.")
    return model_around(architecture, weights), dropped


def _architecture(task: str, weights: Weights, config: dict[str, Any], answers: tuple[str, ...]) -> OscarArchitecture:
    """The limits on the input are those of the authors' recipe."""
    encoder = EncoderShape.of_bert(config)
    layers = [
        len(tensor) for name, tensor in sorted(weights.items()) if name.startswith("classifier.") and "bias" in name
    ]
    recipe, is_untied = OSCAR_RECIPES[task]["base"], "word_head.decoder.weight" in weights
    return OscarArchitecture(
        task=task,
        encoder=encoder,
        feature_width=weights["embeddings.appearance.weight"].shape[1],
        dropout=config.get("hidden_dropout_prob", 0.1),
        region_norm_epsilon=config.get("img_layer_norm_eps", 1e-12) if config.get("use_img_layernorm") else None,
        tags=recipe.tags,
        max_tokens=min(recipe.max_tokens, encoder.positions),
        max_regions=recipe.max_regions,
        classes=0 if task == "caption" else weights["classifier.0.bias"].numel() if len(layers) < 2 else layers[-1],
        answers=tuple(TRUTHS) if task == "nlvr2" else answers,
        hidden_scale=layers[0] // encoder.width if len(layers) > 1 else 0,
        hidden_norm=len(layers) == 3,
        word_head=("untied" if is_untied else "tied") if "word_head.known" in weights else "none",
    )


def _read_answers(path: Path) -> tuple[str, ...]:
    """The authors' pickle of either direction, the same in JSON, or a line for each answer."""
    with blame(f"Cannot read the answers in {path}"):
        if path.suffix.lower() == ".txt":
            return tuple(read_text(path).splitlines())
        found = read_json(path) if path.suffix.lower() == ".json" else read_plain_pickle(path)
        if isinstance(found, dict):
            is_reversed = all(isinstance(value, int) for value in found.values())
            by_class = {int(b if is_reversed else a): a if is_reversed else b for a, b in found.items()}
            found = [by_class[number] for number in range(len(by_class))]
        return tuple(map(str, found))
