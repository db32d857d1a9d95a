"""GQA: files that map each question's id to its record."""

from collections.abc import Iterator
from pathlib import Path

from ..corpus import Corpus, Request, Source, checked_text, text_id
from ..errors import blame
from ..files import read_json
from .described import Entry, assemble, described_source, files_with, split_of

FORMAT = "gqa"


def find(request: Request) -> Source | None:
    """Where a split has a balanced file, that one is read and not the file of all its questions."""
    folders = (
        request.data,
        *request.data.glob("train_all_questions"),
        *request.data.glob("questions/train_all_questions"),
    )
    files = [file for folder in folders for file in files_with(folder, "imageId", "question")]
    balanced = {split_of(file) for file in files if "balanced" in file.name}
    files = [file for file in files if "balanced" in file.name or split_of(file) not in balanced]
    return described_source(FORMAT, ("gqa", "pretrain"), files, request) if files else None


def read(source: Source) -> Corpus:
    return assemble((entry for file in source.annotations for entry in entries(file)), source)


def entries(path: Path) -> Iterator[Entry]:
    dataset, split = read_json(path), split_of(path)
    with blame(f"Cannot read {path} as GQA's questions"):
        for question_id, record in dataset.items():
            image_id, label = text_id(record["imageId"]), {}
            if "answer" in record:
                kind = record.get("types", {}).get("structural", "other")
                label = {"answers": [checked_text(record["answer"])], "type": text_id(kind)}
            yield Entry(question_id, split, checked_text(record["question"]), image_id, f"{image_id}.jpg", label)
