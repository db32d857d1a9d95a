"""A shard's examples as OSCAR's tasks see them."""

import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ...pipeline.tables import Boxes, Features, Labels, Names, Refs, Sentences, Targets, Words
from ..data import Data
from .architecture import OscarArchitecture
from .vocabulary import Vocabulary


@dataclass(frozen=True, eq=False, slots=True)
class Picture:
    """Sentences about one image share one object."""

    id: str
    file_name: str
    names: list[str]
    """Of its objects, in stored order: a detector's surest first."""
    boxes: np.ndarray
    """[objects, 4] as fractions of the image."""
    tags: list[int]
    """The word pieces of those names, or none for a model that takes no tags."""
    features: np.ndarray
    """[regions, width], as many regions as the model takes."""
    geometry: np.ndarray
    """[regions, 6] x1, y1, x2, y2, width and height as fractions of the image."""


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    text: str
    """Empty for a picture with no caption."""
    pieces: list[int]
    label: dict[str, Any]
    picture: Picture
    second_picture: Picture | None = None
    references: tuple[str, ...] = ()
    """All the split's sentences about its picture."""
    place: int = 0
    """In the dataset's files."""


def pictures_of(
    ids: list[str],
    file_names: list[str],
    tables: tuple[Boxes, Names, Features | None],
    architecture: OscarArchitecture,
    vocabulary: Vocabulary,
) -> list[Picture]:
    """From the tables of a region shard, in which each image's first row is the whole image."""
    boxes, names, stored = tables
    fractions = boxes.fractions().values
    geometry = np.hstack([fractions, fractions[:, 2:] - fractions[:, :2]])
    features = stored.features if stored else geometry[:, :0]
    pieces = [vocabulary.pieces(name) if architecture.tags else [] for name in names.names]
    pictures, offsets = [], boxes.boxes.offsets.tolist()
    for number, (start, end) in enumerate(pairwise(offsets)):
        name_ids, first = names.name_ids.values[start + 1 : end].tolist(), start + (not architecture.whole_image)
        regions = slice(first, min(end, first + architecture.max_regions))
        own_names, tags = [names.names[n] for n in name_ids], [piece for n in name_ids for piece in pieces[n]]
        shown = ids[number], file_names[number], own_names, fractions[start + 1 : end]
        pictures.append(Picture(*shown, tags, features[regions], geometry[regions]))
    return pictures


@dataclass(frozen=True)
class Shelf:
    """The data as one model reads it, a shard at a time."""

    data: Data
    architecture: OscarArchitecture
    vocabulary: Vocabulary

    def pictures(self, number: int, with_features: bool = True) -> list[Picture]:
        facts, regions = self.data.corpus.shards[number].facts, self.data.regions.shards[number]
        tables = regions.read(Boxes), regions.read(Names), regions.read(Features) if with_features else None
        return pictures_of(facts["image_ids"], facts["file_names"], tables, self.architecture, self.vocabulary)

    def items(self, number: int, split: str, kept: np.ndarray | None = None, with_features: bool = True) -> list[Item]:
        corpus, pictures = self.data.corpus.shards[number], self.pictures(number, with_features)
        words, sentences, labels = corpus.read(Words), corpus.read(Sentences), corpus.read(Labels).labels
        rows, images = corpus.read(Targets).rows_of(split, corpus.facts["splits"]), words.example_images.tolist()
        by_id, texts = {picture.id: picture for picture in pictures}, [[] for _ in pictures]
        for row in rows.tolist():
            texts[images[row]] += filter(None, [sentences.texts[row]])
        references, items = [*map(tuple, texts)], []
        places = corpus.read(Refs).ref_numbers.tolist()
        pieces = [self.vocabulary.of_words([word]) for word in words.words]
        for row in (rows if kept is None else rows[kept]).tolist():
            label, image = json.loads(labels[row]), images[row]
            own = [piece for word in words.word_ids[row].tolist() for piece in pieces[word]]
            shown = pictures[image], by_id.get(label.get("second_image")), references[image], places[row]
            items.append(Item(sentences.sentence_ids[row], sentences.texts[row], own, label, *shown))
        return items

    def shards_of(self, split: str) -> list[int]:
        return [number for number, count in enumerate(self.data.counts(split)) if count]


def one_per_picture(items: list[Item]) -> list[Item]:
    return list({item.picture: item for item in items}.values())
