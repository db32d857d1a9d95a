"""Find a dataset's pictures, in a folder or a zip file, and decode them."""

import os
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from .digests import FileDigests, fingerprint
from .errors import UserError, blame, listing
from .progress import log

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_NAMED = 1000
MAX_PIXELS = 250_000_000  # the largest phone cameras give 200 million
_TOO_LARGE = f"it is over the limit of {MAX_PIXELS:,} pixels"
COCO_FOLDERS = (
    "images",
    "images/mscoco/images/train2014",
    "images/train2014",
    "train2014",
    "train2017",
    ".",
    "train2014.zip",
    "train2017.zip",
)

_ESCAPES = re.compile(r"^[A-Za-z]:|^[/\\]|(^|[/\\])\.\.[/\\]")  # a drive, an absolute path, or a step up
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+201[45]_)?(\d{12})\.jpg", re.IGNORECASE)
_NLVR2_NAME = re.compile(r"\w+-\d+-\d+-img[01]\.png")


class BadPictures(UserError):
    """Some picture is missing or cannot be decoded. `Album.check` then names them all."""


def image_key(file_name: str) -> str:
    """What makes two datasets' images the same one: a COCO picture's number, else the file's name."""
    coco = _COCO_NAME.fullmatch(file_name.rpartition("/")[2])
    return f"{coco[1]}.jpg" if coco else file_name.casefold()


def image_aliases(file_name: str) -> list[str]:
    """What other files may call a picture: its key, with or without the ending, or its COCO number."""
    key = image_key(file_name)
    return [key, key.rpartition(".")[0] or key, *([str(int(key[:12]))] if _COCO_NAME.fullmatch(key) else [])]


def image_finder(images: Mapping[str, str]) -> Callable[[str], str | None]:
    """From ids and their file names, what finds the id of the image that another file refers to."""
    known = {alias: image_id for image_id, file_name in images.items() for alias in image_aliases(file_name)}
    known |= {image_key(file_name): image_id for image_id, file_name in images.items()}
    return lambda given: (
        given if given in images else known.get(image_key(given)) or known.get(image_key(f"{given}.jpg"))
    )


def _spellings(file_name: str) -> Iterator[str]:
    """COCO 2014 and 2017 hold the same pictures under other names, and in a folder for each split."""
    yield file_name
    if not file_name.isascii():  # a Mac may write an accent apart from its letter
        yield from (unicodedata.normalize(form, file_name) for form in ("NFC", "NFD"))
    if _COCO_NAME.fullmatch(base := file_name.rpartition("/")[2]):
        number = image_key(base)
        yield from (number, f"COCO_train2014_{number}", f"COCO_val2014_{number}")
        yield from (f"{part}/COCO_{part}_{number}" for part in ("train2014", "val2014", "test2014", "test2015"))
        yield from (f"{part}/{number}" for part in ("train2017", "val2017", "test2017"))
    elif _NLVR2_NAME.fullmatch(base):  # its three archives unpack to different depths
        yield from (base, f"images/{file_name}")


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
            except (OSError, ValueError):  # the latter for a name that no file can have
                continue
        return None

    def open(self, file_name: str, annotated_size: Sequence[float] = ()) -> "Image":
        try:
            with self.file(file_name) as file:
                return decode(file, annotated_size)
        except Exception as error:  # Pillow raises many kinds
            raise BadPictures(f"Cannot read {file_name} in {self.path}: {_cause(error)}.") from error

    def check(self, file_names: Sequence[str]) -> None:
        """Name every missing or undecodable picture at once. It reads them all, so it is for when one has failed."""

        def fault(file_name: str) -> str | None:
            try:
                with self.file(file_name) as file, _opened(file) as stored:
                    stored.draft("RGB", (8, 8))  # a JPEG is still read to its end, but sooner
                    stored.load()
            except Exception as error:
                return f"{file_name} ({_cause(error)})"
            return None

        log.info("A picture cannot be read. Checking all the others.")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            faults = list(filter(None, pool.map(fault, file_names)))
        if faults:
            raise UserError(
                f"{len(faults):,} of {len(file_names):,} pictures cannot be read in {self.path}: "
                f"{listing(faults, MAX_NAMED)}. Add or replace them, or give another folder with --images."
            )

    def file(self, file_name: str) -> IO[bytes]:
        if self._is_zip:
            archive, members = _zip_index(self.path, self.path.stat().st_mtime_ns, os.getpid())
            return archive.open(members[image_key(file_name)])
        paths = [self.path / spelling for spelling in _spellings(file_name)]
        return next((path for path in paths if path.is_file()), paths[0]).open("rb")

    @property
    def _is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip"


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError | KeyError):
        return "missing"
    pillows = {"UnidentifiedImageError": "not a picture", "DecompressionBombError": _TOO_LARGE}
    return pillows.get(type(error).__name__) or str(error).rstrip(".")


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
        raise UserError(
            f"File names must stay inside the picture folder, and these do not: {listing(escaping)}. "
            "Give a folder that holds them all with --images."
        )
    sample = file_names[:: -(-len(file_names) // 50)]
    albums = [Album(place.resolve()) for place in places if place.exists()]
    present = [sum(album.digest(name, digests) is not None for name in sample) for album in albums]
    if not any(present):
        raise UserError(
            f"Found no pictures such as {file_names[0]} in {places[0]}{' or near it' * (len(places) > 1)}. "
            "Give their folder or zip file with --images."
        )
    return albums[present.index(max(present))]


def find_pictures(
    file_names: Sequence[str], places: Sequence[Path], digests: FileDigests
) -> tuple[Album, dict[str, str]]:
    """Where the pictures are, and each one's digest. Missing ones are named together."""
    album = find_album(file_names, places, digests)
    found = {name: digest for name in file_names if (digest := album.digest(name, digests))}
    if len(found) < len(set(file_names)):
        album.check(file_names)
    return album, found


def picture_sizes(album: Album, file_names: Sequence[str]) -> dict[str, tuple[int, int]]:
    sizes = {}
    try:
        for name in file_names:
            with album.file(name) as file:
                sizes[name] = upright_size(file)
    except Exception:
        album.check(file_names)
        raise
    return sizes


@contextmanager
def naming_bad_pictures(album: Album | None, file_names: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except BadPictures:
        if album:
            album.check(file_names)
        raise


def decode(file: IO[bytes] | Path, annotated_size: Sequence[float] = ()) -> "Image":
    """The picture in 8-bit RGB, the way up that its annotator saw it."""
    with _opened(file) as stored:
        return upright_rgb(stored, annotated_size)


def upright_size(file: IO[bytes] | Path) -> tuple[int, int]:
    """The width and height at which a viewer shows the picture. Only its header is read.

    Pillow gives a TIFF's size already turned.
    """
    from PIL.ExifTags import Base

    with _opened(file) as stored:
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
def _opened(file: IO[bytes] | Path) -> Iterator["Image"]:
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or MAX_PIXELS, MAX_PIXELS)
    with Image.open(file) as stored:
        if stored.format == "EPS":
            raise ValueError("it is a PostScript program, which vlg never runs")
        if stored.width * stored.height > MAX_PIXELS:
            raise ValueError(_TOO_LARGE)
        yield stored
