"""The `extract-rois` stage: each image's candidate boxes, with their names and features."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .building import Contents, Job, Plan, build
from .candidates import Coverage, coverage
from .corpus import UNNAMED
from .errors import UserError, listing
from .files import fingerprint
from .hub import model_name, short_name
from .ingest import IMAGES_PER_SHARD, ingest
from .pictures import find_pictures, open_picture
from .ragged import Ragged
from .readers import find_source
from .runner import Runner, shared_model, worker_threads
from .shards import Shard, ShardSet
from .tables import Boxes, Features, Names, number_strings
from .workspace import Workspace, choose

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"
DEFAULT_IMAGE_SIZE = 600
IMAGE_SIZES = range(32, 2049)
NO_BACKBONE = "none"
NO_REGIONS = "The workspace has no regions. Run `vlg extract-rois DATA` first."


@dataclass(frozen=True)
class RegionsResult:
    name: str
    dataset: str
    backbone: str
    feature_width: int
    images: int
    regions: int
    extracted_images: int
    """How many images this call had to work on."""
    untidy: dict[str, int]
    splits: dict[str, Coverage]


def extract_rois(
    data: str | Path,
    *,
    images: str | Path | None = None,
    backbone: str = DEFAULT_BACKBONE,
    image_size: int = DEFAULT_IMAGE_SIZE,
    split_by: str | None = None,
    store: str | None = None,
    shard_size: int = IMAGES_PER_SHARD,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: str | None = None,
) -> RegionsResult:
    """Read the dataset at `data` into the workspace, and cache a feature vector for every box and whole image."""
    if image_size not in IMAGE_SIZES:
        raise UserError(f"--image-size must be from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]} pixels, not {image_size}.")
    workspace = Workspace(workdir)
    source = find_source(Path(data), split_by)
    has_pixels = backbone.lower() != NO_BACKBONE
    backbone = model_name(backbone) if has_pixels else NO_BACKBONE
    settings = {"backbone": backbone, "image_size": image_size if has_pixels else None, "boxes": "annotated"}

    with workspace.writing() as digests:
        corpus = ingest(workspace, source, digests, store, shard_size)
        file_names = [name for shard in corpus.shards for name in shard.facts["file_names"]]
        extractor, picture_digests = None, {}
        if has_pixels:
            folder, found = find_pictures(file_names, [Path(images)] if images else source.picture_folders, digests)
            picture_digests = dict(zip(file_names, found, strict=True))
            extractor = _Extractor(folder, backbone, digests.of_model(backbone), image_size, device, precision)

        jobs = []
        for shard in corpus.shards:
            pictures = [picture_digests.get(name) for name in shard.facts["file_names"]]
            network = extractor and (extractor.backbone_digest, image_size)
            inputs = fingerprint(shard.digest(Boxes, Names), pictures, network)
            jobs.append(Job(inputs, partial(_contents, shard, extractor), len(pictures)))
        label = f"{short_name(backbone)}-{image_size}" if has_pixels else NO_BACKBONE
        plan = Plan(
            workdir=workspace.root,
            folder=workspace.folder_for("regions", label, settings),
            store_kind=corpus.store_kind,
            settings=settings,
            inputs=corpus.digest(Boxes, Names),
            jobs=jobs,
            unit="images",
            accepts=lambda shard: precision == "auto" or shard.facts.get("precision", precision) == precision,
        )
        regions, extracted = build(plan, Runner(scheduler))
        resized = sum(shard.facts.get("resized", 0) for shard in regions.shards)
        untidy = Counter(corpus.settings["untidy"]) + Counter(
            {"pictures not of the annotated size, boxes scaled": resized}
        )
        return RegionsResult(
            name=regions.name,
            dataset=corpus.settings["dataset"],
            backbone=backbone,
            feature_width=feature_width(regions),
            images=len(file_names),
            regions=sum(shard.facts["regions"] for shard in regions.shards),
            extracted_images=extracted,
            untidy=dict(untidy),
            splits=coverage(corpus, regions),
        )


def open_regions(workspace: Workspace, corpus: ShardSet, name: str | None) -> ShardSet:
    """The named region set, or else the only one. Never stale."""
    regions = choose(workspace.sets("regions"), name, "--regions", NO_REGIONS)
    if not is_current(regions, corpus):
        raise UserError(f"{regions.folder} is older than the dataset's boxes. Run `vlg extract-rois` for it again.")
    return regions


def is_current(regions: ShardSet, corpus: ShardSet) -> bool:
    return regions.inputs == corpus.digest(Boxes, Names)


def region_source(regions: ShardSet) -> dict[str, Any]:
    """The set's settings, with what identifies its backbone wherever the files are kept."""
    return {**regions.settings, "backbone_digest": regions.shards[0].facts.get("backbone_digest", NO_BACKBONE)}


def feature_width(regions: ShardSet) -> int:
    return regions.shards[0].facts["feature_width"]


def name_counts(regions: ShardSet) -> Counter[str]:
    counts: Counter[str] = Counter()
    for shard in regions.shards:
        table = shard.read(Names)
        counts.update(dict(zip(table.names, np.bincount(table.name_ids.values).tolist(), strict=True)))
    return counts


@dataclass(frozen=True)
class _Extractor:
    """All that a worker needs to turn pictures into features."""

    folder: Path
    backbone: str
    backbone_digest: str
    image_size: int
    device: str
    precision: str

    def load(self) -> Any:
        from .backbones import load_backbone

        return load_backbone(self.backbone, self.image_size, self.device, self.precision)

    def __call__(self, file_names: list[str], table: Boxes) -> tuple[np.ndarray, dict[str, Any]]:
        import torch

        unreadable, resized = [], []

        def describe(row: int) -> np.ndarray | None:
            size = table.image_sizes[row]
            try:
                picture = open_picture(self.folder / file_names[row], size)
            except Exception as error:  # Pillow raises many kinds
                unreadable.append(f"{file_names[row]} ({error})")
                return None
            resized.append(picture.size != tuple(size))
            return None if unreadable else backbone(picture, table.boxes[row] / np.tile(size, 2))

        # A picture per core beats all cores on each picture: no core idles through decoding or small layers.
        threads = torch.get_num_threads()
        with shared_model(_Extractor.load, self) as backbone:
            pool = ThreadPoolExecutor(worker_threads() or threads, initializer=torch.set_num_threads, initargs=(1,))
            try:
                described = [rows for rows in pool.map(describe, range(len(file_names))) if rows is not None]
            finally:
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(threads)
        if unreadable:
            raise UserError(f"Cannot decode in {self.folder}: {listing(sorted(unreadable))}. Replace them and rerun.")
        features = np.concatenate(described)
        if not np.isfinite(features).all():
            raise UserError(f"The backbone {self.backbone} gives features beyond float16's range. Choose another.")
        precision = backbone.hardware.precision
        return features, {"backbone_digest": self.backbone_digest, "precision": precision, "resized": sum(resized)}


def _contents(corpus_shard: Shard, extractor: _Extractor | None) -> Contents:
    objects, names = corpus_shard.read(Boxes), corpus_shard.read(Names)
    rows = range(len(objects.boxes))
    whole_images = np.concatenate([np.zeros_like(objects.image_sizes), objects.image_sizes], axis=1)
    boxes = Boxes(
        objects.image_sizes, Ragged.from_arrays([np.vstack([whole_images[i], objects.boxes[i]]) for i in rows])
    )
    region_names = Names(*number_strings([UNNAMED, *(names.names[n] for n in names.name_ids[i])] for i in rows))
    count = len(boxes.boxes.values)
    features, facts = np.zeros((count, 0), np.float16), {}
    if extractor:
        features, facts = extractor(corpus_shard.facts["file_names"], boxes)
    return [boxes, region_names, Features(features)], {**facts, "regions": count, "feature_width": features.shape[1]}
