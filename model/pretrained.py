"""The starting point of a new run: a pretrained BERT, or another run."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from ..pipeline.errors import UserError, blame, listing
from ..pipeline.hub import loading
from ..pipeline.progress import log
from ..pipeline.region_options import IMPORTED
from .architecture import Architecture, EncoderShape
from .foreign_keys import Rule, bert_layer_rules, translate
from .recipes import Recipe
from .runs import Run
from .tasks.refer import ReferModel
from .weights import Weights, load_best, read_tokenizer

_BERT_RULES: list[Rule] = [
    (r"embeddings\.word_embeddings\.weight", "embeddings.words.weight"),
    (r"embeddings\.position_embeddings\.weight", "embeddings.positions.weight"),
    (r"embeddings\.token_type_embeddings\.weight", "embeddings.segments.weight"),
    (r"embeddings\.LayerNorm\.(weight|bias)", r"embeddings.norm.\1"),
    *bert_layer_rules(""),
]


@dataclass(frozen=True)
class Start:
    encoder: EncoderShape
    weights: Weights
    tokenizer_json: str
    smooth_geometry: bool = False
    edge_types: tuple[str, ...] | None = None
    """What its graph's channels mean; None if that is not known."""


def start_from_bert(name: str) -> Start:
    with loading(name, "encoder", "--set encoder="):
        from transformers import AutoConfig, BertModel

        config = AutoConfig.from_pretrained(name)
        positions = getattr(config, "position_embedding_type", "absolute")
        if (config.model_type, getattr(config, "hidden_act", None), positions) != ("bert", "gelu", "absolute"):
            raise UserError(f"The encoder {name} is not a standard BERT (its type is {config.model_type}). Give one.")
        loaded: Any = BertModel.from_pretrained(name, add_pooling_layer=False, output_loading_info=True)
    bert, report = loaded
    if report["missing_keys"]:  # transformers would leave them random
        raise UserError(f"The encoder {name} lacks weights: {listing(sorted(report['missing_keys']))}.")
    shape = EncoderShape(
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        width=config.hidden_size,
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        feed_forward_width=config.intermediate_size,
        norm_epsilon=config.layer_norm_eps,
    )
    weights, _ = translate(dict(bert.named_parameters()), _BERT_RULES, name)
    return Start(shape, weights, load_tokenizer(name, shape))


def load_tokenizer(name: str, encoder: EncoderShape) -> str:
    """A BERT tokenizer, from a hub name or a folder, as the JSON that the `tokenizers` library reads."""
    from transformers import AutoTokenizer

    with blame(f"Cannot load the tokenizer {name}", "It needs a BERT's vocab.txt or tokenizer.json."):
        tokenizer: Any = AutoTokenizer.from_pretrained(name, tokenizer_type="bert")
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
    edge_types = trained_on and tuple(edges["type"] for edges in trained_on["edges"])
    return Start(architecture.encoder, weights, read_tokenizer(run), architecture.smooth_geometry, edge_types)


def new_model(
    recipe: Recipe, start: Start, feature_width: int, edge_channels: int, edge_types: tuple[str, ...] = ()
) -> ReferModel:
    """The recipe's model, with every weight of `start` that fits it."""
    encoder = replace(start.encoder, layers=min(recipe.layers or start.encoder.layers, start.encoder.layers))
    if encoder.layers < (recipe.layers or 0):
        log.info("The encoder has only %d layers, so all are kept.", encoder.layers)
    if recipe.graph != "none" and any(layer >= encoder.layers for layer in recipe.mask_layers):
        log.info("The encoder ends at layer %d, so the later mask_layers have no effect.", encoder.layers - 1)
    with torch.device("meta"):
        model = ReferModel(Architecture.of(recipe, encoder, feature_width, edge_channels))
    torch.manual_seed(recipe.seed)
    model.to_empty(device="cpu").initialise(recipe)

    own = model.state_dict()
    given = dict(start.weights)
    segments = given["embeddings.segments.weight"]  # BERT has no row for regions
    given["embeddings.segments.weight"] = torch.cat([segments, own["embeddings.segments.weight"][len(segments) :]])[:3]
    fitting = {name: tensor for name, tensor in given.items() if name in own and own[name].shape == tensor.shape}
    if start.smooth_geometry != recipe.smooth_geometry:  # of one shape, but reading other sinusoids
        fitting.pop("embeddings.geometry.weight", None)
    is_incomplete = any(name.startswith("graph.") and name not in fitting for name in own)
    if is_incomplete or start.edge_types not in (None, edge_types):  # half a graph is worse than a new one
        fitting = {name: tensor for name, tensor in fitting.items() if not name.startswith("graph.")}
    model.load_state_dict(fitting, strict=False)
    if recipe.init:
        new = sorted({"the graph" if name.startswith("graph.") else name for name in own.keys() - fitting.keys()})
        log.info("Starting from the run %s. New weights: %s.", recipe.init, listing(new) or "none")
    return model
