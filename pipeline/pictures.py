"""Find a dataset's pictures, in a folder or a zip file, and decode them."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from .errors import UserError, blame, listing
from .files import FileDigests, fingerprint, read_manifest, write_manifest
from .workspace import CORPUS, Workspace

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
PLACES = f"{CORPUS}/pictures.json"

_ESCAPES = re.compile(r"^([A-Za-z]:)?[/\\]|(^|[/\\])\.\.[/\\]")  # an absolute path, or a step up
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+201[45]_)?(\d{12})\.jpg", re.IGNORECASE)


def image_key(file_name: str) -> str:
    """What makes two datasets' images the same one: a COCO picture's number, else the file's name."""
    coco = _COCO_NAME.fullmatch(file_name.rpartition("/")[2])
    return f"{coco[1]}.jpg" if coco else file_name.casefold()


def _spellings(file_name: str) -> Iterator[str]:
    """COCO 2014 and 2017 hold the same pictures under other names."""
    yield file_name
    if _COCO_NAME.fullmatch(base := file_name.rpartition("/")[2]):
        number = image_key(base)
        yield from (number, f"COCO_train2014_{number}", f"COCO_val2014_{number}")


@dataclass(frozen=True)
class Album:
    """A folder of pictures, or a zip file of them."""

    path: Path

    def digest(self, file_name: str, digests: FileDigests) -> str | None:
        """None if the picture is not there."""
        if self._is_zip:
            member = _zip_index(self.path, self.path.stat().st_mtime_ns, os.getpid())[1].get(image_key(file_name))
            return member and fingerprint(member.CRC, member.file_size)
        for spelling in _spellings(file_name):
            try:
                return digests.of_file(f"{self.path}{os.sep}{spelling}")
            except OSError:
                continue
        return None

    def open(self, file_name: str, annotated_size: Sequence[float] = ()) -> "Image":
        with blame(f"Cannot decode {file_name} in {self.path}", "Replace it and rerun."), self.file(file_name) as file:
            return decode(file, annotated_size)

    def file(self, file_name: str) -> IO[bytes]:
        if self._is_zip:
            archive, members = _zip_index(self.path, self.path.stat().st_mtime_ns, os.getpid())
            return archive.open(members[image_key(file_name)])
        paths = [self.path / spelling for spelling in _spellings(file_name)]
        return next((path for path in paths if path.is_file()), paths[0]).open("rb")

    @property
    def _is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip"


@lru_cache(maxsize=4)
def _zip_index(path: Path, _changed: int, _process: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Members by their key, with or without the folder that a zip file usually wraps them in."""
    with blame(f"Cannot read {path} as a zip file"):
        archive = zipfile.ZipFile(path)
    members = archive.infolist()
    unwrapped = {image_key(member.filename.partition("/")[2]): member for member in members}
    return archive, unwrapped | {image_key(member.filename): member for member in members}


def find_album(file_names: Sequence[str], places: Sequence[Path], digests: FileDigests) -> Album:
    """The place that holds most of the pictures."""
    if escaping := [name for name in file_names if _ESCAPES.search(name)]:
        raise UserError(f"File names must stay inside the picture folder, and these do not: {listing(escaping)}.")
    sample = file_names[:: -(-len(file_names) // 50)]
    albums = [Album(place.resolve()) for place in places if place.exists()]
    present = [sum(album.digest(name, digests) is not None for name in sample) for album in albums]
    if not any(present):
        raise UserError(
            f"Found no pictures such as {file_names[0]} in {places[0]}{' or near it' * (len(places) > 1)}. "
            "Give their folder or zip file with --images, or train on boxes and names alone with --backbone none."
        )
    return albums[present.index(max(present))]


def find_pictures(
    file_names: Sequence[str], places: Sequence[Path], digests: FileDigests
) -> tuple[Album, dict[str, str]]:
    """Where the pictures are, and each one's digest. Missing ones are named together."""
    album = find_album(file_names, places, digests)
    found = {name: digest for name in file_names if (digest := album.digest(name, digests))}
    if missing := [name for name in file_names if name not in found]:
        raise UserError(
            f"{len(missing):,} of {len(file_names):,} pictures cannot be opened in {album.path}: {listing(missing)}. "
            "Add them, give another folder with --images, or use --backbone none."
        )
    return album, found


def remember_places(workspace: Workspace, places: Sequence[Path]) -> None:
    """Both ways, so that they are found after the workspace has moved, with the pictures or without them."""
    absolute = [os.path.abspath(place) for place in places]  # noqa: PTH100 - links are left as they are
    near = [os.path.relpath(place, workspace.root) for place in absolute if Path(place).drive == workspace.root.drive]
    write_manifest(workspace.root / PLACES, {"places": absolute + near})


def picture_places(workspace: Workspace, images: str | Path | None) -> list[Path]:
    """`images` if it is given, else where `extract-rois` looked."""
    if images:
        return [Path(images).expanduser()]
    if not (workspace.root / PLACES).exists():
        raise UserError("The workspace does not say where its pictures are. Give their folder with --images.")
    return [workspace.root / place for place in read_manifest(workspace.root / PLACES)["places"]]


def decode(file: IO[bytes] | Path, annotated_size: Sequence[float] = ()) -> "Image":
    """The picture in 8-bit RGB, the way up that its annotator saw it."""
    with _opened(file) as stored:
        return upright_rgb(stored, annotated_size)


def upright_size(file: IO[bytes] | Path) -> tuple[int, int]:
    """The width and height at which a viewer shows the picture. Only its header is read."""
    from PIL.ExifTags import Base

    with _opened(file) as stored:
        is_on_its_side = stored.getexif().get(Base.Orientation) in (5, 6, 7, 8)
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
    return picture.convert("RGB")


@contextmanager
def _opened(file: IO[bytes] | Path) -> Iterator["Image"]:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or MAX_PIXELS, MAX_PIXELS)
    with Image.open(file) as stored:
        if stored.width * stored.height > MAX_PIXELS:
            raise ValueError(f"it has {stored.width:,} x {stored.height:,} pixels, and the limit is {MAX_PIXELS:,}")
        yield stored
