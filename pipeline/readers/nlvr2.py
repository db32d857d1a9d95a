"""NLVR2: JSON Lines of a sentence about two pictures, and whether it is true."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

from ..corpus import Corpus, Request, Source, checked_text
from ..errors import blame
from ..files import read_text
from .described import Entry, assemble, check_distinct, check_one_per_split, described_source, files_with, split_of

FORMAT = "nlvr2"
TRUTHS = ["False", "True"]


def find(request: Request) -> Source | None:
    files = files_with(request.data, "identifier", "sentence")
    check_one_per_split(files)
    return described_source(FORMAT, ("nlvr2",), files, request) if files else None


def read(source: Source) -> Corpus:
    return assemble((entry for file in source.annotations for entry in entries(file)), source)


def entries(path: Path) -> list[Entry]:
    found = list(_entries(path))
    check_distinct([entry.id for entry in found], path)
    return found


def _entries(path: Path) -> Iterator[Entry]:
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), start=1):
        if not line.strip():
            continue
        with blame(f"{path}, line {number:,}"):
            record, label = json.loads(line), {}
            split, group, pair, _ = record["identifier"].split("-")
            if "label" in record:
                if (truth := str(record["label"]).capitalize()) not in TRUTHS:
                    raise ValueError(f"its label is {record['label']}, not True or False")
                label = {"answers": [truth]}
            folder = f"{split}/{record['directory']}" if "directory" in record else split
            left, right = ((name := f"{split}-{group}-{pair}-img{side}", f"{folder}/{name}.png") for side in (0, 1))
            yield Entry(record["identifier"], split_of(path), checked_text(record["sentence"]), *left, label, right)
