"""The REFER layout of RefCOCO, RefCOCO+ and RefCOCOg: `refs(<scheme>).p` beside `instances.json`."""

import pickle
import re
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

from ..corpus import Corpus, Example, Image, Request, Source, checked_text, text_id
from ..errors import UserError, blame, listing
from ..pictures import COCO_FOLDERS
from .coco import read_instances

FORMAT = "refer"
RANK = -2  # the original, which other layouts are converted from
INSTANCES = "instances.json"
_REFS = re.compile(r"refs\((.+)\)\.p", re.IGNORECASE)


def find(request: Request) -> Source | None:
    data, split_by = request.data, request.split_by
    if data.is_file() and data.name != INSTANCES:
        folder, files = data.parent, [data]
    else:
        folder = data if data.is_dir() else data.parent
        files = sorted(folder.iterdir())
    schemes = {match[1].lower(): file for file in files if (match := _REFS.fullmatch(file.name))}
    if not schemes:
        return None

    if split_by is None and len(schemes) > 1:
        raise UserError(
            f"{folder} has several split schemes: {listing(list(schemes))}. Choose one with --split-by "
            "(most papers use unc for RefCOCO and RefCOCO+, and umd for RefCOCOg)."
        )
    scheme = split_by.lower() if split_by else next(iter(schemes))
    if scheme not in schemes:
        raise UserError(f"{data} has no refs({scheme}).p. For --split-by it offers: {listing(list(schemes))}.")
    if not (folder / INSTANCES).is_file():
        raise UserError(f"{folder / INSTANCES} is missing. It holds the boxes that {schemes[scheme].name} refers to.")

    pictures = tuple(root / place for root in (folder, folder.parent) for place in COCO_FOLDERS)
    return Source(FORMAT, f"{folder.name} ({scheme})", (schemes[scheme], folder / INSTANCES), pictures)


def read(source: Source) -> Corpus:
    """The images that some sentence refers to, in the order of the instances file."""
    refs_path, instances_path = source.files
    corpus, annotation_ids = read_instances(instances_path)  # first, so that the refs reuse the memory of its JSON
    with blame(f"Cannot read {refs_path} as REFER's list of refs"):
        refs = list(read_plain_pickle(refs_path))
    images = {image.id: image for image in corpus.images}

    refs_so_far: Counter[str] = Counter()
    for number, ref in enumerate(refs, start=1):
        with blame(f"{refs_path}, ref number {number:,}"):
            _add_examples(ref, refs_so_far[text_id(ref["split"])], images, annotation_ids)
            refs_so_far[text_id(ref["split"])] += 1
    described = [image for image in corpus.images if image.examples]
    if not described:
        raise UserError(f"{refs_path} holds no sentences.")
    return Corpus(described, corpus.untidy, corpus.categories)


def _add_examples(ref: Any, number: int, images: dict[str, Image], annotation_ids: dict[str, list[str]]) -> None:
    image_id, target_id = text_id(ref["image_id"]), text_id(ref["ann_id"])
    matches = annotation_ids.get(image_id, []).count(target_id)
    if matches != 1:
        raise ValueError(
            f"{INSTANCES} has {matches or 'no'} annotations with the id {target_id} on image {image_id}. "
            "Check that the two files belong together"
        )
    image = images[image_id]
    target = image.boxes[annotation_ids[image_id].index(target_id)]
    for sentence in ref["sentences"]:
        text = checked_text(sentence["sent"] if "sent" in sentence else sentence["raw"])
        image.examples.append(Example(text_id(sentence["sent_id"]), text_id(ref["split"]), text, target, number))


def read_plain_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _PlainDataUnpickler(file, encoding="utf-8").load()
        except MemoryError:
            raise ValueError("it is damaged, or larger than this machine's memory") from None


class _PlainDataUnpickler(pickle.Unpickler):
    """Reads lists, dicts, strings and numbers, and so can run no code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names the code {module}.{name}, and only plain data is read")
