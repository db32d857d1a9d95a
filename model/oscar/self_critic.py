"""Self-critical sequence training (Rennie et al., 2017): raise the sampled captions that score well on CIDEr-D."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...pipeline.hardware import Hardware
from ..learner import Learner
from ..metrics.captions import words_of
from ..metrics.ngrams import Cider, Comparison, References
from ..ranks import Ranks
from .decoder import Decoder
from .items import Item
from .network import OscarModel, Outputs
from .reader import Reader
from .recipes import CaptionRecipe
from .search import draw
from .triples import TripleBatch

if TYPE_CHECKING:
    from ..tasks.caption import Captioning

END = "<end>"  # as a word, so that a caption that stops on "with a" loses the n-grams of a proper ending


class Reward:
    def __init__(self, references: Iterable[Iterable[str]]) -> None:
        """N-grams are weighed by their rarity among these images' captions."""
        self._cider = Cider(_references(references))

    def __call__(self, captions: Iterable[tuple[str, bool]], references: Iterable[Iterable[str]]) -> np.ndarray:
        """Each caption comes with whether it ended by itself."""
        candidates = [words_of(text) + [END] * has_ended for text, has_ended in captions]
        return self._cider.scores(Comparison(candidates, _references(references)))


def _references(by_image: Iterable[Iterable[str]]) -> References:
    return References([[[*words_of(text), END] for text in own] for own in by_image])


class SelfCritic(Learner):
    def __init__(
        self,
        model: OscarModel,
        task: "Captioning",
        recipe: CaptionRecipe,
        hardware: Hardware,
        ranks: Ranks,
        items: Iterable[Item],
    ) -> None:
        super().__init__(model, self._loss, recipe, hardware, ranks)
        self.task, self.recipe, self.reader = task, recipe, Reader(model, task, hardware)
        self.reward = Reward(item.references for item in items)

    def learn(self, batch: TripleBatch, step: int, rate: float) -> Tensor:
        samples, greedy, items = self.recipe.samples, int(self.recipe.baseline == "greedy"), batch.items
        generator = torch.Generator(self.hardware.device)
        generator.manual_seed(int(np.random.SeedSequence([self.seed, step, self.ranks.rank, 1]).generate_state(1)[0]))
        with self.reader:
            drawn = draw(Decoder(self.reader, [item.picture for item in items], greedy + samples), generator, greedy)
        self.model.train()
        texts = [(self.task.vocabulary.text(caption.pieces), caption.has_ended) for own in drawn for caption in own]
        rewards = self.reward(texts, (item.references for item in items for _ in drawn[0])).reshape(len(items), -1)
        baselines = rewards[:, :1] if greedy else (rewards.sum(axis=1, keepdims=True) - rewards) / (samples - 1)

        triples = [
            self.task.with_guesses(caption.pieces, item.picture, caption.has_ended)
            for item, own in zip(items, drawn, strict=True)
            for caption in own[greedy:]
        ]
        lengths = np.array([len(triple.targets) for triple in triples])
        weights = np.repeat((rewards[:, greedy:] - baselines).ravel() / lengths / len(triples), lengths)
        taught = replace(self.task.collate(triples), targets=torch.from_numpy(weights * batch.weight).float())
        return super().learn(self.reader.on_device(taught), step, rate)

    def _loss(self, outputs: Outputs, batch: TripleBatch) -> Tensor:
        """Each caption's mean log-probability, times its advantage."""
        assert self.reader.model.word_head and batch.targets is not None
        columns = self.reader.model.word_head.columns_of(batch.word_targets)
        return (functional.cross_entropy(outputs.words, columns, reduction="none") * batch.targets).sum()
