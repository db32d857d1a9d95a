"""Visual question answering: choose among the training set's commonest answers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...pipeline.errors import UserError
from ...pipeline.progress import log
from ..metrics.answers import agreement, normalise
from ..metrics.result_files import answer_scores
from ..oscar.items import Item, Shelf
from ..oscar.network import OscarModel, Outputs
from ..oscar.options import ScoringOptions
from ..oscar.reader import Reader, Record, about
from ..oscar.recipes import AnswerRecipe
from ..oscar.task import Judged, Task
from ..oscar.triples import Triple, TripleBatch


class Answering(Task):
    @staticmethod
    def credits(answers: list[str]) -> dict[str, float]:
        """What each answer would earn. Where people agree to the letter, only their spelling earns anything."""
        counts = Counter(map(normalise, answers) if len(set(answers)) > 1 else answers)
        return {answer: agreement(count, len(answers)) for answer, count in counts.items()}

    @classmethod
    def heads(cls, recipe: AnswerRecipe, items: Iterable[Item]) -> dict[str, Any]:
        earned = Counter[str]()
        for item in items:
            if "answers" not in item.label:
                raise UserError(f"The training question {item.id} has no answer. Put the annotations beside its file.")
            earned.update(cls.credits(item.label["answers"]))
        answers = tuple(sorted(answer for answer, _ in earned.most_common(recipe.max_answers)))
        share = sum(earned[answer] for answer in answers) / earned.total()
        log.info(f"{len(answers):,} answers hold {share:.1%} of the training set's credit.")
        return {"classes": len(answers), "answers": answers, "hidden_scale": recipe.hidden_scale}

    def __init__(self, *common: Any) -> None:
        super().__init__(*common)
        self._classes = {answer: number for number, answer in enumerate(self.architecture.answers)}

    def triples(self, items: list[Item]) -> list[Triple]:
        return [self.triple(item.pieces, own) for item in items for own in (item.picture, item.second_picture) if own]

    def batch(self, items: list[Item], others: list[Item], recipe: Any, random: np.random.Generator) -> TripleBatch:
        targets = np.zeros((len(items), len(self._classes)), np.float32)
        for row, item in enumerate(items):
            for answer, credit in self.credits(item.label["answers"]).items():
                if answer in self._classes:
                    targets[row, self._classes[answer]] = credit
        return replace(self.collate(self.triples(items)), targets=torch.from_numpy(targets))

    def loss(self, model: OscarModel, recipe: AnswerRecipe, outputs: Outputs, batch: TripleBatch) -> Tensor:
        logits, targets = outputs.classes, batch.targets
        assert targets is not None
        if recipe.loss == "bce":
            return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(targets)
        return functional.cross_entropy(logits, targets / targets.sum(dim=1, keepdim=True).clamp(min=1e-6))

    def answer(self, reader: Reader, items: list[Item]) -> list[tuple[str, float]]:
        """Each with its share of a softmax over the answers."""
        if not self.architecture.answers:
            raise UserError("The run was imported without its answers. Import it again with --answers FILE.")
        shares, best = torch.from_numpy(reader.classes(self.triples(items))).softmax(dim=1).max(dim=1)
        return [
            (self.architecture.answers[n], round(s, 4)) for n, s in zip(best.tolist(), shares.tolist(), strict=True)
        ]

    def judge(self, reader: Reader, shelf: Shelf, split: str, options: ScoringOptions) -> Judged:
        def work(items: list[Item]) -> list[Record]:
            return [
                {"sentence_id": item.id, **about(item.picture), "sentence": item.text, "answer": answer, "score": score}
                | item.label
                | ({"second_file_name": item.second_picture.file_name} if item.second_picture else {})
                for item, (answer, score) in zip(items, self.answer(reader, items), strict=True)
            ]

        records = reader.records(shelf, split, work)
        known = [record for record in records if "answers" in record]
        ids, answers = ([record[key] for record in known] for key in ("sentence_id", "answer"))
        figures = answer_scores(self.architecture.task, ids, answers, known) if known else {}
        return Judged(records, figures, {record["sentence_id"]: record["answer"] for record in records})


TASK = Answering
