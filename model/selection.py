"""Which examples of the split `train` a run learns from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..pipeline.candidates import coverage, right_candidates
from ..pipeline.corpus import Source
from ..pipeline.corpus_facts import is_refer
from ..pipeline.digests import FileDigests, fingerprint
from ..pipeline.errors import UserError, listing
from ..pipeline.manifests import cached
from ..pipeline.picture_names import image_key
from ..pipeline.readers import find_source, read_corpus
from ..pipeline.shards import Shard
from ..pipeline.splitting import assign_splits
from ..pipeline.tables import Boxes, Refs, Targets, Words
from ..pipeline.workspace import Workspace
from .data import Data

TRAIN = "train"


@dataclass(frozen=True)
class Selection:
    kept: tuple[np.ndarray | None, ...]
    """Per shard, which of its training examples stay; None for all."""
    counts: tuple[int, ...]
    images: frozenset[str]
    """The keys of the images that those examples are about."""
    left_out: dict[str, int]
    """How many sentences went, by reason."""

    @classmethod
    def of(
        cls, data: Data, first_refs: int | None, excluded: frozenset[str], one_per_image: bool = False
    ) -> "Selection":
        all_covered = not is_refer(data.corpus) or coverage(data.corpus, data.regions)[TRAIN].uncovered == 0
        kept, counts, images, left_out = [], [], set(), Counter()
        for corpus, regions, count in zip(data.corpus.shards, data.regions.shards, data.counts(TRAIN), strict=True):
            keys, stays = [image_key(name) for name in corpus.facts["file_names"]] if count else [], None
            is_whole = all_covered and not first_refs and excluded.isdisjoint(keys) and len(corpus.facts["splits"]) == 1
            if count and (one_per_image or not is_whole):
                words, targets = corpus.read(Words), corpus.read(Targets)
                reasons = {
                    "past train_refs": first_refs and corpus.read(Refs).ref_numbers >= first_refs,
                    "on excluded images": np.array([key in excluded for key in keys])[words.example_images],
                    "with no candidate on their target": None if all_covered else _uncovered(regions, words, targets),
                }
                rows, stays = targets.rows_of(TRAIN, corpus.facts["splits"]), np.ones(count, bool)
                for reason, goes in reasons.items():
                    if goes is not None:
                        left_out[reason] += int((stays & goes[rows]).sum())
                        stays &= ~goes[rows]
                if one_per_image:
                    stays &= np.diff(words.example_images[rows], prepend=-1) > 0
                keys = [keys[image] for image in words.example_images[rows[stays]]]
            kept.append(stays)
            counts.append(count if stays is None else int(stays.sum()))
            images.update(keys)
        selection = cls(tuple(kept), tuple(counts), frozenset(images), dict(+left_out))
        if not any(counts):
            raise UserError(f"No sentence is left to train on. {selection.summary()}")
        return selection

    def summary(self) -> str:
        return f"Sentences left out: {'; '.join(f'{count:,} {why}' for why, count in self.left_out.items())}."


def _uncovered(regions: Shard, words: Words, targets: Targets) -> np.ndarray:
    right = right_candidates(regions.read(Boxes), words, targets)
    return ~np.logical_or.reduceat(right.values, right.offsets[:-1])


def excluded_images(workspace: Workspace, splits: Sequence[str], digests: FileDigests) -> frozenset[str]:
    """The keys of the images in each DATA:SPLIT. Reading a dataset takes seconds, so they are kept."""
    keys: set[str] = set()
    for given in splits:
        data, _, split = given.rpartition(":")
        if not data or not split:
            raise UserError(f"--exclude-images takes DATA:SPLIT, such as data/refcocog:val, and not {given}.")
        source = find_source(data)
        path = workspace.root / "excluded" / f"{fingerprint([digests.of_file(file) for file in source.files])}.json"
        by_split = cached(path, "", partial(_keys_by_split, source))
        if split not in by_split:
            raise UserError(f"{data} has no split called {split}. Its splits are: {listing(sorted(by_split))}.")
        keys.update(by_split[split])
    return frozenset(keys)


def _keys_by_split(source: Source) -> dict[str, list[str]]:
    assign_splits(images := read_corpus(source).images, None)
    by_id, found = {image.id: image for image in images}, {}
    for image in images:
        for example in by_id[image.follows or image.id].examples:
            found.setdefault(example.split, set()).add(image_key(image.file_name))
    return {split: sorted(own) for split, own in found.items()}


def images_among(data: Data, split: str, keys: frozenset[str]) -> int:
    """How many of the split's images have one of those keys."""
    count = 0
    for shard in data.corpus.shards:
        names = shard.facts["file_names"] if split in shard.facts["splits"] else []
        if matches := [number for number, name in enumerate(names) if image_key(name) in keys]:
            in_split = shard.read(Words).example_images[shard.read(Targets).rows_of(split, shard.facts["splits"])]
            count += int(np.isin(matches, in_split).sum())
    return count
