"""Accuracy by category, phrase length and distractors, and examples to show, from one pass over saved predictions."""

import heapq
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..pipeline.digests import fingerprint
from ..pipeline.words import split_words

MAX_CATEGORIES = 15
EXAMPLES_SHOWN = 12  # of hits, and of misses
_LENGTHS = (1, "1 or none"), (2, "2"), (3, "3"), (5, "4 or 5"), (8, "6 to 8"), (12, "9 to 12"), (10**9, "13 or more")
_DISTRACTORS = (0, "0"), (1, "1"), (2, "2"), (4, "3 or 4"), (8, "5 to 8"), (10**9, "9 or more")

Record = dict[str, Any]


@dataclass(frozen=True)
class Group:
    label: str
    hits: int
    sentences: int

    @property
    def accuracy(self) -> float:
        return 100 * self.hits / self.sentences


@dataclass(frozen=True)
class Breakdown:
    groups: dict[str, list[Group]]
    """By heading."""
    hits: list[Record]
    misses: list[Record]


def break_down(predictions: Path) -> Breakdown:
    keys: list[Callable[[Record], Any]] = [
        lambda record: record["target_name"] or "(no name)",
        lambda record: len(split_words(record["sentence"])),
        lambda record: record["same_kind"],
    ]
    tallies = [defaultdict(lambda: [0, 0]) for _ in keys]
    shown: dict[bool, list[tuple[str, int, Record]]] = {True: [], False: []}
    with predictions.open(encoding="utf-8") as file:
        for number, record in enumerate(map(json.loads, file)):
            for key, tally in zip(keys, tallies, strict=True):
                tally[key(record)][0] += record["hit"]
                tally[key(record)][1] += 1
            # A draw that is blind to the score, and much the same for every run.
            drawn = shown[record["hit"]]
            (heapq.heappush if len(drawn) < EXAMPLES_SHOWN else heapq.heappushpop)(
                drawn, (fingerprint(number), number, record)
            )
    by_name, by_length, by_distractors = tallies
    groups = {
        "Target's category": _commonest(by_name),
        "Words in the phrase": _binned(by_length, _LENGTHS),
        "Others of the target's kind": _binned(by_distractors, _DISTRACTORS),
    }
    if set(by_name) == {"(no name)"}:  # then nothing is known of kinds
        del groups["Target's category"], groups["Others of the target's kind"]
    hits, misses = ([record for *_, record in sorted(shown[hit], reverse=True)] for hit in (True, False))
    return Breakdown(groups, hits, misses)


def _merged(label: str, counts: list[list[int]]) -> list[Group]:
    return [Group(label, sum(hits for hits, _ in counts), sum(total for _, total in counts))] if counts else []


def _commonest(tally: dict[str, list[int]]) -> list[Group]:
    names = sorted(tally, key=lambda name: (-tally[name][1], name))
    rest = [tally[name] for name in names[MAX_CATEGORIES:]]
    return [Group(name, *tally[name]) for name in names[:MAX_CATEGORIES]] + _merged(f"({len(rest)} others)", rest)


def _binned(tally: dict[int | None, list[int]], bins: tuple[tuple[int, str], ...]) -> list[Group]:
    groups, low = [], -1
    for high, label in bins:
        groups += _merged(
            label, [counts for value, counts in tally.items() if value is not None and low < value <= high]
        )
        low = high
    return groups
