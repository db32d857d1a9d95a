"""`eval`: score a run on some splits, and save every prediction."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..pipeline.candidates import coverage, percent
from ..pipeline.edge_types import edge_type
from ..pipeline.errors import UserError
from ..pipeline.files import atomically, fingerprint, read_manifest, write_manifest
from ..pipeline.progress import log
from ..pipeline.workspace import Workspace, as_list
from .data import Data
from .ranks import Ranks
from .runs import Run
from .scoring import Choices, outcomes, prediction_records
from .selection import images_among

FEW_IMAGES = 20


@dataclass(frozen=True)
class SplitScore:
    """Percentages of the split's sentences."""

    accuracy: float
    """The chosen box has an IoU of at least 0.5 with the target."""
    interval: list[float]
    """The accuracy's 95% interval, resampled by image."""
    exact: float
    """The chosen box is the target's own."""
    chance: float
    ceiling: float
    examples: int
    images: int
    images_trained_on: int
    """How many of them the run or its ancestors trained on. Any make the score too high."""
    precision: str
    predictions: str
    """The path of a JSON Lines file with a record per sentence."""


@dataclass(frozen=True)
class Evaluation:
    run: str
    dataset: str
    boxes: str
    """Where the candidate boxes came from."""
    detector_trained_on_coco: bool
    """If so it has seen RefCOCO's pictures, val and test too, and scores on them are too high."""
    names: str
    """Where their category names came from, or "unused" if the model does not see them."""
    backbone: str
    edge_models: list[str]
    edge_types: list[str]
    splits: dict[str, SplitScore]


def evaluate(
    run: str | Path | None = None,
    *,
    splits: Sequence[str] = ("val",),
    regions: str | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
) -> Evaluation:
    """Score a run's best checkpoint, by default the latest run's, on the workspace's data."""
    workspace, ranks = Workspace(workdir), Ranks.from_environment()
    scored = Run.find(workspace, run)
    data = Data.for_run(workspace, scored, regions)
    splits = as_list(splits)
    if not splits:
        raise UserError("Give at least one split to score.")
    for split in splits:
        data.require(split)
    scored.require_best()
    if not scored.result.exists():
        log.info("The run %s is unfinished; scoring its best epoch so far.", scored.name)

    sources, architecture = data.sources(), scored.architecture()
    boxes = sources["regions"]["boxes"]
    edges_read_names = not all(edge_type(edges["type"]).reads_crops for edges in sources["edges"])
    heading: dict[str, Any] = {
        "run": scored.name,
        "dataset": sources["dataset"],
        "boxes": boxes,
        "detector_trained_on_coco": sources["regions"].get("trained_on_coco", False),
        "names": boxes if architecture.tags or edges_read_names else "unused",
        "backbone": sources["regions"]["backbone"],
        "edge_models": [edges["model"] for edges in sources["edges"] if edges["model"]],
        "edge_types": [edges["type"] for edges in sources["edges"]],
    }
    checkpoint = scored.best.stat()
    inputs = fingerprint(
        checkpoint.st_size, checkpoint.st_mtime_ns, data.corpus.inputs, data.digest(), device, precision
    )
    files = {split: _ScoreFiles(workspace, scored, split) for split in splits}
    scores = {split: score for split in splits if (score := files[split].read(inputs))}

    # Processes could disagree about what is saved, and one would then wait for ever.
    if missing := [split for split in splits if split not in scores or ranks.count > 1]:
        from ..pipeline.hardware import Hardware
        from .session import Session

        hardware = Hardware.choose(device, precision)
        for split, choices in Session(data, hardware, ranks, workers).choose_with(scored, missing).items():
            scores[split] = _score(data, scored, split, choices, hardware.precision, files[split].predictions)
            if ranks.leads:
                files[split].write(inputs, heading, scores[split], data, choices)
    for split, score in scores.items():
        if score.images < FEW_IMAGES:
            log.info("With only %d images in %s, its interval is too narrow to trust.", score.images, split)
    return Evaluation(**heading, splits={split: scores[split] for split in splits})


def _score(data: Data, run: Run, split: str, choices: Choices, precision: str, predictions: Path) -> SplitScore:
    judged, limits = outcomes(data, split, choices), coverage(data.corpus, data.regions)[split]
    return SplitScore(
        accuracy=judged.accuracy,
        interval=list(judged.interval()),
        exact=percent(judged.exact.mean()),
        chance=limits.chance,
        ceiling=limits.ceiling,
        examples=len(judged.hits),
        images=len(set(judged.images.tolist())),
        images_trained_on=images_among(data, split, run.images()),
        precision=precision,
        predictions=str(predictions),
    )


class _ScoreFiles:
    """A split's predictions, and beside them their score with what it was computed from."""

    def __init__(self, workspace: Workspace, run: Run, split: str) -> None:
        is_own = run.folder.parent == workspace.root / "runs"
        folder = (
            workspace.root / "predictions" / (run.name if is_own else f"{run.name}-{fingerprint(str(run.folder))[:6]}")
        )
        self.split = split
        self.predictions = folder / f"{quote(split, safe='+ ')}.jsonl"
        self.summary = self.predictions.with_suffix(".json")

    def read(self, inputs: str) -> SplitScore | None:
        if self.summary.exists() and self.predictions.exists():
            saved = read_manifest(self.summary)
            if saved["inputs"] == inputs:
                return SplitScore(**saved["score"], predictions=str(self.predictions))
        return None

    def write(self, inputs: str, heading: dict[str, Any], score: SplitScore, data: Data, choices: Choices) -> None:
        self.summary.unlink(missing_ok=True)  # so that it never vouches for other predictions
        with atomically(self.predictions) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in prediction_records(data, self.split, choices))
        figures = {name: value for name, value in asdict(score).items() if name != "predictions"}
        write_manifest(self.summary, {**heading, "inputs": inputs, "score": figures})
