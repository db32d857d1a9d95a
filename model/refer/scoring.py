"""Judge chosen boxes against their targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...pipeline.boxes import iou, same_box
from ...pipeline.candidates import right_candidates
from ...pipeline.figures import percent
from ...pipeline.ragged import offsets_of
from ...pipeline.shards import Shard
from ...pipeline.tables import Boxes, Names, Sentences, Targets, Words
from ..data import Data

RESAMPLES = 2000


@dataclass(frozen=True)
class Choices:
    """A model's answers for a split, in stored order."""

    candidates: np.ndarray
    """[E] the chosen candidate's number within its image."""
    scores: np.ndarray


@dataclass(frozen=True)
class Outcomes:
    images: np.ndarray
    """[E] a number that examples about one image share."""
    hits: np.ndarray
    """[E] whether the chosen box overlaps the target enough."""
    exact: np.ndarray
    """[E] whether it is the target's own box."""

    @property
    def accuracy(self) -> float:
        return percent(self.hits.mean())

    def interval(self) -> tuple[float, float]:
        return interval_by_image(self.images, self.hits)


def interval_by_image(images: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The 95% bootstrap interval of a mean, in percent. Whole images are drawn, as their sentences err together."""
    _, numbers = np.unique(images, return_inverse=True)
    sums, sentences = np.bincount(numbers, values), np.bincount(numbers)
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    low, high = np.quantile([sums[drawn].sum() / sentences[drawn].sum() for drawn in draws], [0.025, 0.975])
    return percent(low), percent(high)


class _ShardChoices:
    """One shard's part of the choices, beside its targets."""

    def __init__(self, corpus: Shard, regions: Shard, split: str, choices: Choices, first: int) -> None:
        self.corpus, self.regions = corpus, regions
        targets, words, table = corpus.read(Targets), corpus.read(Words), regions.read(Boxes)
        boxes, right = table.boxes, right_candidates(table, words, targets)
        self.rows = targets.rows_of(split, corpus.facts["splits"])
        own = slice(first, first + len(self.rows))
        self.images = words.example_images[self.rows]
        self.picks, self.scores = boxes.offsets[self.images] + choices.candidates[own], choices.scores[own]
        self.boxes, self.targets = boxes.values[self.picks], targets.target_boxes[self.rows]
        self.hits = right.values[right.offsets[self.rows] + choices.candidates[own]]
        self.exact = self.hits & same_box(self.boxes, self.targets)

    def records(self) -> Iterator[dict[str, Any]]:
        sentences, names = self.corpus.read(Sentences), self.regions.read(Names)
        objects = self.corpus.read(Boxes)
        target_names, same_kind = self._kinds(objects)
        columns = {
            "sentence_id": [sentences.sentence_ids[row] for row in self.rows],
            "image_id": [self.corpus.facts["image_ids"][image] for image in self.images],
            "file_name": [self.corpus.facts["file_names"][image] for image in self.images],
            "image_size": _rounded(objects.image_sizes[self.images], 3),
            "sentence": [sentences.texts[row] for row in self.rows],
            "box": _rounded(self.boxes, 3),
            "name": [names.names[number] for number in names.name_ids.values[self.picks]],
            "score": _rounded(self.scores, 4),
            "target": _rounded(self.targets, 3),
            "target_name": target_names,
            "same_kind": same_kind,
            "iou": _rounded(iou(self.boxes, self.targets), 4),
            "hit": self.hits.tolist(),
            "exact": self.exact.tolist(),
        }
        return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))

    def _kinds(self, objects: Boxes) -> tuple[list[str], list[int | None]]:
        """Each target's annotated name, and how many other annotated objects in its image have it too."""
        names, boxes = self.corpus.read(Names), objects.boxes.take(self.images)
        kinds = names.name_ids.take(self.images).values
        places = np.flatnonzero(same_box(boxes.values, np.repeat(self.targets, boxes.lengths, axis=0)))
        own = kinds[places[np.searchsorted(places, boxes.offsets[:-1])]]  # every target is one of those objects
        alike = np.diff(offsets_of(kinds == np.repeat(own, boxes.lengths))[boxes.offsets])
        named = [names.names[kind] for kind in own]
        return named, [count - 1 if name else None for name, count in zip(named, alike.tolist(), strict=True)]


def outcomes(data: Data, split: str, choices: Choices) -> Outcomes:
    images, hits, exact, images_before = [], [], [], 0
    for shard in _by_shard(data, split, choices):
        images.append(images_before + shard.images)
        hits.append(shard.hits)
        exact.append(shard.exact)
        images_before += len(shard.corpus.facts["image_ids"])
    return Outcomes(np.concatenate(images), np.concatenate(hits), np.concatenate(exact))


def prediction_records(data: Data, split: str, choices: Choices) -> Iterator[dict[str, Any]]:
    for shard in _by_shard(data, split, choices):
        yield from shard.records()


def _by_shard(data: Data, split: str, choices: Choices) -> Iterator[_ShardChoices]:
    first = 0
    for corpus, regions, count in zip(data.corpus.shards, data.regions.shards, data.counts(split), strict=True):
        if count:
            yield _ShardChoices(corpus, regions, split, choices, first)
            first += count


def _rounded(values: np.ndarray, digits: int) -> list[Any]:
    return values.astype(np.float64).round(digits).tolist()
