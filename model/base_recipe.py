"""The keys that every task's recipe has, and how recipes are read from files and the command line."""

import difflib
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Literal, TypeVar, get_args, get_origin

import yaml

from ..pipeline.errors import UserError, blame, listing
from ..pipeline.files import read_text
from ..pipeline.hub import model_name

Rule = tuple[str, bool, str]
"""A key, whether its value is allowed, and what it must be."""


@dataclass(frozen=True, kw_only=True)
class BaseRecipe:
    metric: ClassVar[str] = "accuracy"
    """The score on `val` that picks the best epoch."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The hub name or folder of the BERT to start from."""
    layers: int | None = None
    """Keep at most this many of the encoder's layers."""
    init: str | None = None
    """A run, by name or path, whose weights and tokenizer to start from in place of `encoder`'s."""
    tags: bool = True
    """Give the model the regions' category names."""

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
        for key, holds, rule in self._rules():
            if not holds:
                raise UserError(f"The recipe's {key} must be {rule}, not {getattr(self, key)}.")

    def _rules(self) -> list[Rule]:
        return [
            *self._at_least(1, "layers", "epochs", "steps", "batch_size"),
            *self._fractions("dropout"),
            ("learning_rate", 0 < self.learning_rate < math.inf, "above 0"),
            ("new_weights_rate", self.new_weights_rate is None or 0 < self.new_weights_rate < math.inf, "above 0"),
            ("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more"),
            ("warmup", 0 <= self.warmup <= 1, "a fraction of the run, from 0 to 1"),
            ("seed", 0 <= self.seed < 2**63, "0 or more"),
        ]

    def _at_least(self, least: int, *keys: str) -> list[Rule]:
        return [(key, getattr(self, key) is None or getattr(self, key) >= least, f"at least {least}") for key in keys]

    def _fractions(self, *keys: str) -> list[Rule]:
        return [(key, 0 <= getattr(self, key) < 1, "from 0 to below 1") for key in keys]

    def as_dict(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}


AnyRecipe = TypeVar("AnyRecipe", bound=BaseRecipe)


def load_among(
    recipes: Mapping[str, AnyRecipe], source: str | Path, settings: Mapping[str, object], known: str | None = None
) -> tuple[str, AnyRecipe]:
    """The name and contents of a named recipe or a YAML file, with `settings` applied on top.

    The encoder is looked for, unless it is the `known` one.
    """
    name, path = str(source), Path(source)
    if name in recipes:
        recipe = recipes[name]
    elif path.is_file():
        written = _read_keys(path)
        base = str(written.pop("base", "") or "default").lower()
        if base not in recipes:
            raise UserError(
                f"{path}: there is no recipe {base} to use as the base. Choose from: {listing([*recipes])}."
            )
        name, recipe = path.stem, _apply(recipes[base], written, str(path))
    else:
        raise UserError(f"There is no recipe or file called {name}. The recipes are: {listing([*recipes])}.")
    recipe = _apply(recipe, settings, "--set")
    return name, recipe if recipe.init or recipe.encoder == known else replace(
        recipe, encoder=model_name(recipe.encoder)
    )


def _read_keys(path: Path) -> dict[str, object]:
    """Every value as text, for the fields' types to read: YAML itself would take 1e-4 for a string anyway."""
    with blame(f"Cannot read the recipe {path}", "It must be YAML with a `key: value` on each line."):
        try:
            document: Any = yaml.compose(text := read_text(path), yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            raise ValueError(f"line {error.problem_mark and error.problem_mark.line + 1}: {error.problem}") from error
        if not isinstance(document, yaml.MappingNode):
            raise ValueError("it holds no keys")
        for key, value in document.value:
            items = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if not all(isinstance(node, yaml.ScalarNode) for node in (key, *items)):
                raise ValueError(f"line {key.start_mark.line + 1} nests more than a list of values")
        keys = [key.value for key, _ in document.value]
        if repeated := sorted(key for key, count in Counter(keys).items() if count > 1):
            raise ValueError(f"it sets {listing(repeated)} more than once")
        return yaml.load(text, yaml.BaseLoader)


def _apply(recipe: AnyRecipe, settings: Mapping[str, object], place: str) -> AnyRecipe:
    types = {field.name: field.type for field in fields(recipe)}
    values = {}
    for key, value in settings.items():
        if key not in types:
            close = difflib.get_close_matches(key.lower(), types, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys are: {listing([*types], limit=50)}."
            raise UserError(f"{place}: the recipe has no key {key!r}. {hint}")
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
