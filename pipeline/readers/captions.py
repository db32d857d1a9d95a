"""Captions in COCO's layout, which nocaps shares, and the lists of test images that have none."""

from collections.abc import Iterator
from pathlib import Path

from ..corpus import CAPTION_TASKS, Corpus, Request, Source, checked_text, text_id
from ..errors import UserError, blame, listing
from ..files import read_json
from .described import Entry, assemble, check_one_per_split, described_source, files_with, split_of

FORMAT = "captions"
RANK = 1  # VQA's folder may hold COCO's captions too


def find(request: Request) -> Source | None:
    files = [file for file in files_with(request.data, "caption", "image_id") if not files_with(file, "bbox")]
    files = [file for file in files if file.suffix.lower() == ".json"]  # JSON Lines is a table
    lists = [file for file in files_with(request.data, "file_name") if "image_info" in file.name.lower()]
    files += [file for file in lists if split_of(file) not in ("", *map(split_of, files)) and "2015" not in file.name]
    check_one_per_split(files)
    return described_source(FORMAT, CAPTION_TASKS, files, request) if files else None


def read(source: Source) -> Corpus:
    return assemble((entry for file in source.annotations for entry in entries(file)), source)


def entries(path: Path) -> Iterator[Entry]:
    dataset, split = read_json(path), split_of(path)
    with blame(f"Cannot read {path} as COCO captions", "It needs `images` and `annotations` in COCO's layout."):
        images = {}
        for image in dataset["images"]:
            if images.setdefault(text_id(image["id"]), image).get("file_name") != image.get("file_name"):
                raise UserError(f"{path} has two different images with the id {image['id']}. Give each its own.")
        captions: list[tuple[str, str, str | None]] = [
            (text_id(record.get("id", number)), text_id(record["image_id"]), checked_text(record["caption"]))
            for number, record in enumerate(dataset.get("annotations", []))
        ]
        if strays := sorted({image_id for _, image_id, _ in captions} - images.keys()):
            raise UserError(f"{path} has captions of images that it does not list: {listing(strays)}.")
        described = {image_id for _, image_id, _ in captions}
        # In a file that has captions, an image without one is counted as blank.
        captions += [(image_id, image_id, "" if captions else None) for image_id in images if image_id not in described]
        for caption_id, image_id, text in captions:
            image = images[image_id]
            label = {"domain": text_id(image["domain"])} if "domain" in image else {}
            yield Entry(caption_id, split, text, image_id, text_id(image.get("file_name", image_id)), label)
