"""Retrieval: tell matched pairs of a caption and a picture from mismatched ones, and rank by that."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..oscar.items import Item, Shelf
from ..oscar.network import OscarModel, Outputs
from ..oscar.options import ScoringOptions
from ..oscar.ranking import rank_split
from ..oscar.reader import Reader
from ..oscar.recipes import RetrievalRecipe
from ..oscar.task import Judged, Task, about_another_picture
from ..oscar.triples import TripleBatch

TEMPERATURE = 0.07


class Retrieval(Task):
    @classmethod
    def heads(cls, recipe: RetrievalRecipe, items: Iterable[Item]) -> dict[str, Any]:
        return {"classes": 2, "shortlist": recipe.shortlist}

    def lengths(self, sentence: int, tags: int) -> tuple[int, int]:
        """The sentence is kept, and the tags are cut."""
        sentence = min(sentence, self.architecture.max_tokens - 2)
        return sentence, max(min(tags, self.architecture.max_tokens - sentence - 3), 0)

    def batch(self, items: list[Item], others: list[Item], recipe: Any, random: np.random.Generator) -> TripleBatch:
        """Its `targets` are 1 or 0 for each pair, and then for the shortlist a number for each example's picture."""
        triples = [self.triple(item.pieces, item.picture) for item in items]
        for item in items:
            if other := about_another_picture(item, others, random):
                sentence, picture = (item, other) if random.random() < 0.5 else (other, item)
                triples.append(self.triple(sentence.pieces, picture.picture))
        targets, alone = [int(number < len(items)) for number in range(len(triples))], []
        if self.architecture.shortlist:
            alone = [self.triple(item.pieces, None) for item in items] + [self.triple([], own.picture) for own in items]
            numbers = {item.picture: number for number, item in enumerate(items)}
            targets += [numbers[item.picture] for item in items]
        return replace(self.collate(triples + alone), alone=len(alone), targets=torch.tensor(targets))

    def loss(self, model: OscarModel, recipe: Any, outputs: Outputs, batch: TripleBatch) -> Tensor:
        assert batch.targets is not None
        matches, pictures = batch.targets.tensor_split([len(outputs.classes)])
        loss = functional.cross_entropy(outputs.classes, matches)
        if not batch.alone:
            return loss
        sentence_vectors, picture_vectors = outputs.vectors.chunk(2)
        logits, same = sentence_vectors @ picture_vectors.T / TEMPERATURE, (pictures[:, None] == pictures).float()
        same /= same.sum(dim=1, keepdim=True)
        return loss + (functional.cross_entropy(logits, same) + functional.cross_entropy(logits.T, same)) / 2

    def judge(self, reader: Reader, shelf: Shelf, split: str, options: ScoringOptions) -> Judged:
        return rank_split(reader, shelf, split, options)


TASK = Retrieval
