"""Find a dataset's pictures, and decode them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .errors import UserError, listing
from .files import FileDigests

if TYPE_CHECKING:
    from PIL.Image import Image

_ESCAPES = re.compile(r"^([A-Za-z]:)?[/\\]|(^|[/\\])\.\.[/\\]")  # an absolute path, or a step up


def find_pictures(file_names: Sequence[str], folders: Sequence[Path], digests: FileDigests) -> tuple[Path, list[str]]:
    """The folder that holds the pictures, and each picture's digest. Missing ones are named together."""
    if escaping := [name for name in file_names if _ESCAPES.search(name)]:
        raise UserError(f"File names must stay inside the picture folder, and these do not: {listing(escaping)}.")

    sample = file_names[:: -(-len(file_names) // 50)]
    present = [sum((folder / name).is_file() for name in sample) for folder in folders]
    if not any(present):
        raise UserError(
            f"Found no pictures such as {file_names[0]} in {folders[0]}{' or near it' * (len(folders) > 1)}. "
            "Give their folder with --images, or train on boxes and names alone with --backbone none."
        )
    folder = folders[present.index(max(present))].resolve()
    found, missing = [], []
    for name in file_names:
        try:
            found.append(digests.of_file(f"{folder}{os.sep}{name}"))
        except OSError:
            missing.append(name)
    if missing:
        raise UserError(
            f"{len(missing):,} of {len(file_names):,} pictures cannot be opened in {folder}: {listing(missing)}. "
            "Add them, give another folder with --images, or use --backbone none."
        )
    return folder, found


def open_picture(path: Path, annotated_size: Sequence[float]) -> "Image":
    """The picture in 8-bit RGB, the way up that its annotator saw it."""
    from PIL import Image, ImageOps

    with Image.open(path) as stored:
        picture = ImageOps.exif_transpose(stored)
        if picture.size != stored.size and stored.size == tuple(annotated_size):  # the annotator's tool ignored EXIF
            picture = stored.copy()
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture.convert("RGB")
