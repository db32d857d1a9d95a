"""Find a dataset's pictures, in a folder or a zip file, and name those that cannot be read."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

from .decoding import TOO_LARGE, decode, opened, upright_size
from .digests import FileDigests, fingerprint
from .errors import UserError, blame, listing
from .picture_names import image_key, spellings
from .progress import log

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_NAMED = 1000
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


class BadPictures(UserError):
    """Some picture is missing or cannot be decoded. `Album.check` then names them all."""


@dataclass(frozen=True)
class Album:
    """A folder of pictures, or a zip file of them."""

    path: Path

    def digest(self, file_name: str, digests: FileDigests) -> str | None:
        """None if the picture is not there."""
        if self._is_zip:
            member = _zip_index(self.path, self.path.stat().st_mtime_ns, os.getpid())[1].get(image_key(file_name))
            return member and fingerprint(member.CRC, member.file_size)
        for spelling in spellings(file_name):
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
                with self.file(file_name) as file, opened(file) as stored:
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
        paths = [self.path / spelling for spelling in spellings(file_name)]
        return next((path for path in paths if path.is_file()), paths[0]).open("rb")

    @property
    def _is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip"


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError | KeyError):
        return "missing"
    pillows = {"UnidentifiedImageError": "not a picture", "DecompressionBombError": TOO_LARGE}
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
