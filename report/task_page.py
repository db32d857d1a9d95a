"""The page for a run of one of OSCAR's tasks."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..model import TaskEvaluation
from .page import Metrics, Pictures, Thumbnails, curves_picture, fill
from .wording import figure_rows, task_cautions

CARDS = 12
Record = dict[str, Any]


@dataclass(frozen=True)
class Card:
    file_names: list[str]
    headline: str
    lines: list[str]


def _card(task: str, record: Record) -> Card:
    pictures, lines = [record["file_name"]], [f"Tags: {', '.join(dict.fromkeys(record['tags'])) or 'none'}"]
    if task == "caption":
        return Card(pictures, record["caption"], lines + [f"Reference: {text}" for text in record["references"]])
    if task == "retrieval":
        found = f"Its own picture, on the left, has rank {record['rank']}. The model's first is on the right."
        return Card([*pictures, record["found"][0]], record["sentence"], [found, *lines])
    if task == "pretrain":
        filled = ", ".join(
            f"{guess} for {word}" for word, guess in zip(record["masked"], record["guesses"], strict=True)
        )
        kind = "Polluted" if record["polluted"] else "Matched"
        seen = f"{kind}, and judged {'rightly' if record['hit'] else 'wrongly'}."
        return Card(pictures, record["sentence"], [f"Guessed: {filled or 'nothing was masked'}", seen])
    if "answer" not in record:
        return Card(pictures, record.get("sentence", ""), [f"{key}: {value}" for key, value in record.items()])
    pictures += [record["second_file_name"]] if "second_file_name" in record else []
    people = [f"People said: {', '.join(dict.fromkeys(record['answers']))}"] if "answers" in record else []
    return Card(pictures, record["sentence"], [f"Answer: {record['answer']} ({record['score']:.2f})", *people, *lines])


def _cards(task: str, predictions: str) -> list[Card]:
    lines = Path(predictions).read_bytes().splitlines()
    return [_card(task, json.loads(line)) for line in random.Random(0).sample(lines, min(CARDS, len(lines)))]


def render_task(
    title: str, scored: TaskEvaluation, recipe: dict[str, Any], curves: dict[str, Metrics], pictures: Pictures
) -> tuple[str, int]:
    """The page, and how many of its pictures are blanks."""
    thumbnails = Thumbnails(pictures)
    page = fill(
        "task_page.html",
        title=title,
        scored=scored,
        cautions=task_cautions(scored),
        rows=figure_rows(scored.splits),
        recipe=recipe,
        curves=curves_picture(curves, scored.task),
        cards={split: _cards(scored.task, score["predictions"]) for split, score in scored.splits.items()},
        thumbnail=thumbnails,
    )
    return page, thumbnails.blanks
