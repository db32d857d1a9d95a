"""Candidates that the annotations do not give: a detector's, or a file's. Cached apart from any backbone's features."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from . import boxes
from .building import Contents, Job, Plan, build
from .corpus import UNKNOWN_SIZE, UNNAMED, Objects
from .corpus_facts import images_of
from .digests import FileDigests, fingerprint
from .errors import UserError
from .hub import short_name
from .pictures import Album
from .ragged import Ragged
from .readers.detection_files import read_detections
from .runner import Runner, shared_model
from .shards import Shard, ShardSet
from .tables import Boxes, Names, number_strings
from .vision.extractor import map_pictures

DEFAULT_DETECTOR = "facebook/detr-resnet-50"


@dataclass(frozen=True)
class DetectorSettings:
    name: str
    digest: str
    size: int | None
    """The pictures' short side in pixels; None for the detector's own."""
    min_score: float


def load_detector(settings: DetectorSettings, device: str, precision: str) -> Any:
    from .vision.detector import Detector

    return Detector(settings, device, precision)


def detect(
    corpus: ShardSet,
    album: Album,
    picture_digests: dict[str, str],
    settings: DetectorSettings,
    device: str,
    precision: str,
    runner: Runner,
) -> ShardSet:
    def job(shard: Shard) -> tuple[object, Callable[[], Contents]]:
        pictures = [picture_digests[name] for name in shard.facts["file_names"]]
        inputs = settings.digest, settings.size, settings.min_score, pictures
        return inputs, partial(_detected, shard, album, settings, device, precision)

    return _update(corpus, settings.name, job, runner)


def import_detections(corpus: ShardSet, path: Path, min_score: float | None, digests: FileDigests) -> ShardSet:
    """The file is read only if some shard needs it."""
    categories = corpus.settings["categories"]

    @cache
    def by_image() -> dict[str, Objects]:
        found = read_detections(path, images_of(corpus), categories, min_score)
        if not found:
            raise UserError(f"{path} has no detection on any image of the dataset. Check that they belong together.")
        return found

    def contents(shard: Shard) -> Contents:
        if (shard.read(Boxes).image_sizes == UNKNOWN_SIZE).all(axis=1).any():
            raise UserError(f"{path} is in pixels, and only the pictures give their sizes. Give them with --images.")
        nothing = Objects(np.zeros((0, 4), np.float32), [])
        return _tables(shard, [by_image().get(image_id, nothing) for image_id in shard.facts["image_ids"]], {})

    def job(shard: Shard) -> tuple[object, Callable[[], Contents]]:
        inputs = digests.of_file(path), min_score, categories, shard.facts["image_ids"], shard.facts["file_names"]
        return inputs, partial(contents, shard)

    return _update(corpus, path.name, job, Runner())


def _update(
    corpus: ShardSet, name: str, job: Callable[[Shard], tuple[object, Callable[[], Contents]]], runner: Runner
) -> ShardSet:
    jobs = []
    for shard in corpus.shards:
        inputs, make = job(shard)
        jobs.append(Job(fingerprint(inputs, shard.checksums["image_sizes"]), make, len(shard.facts["file_names"])))
    plan = Plan(
        workdir=corpus.workdir,
        folder=f"detections/{short_name(name)}",
        store_kind=corpus.store_kind,
        settings={"boxes": name},
        inputs=fingerprint([job.inputs for job in jobs]),
        jobs=jobs,
        unit="images",
    )
    return build(plan, runner)[0]


def _detected(shard: Shard, album: Album, settings: DetectorSettings, device: str, precision: str) -> Contents:
    sizes = shard.read(Boxes).image_sizes
    with shared_model(load_detector, settings, device, precision) as detector:
        found = map_pictures(
            album, shard.facts["file_names"], sizes, detector.hardware.device, lambda _, picture: detector(picture)
        )
    objects = [Objects(own * np.tile(size, 2), names) for (own, names), size in zip(found, sizes, strict=True)]
    return _tables(shard, objects, {"trained_on_coco": detector.trained_on_coco})


def _tables(shard: Shard, found: Sequence[Objects], facts: dict[str, Any]) -> Contents:
    sizes = shard.read(Boxes).image_sizes
    clipped = [boxes.clip(own.boxes, *size).astype(np.float32) for own, size in zip(found, sizes, strict=True)]
    untidy = Counter(
        {
            "images with no detection": sum(not own.names for own in found),
            "detections with no name": sum(own.names.count(UNNAMED) for own in found),
            "detections past the limit for an image, dropped": sum(own.dropped for own in found),
        }
    )
    tables = [Boxes(sizes, Ragged.from_arrays(clipped)), Names(*number_strings(own.names for own in found))]
    return tables, {**facts, "untidy": dict(untidy)}
