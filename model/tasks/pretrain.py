"""Pre-training: fill in masked words and tags, and tell an image's own tags from another's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...pipeline.figures import percent
from ..oscar.items import Item, Shelf
from ..oscar.masking import corrupt
from ..oscar.network import OscarModel, Outputs
from ..oscar.options import ScoringOptions
from ..oscar.reader import Reader, Record, about
from ..oscar.recipes import PretrainRecipe
from ..oscar.task import Judged, Task, about_another_picture
from ..oscar.triples import Triple, TripleBatch

MASKED_SHARE = 0.15
MATCHED, WRONG_TAGS, WRONG_SENTENCE = range(3)


class Pretraining(Task):
    @classmethod
    def heads(cls, recipe: PretrainRecipe, items: Iterable[Item]) -> dict[str, Any]:
        return {"classes": 2 if recipe.pollution == "tags" else 3, "word_head": "tied"}

    def second_part(self, item: Item) -> list[int]:
        """A question's answer stands where a caption's tags would."""
        answers = item.label.get("answers")
        return self.vocabulary.pieces(max(answers, key=answers.count)) if answers else item.picture.tags

    def batch(self, items: list[Item], others: list[Item], recipe: Any, random: np.random.Generator) -> TripleBatch:
        triples, labels = zip(*(self._example(item, others, random) for item in items), strict=True)
        return replace(self.collate(triples), targets=torch.tensor(labels))

    def loss(self, model: OscarModel, recipe: Any, outputs: Outputs, batch: TripleBatch) -> Tensor:
        assert model.word_head and batch.targets is not None
        words = functional.cross_entropy(outputs.words, model.word_head.columns_of(batch.word_targets), reduction="sum")
        return words / max(len(batch.word_targets), 1) + functional.cross_entropy(outputs.classes, batch.targets)

    def judge(self, reader: Reader, shelf: Shelf, split: str, options: ScoringOptions) -> Judged:
        def work(items: list[Item]) -> list[Record]:
            random, head, classes, words = np.random.default_rng(0), reader.model.word_head, [], []
            assert head
            triples, labels = zip(*(self._example(item, items, random) for item in items), strict=True)
            for outputs in map(reader.model, reader.batches(triples)):
                classes += outputs.classes.argmax(dim=1).tolist()
                words += head.ids[outputs.words.argmax(dim=1)].tolist()
            guesses, text = iter(words), self.vocabulary.text
            return [
                {
                    "sentence_id": item.id,
                    **about(item.picture),
                    "sentence": text([*triple.sentence[1:], *triple.tags][:-1]),
                    "masked": [text([piece]) for piece in triple.targets],
                    "guesses": [text([next(guesses)]) for _ in triple.targets],
                    "polluted": label != MATCHED,
                    "hit": label == chosen,
                }
                for item, triple, label, chosen in zip(items, triples, labels, classes, strict=True)
            ]

        records = reader.records(shelf, split, work)
        hits = [a == b for record in records for a, b in zip(record["masked"], record["guesses"], strict=True)]
        matching = percent(sum(record["hit"] for record in records) / len(records))
        return Judged(records, {"word_accuracy": percent(sum(hits) / max(len(hits), 1)), "matching_accuracy": matching})

    def _example(self, item: Item, others: list[Item], random: np.random.Generator) -> tuple[Triple, int]:
        sentence, tags, label = item.pieces, self.second_part(item), MATCHED
        if random.random() < 0.5 and (other := about_another_picture(item, others, random)):
            # With no tags to pollute, it is the sentence that is swapped.
            if not tags or (self.architecture.classes == 3 and random.random() < 0.5):
                sentence, label = other.pieces, min(WRONG_SENTENCE, self.architecture.classes - 1)
            elif (theirs := self.second_part(other)) != tags:
                tags, label = theirs, WRONG_TAGS
        triple = self.triple(sentence, item.picture, tags)
        first = len(triple.sentence)
        places = np.r_[1 : first - 1, first : first + len(triple.tags) - 1]
        return corrupt(self, triple, places[random.random(len(places)) < MASKED_SHARE].tolist(), random), label


TASK = Pretraining
