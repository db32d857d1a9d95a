"""Accuracy on VQA, GQA and NLVR2."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any

from ...pipeline.figures import percent
from . import Figures

Label = dict[str, Any]
"""`answers`, the people's; and perhaps `type`."""

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = "zero one two three four five six seven eight nine ten"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())} | {"none": "0"}
_STEMS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who you",
    "'ll": "how it somebody someone something they what who why you",
    "'s": "he how somebody someone that there what when where who why",
    "'re": "there they what why you",
    "": "ma'am o'clock 'ow's'at 'twas y'all y'all'll y'all'd've",
}
_CONTRACTIONS = {  # each with one apostrophe missing
    word[: mark.start()] + word[mark.end() :]: word
    for ending, stems in _STEMS.items()
    for word in (stem + ending for stem in stems.split())
    for mark in re.finditer("'", word)
}


@lru_cache(maxsize=2**16)
def normalise(answer: str) -> str:
    """VQA's official form of an answer."""
    answer = text = _trimmed(answer)
    has_thousands = bool(re.search(r"\d,\d", answer))
    for mark in _MARKS:
        text = text.replace(mark, "" if has_thousands or f"{mark} " in answer or f" {mark}" in answer else " ")
    words = (_DIGITS.get(word, word) for word in re.sub(r"\.(?!\d)", "", text).lower().split())
    return " ".join(_CONTRACTIONS.get(word, word) for word in words if word not in ("a", "an", "the"))


def agreement(matches: int, people: int) -> float:
    """The mean of min(1, matches / 3) over the ways to leave one person out. One person's answer is simply right."""
    if people == 1:
        return float(matches)
    return (matches * min(1, (matches - 1) / 3) + (people - matches) * min(1, matches / 3)) / people


def vqa_credit(answer: str, answers: Sequence[str]) -> float:
    """As in the official code, nothing is normalised where all the people wrote the same."""
    answer, answers = _trimmed(answer), [*map(_trimmed, answers)]
    if len(set(answers)) > 1:
        answer, answers = normalise(answer), [*map(normalise, answers)]
    return agreement(answers.count(answer), len(answers))


def vqa_scores(answers: Sequence[str], labels: Sequence[Label]) -> Figures:
    return _accuracy([vqa_credit(own, label["answers"]) for own, label in zip(answers, labels, strict=True)], labels)


def gqa_scores(answers: Sequence[str], labels: Sequence[Label]) -> Figures:
    return _accuracy([own == label["answers"][0] for own, label in zip(answers, labels, strict=True)], labels)


def nlvr2_scores(identifiers: Sequence[str], answers: Sequence[str], labels: Sequence[Label]) -> Figures:
    """A sentence is consistent if it is judged rightly on all its pairs of pictures."""
    hits = [own.capitalize() == label["answers"][0] for own, label in zip(answers, labels, strict=True)]
    sentences = defaultdict(list)
    for identifier, hit in zip(identifiers, hits, strict=True):
        split, group, _pair, sentence = identifier.split("-")
        sentences[split, group, sentence].append(hit)
    return {"accuracy": percent(fmean(hits)), "consistency": percent(fmean(map(all, sentences.values())))}


def _accuracy(credits: Sequence[float], labels: Sequence[Label]) -> Figures:
    by_type = defaultdict(list)
    for credit, label in zip(credits, labels, strict=True):
        by_type[label["type"]].append(credit)
    parts = {kind: {"examples": len(own), "accuracy": percent(fmean(own))} for kind, own in sorted(by_type.items())}
    return {"accuracy": percent(fmean(credits)), "by_type": parts}


def _trimmed(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()
