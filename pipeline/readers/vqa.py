"""VQA v2: a file of questions for each split and, but for the test splits, one of their annotations."""

from collections.abc import Iterator
from pathlib import Path

from ..corpus import Corpus, Request, Source, checked_text, text_id
from ..errors import UserError, blame, listing
from ..files import read_json
from .described import (
    Entry,
    assemble,
    check_distinct,
    check_one_per_split,
    described_source,
    files_with,
    root_of,
    split_of,
)

FORMAT = "vqa"


def find(request: Request) -> Source | None:
    data = request.data
    if not files_with(data, "question_id"):
        return None
    folder = data if data.is_dir() else data.parent
    folder = root_of(folder) if folder.name.lower() in ("questions", "annotations") else folder
    questions, answers = files_with(folder, "question_id", "question"), files_with(folder, "question_id", "answers")
    if data.is_file():
        questions = [file for file in questions if split_of(file) == split_of(data)]
    if not questions:
        raise UserError(f"There is no file of VQA questions for {data}. Put it in the same folder.")
    answers = [file for file in answers if file not in questions and split_of(file) in map(split_of, questions)]
    check_one_per_split(questions)
    check_one_per_split(answers)
    return described_source(FORMAT, ("vqa", "pretrain"), [*questions, *answers], request)


def read(source: Source) -> Corpus:
    questions = [file for file in source.annotations if files_with(file, "question")]
    answers = {split_of(file): file for file in source.annotations if file not in questions}
    return assemble((entry for file in questions for entry in _entries(file, answers.get(split_of(file)))), source)


def read_labels(path: Path) -> dict[str, dict[str, object]]:
    """By question id."""
    dataset = read_json(path)
    with blame(f"Cannot read {path} as VQA's annotations"):
        check_distinct([text_id(record["question_id"]) for record in dataset["annotations"]], path)
        return {
            text_id(record["question_id"]): {
                "answers": [checked_text(answer["answer"]) for answer in record["answers"]],
                "type": text_id(record.get("answer_type", "other")),
            }
            for record in dataset["annotations"]
        }


def _entries(path: Path, answers: Path | None) -> Iterator[Entry]:
    dataset, labels = read_json(path), read_labels(answers) if answers else {}
    with blame(f"Cannot read {path} as VQA's questions"):
        ids = [text_id(record["question_id"]) for record in dataset["questions"]]
        check_distinct(ids, path)
        if answers and (unmatched := sorted(labels.keys() ^ set(ids))):
            raise UserError(f"{path} and {answers} do not belong together. Only one has {listing(unmatched, 5)}.")
        folder = dataset.get("data_subtype", "train2014").replace("test-dev", "test")
        for question_id, record in zip(ids, dataset["questions"], strict=True):
            image_id = text_id(record["image_id"])
            file_name = f"COCO_{folder}_{int(image_id):012d}.jpg"
            text = checked_text(record["question"])
            yield Entry(question_id, split_of(path), text, image_id, file_name, labels.get(question_id, {}))
