"""Everything that decides what a run learns, and the named recipes."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import yaml

from ..pipeline.edge_sets import ANY
from ..pipeline.edge_types import EDGE_TYPES
from ..pipeline.errors import UserError, blame, listing
from ..pipeline.hub import model_name


@dataclass(frozen=True, kw_only=True, slots=True)
class Recipe:
    """The defaults are the recipe `default`."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The hub name or folder of the BERT to start from."""
    layers: int | None = None
    """Keep at most this many of the encoder's layers."""
    init: str | None = None
    """A run, by name or path, whose weights and tokenizer to start from in place of `encoder`'s."""
    tags: bool = True
    """Add each region's category name to its input, as OSCAR's tags."""
    geometry_frequencies: int = 16
    """How many sinusoids encode each of a box's numbers. The paper's 256 drown out the region's features."""
    smooth_geometry: bool = True
    """Use only slow sinusoids. The paper's fast ones let a model learn boxes by heart."""
    box_jitter: float = 0.015
    """In training, the standard deviation of noise on each side of a box, as a fraction of the image."""
    region_gain: float = 0.05
    """How strongly a region's box and features enter its input at the start. 0.05 is as strongly as a word."""
    loss: Literal["softmax", "bce"] = "softmax"
    """One choice among an image's regions, or a yes or no for each."""

    graph: Literal["none", "input", "output"] = "input"
    """Whether the graph's node states are added before the encoder or after it."""
    edge_types: tuple[str, ...] = (ANY, "spatial")
    """The edge sets whose channels are joined, by type."""
    graph_update: Literal["mlp", "gated"] = "mlp"
    """The paper's MLPs, or GatedGCN."""
    graph_batch_norm: bool = False
    mask_layers: tuple[int, ...] = (0, 1)
    """The encoder layers, from 0, whose attention gets the edge mask."""
    graph_layers: int = 2
    graph_width: int = 32
    """The width of messages, of shrunken nodes and of the graph's hidden layers."""
    edge_width: int = 16
    graph_starts_at_zero: bool = True
    """Start with no contribution from the graph, so that it cannot hurt the pretrained encoder."""

    train_refs: int | None = None
    """Train on just this many refs, the first in the file."""
    mirror: bool = True
    """Half the time, show a sentence that says left or right in the mirror."""
    epochs: int = 5
    steps: int | None = None
    """Train for this many batches, whatever `epochs` says."""
    batch_size: int = 64
    """Sentences per step, over all processes."""
    learning_rate: float = 2e-4
    """The peak rate. Nothing scales it."""
    new_weights_rate: float | None = 2e-3
    """The peak rate of the weights that BERT does not have. None gives them `learning_rate` too."""
    warmup: float = 0.1
    """The fraction of the run over which the rate rises. It then falls linearly to zero."""
    weight_decay: float = 1e-4
    dropout: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        sizes = "layers", "geometry_frequencies", "graph_layers", "graph_width", "edge_width"
        counts = *sizes, "train_refs", "epochs", "steps", "batch_size"
        types = [ANY, *EDGE_TYPES]
        has_known_edges = 0 < len(self.edge_types) == len(set(self.edge_types).intersection(types))
        rules = [
            *((key, getattr(self, key) is None or getattr(self, key) >= 1, "at least 1") for key in counts),
            ("learning_rate", 0 < self.learning_rate < math.inf, "above 0"),
            ("new_weights_rate", self.new_weights_rate is None or 0 < self.new_weights_rate < math.inf, "above 0"),
            ("edge_types", has_known_edges, f"some of {listing(types)}, each once"),
            ("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more"),
            ("region_gain", math.isfinite(self.region_gain), "a finite number"),
            ("warmup", 0 <= self.warmup <= 1, "a fraction of the run, from 0 to 1"),
            ("box_jitter", 0 <= self.box_jitter < 1, "from 0 to below 1"),
            ("dropout", 0 <= self.dropout < 1, "from 0 to below 1"),
            ("seed", 0 <= self.seed < 2**63, "0 or more"),
            ("mask_layers", all(layer >= 0 for layer in self.mask_layers), "layer numbers from 0"),
        ]
        for key, holds, rule in rules:
            if not holds:
                raise UserError(f"The recipe's {key} must be {rule}, not {getattr(self, key)}.")

    def as_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}


GRAPH_KEYS = "edge_types", "mask_layers", "edge_width", *(f.name for f in fields(Recipe) if f.name.startswith("graph_"))
"""Those that mean nothing without a graph."""

_PAPER = Recipe(
    encoder="google-bert/bert-base-uncased",
    layers=6,
    tags=False,
    geometry_frequencies=256,
    smooth_geometry=False,
    box_jitter=0.0,
    region_gain=0.0,
    loss="bce",
    graph="output",
    mask_layers=(0, 1),
    graph_layers=4,
    graph_width=128,
    edge_width=64,
    graph_starts_at_zero=False,
    mirror=False,
    new_weights_rate=None,
    epochs=12,
    learning_rate=5.12e-4,  # the authors' 8e-6 per sentence
    warmup=0.34,  # their 1,800 of about 5,300 steps
    dropout=0.1,
)

_BASELINE = replace(_PAPER, graph="none", mask_layers=())

TABLE_1 = {
    "baseline": _BASELINE,
    "glove-input": replace(_PAPER, edge_types=("glove",), graph="input", mask_layers=()),
    "glove-input-mask": replace(_PAPER, edge_types=("glove",), graph="input"),
    "glove-output-mask": replace(_PAPER, edge_types=("glove",)),
    "clip-input": replace(_PAPER, edge_types=("clip",), graph="input", mask_layers=()),
    "clip-input-mask": replace(_PAPER, edge_types=("clip",), graph="input"),
    "clip-output-mask": replace(_PAPER, edge_types=("clip",)),
}
CONTROLS = {
    "baseline-tags": replace(_BASELINE, tags=True),  # the names that only the paper's graph sees, with no graph
    "shuffled-output-mask": replace(_PAPER, edge_types=("clip-shuffled",)),  # the graph, with no word meanings
}
RECIPES = {
    "default": Recipe(),
    "large": Recipe(encoder="google-bert/bert-base-uncased", learning_rate=5e-5, new_weights_rate=5e-4, dropout=0.1),
    **TABLE_1,
    **CONTROLS,
}


def load_recipe(source: str | Path, settings: Mapping[str, object]) -> tuple[str, Recipe]:
    """The name and contents of a named recipe or a YAML file, with `settings` applied on top."""
    name, path = str(source), Path(source)
    if name in RECIPES:
        recipe = RECIPES[name]
    elif path.is_file():
        written = _read_keys(path)
        base = str(written.pop("base", "") or "default")
        if base not in RECIPES:
            raise UserError(
                f"{path}: there is no recipe {base} to use as the base. Choose from: {listing([*RECIPES])}."
            )
        name, recipe = path.stem, _apply(RECIPES[base], written, str(path))
    else:
        raise UserError(f"There is no recipe or file called {name}. The recipes are: {listing([*RECIPES])}.")
    recipe = _apply(recipe, settings, "--set")
    return name, recipe if recipe.init else replace(recipe, encoder=model_name(recipe.encoder))


def _read_keys(path: Path) -> dict[str, object]:
    """Every value as text, for the fields' types to read: YAML itself would take 1e-4 for a string anyway."""
    with blame(f"Cannot read the recipe {path}", "It must be YAML with a `key: value` on each line."):
        try:
            document: Any = yaml.compose(path.read_bytes(), yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            raise ValueError(f"line {error.problem_mark and error.problem_mark.line + 1}: {error.problem}") from error
        if not isinstance(document, yaml.MappingNode):
            raise ValueError("it holds no keys")
        keys = [key.value for key, _ in document.value]
        if repeated := sorted({key for key in keys if keys.count(key) > 1}):
            raise ValueError(f"it sets {listing(repeated)} more than once")
        return yaml.load(path.read_bytes(), yaml.BaseLoader)


def _apply(recipe: Recipe, settings: Mapping[str, object], place: str) -> Recipe:
    types = {field.name: field.type for field in fields(Recipe)}
    values = {}
    for key, value in settings.items():
        if key not in types:
            close = difflib.get_close_matches(key.lower(), types, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are: {listing([*types], limit=50)}."
            raise UserError(f"{place}: recipes have no key {key!r}. {hint}")
        try:
            values[key] = _convert(value, types[key])
        except ValueError as error:
            raise UserError(f"{place}: {key} must be {error}, not {value!r}.") from None
    return replace(recipe, **values)


def _convert(value: object, kind: Any) -> Any:
    """A value or its text as the field's type. The error says what was expected."""
    text = str(value).strip()
    if isinstance(kind, UnionType):
        return None if text.lower() in ("none", "null", "~", "") else _convert(value, get_args(kind)[0])
    if get_origin(kind) is tuple:
        items = text.strip("[]()").replace(",", " ").replace("'", " ").replace("+", " ").lower().split()
        return () if text.lower() == "none" else tuple(_convert(item, get_args(kind)[0]) for item in items)
    if get_origin(kind) is Literal or kind is bool:
        words = {"true": True, "false": False} if kind is bool else {choice: choice for choice in get_args(kind)}
        if text.lower() not in words:
            raise ValueError(" or ".join(words))
        return words[text.lower()]
    try:
        return kind(text)
    except ValueError:
        raise ValueError("a whole number" if kind is int else "a number") from None
