"""What the readers of captions and questions share: their files say little or nothing about the pictures."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus import UNKNOWN_SIZE, UNSPLIT, Corpus, Example, Image, Request, Source, checked_text
from ..digests import FileDigests
from ..errors import UserError, blame, listing
from ..picture_names import image_key
from ..pictures import find_album, picture_sizes
from .coco import read_instances

GLIMPSE = 2**14  # bytes at each end of a file
INNER_FOLDERS = "annotations", "questions", "data", "flickr8k_text"
PICTURE_FOLDERS = "images", ".", "images.zip", "Images", "Images/mscoco"
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test-?dev|test[12](?!\d)|test|submission|challenge)(?![a-z])")
_SPLIT_NAMES = {"dev": "val"}


@dataclass(frozen=True, slots=True)
class Entry:
    """One sentence, and the picture that it is about."""

    id: str
    split: str
    text: str | None
    """None for a picture that is to be captioned and has no caption."""
    image_id: str
    file_name: str
    label: dict[str, Any] = field(default_factory=dict)
    second_image: tuple[str, str] | None = None
    """Its id and file name."""


def files_with(data: Path, *keys: str) -> list[Path]:
    """The JSON files at `data` that show all those keys near their start or end. Some are too large to parse idly."""
    inner = (folder for folder in data.glob("*") if folder.name.lower() in INNER_FOLDERS)
    files = [data] if data.is_file() else sorted(file for folder in (data, *inner) for file in folder.glob("*"))
    return [file for file in files if file.suffix.lower() in (".json", ".jsonl") and _shows(file, keys)]


def _shows(path: Path, keys: Sequence[str]) -> bool:
    with path.open("rb") as file:
        ends = file.read(GLIMPSE)
        file.seek(max(path.stat().st_size - GLIMPSE, 0))
        ends = (ends + file.read()).replace(b"\0", b"")  # UTF-16 has zeros between the letters
    if split_of(path) and not ends.rstrip().endswith((b"}", b"]")):  # else its split would vanish unnoticed
        raise UserError(f"{path} is empty, cut short or not JSON. Replace it, or move it away.")
    return all(f'"{key}"'.encode() in ends for key in keys)


def root_of(folder: Path) -> Path:
    return folder.parent if folder.name.lower() in INNER_FOLDERS else folder


def split_of(path: Path) -> str:
    """The split that a file's name mentions."""
    found: list[str] = _SPLIT.findall(path.stem.lower().replace("images", ""))
    return _SPLIT_NAMES.get(found[-1], found[-1]) if found else UNSPLIT


def check_one_per_split(files: Sequence[Path]) -> None:
    splits = Counter(map(split_of, files))
    if clashing := [str(file) for file in files if splits[split_of(file)] > 1]:
        raise UserError(f"These files are for the same split: {listing(clashing)}. Give one, or move the others away.")


def check_distinct(ids: Sequence[str], path: Path) -> None:
    """Answers and result files go by these ids."""
    if repeated := [key for key, count in Counter(ids).items() if count > 1]:
        raise UserError(f"{path} repeats the ids {listing(repeated, 5)}. Give each its own.")


def described_source(
    format: str, tasks: tuple[str, ...], files: Sequence[Path], request: Request, folders: Sequence[str] = ()
) -> Source:
    """COCO instances beside the files give the boxes. Unless every split has some, boxes are detected."""
    home = files[0].parent
    root = root_of(home)
    instances = [request.instances] if request.instances else sorted(home.glob("instances*.json"))
    splits = set(map(split_of, files))
    instances = [file for file in instances if split_of(file) in splits] or instances
    covered = set(map(split_of, instances))
    is_annotated = bool(instances) and (UNSPLIT in covered or splits - {UNSPLIT} <= covered)
    places = dict.fromkeys(base / name for name in (*folders, *PICTURE_FOLDERS) for base in (root, home))
    return Source(
        format,
        root.name if root.name.lower() == format else f"{root.name} ({format})",
        (*files, *instances),
        tuple(places),
        default_boxes="annotated" if is_annotated else "detect",
        sized_by_pictures=not is_annotated,
        tasks=tasks,
        instances=tuple(instances),
    )


def assemble(entries: Iterable[Entry], source: Source) -> Corpus:
    """Put each sentence with its image."""
    untidy, file_names, owners, examples = Counter[str](), {}, {}, {}
    for number, entry in enumerate(entries):
        if entry.text is not None and not entry.text.strip():
            untidy["blank sentences, skipped"] += 1
            continue
        label = entry.label | ({"second_image": entry.second_image[0]} if entry.second_image else {})
        for image_id, file_name in filter(None, [(entry.image_id, entry.file_name), entry.second_image]):
            if file_names.setdefault(image_id, file_name) != file_name:
                raise UserError(f"{source.files[0]}: {file_names[image_id]} and {file_name} share the id {image_id}.")
        if entry.second_image:
            owners[entry.second_image[0]] = entry.image_id
        with blame(f"{source.files[0].parent}, sentence {entry.id}"):
            text = " ".join(checked_text(entry.text or "").split())
            checked_text(entry.id + entry.file_name)
        examples.setdefault(entry.image_id, []).append(
            Example(entry.id, entry.split, text, ref=number, label=json.dumps(label))
        )
    if not examples:
        raise UserError(f"{source.files[0]} holds no sentences.")
    if len({example.split == UNSPLIT for own in examples.values() for example in own}) > 1:
        raise UserError(f"Only some files in {source.files[0].parent} have train, val or test in their names.")

    annotated, categories = {}, {}
    for path in source.instances:
        objects = read_instances(path)[0]
        annotated |= {image_key(image.file_name): image for image in objects.images}
        categories |= objects.categories
        untidy += objects.untidy
    bare = [name for name in file_names.values() if image_key(name) not in annotated]
    if source.instances and len(bare) == len(file_names):
        raise UserError(
            f"{source.instances[0]} has no picture such as {bare[0]}. Check that the files belong together."
        )
    untidy["images that the instances do not list"] = len(bare) * bool(source.instances)
    sizes, images = _sizes(bare, source), []
    for image_id, name in file_names.items():
        empty = Image("", name, *sizes.get(name, UNKNOWN_SIZE), np.zeros((0, 4), np.float32), [])
        image = annotated.get(image_key(name), empty)
        images.append(replace(image, id=image_id, examples=examples.get(image_id, []), follows=owners.get(image_id)))
    return Corpus(images, +untidy, categories)


def _sizes(file_names: list[str], source: Source) -> dict[str, tuple[int, int]]:
    """Nothing if the pictures are absent, as ready-made features do without them."""
    album = None
    with suppress(UserError):
        album = find_album(file_names, source.picture_folders, FileDigests()) if file_names else None
    return picture_sizes(album, file_names) if album else {}
