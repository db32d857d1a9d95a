"""The recipes of OSCAR's tasks. `default` suits a small machine; `base` and `large` have the authors' settings."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from ..base_recipe import BaseRecipe, Rule
from .architecture import CAPTION_SLOTS


@dataclass(frozen=True, kw_only=True)
class OscarRecipe(BaseRecipe):
    new_weights_rate: float | None = 1e-3
    max_tokens: int = 70
    """Word pieces of the sentence and the tags together. Longer input is cut, and cut sentences are counted."""
    max_regions: int = 50
    """0, with no tags, makes a text-only baseline."""
    region_norm: bool = True
    """A LayerNorm on the embedded regions."""

    def _rules(self) -> list[Rule]:
        return [*super()._rules(), *self._at_least(5, "max_tokens"), *self._at_least(0, "max_regions")]


@dataclass(frozen=True, kw_only=True)
class WordRecipe(OscarRecipe):
    vocabulary: Literal["data", "full"] = "data"
    """Predict among the word pieces of the training data, or among all the tokenizer's."""


@dataclass(frozen=True, kw_only=True)
class PretrainRecipe(WordRecipe):
    metric: ClassVar[str] = "word_accuracy"
    max_tokens: int = 35
    pollution: Literal["tags", "both"] = "tags"
    """Half the examples get another image's tags, as in OSCAR; or either that or its sentence, as in VinVL."""


@dataclass(frozen=True, kw_only=True)
class RetrievalRecipe(OscarRecipe):
    metric: ClassVar[str] = "mean_recall"
    shortlist: bool = True
    """Also learn a vector for each side alone, from which a shortlist can be drawn."""


@dataclass(frozen=True, kw_only=True)
class AnswerRecipe(OscarRecipe):
    loss: Literal["bce", "cross-entropy"] = "cross-entropy"
    max_answers: int = 3129
    """The commonest answers in the training set are the classes."""
    hidden_scale: int = 0
    """The classifier's hidden layer, in encoder widths. 0 makes it linear."""

    def _rules(self) -> list[Rule]:
        return [*super()._rules(), *self._at_least(2, "max_answers"), *self._at_least(0, "hidden_scale")]


@dataclass(frozen=True, kw_only=True)
class CaptionRecipe(WordRecipe):
    metric: ClassVar[str] = "cider"
    masking: Literal["all", "sampled"] = "all"
    """Predict every token in one pass, or at most three as the authors do."""
    label_smoothing: float = 0.1
    self_critical: bool = False
    """Learn from the CIDEr-D of sampled captions. An example is then an image, not a sentence."""
    samples: int = 5
    baseline: Literal["greedy", "mean"] = "mean"
    """What a sample's reward is measured from: the greedy caption's, or the mean of the other samples'."""

    def _rules(self) -> list[Rule]:
        return [
            *super()._rules(),
            *self._at_least(CAPTION_SLOTS + 2, "max_tokens"),
            *self._at_least(2 if self.baseline == "mean" else 1, "samples"),
            *self._fractions("label_smoothing"),
        ]


def _sizes(default: OscarRecipe, base: dict[str, Any], large: dict[str, Any]) -> dict[str, OscarRecipe]:
    authors = {"new_weights_rate": None, "warmup": 0.0, "weight_decay": 0.05, "dropout": 0.1}
    published = replace(default, encoder="google-bert/bert-base-uncased", **authors | base)
    return {
        "default": default,
        "base": published,
        "large": replace(published, encoder="google-bert/bert-large-uncased", **large),
    }


def _schedule(batch_size: int, learning_rate: float, **more: Any) -> dict[str, Any]:
    return {"batch_size": batch_size, "learning_rate": learning_rate, **more}


_ANSWERING = {"dropout": 0.3, "region_norm": False}
OSCAR_RECIPES = {
    "pretrain": _sizes(
        PretrainRecipe(),
        _schedule(768, 5e-5, steps=1_000_000, weight_decay=0.01, vocabulary="full"),
        _schedule(512, 1e-5, steps=900_000),
    ),
    "retrieval": _sizes(RetrievalRecipe(), _schedule(32, 2e-5, epochs=30, shortlist=False), _schedule(16, 1e-5)),
    "vqa": _sizes(
        AnswerRecipe(),
        _schedule(32, 5e-5, epochs=25, max_tokens=128, loss="bce", **_ANSWERING),
        _schedule(24, 3e-5),
    ),
    "gqa": _sizes(
        AnswerRecipe(), _schedule(48, 5e-5, epochs=5, max_tokens=165, max_regions=45, **_ANSWERING), _schedule(24, 3e-5)
    ),
    "nlvr2": _sizes(
        AnswerRecipe(hidden_scale=3),
        _schedule(72, 3e-5, epochs=20, warmup=0.42, max_tokens=55, max_regions=40, tags=False, **_ANSWERING),
        _schedule(24, 3e-5, warmup=0.07, hidden_scale=2),
    ),
    "caption": _sizes(
        CaptionRecipe(),
        _schedule(64, 3e-5, epochs=30, masking="sampled", label_smoothing=0.0, vocabulary="full", region_norm=False),
        _schedule(32, 1e-5),
    ),
}
OSCAR_RECIPES["caption"]["self-critical"] = CaptionRecipe(
    self_critical=True, batch_size=16, learning_rate=5e-5, new_weights_rate=None
)
