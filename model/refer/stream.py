"""The stream of referring expressions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ..data import Data
from ..layers.packing import stretch_for
from ..lexicon import Lexicon
from ..ranks import Ranks
from ..selection import Selection
from ..stream import Stream
from .batch import PAIRS_AT_ONCE, Batch, collate
from .samples import Sample, SampleTable, load_shard

Example = tuple[SampleTable, int, bool]
"""Its table, its row, and whether to mirror it."""


class ReferStream(Stream[tuple[SampleTable, np.ndarray], Batch]):
    def __init__(
        self,
        data: Data,
        lexicon: Lexicon,
        split: str,
        batch_size: int,
        device: torch.device,
        seed: int | None = None,
        ranks: Ranks | None = None,
        selection: Selection | None = None,
        mirror: bool = False,
    ) -> None:
        super().__init__(selection.counts if selection else tuple(data.counts(split)), batch_size, device, seed, ranks)
        self.data, self.lexicon, self.split, self.selection, self.mirror = data, lexicon, split, selection, mirror

    def load(self, number: int) -> tuple[SampleTable, np.ndarray]:
        table, rows = load_shard(self.data, self.lexicon, number, self.split)
        kept = self.selection.kept[number] if self.selection else None
        return table, rows if kept is None else rows[kept]

    def samples(self, step: int) -> list[Sample]:
        """Batch `step`, over all processes."""
        return [table.sample(row, mirror) for table, row, mirror in self._examples(step)]

    def parts(self, step: int) -> list[Callable[[], Batch]]:
        examples = self._examples(step)
        own, weight = self.own_part(examples)
        candidates = sum(len(table.right[row]) for table, row, _ in examples)
        groups, room = [], 0
        for table, row, mirror in own:
            if table.pairs(row) > room:
                groups.append([])
                room = PAIRS_AT_ONCE[self.device.type]
            groups[-1].append((table, row, mirror))
            room -= table.pairs(row)
        weights = weight / len(examples), weight / candidates
        return [partial(_batch_of, group, stretch_for(self.device), *weights) for group in groups]

    def check_lengths(self) -> None:
        """Refuse an overlong sentence now, and not hours into a run. No sentence has more pieces than bytes."""
        for number, shard in enumerate(self.data.corpus.shards):
            if self.counts[number] and shard.facts["longest_sentence_bytes"] > self.lexicon.max_pieces:
                self.load(number)

    def _examples(self, step: int) -> list[Example]:
        places = self.places(step)
        mirrors = np.random.default_rng([self.seed or 0, step, 0, 1]).random(len(places)) < 0.5 * self.mirror
        loaded = ((self.shard(shard), number) for shard, number in places)
        return [(table, rows[number], mirror) for ((table, rows), number), mirror in zip(loaded, mirrors, strict=True)]


def _batch_of(examples: list[Example], max_stretch: float, example_weight: float, candidate_weight: float) -> Batch:
    batch = collate([table.sample(row, mirror) for table, row, mirror in examples], max_stretch)
    return replace(batch, example_weight=example_weight, candidate_weight=candidate_weight)
