"""The `extract-rois` stage: each image's candidate boxes, with their names and features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .candidates import Coverage, coverage
from .corpus_facts import is_refer, split_sizes
from .digests import FileDigests
from .errors import UserError
from .hub import model_name
from .ingest import IMAGES_PER_SHARD, ingest
from .origins import remember_begun, remember_dataset, remember_regions
from .pictures import Album, find_pictures, naming_bad_pictures
from .readers import find_source
from .readers.official import official_sizes
from .region_builder import RegionBuilder
from .region_options import DETECT, IMPORTED, NO_BACKBONE, RegionOptions
from .region_sets import feature_width
from .runner import Runner
from .unpacking import is_zip, remove_older, unpack
from .workspace import Workspace, as_list

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"
DEFAULT_IMAGE_SIZE = 600


@dataclass(frozen=True)
class RegionsResult:
    name: str
    dataset: str
    boxes: str
    backbone: str
    feature_width: int
    images: int
    regions: int
    extracted_images: int
    """How many images this call had to work on."""
    untidy: dict[str, int]
    tasks: list[str]
    sentences: dict[str, int]
    """By split."""
    splits: dict[str, Coverage]
    """Only for referring expressions."""
    official_sizes: dict[str, int]
    """For each split whose size is not the published one, that one."""


def extract_rois(
    data: str | Path,
    *,
    images: str | Path | None = None,
    backbone: str | None = None,
    image_size: int | None = None,
    boxes: str | Path | None = None,
    detector: str | Path | None = None,
    detector_size: int | None = None,
    min_score: float | None = None,
    features: Sequence[str | Path] = (),
    extractor: str | None = None,
    instances: str | Path | None = None,
    split_by: str | None = None,
    store: str | None = None,
    shard_size: int = IMAGES_PER_SHARD,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: str | None = None,
) -> RegionsResult:
    """Read the dataset at `data` into the workspace, and cache a feature vector for every box and whole image.

    `boxes` is "annotated", "detect" or a file of detections. `features` are TSV files that bring their own boxes.
    """
    choices = RegionOptions(
        images,
        backbone,
        image_size,
        boxes,
        detector,
        detector_size,
        min_score,
        as_list(features),
        instances,
        split_by,
        extractor,
    )
    if shard_size < 1:
        raise UserError(f"--shard-size must be at least 1, not {shard_size}.")
    workspace, folder, archives = Workspace(workdir), Path(data), [Path(data).expanduser().absolute()] * is_zip(data)
    if archives:
        with workspace.writing() as digests:
            folder = unpack(workspace, archives[0], digests)
    source = find_source(folder, split_by, images, instances)
    boxes = choices.checked_boxes(source.default_boxes)
    backbone = IMPORTED if features else str(backbone or DEFAULT_BACKBONE)
    has_pixels = not features and backbone.lower() != NO_BACKBONE
    backbone = model_name(backbone) if has_pixels else backbone.lower()

    with workspace.writing() as digests:
        try:
            corpus = ingest(workspace, source, digests, store, shard_size)
        except UserError as error:
            if archives and str(folder) in str(error):
                raise UserError(f"{error} It came from {data}; to unpack that afresh, delete {folder}.") from error
            raise
        remember_begun(workspace, choices.command(data))
        file_names, album, pictures = corpus.gathered("file_names"), None, {}
        if has_pixels or boxes == DETECT:
            album, pictures = _find_pictures(file_names, source.picture_folders, digests, boxes != DETECT)
        stage = RegionBuilder(workspace, corpus, digests, album, pictures, device, precision, Runner(scheduler))
        with naming_bad_pictures(album, file_names):
            if features:
                regions, extracted, files = stage.from_files(
                    [Path(path).expanduser() for path in choices.features], extractor
                )
            else:
                objects, origin, files = stage.objects(boxes, choices)
                size = (image_size or DEFAULT_IMAGE_SIZE) if has_pixels else None
                regions, extracted = stage.from_pictures(objects, {"backbone": backbone, "image_size": size, **origin})
        remember_dataset(workspace, source, album, digests)
        remember_regions(workspace, regions, choices.command(data), files + archives, pictures, digests)
        if archives:
            remove_older(workspace, folder)

        splits, official = coverage(corpus, regions) if is_refer(corpus) else {}, official_sizes(source.name)
        counts = [corpus.settings["untidy"], *(shard.facts.get("untidy", {}) for shard in regions.shards)]
        return RegionsResult(
            name=regions.name,
            dataset=corpus.settings["dataset"],
            boxes=regions.settings["boxes"],
            backbone=backbone,
            feature_width=feature_width(regions),
            images=len(file_names),
            regions=sum(shard.facts["regions"] for shard in regions.shards),
            extracted_images=extracted,
            untidy=dict(sum(map(Counter, counts), Counter())),
            tasks=corpus.settings["tasks"],
            sentences=split_sizes(corpus),
            splits=splits,
            official_sizes={s: size for s, size in official.items() if s in splits and splits[s].examples != size},
        )


def _find_pictures(
    file_names: list[str], places: Sequence[Path], digests: FileDigests, can_do_without: bool
) -> tuple[Album, dict[str, str]]:
    try:
        return find_pictures(file_names, places, digests)
    except UserError as error:
        raise UserError(f"{error}{' To use boxes and names alone, give --backbone none.' * can_do_without}") from error
