"""The options of `extract-rois`, and which go together."""

from dataclasses import dataclass
from pathlib import Path

from .errors import UserError, listing
from .region_sets import ANNOTATED

IMAGE_SIZES = range(32, 2049)
NO_BACKBONE, IMPORTED, DETECT = "none", "imported", "detect"


@dataclass(frozen=True)
class RegionOptions:
    """The options that decide what a region set holds, as they were given."""

    images: str | Path | None
    backbone: str | None
    image_size: int | None
    boxes: str | Path | None
    detector: str | Path | None
    detector_size: int | None
    min_score: float | None
    features: list[str | Path]
    instances: str | Path | None
    split_by: str | None
    extractor: str | None

    def checked_boxes(self, default: str) -> str:
        for option, size in (("--image-size", self.image_size), ("--detector-size", self.detector_size)):
            if size is not None and size not in IMAGE_SIZES:
                raise UserError(f"{option} must be from {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]} pixels, not {size}.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise UserError(f"--min-score must be from 0 to 1, not {self.min_score}.")
        if self.features:
            self._refuse("--features brings its own boxes and features", "boxes", "backbone", "image_size", *_DETECTING)
            return IMPORTED
        self._refuse("No --features are given", "extractor")
        boxes = str(self.boxes or (DETECT if self.detector else default))
        if boxes.lower() == ANNOTATED:
            self._refuse("The boxes are the annotated ones", *_DETECTING)
        elif boxes.lower() != DETECT:
            self._refuse("The boxes come from a file", "detector", "detector_size")
            if not Path(boxes).expanduser().is_file():
                raise UserError(f"--boxes takes annotated, detect or a file of detections, and there is no {boxes}.")
            if Path(boxes).suffix.lower() == ".tsv":
                raise UserError(f"Give ready-made features such as {boxes} with --features.")
            return boxes
        return boxes.lower()

    def command(self, data: str | Path) -> list[str | Path]:
        """The words that repeat this one. Those that name the user's files are paths."""

        def word(value: object) -> str | Path:
            path = Path(str(value)).expanduser()
            return path if path.exists() and value not in (ANNOTATED, DETECT, NO_BACKBONE) else str(value)

        words = ["vlg", "extract-rois", word(data)]
        for key, given in vars(self).items():
            for value in given if isinstance(given, list) else [given] * (given is not None):
                words += [_option(key), word(value)]
        return words

    def _refuse(self, reason: str, *keys: str) -> None:
        if given := [_option(key) for key in keys if getattr(self, key) is not None]:
            raise UserError(f"{reason}. Leave out {listing(given)}.")


_DETECTING = "detector", "detector_size", "min_score"


def _option(key: str) -> str:
    return "--" + key.replace("_", "-")
