"""A run's detector and backbone, which turn a new photograph into regions."""

import hashlib
import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from ..model.bundle import known_names, model_of
from ..model.runs import Run
from ..pipeline.candidates import with_whole_images
from ..pipeline.corpus import UNNAMED, tidy_boxes
from ..pipeline.decoding import upright_rgb
from ..pipeline.detections import DEFAULT_DETECTOR, DetectorSettings, load_detector
from ..pipeline.errors import UserError, blame, listing
from ..pipeline.hub import model_name
from ..pipeline.pictures import Album
from ..pipeline.progress import log
from ..pipeline.ragged import Ragged
from ..pipeline.readers.detection_files import MIN_SCORE
from ..pipeline.region_options import IMPORTED, NO_BACKBONE
from ..pipeline.tables import Boxes, Names, number_strings
from .given import Given

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGES_KEPT = 16

Seen = TypeVar("Seen")


class Observer(Generic[Seen]):
    """`finish` makes what the model reads of a picture, its boxes, names and features. The last few are kept."""

    def __init__(
        self,
        run: Run,
        detector: str | Path | None,
        device: str,
        precision: str,
        finish: Callable[["Image", Boxes, Names, np.ndarray], Seen],
    ) -> None:
        self.run, self._finish = run, finish
        self._regions = self.run.manifest().get("trained_on", {}).get("regions", {"backbone": IMPORTED})
        if self._regions["backbone"] == IMPORTED:
            raise UserError(
                f"The run {self.run.name} needs someone else's region features, which vlg cannot make for a new "
                "picture. Train on from it, with --set init=RUN, on regions that `vlg extract-rois` extracted."
            )
        self._detector_name = model_name(detector) if detector else None
        self._scenes: OrderedDict[Hashable, Seen] = OrderedDict()

        from ..pipeline.hardware import Hardware

        self.hardware = Hardware.choose(device, precision)
        self._hardware = str(self.hardware.device), self.hardware.precision

    def look(self, image: "str | Path | Image", given: Given | None) -> Seen:
        key = _identity(image), given and repr([np.asarray(given.boxes, object).tolist(), given.names, given.size])
        if key not in self._scenes:
            self._scenes[key] = self._describe(open_image(image, given.size if given else ()), given)
            if len(self._scenes) > IMAGES_KEPT:
                self._scenes.popitem(last=False)
        self._scenes.move_to_end(key)
        return self._scenes[key]

    @cached_property
    def detector_settings(self) -> DetectorSettings:
        """Those that the run was trained with, if it was trained on detections and no other detector is asked for."""
        if (own := self._regions.get("detector")) and not self._detector_name:
            return DetectorSettings(**own | {"name": model_of(self.run, own["name"], own["digest"])})
        return DetectorSettings(self._detector_name or DEFAULT_DETECTOR, "", None, MIN_SCORE)

    @cached_property
    def detector(self) -> Any:
        detector = load_detector(self.detector_settings, *self._hardware)
        trained = [name.casefold() for name in known_names(self.run) if name]
        if trained and not {name.casefold() for name in detector.names.values()}.intersection(trained):
            log.warning(
                "The detector knows none of the kinds of object that the run was trained on (%s). "
                "Give the boxes yourself, or another detector.",
                listing(trained, 5),
            )
        return detector

    @cached_property
    def backbone(self) -> Any:
        from ..pipeline.vision.backbones import load_backbone

        if self._regions["backbone"] == NO_BACKBONE:
            return lambda _picture, boxes: np.zeros((len(boxes), 0), np.float16)
        name = model_of(self.run, self._regions["backbone"], self._regions["backbone_digest"])
        return load_backbone(name, self._regions["image_size"], *self._hardware)

    def _describe(self, picture: "Image", given: Given | None) -> Seen:
        size = np.array(given.size if given and len(given.size) else picture.size, np.float32)
        if given:
            corners, names = _checked(given, size)
        else:
            fractions, names = self.detector(picture)
            corners = fractions * np.tile(size, 2)
        boxes, named = with_whole_images(
            Boxes(size[None], Ragged.from_arrays([corners])), Names(*number_strings([names]))
        )
        features = self.backbone(picture, boxes.fractions().values)
        return self._finish(picture, boxes, named, features)


def open_image(image: "str | Path | Image", annotated_size: Sequence[float] = ()) -> "Image":
    if isinstance(image, str | Path):
        path = Path(image).expanduser()
        return Album(path.parent).open(path.name, annotated_size)
    return upright_rgb(image, annotated_size)


def _identity(image: "str | Path | Image") -> Hashable:
    """It changes when the picture does."""
    with blame("Cannot read the picture", "Give a picture's path or a PIL image."):
        if isinstance(image, str | Path):
            status = Path(image).expanduser().stat()
            return os.path.realpath(image), status.st_size, status.st_mtime_ns
        colours = image.getpalette() if image.mode == "P" else None
        return (
            image.size,
            image.mode,
            repr(colours),
            image.getexif().tobytes(),
            hashlib.sha256(image.tobytes()).digest(),
        )


def _checked(given: Given, size: np.ndarray) -> tuple[np.ndarray, list[str]]:
    with blame("Cannot use the given boxes", "Each is x1, y1, x2, y2 in the picture's pixels."):
        corners = np.array(given.boxes, np.float64).reshape(len(given.boxes), 4)
        names = [UNNAMED] * len(corners) if given.names is None else [str(name).strip() for name in given.names]
        if len(names) != len(corners):
            raise ValueError(f"there are {len(corners)} boxes and {len(names)} names")
        for box in corners:
            if not (np.isfinite(box).all() and (box[:2] <= box[2:]).all()):
                raise ValueError(f"{box.tolist()} ends before it starts, or is not finite")
            if (box[:2] > size).any() or (box[2:] < 0).any():
                raise ValueError(f"{box.tolist()} lies outside the picture, which is {size[0]:g} x {size[1]:g}")
        return tidy_boxes(corners, names, size[0], size[1], Counter()), names
