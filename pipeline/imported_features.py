"""Region shards from ready-made features, in place of extracting them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from .building import Contents, Job
from .candidates import with_whole_images
from .corpus import UNNAMED
from .corpus_facts import images_of
from .digests import FileDigests, fingerprint
from .errors import UserError, listing
from .picture_names import image_finder
from .progress import log
from .ragged import Ragged
from .readers.feature_files import LAYOUTS, FeatureRow, Place, companions, read_row, rows_of
from .shards import Shard, ShardSet
from .tables import Boxes, Features, Names, number_strings


class ImportedFeatures:
    """The files are walked once, and only if some shard needs them."""

    def __init__(self, corpus: ShardSet, paths: Sequence[Path], digests: FileDigests, extractor: str | None) -> None:
        """Nothing in the files says what made them, so without `extractor` they count as a kind of their own."""
        if missing := [str(path) for path in paths if not path.is_file()]:
            raise UserError(f"--features needs TSV files, and there is no {listing(missing)}.")
        self.corpus, self.paths = corpus, paths
        self.digest = fingerprint(extractor or sorted(digests.of_file(path) for path in paths))
        self.files = [*paths, *(file for path in paths for file in companions(path))]
        self._inputs = [self.digest, *(digests.of_file(file) for file in self.files)]
        self._width: int | None = None

    def job(self, shard: Shard) -> Job:
        inputs = self._inputs, shard.facts["image_ids"], shard.facts["file_names"], shard.checksums["image_sizes"]
        return Job(fingerprint(inputs), partial(self._contents, shard), len(shard.facts["image_ids"]))

    @cached_property
    def _places(self) -> dict[str, list[tuple[Place, Place | None]]]:
        """By image id, its rows of features, each with its row of labels."""
        images = images_of(self.corpus)
        find_image = image_finder(images)
        places, keys = defaultdict(list), []
        for path in self.paths:
            labels = {key: place for file in companions(path) if file.suffix == ".tsv" for key, place in rows_of(file)}
            for key, place in rows_of(path):
                keys = keys or [key]
                if image_id := find_image(key):
                    places[image_id].append((place, labels.get(key)))
        if not keys:
            raise UserError(f"{self.paths[0]} has no rows with tabs in them. vlg reads {LAYOUTS}.")
        if missing := [name for image_id, name in images.items() if image_id not in places]:
            raise UserError(
                f"{len(missing):,} of {len(images):,} images have no row in {listing([*map(str, self.paths)])}, whose "
                f"keys look like {keys[0][:60]}: {listing(missing)}. Add the file that has them with --features."
            )
        return places

    def _contents(self, shard: Shard) -> Contents:
        untidy: Counter[str] = Counter()
        sizes, boxes, names, features = shard.read(Boxes).image_sizes, [], [], []
        for image_id, size in zip(shard.facts["image_ids"], sizes, strict=True):
            row = self._row(image_id, untidy)
            boxes.append((row.boxes.clip(0, 1) * np.tile(size, 2)).astype(np.float32))
            names.append(row.names)
            # The files have no feature for the whole image, so the mean of the regions stands for it.
            features.append(
                np.vstack([row.features.mean(axis=0), row.features]).astype(np.float16) if row.names else None
            )
            untidy["images with no detection"] += not row.names
            untidy["detections with no name"] += row.names.count(UNNAMED)
        width = self._width or self._first_width()
        stacked = np.concatenate([np.zeros((1, width), np.float16) if own is None else own for own in features])
        tables = with_whole_images(Boxes(sizes, Ragged.from_arrays(boxes)), Names(*number_strings(names)))
        facts = {"model_digest": self.digest, "regions": len(stacked), "feature_width": width, "untidy": dict(untidy)}
        return [*tables, Features(stacked)], facts

    def _row(self, image_id: str, untidy: Counter[str]) -> FeatureRow:
        """Released files have rows that are cut short, and repeated whole further on."""
        rows, errors = [], []
        for place, labels in self._places[image_id]:
            try:
                row = read_row(place, labels)
                if row.names and row.features.shape[1] != (self._width or row.features.shape[1]):
                    widths = f"{row.features.shape[1]:,} wide, and those before were {self._width:,}"
                    raise UserError(f"{place.path}, line {place.line:,}: its features are {widths}.")
                rows.append(row)
            except UserError as error:
                errors.append(error)
        if not rows:
            raise errors[0]
        for error in errors:
            log.info("%s Another row for that image is used.", error)
        untidy["broken or repeated feature rows, skipped"] += len(self._places[image_id]) - 1
        row = max(rows, key=lambda row: row.features.size)
        self._width = self._width or (row.features.shape[1] if row.names else None)
        return row

    def _first_width(self) -> int:
        for image_id in self._places:
            if self._row(image_id, Counter()).names:
                return self._width or 0
        raise UserError(f"{self.paths[0]} has no box on any image.")
