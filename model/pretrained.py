"""The starting point of a new run: a pretrained BERT, or another run."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ..pipeline.errors import UserError, blame, listing
from ..pipeline.hub import asking_hub_once, loading
from ..pipeline.progress import log
from ..pipeline.region_options import IMPORTED
from .base_recipe import BaseRecipe
from .foreign_keys import DROP, Rule, bert_rules, translate
from .layers.encoder_shape import EncoderShape
from .oscar.architecture import OscarArchitecture
from .runs import Run
from .weights import Weights, load_best

_BERT_RULES: list[Rule] = [*bert_rules(r"bert\."), (r"cls\.(?:seq_relationship|predictions\.decoder)\..+", DROP)]


@dataclass(frozen=True)
class Start:
    encoder: EncoderShape
    weights: Weights
    tokenizer_json: str
    smooth_geometry: bool = False
    edge_types: tuple[str, ...] | None = None
    """What its graph's channels mean; None if that is not known."""
    oscar: OscarArchitecture | None = None

    def encoder_for(self, recipe: BaseRecipe) -> EncoderShape:
        if self.encoder.layers < (recipe.layers or 0):
            log.info("The encoder has only %d layers, so all are kept.", self.encoder.layers)
        return replace(self.encoder, layers=min(recipe.layers or self.encoder.layers, self.encoder.layers))

    def fitting(self, own: Weights) -> Weights:
        """Its weights that have the name and shape of one of `own`. Only VL-BERT has a segment for regions."""
        given, name = dict(self.weights), "embeddings.segments.weight"
        given[name] = torch.cat([given[name], own[name][len(given[name]) :]])[: len(own[name])]
        return {name: tensor for name, tensor in given.items() if name in own and own[name].shape == tensor.shape}


def start_from_bert(name: str) -> Start:
    with loading(name, "encoder", "--set encoder="):
        from transformers import AutoConfig, BertForPreTraining

        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        positions = getattr(config, "position_embedding_type", "absolute")
        if (config.model_type, getattr(config, "hidden_act", None), positions) != ("bert", "gelu", "absolute"):
            raise UserError(f"The encoder {name} is not a standard BERT (its type is {config.model_type}). Give one.")
        loaded: Any = BertForPreTraining.from_pretrained(name, output_loading_info=True)
    bert, report = loaded
    absent = set(report["missing_keys"])  # transformers leaves them random
    if needed := sorted(key for key in absent if not key.startswith(("cls.", "bert.pooler."))):
        raise UserError(f"The encoder {name} lacks weights: {listing(needed)}.")
    shape = EncoderShape.of_bert(config.to_dict())
    weights, _ = translate({key: own for key, own in bert.named_parameters() if key not in absent}, _BERT_RULES, name)
    return Start(shape, weights, load_tokenizer(name, shape))


def load_tokenizer(name: str, encoder: EncoderShape) -> str:
    """A BERT tokenizer, from a hub name or a folder, as the JSON that the `tokenizers` library reads."""
    from transformers import AutoTokenizer
    from transformers.models.auto.tokenization_auto import get_tokenizer_config

    with (
        blame(f"Cannot load the tokenizer {name}", "It needs a BERT's vocab.txt or tokenizer.json."),
        asking_hub_once(name),
    ):
        # BERT's own default, which transformers 5.0 does not keep.
        lower = get_tokenizer_config(name).get("do_lower_case", True)
        tokenizer: Any = AutoTokenizer.from_pretrained(
            name, trust_remote_code=False, tokenizer_type="bert", do_lower_case=lower
        )
    # A folder with no vocabulary yields just the special tokens. Some models pad their table a little.
    if not encoder.vocabulary * 0.9 <= len(tokenizer) <= encoder.vocabulary:
        raise UserError(f"The tokenizer {name} has {len(tokenizer):,} tokens, and the model {encoder.vocabulary:,}.")
    return tokenizer.backend_tokenizer.to_str()


def start_from_run(run: Run, regions: dict[str, Any]) -> Start:
    """`regions` is the source of the new run's. The authors' checkpoints are taken to go with imported features."""
    weights = load_best(run).state_dict()
    architecture, trained_on = run.architecture(), run.manifest().get("trained_on")
    key, value = ("backbone_digest", trained_on["regions"]["backbone_digest"]) if trained_on else ("backbone", IMPORTED)
    if regions[key] != value:
        weights.pop("embeddings.appearance.weight", None)  # it reads another backbone's features
    if isinstance(architecture, OscarArchitecture):
        return Start(architecture.encoder, weights, run.tokenizer(), oscar=architecture)
    edge_types = trained_on and tuple(edges["type"] for edges in trained_on["edges"])
    return Start(architecture.encoder, weights, run.tokenizer(), architecture.smooth_geometry, edge_types)


def load_start(model: nn.Module, fitting: Weights, recipe: BaseRecipe) -> None:
    lacking = model.load_state_dict(fitting, strict=False).missing_keys
    if recipe.init:
        new = sorted({"the graph" if name.startswith("graph.") else name for name in lacking})
        log.info("Starting from the run %s. New weights: %s.", recipe.init, listing(new) or "none")
