"""The Hugging Face parquet layouts of RefCOCO, jxu124's and lmms-lab's. A row is a ref, with all its sentences."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..corpus import Corpus, Request, Source, checked_text, text_id
from ..errors import UserError, blame
from .coco import checked_xywh
from .joined import Target, join, joined_source

FORMAT = "parquet"
RANK = -1  # before the COCO files that it needs beside it
_JXU124 = ["image_id", "raw_anns", "sentences"]
_LMMS_LAB = ["file_name", "bbox", "answer", "question_id"]  # its pictures are left in the file


def find(request: Request) -> Source | None:
    data = request.data
    if data.is_dir():
        files = sorted(data.glob("*.parquet")) or sorted(data.glob("data/*.parquet"))
    else:
        files = [data] * (data.suffix.lower() == ".parquet")
    if not files:
        return None
    root = files[0].parent.parent if files[0].parent.name == "data" else files[0].parent
    if root.parent.name == "snapshots":  # the hub's cache: datasets--OWNER--NAME/snapshots/COMMIT
        root = root.parent.parent
    return joined_source(FORMAT, f"{root.name.rpartition('--')[2]} (parquet)", files, request.instances)


def read(source: Source) -> Corpus:
    *files, instances = source.files
    return join((target for file in files for target in _targets(file)), instances)


def _split_of(path: Path) -> str:
    """From a name such as validation-00000-of-00001.parquet. jxu124's test is testA wherever there is a testB."""
    split = path.stem.partition("-")[0]
    if split == "test" and any(path.parent.glob("testB*.parquet")) and not any(path.parent.glob("testA*.parquet")):
        return "testA"
    return "val" if split == "validation" else split


def _targets(path: Path) -> Iterator[Target]:
    from pyarrow.parquet import ParquetFile

    with blame(f"Cannot read {path} as a parquet file"), ParquetFile(path) as file:
        layouts = [columns for columns in (_JXU124, _LMMS_LAB) if set(columns) <= set(file.schema_arrow.names)]
        if not layouts:
            raise UserError(f"{path} has neither the columns {', '.join(_JXU124)} nor {', '.join(_LMMS_LAB)}.")
        rows = file.read(layouts[0]).to_pylist()
    split = _split_of(path)
    for number, row in enumerate(rows, start=1):
        with blame(place := f"{path}, row {number:,}"):
            image_id, xywh, sentences = _jxu124(row) if layouts[0] is _JXU124 else _lmms_lab(row)
            target = Target(place, image_id, checked_xywh(xywh, "it"), split, sentences)
        yield target


def _jxu124(row: dict[str, Any]) -> tuple[str, Any, list[tuple[str, str]]]:
    """Its own `bbox` is corners, which some copies get wrong; the one in `raw_anns` is COCO's."""
    sentences = [(text_id(sentence["sent_id"]), checked_text(sentence["sent"])) for sentence in row["sentences"]]
    return text_id(row["image_id"]), json.loads(row["raw_anns"])["bbox"], sentences


def _lmms_lab(row: dict[str, Any]) -> tuple[str, Any, list[tuple[str, str]]]:
    if not (number := re.search(r"\d{12}", row["file_name"])):
        raise ValueError(f"{row['file_name']} is not the name of a COCO picture")
    texts = [row["answer"]] if isinstance(row["answer"], str) else row["answer"]
    sentences = [(f"{row['question_id']}-{place}", checked_text(text)) for place, text in enumerate(texts)]
    return str(int(number[0])), row["bbox"], sentences
