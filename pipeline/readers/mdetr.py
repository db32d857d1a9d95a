"""MDETR's RefCOCO files, `finetune_<dataset>_<split>.json`, which have one image entry for each sentence."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..corpus import Corpus, Request, Source, checked_text, text_id
from ..errors import UserError, blame, listing
from ..files import read_json
from .coco import checked_xywh
from .joined import Target, join, joined_source

FORMAT = "mdetr"
RANK = -1  # before the COCO files that it needs beside it
_NAME = re.compile(r"finetune_(ref.+)_([a-z]+)\.json", re.IGNORECASE)


def find(request: Request) -> Source | None:
    """One split's file stands for all its dataset's."""
    data = request.data
    given = _NAME.fullmatch(data.name)
    if not (given or data.is_dir()):
        return None
    files = {
        file: match[1]
        for file in sorted((data.parent if given else data).iterdir())
        if (match := _NAME.fullmatch(file.name))
    }
    datasets = [given[1]] if given else sorted(set(files.values()))
    if len(datasets) > 1:
        examples = {dataset: str(file) for file, dataset in files.items()}
        raise UserError(f"{data} holds several datasets. Give a file of one of them: {listing([*examples.values()])}.")
    own = [file for file, dataset in files.items() if dataset in datasets]
    return joined_source(FORMAT, f"{datasets[0]} (MDETR)", own, request.instances) if own else None


def read(source: Source) -> Corpus:
    *files, instances = source.files
    return join((target for file in files for target in _targets(file)), instances)


def _targets(path: Path) -> Iterator[Target]:
    with blame(f"Cannot read {path} as MDETR's annotations"):
        dataset, boxes = read_json(path), {}
        for annotation in dataset["annotations"]:
            boxes.setdefault(text_id(annotation["image_id"]), []).append(annotation["bbox"])
        entries = list(dataset["images"])
    for number, entry in enumerate(entries, start=1):
        with blame(place := f"{path}, sentence number {number:,}"):
            if len(own := boxes.get(text_id(entry["id"]), [])) != 1:
                raise ValueError(f"it has {len(own)} boxes, and a referring expression has one")
            sentences = [(text_id(entry["id"]), checked_text(entry["caption"]))]
            split = path.stem.rpartition("_")[2]
            target = Target(place, text_id(entry["original_id"]), checked_xywh(own[0], "it"), split, sentences)
        yield target
