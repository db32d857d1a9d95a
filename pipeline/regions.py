"""The `extract-rois` stage: each image's candidate boxes, with their names and features."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .building import Contents, Job, Plan, build
from .candidates import Coverage, coverage
from .corpus import UNNAMED
from .errors import UserError
from .extractor import Extractor
from .files import fingerprint
from .hub import model_name, short_name
from .ingest import IMAGES_PER_SHARD, ingest
from .pictures import PLACES, find_pictures, remember_places
from .ragged import Ragged
from .readers import find_source
from .runner import Runner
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
    if shard_size < 1:
        raise UserError(f"--shard-size must be at least 1, not {shard_size}.")
    workspace = Workspace(workdir)
    source = find_source(Path(data), split_by)
    has_pixels = backbone.lower() != NO_BACKBONE
    backbone = model_name(backbone) if has_pixels else NO_BACKBONE
    settings = {"backbone": backbone, "image_size": image_size if has_pixels else None, "boxes": "annotated"}

    with workspace.writing() as digests:
        corpus = ingest(workspace, source, digests, store, shard_size)
        file_names = [name for shard in corpus.shards for name in shard.facts["file_names"]]
        extractor, picture_digests = None, {}
        places = [Path(images).expanduser()] if images else source.picture_folders
        if has_pixels:
            album, picture_digests = find_pictures(file_names, places, digests)
            extractor = Extractor(album, backbone, digests.of_model(backbone), image_size, device, precision)
        if has_pixels or images or not (workspace.root / PLACES).exists():
            remember_places(workspace, places)

        label = f"{short_name(backbone)}-{image_size}" if has_pixels else NO_BACKBONE
        model_digest = extractor.model_digest if extractor else NO_BACKBONE
        folder = workspace.folder_for("regions", label, settings, model_digest)

        def accepts(shard: Shard) -> bool:
            return precision == "auto" or shard.facts.get("precision", precision) == precision

        previous = ShardSet.open(workspace.root, folder)
        donors = {old.facts["features_from"]: old for old in (previous.shards if previous else []) if accepts(old)}
        plan = Plan(
            workdir=workspace.root,
            folder=folder,
            store_kind=corpus.store_kind,
            settings=settings,
            inputs=_inputs(corpus),
            jobs=[_job(shard, extractor, picture_digests, donors) for shard in corpus.shards],
            unit="images",
            accepts=accepts,
        )
        regions, extracted = build(plan, Runner(scheduler))
        untidy = Counter(corpus.settings["untidy"])
        untidy["pictures not of the annotated size"] = sum(shard.facts.get("resized", 0) for shard in regions.shards)
        return RegionsResult(
            name=regions.name,
            dataset=corpus.settings["dataset"],
            backbone=backbone,
            feature_width=feature_width(regions),
            images=len(file_names),
            regions=sum(shard.facts["regions"] for shard in regions.shards),
            extracted_images=extracted,
            untidy=dict(+untidy),
            splits=coverage(corpus, regions),
        )


def open_regions(workspace: Workspace, corpus: ShardSet, name: str | None, among: list[str] | None = None) -> ShardSet:
    """The named region set, or else the only one. Never stale."""
    candidates = [regions for regions in workspace.sets("regions") if among is None or regions.name in among]
    current = [regions for regions in candidates if is_current(regions, corpus)]
    regions = choose(current if current and not name else candidates, name, "--regions", NO_REGIONS)
    if not is_current(regions, corpus):
        raise UserError(f"{regions.folder} is older than the dataset. Repeat the `vlg extract-rois` that made it.")
    return regions


def open_candidates(workspace: Workspace, name: str | None) -> tuple[ShardSet, ShardSet]:
    """The corpus, and a region set to take boxes and names from. Sets that differ only in features count as one."""
    corpus = workspace.corpus()
    if not any(shard.facts["splits"] for shard in corpus.shards):
        raise UserError(f"The dataset {corpus.settings['dataset']} has no sentences, so there is nothing to connect.")
    current = [regions for regions in workspace.sets("regions") if is_current(regions, corpus)]
    if not name and len({regions.digest(Boxes, Names) for regions in current}) == 1:
        return corpus, current[0]
    return corpus, open_regions(workspace, corpus, name)


def is_current(regions: ShardSet, corpus: ShardSet) -> bool:
    return regions.inputs == _inputs(corpus)


def region_source(regions: ShardSet) -> dict[str, Any]:
    """The set's settings, with what identifies its backbone wherever the files are kept."""
    return {**regions.settings, "backbone_digest": regions.model_digest}


def candidates_label(regions: ShardSet) -> str:
    """What the names of region and edge sets end in, to say where their boxes came from."""
    return "" if regions.settings["boxes"] == "annotated" else f"+{short_name(regions.settings['boxes'])}"


def feature_width(regions: ShardSet) -> int:
    return regions.shards[0].facts["feature_width"]


def _inputs(corpus: ShardSet) -> str:
    return fingerprint(corpus.digest(Boxes, Names), [shard.facts["file_names"] for shard in corpus.shards])


def _job(corpus_shard: Shard, extractor: Extractor | None, digests: dict[str, str], donors: dict[str, Shard]) -> Job:
    """Features do not depend on names, so a shard whose names alone have changed takes them from its old self."""
    pictures = [digests.get(name) for name in corpus_shard.facts["file_names"]]
    network = extractor and (extractor.model_digest, extractor.image_size)
    features_from = fingerprint(corpus_shard.digest(Boxes), pictures, network)
    inputs = fingerprint(features_from, corpus_shard.digest(Names))
    donor = donors.get(features_from)
    if donor and donor.inputs != inputs and donor.is_readable():
        return Job(inputs, partial(_contents, corpus_shard, donor, features_from), 0)
    return Job(inputs, partial(_contents, corpus_shard, extractor, features_from), len(pictures))


def _contents(corpus_shard: Shard, source: Extractor | Shard | None, features_from: str) -> Contents:
    objects, names = corpus_shard.read(Boxes), corpus_shard.read(Names)
    rows = range(len(objects.boxes))
    whole_images = np.concatenate([np.zeros_like(objects.image_sizes), objects.image_sizes], axis=1)
    boxes = Boxes(
        objects.image_sizes, Ragged.from_arrays([np.vstack([whole_images[i], objects.boxes[i]]) for i in rows])
    )
    region_names = Names(*number_strings([UNNAMED, *(names.names[n] for n in names.name_ids[i])] for i in rows))
    count = len(boxes.boxes.values)
    if isinstance(source, Shard):
        features, facts = source.read(Features).features, source.facts
    elif source:
        features, facts = source(corpus_shard.facts["file_names"], boxes)
    else:
        features, facts = np.zeros((count, 0), np.float16), {}
    facts = {**facts, "regions": count, "feature_width": features.shape[1], "features_from": features_from}
    return [boxes, region_names, Features(features)], facts
