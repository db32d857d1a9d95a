"""Decode a picture to 8-bit RGB, the right way up."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
TOO_LARGE = f"it is over the limit of {MAX_PIXELS:,} pixels"


def decode(file: IO[bytes] | Path, annotated_size: Sequence[float] = ()) -> "Image":
    """The picture in 8-bit RGB, the way up that its annotator saw it."""
    with opened(file) as stored:
        return upright_rgb(stored, annotated_size)


def upright_size(file: IO[bytes] | Path) -> tuple[int, int]:
    """The width and height at which a viewer shows the picture. Only its header is read.

    Pillow gives a TIFF's size already turned.
    """
    from PIL.ExifTags import Base

    with opened(file) as stored:
        is_on_its_side = stored.getexif().get(Base.Orientation) in (5, 6, 7, 8) and stored.format != "TIFF"
        return (stored.height, stored.width) if is_on_its_side else stored.size


def upright_rgb(stored: "Image", annotated_size: Sequence[float] = ()) -> "Image":
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(stored)
    if picture.size != stored.size and stored.size == tuple(annotated_size):  # the annotator's tool ignored EXIF
        picture = stored.copy()
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:  # else whatever colours hide under the clear pixels would show
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@contextmanager
def opened(file: IO[bytes] | Path) -> Iterator["Image"]:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or MAX_PIXELS, MAX_PIXELS)
    with Image.open(file) as stored:
        if stored.format == "EPS":
            raise ValueError("it is a PostScript program, which vlg never runs")
        if stored.width * stored.height > MAX_PIXELS:
            raise ValueError(TOO_LARGE)
        yield stored
