"""Which candidate boxes count as the target, and so what any model could score."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .boxes import IOU_THRESHOLD, iou
from .corpus import UNNAMED
from .digests import fingerprint
from .figures import percent
from .manifests import cached
from .ragged import Ragged, offsets_of
from .shards import ShardSet
from .tables import Boxes, Names, Targets, Words, number_strings


@dataclass(frozen=True)
class Coverage:
    examples: int
    ceiling: float
    """The percentage of examples for which some candidate is right."""
    chance: float
    """The accuracy, in percent, of picking a candidate at random."""
    uncovered: int
    """The number of examples for which none is."""


def right_candidates(boxes: Boxes, words: Words, targets: Targets) -> Ragged:
    """Per example, [K] whether each of its image's candidates overlaps the target enough.

    The whole image was not found by anyone, so it counts only beside a box that does.
    """
    candidates = boxes.boxes.take(words.example_images)
    overlaps = iou(candidates.values, np.repeat(targets.target_boxes, candidates.lengths, axis=0))
    right, whole_images = overlaps >= IOU_THRESHOLD, candidates.offsets[:-1]
    right[whole_images] &= np.diff(offsets_of(right)[candidates.offsets]) > 1
    return Ragged(right, candidates.offsets)


def with_whole_images(objects: Boxes, names: Names) -> tuple[Boxes, Names]:
    """An image's candidates are the whole image, then its objects."""
    whole_images = np.concatenate([np.zeros_like(objects.image_sizes), objects.image_sizes], axis=1)
    boxes = [np.vstack(parts) for parts in zip(whole_images, objects.boxes.rows(), strict=True)]
    rows = ([UNNAMED, *(names.names[number] for number in row)] for row in names.name_ids.rows())
    return Boxes(objects.image_sizes, Ragged.from_arrays(boxes)), Names(*number_strings(rows))


def coverage(corpus: ShardSet, regions: ShardSet) -> dict[str, Coverage]:
    """By split. It takes a pass over the boxes, so it is kept beside the regions."""
    path = regions.workdir / regions.folder / "coverage.json"
    splits = cached(path, fingerprint(corpus.inputs, regions.digest(Boxes)), lambda: _coverage(corpus, regions))
    return {split: Coverage(**figures) for split, figures in splits.items()}


def _coverage(corpus: ShardSet, regions: ShardSet) -> dict[str, Any]:
    totals = defaultdict(lambda: np.zeros(3))
    for corpus_shard, region_shard in zip(corpus.shards, regions.shards, strict=True):
        if not corpus_shard.facts["splits"]:
            continue
        targets = corpus_shard.read(Targets)
        right = right_candidates(region_shard.read(Boxes), corpus_shard.read(Words), targets)
        shares = np.add.reduceat(right.values, right.offsets[:-1], dtype=np.int64) / right.lengths
        for split in corpus_shard.facts["splits"]:
            own = shares[targets.rows_of(split, corpus_shard.facts["splits"])]
            totals[split] += np.array([len(own), np.count_nonzero(own), own.sum()])
    return {
        split: asdict(Coverage(int(count), percent(covered / count), percent(lucky / count), int(count - covered)))
        for split, (count, covered, lucky) in sorted(totals.items())
    }
