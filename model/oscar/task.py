"""What each of OSCAR's tasks provides, and what it can rely on."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ...pipeline.hardware import Hardware
from ...pipeline.progress import log
from ..layers.packing import stretch_for
from ..learner import Learner
from ..metrics import Figures
from ..ranks import Ranks
from .architecture import OscarArchitecture
from .items import Item, Picture, Shelf
from .network import OscarModel, Outputs
from .options import ScoringOptions
from .reader import Reader, Record
from .recipes import OscarRecipe
from .triples import Triple, TripleBatch, collate
from .vocabulary import Vocabulary


@dataclass(frozen=True)
class Judged:
    records: list[Record]
    figures: Figures
    """Empty for a split with no answers."""
    submission: dict[str, str] = field(default_factory=dict)
    """What the benchmark's result file holds, by id."""


class Task(ABC):
    """It crosses to loader processes, so it holds no weights."""

    causal: ClassVar[bool] = False
    # For a task beyond the paper's:
    recipes: ClassVar[Mapping[str, OscarRecipe]] = {"default": OscarRecipe()}
    data_of: ClassVar[str | None] = None
    """A task whose datasets serve for this one too."""

    def __init__(self, architecture: OscarArchitecture, vocabulary: Vocabulary, device: torch.device) -> None:
        self.architecture, self.vocabulary, self.device = architecture, vocabulary, device

    @classmethod
    @abstractmethod
    def heads(cls, recipe: Any, items: Iterable[Item]) -> dict[str, Any]:
        """The architecture's fields for its heads. `items` are the training set's."""

    @abstractmethod
    def batch(self, items: list[Item], others: list[Item], recipe: Any, random: np.random.Generator) -> TripleBatch:
        """`others` are examples to draw mismatches from."""

    @abstractmethod
    def loss(self, model: OscarModel, recipe: Any, outputs: Outputs, batch: TripleBatch) -> Tensor: ...

    @abstractmethod
    def judge(self, reader: Reader, shelf: Shelf, split: str, options: ScoringOptions) -> Judged: ...

    def learner(
        self, model: OscarModel, recipe: Any, hardware: Hardware, ranks: Ranks, items: Iterable[Item]
    ) -> Learner:
        return Learner(
            model, lambda out, batch: self.loss(model, recipe, out, batch) * batch.weight, recipe, hardware, ranks
        )

    def second_part(self, item: Item) -> list[int]:
        """What follows the sentence."""
        return item.picture.tags

    def lengths(self, sentence: int, tags: int) -> tuple[int, int]:
        """How many pieces of each part fit. The longer is cut first, and the tags on a tie."""
        if not tags:
            return min(sentence, self.architecture.max_tokens - 2), 0
        room = self.architecture.max_tokens - 3
        sentence = min(sentence, max(room - tags, (room + 1) // 2))
        return sentence, min(tags, room - sentence)

    def omissions(self, item: Item) -> list[str]:
        """The ways in which the model sees less than the whole example."""
        second, limits = self.second_part(item), self.architecture
        sentence, tags = self.lengths(len(item.pieces), len(second))
        ways = {
            "a sentence that is cut": sentence < len(item.pieces),
            "tags cut by max_tokens": tags < len(second),
            "regions past max_regions": 0 < limits.max_regions < len(item.picture.names) + limits.whole_image,
            "words that the tokenizer lacks": self.vocabulary.unknown in item.pieces,
        }
        return [way for way, holds in ways.items() if holds]

    def triple(self, sentence: list[int], picture: Picture | None, tags: list[int] | None = None) -> Triple:
        """With the picture's own tags, unless others are given."""
        tags = tags if tags is not None else picture.tags if picture else []
        (own, theirs), words = self.lengths(len(sentence), len(tags)), self.vocabulary
        closed = [*tags[:theirs], words.separator] if theirs else []
        return Triple([words.start, *sentence[:own], words.separator], closed, picture)

    def collate(self, triples: Sequence[Triple]) -> TripleBatch:
        return collate(triples, self.causal, stretch_for(self.device))


def report_omissions(omissions: Counter[str]) -> None:
    if omissions:
        log.info("Examples with %s.", "; with ".join(f"{way}: {count:,}" for way, count in omissions.items()))


def about_another_picture(item: Item, others: list[Item], random: np.random.Generator) -> Item | None:
    """The first such example from a random place on; None if there is none."""
    start = int(random.integers(len(others)))
    following = (others[(start + step) % len(others)] for step in range(len(others)))
    return next((other for other in following if other.picture.file_name != item.picture.file_name), None)
