"""Make a region set: from pictures, with annotated or detected boxes, or from files of features."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .building import Contents, Job, Plan, build
from .candidates import with_whole_images
from .detections import DEFAULT_DETECTOR, DetectorSettings, detect, import_detections
from .digests import FileDigests, fingerprint
from .hub import model_name, short_name
from .imported_features import ImportedFeatures
from .pictures import Album
from .readers.detection_files import MIN_SCORE
from .region_options import DETECT, IMPORTED, NO_BACKBONE, RegionOptions
from .region_sets import ANNOTATED, boxes_label, region_inputs
from .runner import Runner
from .shards import Shard, ShardSet
from .tables import Boxes, Features, Names
from .vision.extractor import Extractor
from .workspace import Workspace


@dataclass(frozen=True)
class RegionBuilder:
    workspace: Workspace
    corpus: ShardSet
    digests: FileDigests
    album: Album | None
    pictures: dict[str, str]
    """Each one's digest."""
    device: str
    precision: str
    runner: Runner

    def objects(self, boxes: str, choices: RegionOptions) -> tuple[ShardSet, dict[str, Any], list[Path]]:
        """The shards that hold the boxes and names; the settings that say where from; and the files read."""
        if boxes == ANNOTATED:
            return self.corpus, {"boxes": ANNOTATED}, []
        if boxes != DETECT:
            path = Path(boxes).expanduser()
            return import_detections(self.corpus, path, choices.min_score, self.digests), {"boxes": path.name}, [path]
        assert self.album
        name = model_name(choices.detector or DEFAULT_DETECTOR)
        min_score = MIN_SCORE if choices.min_score is None else choices.min_score
        settings = DetectorSettings(name, self.digests.of_model(name), choices.detector_size, min_score)
        found = detect(self.corpus, self.album, self.pictures, settings, self.device, self.precision, self.runner)
        origin = {"detector": asdict(settings), "trained_on_coco": found.shards[0].facts["trained_on_coco"]}
        return found, {"boxes": name, **origin}, []

    def from_pictures(self, objects: ShardSet, settings: dict[str, Any]) -> tuple[ShardSet, int]:
        backbone, size, extractor, label = settings["backbone"], settings["image_size"], None, NO_BACKBONE
        if size and self.album:
            digest = self.digests.of_model(backbone)
            extractor = Extractor(self.album, backbone, digest, size, self.device, self.precision)
            label = f"{short_name(backbone)}-{size}"
        model_digest = extractor.model_digest if extractor else NO_BACKBONE
        folder = self.workspace.folder_for("regions", label + boxes_label(settings["boxes"]), settings, model_digest)

        def accepts(shard: Shard) -> bool:
            return self.precision == "auto" or shard.facts.get("precision", self.precision) == self.precision

        previous = ShardSet.open(self.workspace.root, folder)
        donors = {old.facts["features_from"]: old for old in (previous.shards if previous else []) if accepts(old)}
        shards = zip(self.corpus.shards, objects.shards, strict=True)
        jobs = [self._job(own.facts["file_names"], found, extractor, donors) for own, found in shards]
        return self._build(folder, settings, jobs, self.runner, accepts)

    def from_files(self, paths: list[Path], extractor: str | None) -> tuple[ShardSet, int, list[Path]]:
        imported = ImportedFeatures(self.corpus, paths, self.digests, extractor)
        settings = {"backbone": IMPORTED, "image_size": None, "boxes": min(path.name for path in paths)}
        folder = self.workspace.folder_for(
            "regions", IMPORTED + boxes_label(settings["boxes"]), settings, imported.digest
        )
        return *self._build(folder, settings, [*map(imported.job, self.corpus.shards)], Runner()), imported.files

    def _job(self, file_names: list[str], objects: Shard, extractor: Extractor | None, donors: dict[str, Shard]) -> Job:
        """Features do not depend on names, so a shard whose names alone have changed takes them from its old self."""
        pictures = [extractor and self.pictures[name] for name in file_names]
        network = extractor and (extractor.model_digest, extractor.image_size)
        features_from = fingerprint(objects.digest(Boxes), pictures, network)
        inputs = fingerprint(features_from, objects.digest(Names))
        donor = donors.get(features_from)
        if donor and donor.inputs != inputs and donor.is_readable():
            return Job(inputs, partial(_contents, file_names, objects, donor, features_from), 0)
        return Job(inputs, partial(_contents, file_names, objects, extractor, features_from), len(pictures))

    def _build(
        self,
        folder: str,
        settings: dict[str, Any],
        jobs: list[Job],
        runner: Runner,
        accepts: Callable[[Shard], bool] = lambda _: True,
    ) -> tuple[ShardSet, int]:
        plan = Plan(
            workdir=self.workspace.root,
            folder=folder,
            store_kind=self.corpus.store_kind,
            settings=settings,
            inputs=region_inputs(self.corpus),
            jobs=jobs,
            unit="images",
            accepts=accepts,
        )
        return build(plan, runner)


def _contents(file_names: list[str], objects: Shard, source: Extractor | Shard | None, features_from: str) -> Contents:
    boxes, names = with_whole_images(objects.read(Boxes), objects.read(Names))
    count = len(boxes.boxes.values)
    if isinstance(source, Shard):
        features, facts = source.read(Features).features, source.facts
    elif source:
        features, facts = source(file_names, boxes)
    else:
        features, facts = np.zeros((count, 0), np.float16), {}
    sizes = {"regions": count, "feature_width": features.shape[1], "features_from": features_from}
    untidy = facts.get("untidy", {}) | objects.facts.get("untidy", {})
    return [boxes, names, Features(features)], {**facts, **sizes, "untidy": untidy}
