"""Runs side by side: what an ablation finds, worked out from their saved predictions."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...pipeline.edge_types import edge_type
from ...pipeline.figures import percent
from ..training import TrainingResult
from .evaluation import Evaluation
from .scoring import interval_by_image

Trial = tuple[TrainingResult, Evaluation]
"""One recipe with one seed."""


@dataclass(frozen=True)
class RowScore:
    """One recipe on one split, in percent."""

    accuracies: list[float]
    """One for each seed."""
    mean: float
    spread: float | None
    """The seeds' sample standard deviation; None with one seed."""
    difference: float | None
    """From the baseline, in points; None for the baseline itself."""
    interval: list[float] | None
    """The difference's 95% interval, resampled by image. It takes the seeds as given."""
    images: int
    images_trained_on: int


@dataclass(frozen=True)
class Row:
    name: str
    runs: list[str]
    parameters: int
    minutes: float
    """Of training and validation, per run."""
    splits: dict[str, RowScore]
    is_shuffled: bool
    """A control, which can read no new phrases."""


@dataclass(frozen=True)
class Ablation:
    name: str
    folder: str
    """It holds table.md, table.csv, plot.png and this record."""
    dataset: str
    boxes: str
    detector_trained_on_coco: bool
    backbone: str
    edge_models: list[str]
    settings: dict[str, str]
    """The recipe keys that were set in every row."""
    seeds: list[int]
    baseline: str
    rows: list[Row]

    def best_run(self) -> str:
        """The first run of the row that is best on the first split, passing over shuffled controls."""
        return max(self.rows, key=lambda row: (not row.is_shuffled, next(iter(row.splits.values())).mean)).runs[0]

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Ablation":
        rows = [
            Row(**row | {"splits": {split: RowScore(**score) for split, score in row["splits"].items()}})
            for row in saved["rows"]
        ]
        return replace(cls(**saved), rows=rows)


def compare(trials: dict[str, Sequence[Trial]], baseline: str) -> list[Row]:
    """Each sentence is set against itself, so the sentences' own difficulty does not widen the interval."""
    splits = list(trials[baseline][0][1].splits)
    reference = {split: _hit_rates(trials[baseline], split) for split in splits}
    rows = []
    for name, own in trials.items():
        scores = {}
        for split in splits:
            (images, rates), accuracies = _hit_rates(own, split), [scored.splits[split].accuracy for _, scored in own]
            gains = rates - reference[split][1]
            scores[split] = RowScore(
                accuracies=accuracies,
                mean=percent(rates.mean()),
                spread=round(float(np.std(accuracies, ddof=1)), 2) if len(own) > 1 else None,
                difference=None if name == baseline else percent(gains.mean()),
                interval=None if name == baseline else list(interval_by_image(images, gains)),
                images=own[0][1].splits[split].images,
                images_trained_on=max(scored.splits[split].images_trained_on for _, scored in own),
            )
        minutes = round(float(np.mean([trained.seconds for trained, _ in own])) / 60, 2)
        is_shuffled = any(edge_type(type).shuffled for type in own[0][1].edge_types)
        rows.append(Row(name, [trained.run for trained, _ in own], own[0][0].parameters, minutes, scores, is_shuffled))
    return rows


def _hit_rates(trials: Sequence[Trial], split: str) -> tuple[np.ndarray, np.ndarray]:
    """Each sentence's image, and the share of the seeds that got it right. Predictions are all in stored order."""
    images, hits = [], []
    for _, scored in trials:
        with Path(scored.splits[split].predictions).open(encoding="utf-8") as file:
            images, own = zip(*((line["image_id"], line["hit"]) for line in map(json.loads, file)), strict=True)
        hits.append(own)
    return np.array(images), np.mean(hits, axis=0)
