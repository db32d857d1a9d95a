"""`score`: judge any system's result file, and write the files that the benchmarks take."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline.corpus import checked_text, text_id
from ...pipeline.errors import UserError, blame, listing
from ...pipeline.files import read_json, read_text
from ...pipeline.readers import captions, gqa, nlvr2, vqa
from . import Figures
from .answers import gqa_scores, nlvr2_scores, vqa_scores
from .captions import caption_scores
from .recall import folds, pooled, ranks, recalls

_KEYS = {"vqa": ("question_id", "answer"), "gqa": ("questionId", "prediction"), "caption": ("image_id", "caption")}
TASKS = (*_KEYS, "nlvr2", "retrieval")


class Scores(dict[str, Any]):
    """`task`, `examples`, and each figure by name."""


def submission(task: str, results: Mapping[str, str]) -> tuple[str, str]:
    """The ending and the text of the benchmark's result file."""
    if task == "nlvr2":
        return ".csv", "".join(f"{identifier},{truth}\n" for identifier, truth in results.items())
    id_key, text_key = _KEYS.get(task, ("id", "result"))
    are_numbers = task != "gqa" and all(key.isdecimal() and str(int(key)) == key for key in results)
    return ".json", json.dumps([{id_key: int(k) if are_numbers else k, text_key: text} for k, text in results.items()])


def score(predictions: str | Path, references: str | Path, *, task: str, metrics: Sequence[str] = ()) -> Scores:
    """`predictions` is in the benchmark's submission format, and `references` is its file of annotations."""
    if task not in TASKS:
        raise UserError(f"There is no result file for the task {task}. Choose from: {listing(TASKS)}.")
    if metrics and task != "caption":
        raise UserError("--metric is for captions. Leave it out.")
    path, truth = Path(predictions).expanduser(), Path(references).expanduser()
    if not (path.is_file() and truth.is_file()):
        raise UserError(f"There is no file {references if path.is_file() else predictions}.")
    if task == "retrieval":
        return Scores(task=task, **_retrieval(path, truth))
    results = _read_results(path, task)
    if task == "caption":
        return Scores(task=task, examples=len(results), **_captions(results, path, truth, metrics))
    if task == "vqa":
        labels = vqa.read_labels(truth)
    else:
        labels = {entry.id: entry.label for entry in (gqa if task == "gqa" else nlvr2).entries(truth) if entry.label}
    if not labels:
        raise UserError(f"{truth} has no answers to compare with.")
    if missing := [key for key in labels if key not in results]:
        raise UserError(f"{path} has no answer for {len(missing):,} of those in {truth}: {listing(missing, 5)}.")
    figures = answer_scores(task, [*labels], [results[key] for key in labels], [*labels.values()])
    return Scores(task=task, examples=len(labels), **figures)


def answer_scores(task: str, ids: Sequence[str], answers: Sequence[str], labels: Sequence[Any]) -> Figures:
    if task == "nlvr2":
        return nlvr2_scores(ids, answers, labels)
    return (vqa_scores if task == "vqa" else gqa_scores)(answers, labels)


def _read_results(path: Path, task: str) -> dict[str, str]:
    if task == "nlvr2":
        rows = [re.findall(r'[^\s,;"]+', line) for line in read_text(path).splitlines()]
        lines = [(number, row) for number, row in enumerate(rows, start=1) if row]
        pairs = [(row[0], row[1].capitalize()) for _, row in lines if _is_verdict(row)]
        # Any lines before the first verdict are a title or a header.
        if odd := [n for n, row in dropwhile(lambda line: not _is_verdict(line[1]), lines) if not _is_verdict(row)]:
            raise UserError(f"{path}, line {odd[0]:,} is not an identifier, a comma, and True or False.")
    else:
        id_key, text_key = _KEYS[task]
        mend = f"It must be a JSON list of objects with `{id_key}` and `{text_key}`, as eval's .submission.json is."
        with blame(f"Cannot read {path}", mend):
            if not isinstance(records := read_json(path), list):
                raise ValueError("it is not a list")
            pairs = [(text_id(record[id_key]), checked_text(record[text_key])) for record in records]
    results: dict[str, str] = {}
    if repeated := [key for key, text in pairs if results.setdefault(key, text) != text]:
        raise UserError(f"{path} has several different results for {listing(repeated, 5)}. Keep one each.")
    if not results:
        raise UserError(f"{path} holds no results.")
    return results


def _is_verdict(cells: list[str]) -> bool:
    return len(cells) == 2 and cells[1].capitalize() in nlvr2.TRUTHS


def _captions(results: dict[str, str], path: Path, truth: Path, metrics: Sequence[str]) -> Figures:
    """As in coco-caption, the images scored are those in the results."""
    texts, domains = defaultdict(list), {}
    for entry in captions.entries(truth):
        if entry.text:
            texts[entry.image_id].append(entry.text)
            domains[entry.image_id] = entry.label.get("domain")
    if strays := [key for key in results if key not in texts]:
        raise UserError(f"{truth} has no caption for {len(strays):,} of the images in {path}: {listing(strays, 5)}.")
    return caption_scores([*results.values()], [texts[k] for k in results], [domains[k] for k in results], metrics)


def _retrieval(path: Path, truth: Path) -> Figures:
    entries = [entry for entry in captions.entries(truth) if entry.text]
    images = {key: number for number, key in enumerate(dict.fromkeys(entry.image_id for entry in entries))}
    mend = f"It must be a .npy table with a row for each caption of {truth.name} and a column for each image."
    with blame(f"Cannot read {path}", mend):
        table = np.load(path, allow_pickle=False)
        if table.shape != (len(entries), len(images)) or np.isnan(table).any():
            raise ValueError(f"it is {table.shape} where {len(entries), len(images)} is needed, or it has NaNs")
    owners = np.array([images[entry.image_id] for entry in entries])
    by_fold = [
        ranks(table[np.ix_(*part)], table[np.ix_(*part)], owners[part[0]] - part[1][0]) for part in folds(owners)
    ]
    return {"examples": len(entries), **recalls(*ranks(table, table, owners)), **pooled(by_fold)}
