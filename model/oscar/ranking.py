"""Score captions against pictures: all pairs, or a shortlist. Only one shard's regions are in memory at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...pipeline.errors import UserError
from ...pipeline.figures import finite
from ...pipeline.progress import progress
from ..metrics import Figures
from ..metrics.recall import folds, pooled, ranks, recalls
from .items import Item, Picture, Shelf
from .options import ScoringOptions
from .reader import Reader, about
from .task import Judged
from .triples import Triple

VALIDATION_SHORTLIST = 10
VALIDATION_PICTURES = {True: 1000, False: 100}  # with a shortlist, and without
SHOWN = 5
PASSED_OVER = -1e4  # below any pair that the model has scored


def match_scores(reader: Reader, pairs: Iterable[tuple[list[int], Picture]]) -> np.ndarray:
    """The log odds that each sentence matches its picture."""
    logits = reader.classes(reader.task.triple(*pair) for pair in pairs)
    return logits[:, 1] - logits[:, 0]


def rank_split(reader: Reader, shelf: Shelf, split: str, options: ScoringOptions) -> Judged:
    items = [item for n in shelf.shards_of(split) for item in shelf.items(n, split, with_features=False) if item.text]
    items.sort(key=lambda item: item.place)
    if not items:
        raise UserError(f"The split {split} has no captions to search with.")
    pictures, size, has_vectors = (
        [*dict.fromkeys(i.picture for i in items)],
        options.shortlist or 0,
        shelf.architecture.shortlist,
    )
    if size and not has_vectors:
        raise UserError("The run has no vectors for a shortlist. Leave out --shortlist, or train with shortlist=true.")
    if options.is_validation:
        pictures, size = pictures[: VALIDATION_PICTURES[has_vectors]], VALIDATION_SHORTLIST * has_vectors
    columns = {picture.id: column for column, picture in enumerate(pictures)}
    items = [item for item in items if item.picture.id in columns]
    owners, gallery = np.array([columns[item.picture.id] for item in items]), _Gallery(reader, shelf, split, columns)

    # The whole split, and then each fold of the 1K protocol: its captions' rows and its pictures' columns.
    parts = [(np.arange(len(items)), np.arange(len(pictures))), *folds(owners)]
    wanted = np.full((len(items), len(pictures)), not size)
    similarities = gallery.similarities(items) if size else np.empty(0)
    for cells in (np.ix_(*part) for part in parts if size):
        wanted[cells] |= _best(similarities[cells], size, 1) | _best(similarities[cells], size, 0)
    scores = gallery.scores(items, wanted)

    def tables(part: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """For each direction: the shortlist by the model's scores, and then the rest by their vectors."""
        own = scores[np.ix_(*part)]
        if not size:
            return own, own
        rough = similarities[np.ix_(*part)].astype(np.float64)
        by_caption, by_image = (np.where(_best(rough, size, axis), own, PASSED_OVER + rough) for axis in (1, 0))
        return by_caption, by_image

    by_caption, by_image = tables(parts[0])
    image_ranks, caption_ranks = ranks(by_caption, by_image, owners)
    figures: Figures = recalls(image_ranks, caption_ranks)
    figures |= {"method": f"shortlist of {size}, reranked" if size else "all pairs", "pairs_scored": int(wanted.sum())}
    figures |= pooled([ranks(*tables(part), owners[part[0]] - part[1][0]) for part in parts[1:]])
    records = [
        {"sentence_id": item.id, **about(item.picture), "sentence": item.text, "rank": rank + 1}
        | {"found": [pictures[column].file_name for column in np.argsort(-row, kind="stable")[:SHOWN]]}
        for item, rank, row in zip(items, image_ranks.tolist(), by_caption, strict=True)
    ]
    return Judged(records, figures)


def _best(values: np.ndarray, count: int, axis: int) -> np.ndarray:
    """True at the `count` largest along that axis."""
    chosen, count = np.zeros(values.shape, bool), min(count, values.shape[axis])
    np.put_along_axis(chosen, np.argpartition(-values, count - 1, axis).take(range(count), axis), True, axis)
    return chosen


class _Gallery:
    """Processes take turns at the pictures."""

    def __init__(self, reader: Reader, shelf: Shelf, split: str, columns: dict[str, int]) -> None:
        self.reader, self.shelf, self.split, self.columns = reader, shelf, split, columns

    def similarities(self, items: Sequence[Item]) -> np.ndarray:
        """[captions, pictures] cosines of each side's own vector."""
        triple = self.reader.task.triple
        sentences = self._vectors(triple(item.pieces, None) for item in items)
        pictures = np.zeros((len(self.columns), sentences.shape[1]), np.float32)
        for own in self._own_pictures():
            pictures[list(own)] = self._vectors(triple([], picture) for picture in own.values())
        return sentences @ np.sum(self.reader.ranks.gather(pictures), axis=0).T

    def scores(self, items: Sequence[Item], wanted: np.ndarray) -> np.ndarray:
        """[captions, pictures], and 0 where not `wanted`."""
        scores = np.zeros(wanted.shape, np.float32)
        # By length within each picture, so that attention pads little.
        order = np.argsort([len(item.pieces) for item in items], kind="stable")
        with progress(self.split, int(wanted.sum()), "pairs") as advance:
            for own in self._own_pictures():
                columns, step = list(own), max(len(own) * 2**12 // max(int(wanted[:, list(own)].sum()), 1), 1)
                for group in (np.array(columns[start : start + step]) for start in range(0, len(own), step)):
                    places, rows = np.nonzero(wanted[np.ix_(order, group)].T)
                    pairs = zip(order[rows].tolist(), group[places].tolist(), strict=True)
                    found = match_scores(self.reader, ((items[row].pieces, own[column]) for row, column in pairs))
                    scores[order[rows], group[places]] = found
                    advance(len(found) * self.reader.ranks.count)
        return np.sum(self.reader.ranks.gather(scores), axis=0)

    def _own_pictures(self) -> Iterable[dict[int, Picture]]:
        """A shard at a time, by column."""
        ranks = self.reader.ranks
        for number in self.shelf.shards_of(self.split):
            ids = self.shelf.data.corpus.shards[number].facts["image_ids"]
            if own := {key for key in ids if key in self.columns and self.columns[key] % ranks.count == ranks.rank}:
                yield {
                    self.columns[picture.id]: picture for picture in self.shelf.pictures(number) if picture.id in own
                }

    def _vectors(self, triples: Iterable[Triple]) -> np.ndarray:
        batches = (replace(batch, alone=len(batch.first_nodes)) for batch in self.reader.batches(triples))
        return finite(np.concatenate([self.reader.model(batch).vectors.cpu().numpy() for batch in batches]))
