"""Captioning: predict each word from a [MASK] that sees the picture and the words before it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...pipeline.errors import UserError
from ...pipeline.figures import finite
from ...pipeline.hardware import Hardware
from ..learner import Learner
from ..oscar.architecture import CAPTION_SLOTS
from ..oscar.constraints import demand_for
from ..oscar.decoder import MAX_LENGTH, Decoder
from ..oscar.evaluation import caption_figures
from ..oscar.items import Item, Picture, Shelf, one_per_picture
from ..oscar.masking import corrupt
from ..oscar.network import OscarModel, Outputs
from ..oscar.options import BEAMS, ScoringOptions
from ..oscar.reader import Reader, Record, about
from ..oscar.recipes import CaptionRecipe
from ..oscar.search import Caption, banks_for, beam_search, draw
from ..oscar.self_critic import SelfCritic
from ..oscar.task import Judged, Task
from ..oscar.triples import Triple, TripleBatch
from ..ranks import Ranks

MASKED_SHARE, MOST_MASKED = 0.15, 3
ROWS_PER_BATCH = {"cpu": 160, "cuda": 1280}  # captions under way at once


class Captioning(Task):
    causal = True

    @classmethod
    def heads(cls, recipe: CaptionRecipe, items: Iterable[Item]) -> dict[str, Any]:
        return {"word_head": "tied"}

    def lengths(self, sentence: int, tags: int) -> tuple[int, int]:
        return min(sentence, CAPTION_SLOTS - 2), min(tags, self.architecture.max_tokens - CAPTION_SLOTS - 1)

    def with_guesses(self, pieces: list[int], picture: Picture, has_ended: bool = True) -> Triple:
        """Every token is predicted in the one pass, each from just what it would see in decoding."""
        whole = self.triple(pieces, picture)
        targets = whole.sentence[1:] if has_ended and len(pieces) <= CAPTION_SLOTS - 2 else whole.sentence[1:-1]
        count = len(targets)
        guesses = [self.vocabulary.mask] * count
        return Triple(whole.sentence[:count], whole.tags, picture, guesses, range(count, 2 * count), targets)

    def batch(
        self, items: list[Item], others: list[Item], recipe: CaptionRecipe, random: np.random.Generator
    ) -> TripleBatch:
        if recipe.self_critical:  # its captions are sampled when it is learnt from
            return replace(self.collate([self.triple([], None)]), items=tuple(items))
        if recipe.masking == "all":
            return self.collate([self.with_guesses(item.pieces, item.picture) for item in items])
        triples = []
        for item in items:
            length = len((triple := self.triple(item.pieces, item.picture)).sentence)
            count = min(max(round(MASKED_SHARE * length), 1), MOST_MASKED)
            triples.append(corrupt(self, triple, (1 + random.permutation(length - 1)[:count]).tolist(), random))
        return self.collate(triples)

    def loss(self, model: OscarModel, recipe: CaptionRecipe, outputs: Outputs, batch: TripleBatch) -> Tensor:
        """The KL divergence from a target that spreads `label_smoothing` over the other words."""
        assert model.word_head
        scores, smoothing = outputs.words.log_softmax(dim=1), recipe.label_smoothing
        own = scores.gather(1, model.word_head.columns_of(batch.word_targets)[:, None]).mean()
        if not smoothing:
            return -own
        other = smoothing / max(scores.shape[1] - 1, 1)
        entropy = -(1 - smoothing) * math.log(1 - smoothing) - smoothing * math.log(other)
        return -(1 - smoothing - other) * own - other * scores.sum() / len(scores) - entropy

    def learner(
        self, model: OscarModel, recipe: Any, hardware: Hardware, ranks: Ranks, items: Iterable[Item]
    ) -> Learner:
        if recipe.self_critical:
            return SelfCritic(model, self, recipe, hardware, ranks, items)
        return super().learner(model, recipe, hardware, ranks, items)

    def write(
        self,
        reader: Reader,
        pictures: Sequence[Picture],
        options: ScoringOptions,
        include: Sequence[str] = (),
        seed: int = 0,
    ) -> list[Caption]:
        demands = [demand_for(self.vocabulary, picture, options.constrained, include) for picture in pictures]
        beams = options.beams or (1 if options.sample or options.is_validation else BEAMS)
        generator = torch.Generator(self.device).manual_seed(seed) if options.sample else None
        captions: dict[int, Caption | None] = {}
        # Pictures share a batch only with those that need the same banks and the same extra pieces.
        head, groups = reader.model.word_head, {}
        known = head.known.tolist() if head else []
        for number, demand in enumerate(demands):
            extra = frozenset(piece for name in demand.names for form in name for piece in form if not known[piece])
            groups.setdefault((banks_for([demand]) * beams, extra), []).append(number)
        for (rows, extra), numbers in groups.items():
            size = max(ROWS_PER_BATCH[self.device.type] // rows, 1)
            for own in (numbers[start : start + size] for start in range(0, len(numbers), size)):
                decoder = Decoder(reader, [pictures[number] for number in own], rows, extra)
                if rows == 1:
                    captions |= zip(own, (first for [first] in draw(decoder, generator)), strict=True)
                else:
                    captions |= zip(own, beam_search(decoder, [demands[number] for number in own]), strict=True)
        found = [caption for number in range(len(pictures)) if (caption := captions[number])]
        if len(found) < len(pictures):
            raise UserError(f"The words to include do not fit in a caption of {MAX_LENGTH - 2} word pieces.")
        finite(np.array([caption.score for caption in found]))
        return found

    def judge(self, reader: Reader, shelf: Shelf, split: str, options: ScoringOptions) -> Judged:
        def work(items: list[Item]) -> list[Record]:
            items = one_per_picture(items)
            captions = self.write(reader, [item.picture for item in items], options)
            return [
                about(item.picture)
                | {"caption": self.vocabulary.text(own.pieces), "score": round(own.score, 4)}
                | {"references": item.references, **item.label}
                for item, own in zip(items, captions, strict=True)
            ]

        records = reader.records(shelf, split, work)
        figures = caption_figures(records, options) if options.is_validation else {}  # `eval` saves them first
        return Judged(records, figures, {record["image_id"]: record["caption"] for record in records})


TASK = Captioning
