"""Karpathy's splits of COCO and Flickr: `dataset_coco.json` and its kin."""

from collections.abc import Iterator
from pathlib import Path

from ..corpus import CAPTION_TASKS, Corpus, Request, Source, checked_text, text_id
from ..errors import UserError, blame, listing
from ..files import read_json
from .described import Entry, assemble, described_source, files_with
from .flickr import PICTURE_FOLDERS

FORMAT = "karpathy"
RANK = -1  # before the captions that it splits anew


def find(request: Request) -> Source | None:
    files = files_with(request.data, "filename", "sentences", "raw")
    if len(files) > 1:
        raise UserError(f"{request.data} holds several datasets. Give one of: {listing([*map(str, files)])}.")
    return described_source(FORMAT, CAPTION_TASKS, files, request, PICTURE_FOLDERS) if files else None


def read(source: Source) -> Corpus:
    return assemble(_entries(source.files[0]), source)


def _entries(path: Path) -> Iterator[Entry]:
    dataset = read_json(path)
    with blame(f"Cannot read {path} as Karpathy's splits"):
        for image in dataset["images"]:
            image_id = text_id(image.get("cocoid", Path(image["filename"]).stem))
            split = "train" if image["split"] == "restval" else text_id(image["split"])  # as everyone uses it
            for number, sentence in enumerate(image["sentences"]):
                sentence_id = text_id(sentence.get("sentid", f"{image_id}#{number}"))
                yield Entry(
                    sentence_id, split, checked_text(sentence["raw"]), image_id, checked_text(image["filename"])
                )
