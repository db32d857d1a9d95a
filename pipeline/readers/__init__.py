"""A module per annotation format. Each has `find(data, split_by) -> Source | None` and `read(source) -> Corpus`."""

import os
from pathlib import Path

from ..corpus import Corpus, Source
from ..errors import UserError
from . import coco, refer

# In order of precedence: a REFER folder holds COCO instances too.
_READERS = {refer.FORMAT: refer, coco.FORMAT: coco}


def find_source(data: Path, split_by: str | None = None) -> Source:
    """Recognise the dataset in a folder or an annotation file."""
    if not data.exists():
        raise UserError(f"{data} does not exist. Give a dataset's folder or annotation file.")
    absolute = Path(os.path.abspath(data))  # noqa: PTH100 - `resolve` would follow a link away from its neighbours
    for reader in _READERS.values():
        if source := reader.find(absolute, split_by):
            return source
    raise UserError(
        f"No dataset found in {data}. Give a REFER folder (refs(unc).p beside instances.json) or a COCO instances file."
    )


def read_corpus(source: Source) -> Corpus:
    return _READERS[source.format].read(source)
