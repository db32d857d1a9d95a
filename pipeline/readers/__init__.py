"""A module per annotation format, with its name as `FORMAT`, `find(request) -> Source | None` and `read(source)`.

Where a folder holds several formats, the lowest `RANK` is read. It is 0 if a module gives none.
"""

import os
from dataclasses import replace
from pathlib import Path

from ..corpus import Corpus, Request, Source
from ..errors import UserError
from ..plugins import modules_with
from . import refer

_READERS = {
    reader.FORMAT: reader
    for reader in sorted(modules_with("FORMAT", __name__), key=lambda reader: getattr(reader, "RANK", 0))
}


def find_source(
    data: str | Path, split_by: str | None = None, images: str | Path | None = None, instances: str | Path | None = None
) -> Source:
    """Recognise the dataset in a folder or an annotation file."""
    request = Request(_existing(data, "a dataset's folder or annotation file"), split_by, None)
    if instances:
        request = replace(request, instances=_existing(instances, "COCO's instances file"))
    if request.data.suffix.lower() == ".zip" and request.data.is_file():
        raise UserError(f"{data} is a zip file. Unpack it, and give its folder.")
    for reader in _READERS.values():
        if source := reader.find(request):
            if split_by and reader is not refer:
                raise UserError(f"--split-by chooses among refs(...).p files, and {data} has none. Leave it out.")
            if request.instances and request.instances not in source.files:
                raise UserError(f"{data} has boxes of its own. Leave out --instances.")
            if images:
                return replace(source, picture_folders=(_existing(images, "the pictures' folder or zip file"),))
            return source
    raise UserError(
        f"No dataset found in {data}. Give a table (CSV, TSV or JSON Lines), a REFER folder (refs(unc).p beside "
        "instances.json), MDETR's or the Hugging Face parquet files of RefCOCO, or the official files of COCO, nocaps, "
        "Karpathy's splits, Flickr8k, Flickr30k, VQA v2, GQA or NLVR2."
    )


def read_corpus(source: Source) -> Corpus:
    return _READERS[source.format].read(source)


def _existing(given: str | Path, wanted: str) -> Path:
    path = Path(given).expanduser()
    if not path.exists():
        raise UserError(f"{given} does not exist. Give {wanted}.")
    return Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would follow a link away from its neighbours
